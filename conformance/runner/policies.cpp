#include "conformance/runner/policies.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "conformance/matrix/schedule.h"
#include "executors/cuda/gates.h"

namespace lockstep::runner {
namespace {

enum class Duty { MayFail, MustFail, MustSurvive };

struct FaultPolicy {
  std::string_view fault;
  Duty duty = Duty::MayFail;
  // A clear error has these words, in any case.
  std::array<std::string_view, 2> words;
};

// A fault with no row may fail with any message.
constexpr std::array<FaultPolicy, 9> kFaultPolicies = {{
    {"conditional-kernel-missing", Duty::MayFail, {"conditional", "device_loops=false"}},
    {"driver-too-old", Duty::MayFail, {"driver", "device_loops=false"}},
    {"no-driver", Duty::MustFail, {"driver"}},
    {"out-of-memory", Duty::MayFail, {"memory"}},
    {"compile-failure", Duty::MayFail, {"CUDA_ERROR_"}},
    {"instantiate-failure", Duty::MayFail, {"instantiat"}},
    {"launch-failure", Duty::MayFail, {"launch"}},
    {"device-lost", Duty::MayFail, {"CUDA_ERROR_"}},
    {"corrupt-cache", Duty::MustSurvive},
}};

FaultPolicy policy_for(const std::string& fault) {
  const auto* found =
      std::find_if(kFaultPolicies.begin(), kFaultPolicies.end(),
                   [&](const FaultPolicy& policy) { return policy.fault == fault; });
  return found == kFaultPolicies.end() ? FaultPolicy{} : *found;
}

bool mentions(std::string_view text, std::string_view word) {
  const auto same = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  return std::search(text.begin(), text.end(), word.begin(), word.end(), same) != text.end();
}

std::optional<std::string> survival_breach(const Reaction& reaction) {
  if (matrix::needs_conditional_nodes(reaction.fault) && looped_on_device(reaction.routes)) {
    return fmt::format("the backend looped on the device under {}, which must be an error",
                       reaction.fault);
  }
  if (reaction.fired && policy_for(reaction.fault).duty == Duty::MustFail) {
    return fmt::format("the backend went on silently under {}, which must be an error",
                       reaction.fault);
  }
  return std::nullopt;
}

}  // namespace

bool looped_on_device(const std::set<std::string>& routes) {
  return routes.contains(route::kConditionalNode) || routes.contains(cuda::kResidentLoopRoute);
}

std::optional<std::string> loop_policy_breach(const std::set<std::string>& routes, int sm,
                                              const Flags& flags, bool has_control_flow) {
  const bool on_host = routes.contains(route::kHostLoop);
  const bool on_device = looped_on_device(routes);
  if (!has_control_flow && !on_host && !on_device) return std::nullopt;
  const bool due = flags.enabled("graph") && flags.enabled(cuda::kDeviceLoops.needs_flag) &&
                   sm >= flags.integer(cuda::kDeviceLoops.min_sm_flag);
  if (!due) {
    if (!on_device) return std::nullopt;
    return fmt::format(
        "the backend looped on the device, which the loop policy forbids on sm_{} with these flags",
        sm);
  }
  // Only a conditional node is seen at the driver. The rest is the backend's own account.
  const bool accounted_for = routes.contains(route::kConditionalNode) ||
                             (on_device && flags.enabled("resident_loops")) ||
                             routes.contains(route::kFoldedControlFlow);
  const bool excused =
      routes.contains(route::kUncapturable) || routes.contains(route::kHostFallback);
  if (excused || (accounted_for && !on_host)) return std::nullopt;
  return fmt::format(
      "the backend fell back silently to a host loop on sm_{}, where the loop policy calls for a "
      "conditional node or an error",
      sm);
}

std::optional<std::string> fault_policy_breach(const Reaction& reaction) {
  if (!reaction.error) return survival_breach(reaction);
  const FaultPolicy policy = policy_for(reaction.fault);
  const bool struck = matrix::needs_conditional_nodes(reaction.fault)
                          ? looped_on_device(reaction.routes)
                          : reaction.fired;
  if (!struck || policy.duty == Duty::MustSurvive) {
    return fmt::format("{} should not stop this run, but the backend said: {}", reaction.fault,
                       *reaction.error);
  }
  if (reaction.error->empty()) return "the backend's error has no message";
  for (const std::string_view word : policy.words) {
    if (!mentions(*reaction.error, word)) {
      return fmt::format("the error for {} does not say '{}': {}", reaction.fault, word,
                         *reaction.error);
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::runner
