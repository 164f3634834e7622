#include <fmt/core.h>

#include <algorithm>

#include "conformance/reduce/reduce.h"
#include "conformance/runner/selection.h"
#include "executors/routes.h"
#include "program/errors.h"
#include "reports/text.h"

namespace lockstep::reduce {
namespace {

// Varies one thing at a time around the failing cell.
class Survey {
 public:
  Survey(runner::Runner& runner, const Reduction& reduction)
      : runner_(runner),
        failure_(reduction.result),
        backend_(runner.traits(failure_.cell.backend)),
        prepared_(reduction.reduced, runner.options().trip_limit) {}

  std::vector<std::string> flag_conditions() {
    std::vector<std::pair<const FlagSpec*, std::string>> found;
    for (const FlagSpec& spec : backend_.flag_specs) {
      if (!backend_.varies(spec)) continue;
      if (auto values = failing_values(spec)) found.emplace_back(&spec, *std::move(values));
    }
    std::vector<std::string> conditions;
    for (const auto& [spec, values] : found) {
      const auto says_more = [name = spec->name](const auto& other) {
        return other.first->implied_by == name;
      };
      if (std::none_of(found.begin(), found.end(), says_more))
        conditions.push_back(spec->name + "=" + values);
    }
    return conditions;
  }

  // Empty if every SM fails.
  std::string sm_condition() {
    std::vector<reports::DeviceInfo> devices =
        runner::select_matrix(runner_, {.backends = {backend_.name}}).devices;
    std::erase_if(devices,
                  [](const auto& device) { return device.kind != reports::DeviceKind::Virtual; });
    std::vector<bool> fails;
    std::vector<std::string> failing;
    for (const reports::DeviceInfo& device : devices) {
      reports::Cell cell = failure_.cell;
      cell.device = device.name;
      fails.push_back(cell == failure_.cell || !passes(cell));
      if (fails.back()) failing.push_back(fmt::format("sm_{}", device.sm));
    }
    if (failing.size() == devices.size()) return "";
    if (failing.empty()) return "on " + failure_.cell.device;
    if (std::is_sorted(fails.begin(), fails.end()))
      return fmt::format("on {} and up", failing.front());
    if (std::is_sorted(fails.rbegin(), fails.rend()))
      return fmt::format("below sm_{}", devices[failing.size()].sm);
    return "on " + reports::join(failing, ", ");
  }

 private:
  // Leaving the device altogether says nothing of what is wrong on it.
  bool passes(const reports::Cell& cell) {
    try {
      const reports::Result result = runner::check_cell(runner_, prepared_, cell).result;
      const bool left = result.routes.contains(route::kHostFallback) &&
                        !failure_.routes.contains(route::kHostFallback);
      return result.verdict == reports::Verdict::Pass && !left;
    } catch (const InputError&) {
      return false;  // The flags conflict.
    }
  }

  // "a|b", or nothing if no value passes.
  std::optional<std::string> failing_values(const FlagSpec& spec) {
    const auto is_this = [&](const auto& flag) { return flag.first == spec.name; };
    const std::string& current =
        std::find_if(failure_.effective_flags.begin(), failure_.effective_flags.end(), is_this)
            ->second;
    std::string failing = current;
    bool matters = false;
    for (const std::string& value : spec.values) {
      if (value == current) continue;
      reports::Cell cell = failure_.cell;
      std::erase_if(cell.flags, is_this);
      cell.flags.emplace_back(spec.name, value);
      if (passes(cell)) {
        matters = true;
      } else {
        failing += "|" + value;
      }
    }
    return matters ? std::optional(failing) : std::nullopt;
  }

  runner::Runner& runner_;
  const reports::Result& failure_;
  const matrix::BackendTraits& backend_;
  runner::PreparedCase prepared_;
};

}  // namespace

std::string describe_conditions(runner::Runner& runner, const Reduction& reduction) {
  const reports::Result& failure = reduction.result;
  if (failure.flaky) return "is flaky";
  if (failure.verdict == reports::Verdict::Timeout) return "does not end in time";
  if (reduction.ran_out_of_time) return "was not fully reduced in the time given";
  Survey survey(runner, reduction);
  const bool on_device = !failure.cell.device.empty();
  std::vector<std::string> parts;
  if (const auto flags = survey.flag_conditions(); !flags.empty())
    parts.push_back("with " + reports::join(flags, " and "));
  if (std::string sms = on_device ? survey.sm_condition() : ""; !sms.empty())
    parts.push_back(std::move(sms));
  if (parts.empty())
    return on_device ? "fails regardless of flags and SM" : "fails regardless of flags";
  return "fails only " + reports::join(parts, ", ");
}

}  // namespace lockstep::reduce
