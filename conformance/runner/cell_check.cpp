#include "conformance/runner/cell_check.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "conformance/matrix/schedule.h"
#include "conformance/runner/backends.h"
#include "conformance/runner/devices.h"
#include "conformance/runner/policies.h"
#include "executors/cuda/gates.h"

namespace lockstep::runner {
namespace {

using reports::Verdict;

Verdict verdict_for(Stop stop) {
  switch (stop) {
    case Stop::Unsupported:
      return Verdict::Unsupported;
    case Stop::Crash:
      return Verdict::Crash;
    case Stop::Runaway:
    case Stop::Timeout:
      return Verdict::Timeout;
    default:
      return Verdict::Error;
  }
}

void add_failure(reports::Result& result, const std::string& complaint) {
  const bool had_failed = reports::is_failure(result.verdict);
  result.message = had_failed ? result.message + "\n" + complaint : complaint;
  if (!had_failed) result.verdict = Verdict::Fail;
}

// Neither a failure nor a refusal.
bool ran_cleanly(const reports::Result& result) {
  return result.verdict == Verdict::Pass || result.verdict == Verdict::Inconclusive;
}

std::vector<std::pair<std::string, std::int64_t>> main_counters(const faults::Counters& all) {
  return {{"module_loads", all.module_loads},
          {"instantiations", all.instantiations},
          {"graph_launches", all.graph_launches},
          {"stream_kernel_launches", all.stream_kernel_launches},
          {"kernels_run", all.kernels_run},
          {"host_synchronizations", all.host_synchronizations},
          {"peak_device_bytes", all.peak_device_bytes},
          {"bytes_loaded", all.bytes_loaded},
          {"bytes_stored", all.bytes_stored}};
}

// Exact counts set the budget, and not the clock, so that every machine strikes the same calls.
int affordable_strikes(const faults::Counters& whole_run) {
  constexpr std::int64_t kInstructionBudget = 20'000'000;
  constexpr std::int64_t kLaunchCost = 10'000;
  const std::int64_t cost = whole_run.thread_instructions + kLaunchCost * whole_run.kernels_run;
  return static_cast<int>(std::clamp<std::int64_t>(kInstructionBudget / (cost + 1), 3, 64));
}

// All of them if that is within the limit, and otherwise the first half and an even spread.
std::vector<int> calls_to_strike(int eligible, int limit) {
  std::vector<int> calls;
  const int leading = eligible <= limit ? eligible : limit / 2;
  for (int call = 0; call < leading; ++call) calls.push_back(call);
  for (std::int64_t step = 1; eligible > limit && step <= limit - leading; ++step) {
    calls.push_back(
        static_cast<int>(leading - 1 + step * (eligible - leading) / (limit - leading)));
  }
  return calls;
}

class CellCheck {
 public:
  CellCheck(Runner& runner, PreparedCase& prepared, const reports::Cell& cell,
            const CellOptions& options)
      : runner_(runner),
        prepared_(prepared),
        cell_(cell),
        options_(options),
        backend_(runner.traits(cell.backend)),
        effective_flags_(matrix::effective_flags(backend_, cell.flags)) {}

  CheckedCell check() {
    if (cell_.backend == kReferenceBackend) return check_reference();
    if (cell_.fault.empty()) return judge(execute({.cell = cell_, .rebind = rebinds()}));
    const faults::Fault& fault = find_fault(cell_.fault);
    if (fault.strikes_one_call) return sweep(fault);
    return cell_.fault == kCorruptCache ? check_damaged_caches() : check_lasting_fault(0);
  }

 private:
  Execution execute(Request request) {
    // A defect can make a loop endless. The slack is for loops that only the executor has.
    if (!cell_.defect.empty()) request.most_trips = 4 * prepared_.most_trips() + 1000;
    return runner_.execute(prepared_.workload(), request);
  }

  bool rebinds() const {
    const auto is_off = [](const auto& flag) {
      return (flag.first == "graph" || flag.first == "async") && flag.second == "false";
    };
    return backend_.on_device &&
           !(options_.rebind_sparingly &&
             std::any_of(effective_flags_.begin(), effective_flags_.end(), is_off));
  }

  reports::Result blank_result() const {
    return {
        .case_name = prepared_.source().name, .cell = cell_, .effective_flags = effective_flags_};
  }

  CheckedCell check_reference() {
    CheckedCell checked{blank_result()};
    prepared_.judge_reference(checked.result);
    for (std::size_t run = 0; run < prepared_.source().runs.size(); ++run) {
      checked.execution.outputs.push_back(prepared_.expectation(run).outputs());
    }
    return checked;
  }

  // With `error_is_due`, a BackendError is left for the fault's policy to judge.
  CheckedCell judge(Execution execution, bool error_is_due = false) {
    Flags flags(backend_.flag_specs);
    for (const auto& [name, value] : cell_.flags) flags.set(name, value);
    flags.track_reads();

    reports::Result result = blank_result();
    result.judged_as_tf32 =
        execution.routes.contains(std::string(cuda::kTf32Products.native_route)) &&
        flags.knows("tf32") && flags.enabled("tf32");
    prepared_.judge(execution.outputs, {.tf32_products = result.judged_as_tf32}, result);
    if (result.verdict != Verdict::Fail) judge_rebound(execution.rebound_outputs, result);
    const bool excused = error_is_due && execution.stop == Stop::BackendError;
    if (execution.stop != Stop::Finished && !excused && result.verdict != Verdict::Fail) {
      result.verdict = verdict_for(execution.stop);
      result.message = execution.error;
      if (may_be_right_to_refuse(execution, {.tf32_products = result.judged_as_tf32})) {
        result.verdict = Verdict::Inconclusive;
        result.message =
            "the run may trap or a shape is open, so this refusal may be right: " + execution.error;
      }
    }
    if (backend_.on_device && execution.stop == Stop::Finished) {
      const auto breach =
          loop_policy_breach(execution.routes, execution.sm, flags, prepared_.has_control_flow());
      if (breach) add_failure(result, *breach);
    }
    for (const std::string& complaint : execution.misconduct) add_failure(result, complaint);

    result.routes = execution.routes;
    result.notices = execution.notices;
    result.fault.fired = execution.fault_fired;
    result.defect_fired = execution.defect_fired;
    if (execution.stop < Stop::Crash) {
      if (backend_.built_in)
        result.unread_flags = unread_flags(execution.flags_read, flags.flags_read());
      if (backend_.on_device && cell_.fault.empty())
        result.counters = main_counters(execution.counters);
    }
    return {std::move(result), std::move(execution)};
  }

  // An outside backend has only one kind of error, for bad shapes too.
  bool may_be_right_to_refuse(const Execution& execution, oracle::Precision precision) const {
    const Stop refusal = backend_.built_in ? Stop::BadInput : Stop::BackendError;
    const std::size_t run = execution.outputs.size();
    return execution.stop == refusal && run < prepared_.source().runs.size() &&
           prepared_.expectation(run).may_be_refused(precision);
  }

  void judge_rebound(const std::vector<Bindings>& outputs, reports::Result& result) const {
    reports::Result rebound = result;
    prepared_.judge(outputs, {.tf32_products = result.judged_as_tf32}, rebound);
    if (rebound.verdict != Verdict::Fail) return;
    result = std::move(rebound);
    result.message = "with its inputs and outputs on the device, " + result.message;
  }

  // A flag matters if the backend or the judge read it, or one that it implies.
  std::vector<std::string> unread_flags(const std::vector<std::string>& by_backend,
                                        const std::vector<std::string>& by_judge) const {
    std::set<std::string> read(by_backend.begin(), by_backend.end());
    read.insert(by_judge.begin(), by_judge.end());
    for (const FlagSpec& spec : backend_.flag_specs) {
      if (read.contains(spec.name)) read.insert(spec.implied_by);
    }
    std::vector<std::string> unread;
    for (const auto& [name, value] : effective_flags_) {
      if (!read.contains(name)) unread.push_back(name);
    }
    return unread;
  }

  void judge_reaction(CheckedCell& struck, const std::set<std::string>& routes) const {
    const Execution& execution = struck.execution;
    Reaction reaction{cell_.fault, execution.fault_fired, execution.recovered_from, routes};
    if (execution.stop == Stop::BackendError) reaction.error = execution.error;
    if (const auto breach = fault_policy_breach(reaction)) {
      add_failure(struck.result, *breach);
    } else if (reaction.error) {
      struck.result.fault.fired = true;
      if (struck.result.message.empty())
        struck.result.message = "the error that was due: " + *reaction.error;
    }
  }

  CheckedCell check_lasting_fault(int variant) {
    CheckedCell struck = judge(execute({.cell = cell_, .at_call = variant}), true);
    // Asking a driver for its version or its symbols is not yet meeting the fault.
    if (matrix::needs_conditional_nodes(cell_.fault)) struck.result.fault.fired = false;
    if (!ran_cleanly(struck.result)) return struck;
    if (struck.execution.stop == Stop::Finished) {
      judge_reaction(struck, struck.execution.routes);
      return struck;
    }
    Request fault_free{cell_};
    fault_free.cell.fault.clear();
    CheckedCell next = judge(execute(fault_free));
    if (!ran_cleanly(next.result)) {
      next.result.message = "in the next run, without the fault: " + next.result.message;
      return next;
    }
    judge_reaction(struck, next.execution.routes);
    return struck;
  }

  CheckedCell check_damaged_caches() {
    constexpr int kKindsOfDamage = 3;
    const int first =
        static_cast<int>(matrix::stable_hash(blank_result().id(), 0) % kKindsOfDamage);
    CheckedCell checked = check_lasting_fault(first);
    for (int more = 1;
         options_.thorough_faults && more < kKindsOfDamage && ran_cleanly(checked.result); ++more) {
      checked = check_lasting_fault(first + more);
    }
    return checked;
  }

  CheckedCell strike(const faults::Fault& fault, int call) {
    CheckedCell struck =
        judge(execute({.cell = cell_, .at_call = call, .recover = !fault.sticky}), fault.sticky);
    if (ran_cleanly(struck.result)) {
      judge_reaction(struck, struck.execution.routes);
    } else if (struck.execution.recovered_from) {
      struck.result.message = "in the next run, without the fault: " + struck.result.message;
    }
    return struck;
  }

  // A run that the fault never strikes counts the calls, and then each is struck in turn.
  CheckedCell sweep(const faults::Fault& fault) {
    constexpr int kThoroughLimit = 1000;
    CheckedCell whole = judge(execute({.cell = cell_, .at_call = INT_MAX}));
    if (!ran_cleanly(whole.result)) return whole;
    reports::FaultRecord& record = whole.result.fault;
    record.eligible_calls = whole.execution.eligible_calls;
    const int limit =
        options_.thorough_faults ? kThoroughLimit : affordable_strikes(whole.execution.counters);
    for (const int call : options_.only_call ? std::vector{*options_.only_call - 1}
                                             : calls_to_strike(record.eligible_calls, limit)) {
      CheckedCell struck = strike(fault, call);
      record.fired |= struck.execution.fault_fired;
      ++record.struck_calls;
      if (ran_cleanly(struck.result)) continue;
      record.failing_call = call + 1;
      struck.result.fault = record;
      if (struck.result.verdict == Verdict::Unsupported) struck.result.verdict = Verdict::Fail;
      struck.result.message = fmt::format("with {} at call {} of {}: {}", fault.name, call + 1,
                                          record.eligible_calls, struck.result.message);
      return struck;
    }
    return whole;
  }

  Runner& runner_;
  PreparedCase& prepared_;
  const reports::Cell& cell_;
  const CellOptions& options_;
  const matrix::BackendTraits& backend_;
  reports::FlagValues effective_flags_;
};

}  // namespace

CheckedCell check_cell(Runner& runner, PreparedCase& prepared, const reports::Cell& cell,
                       const CellOptions& options) {
  const Clock::time_point start = Clock::now();
  CellCheck check(runner, prepared, cell, options);
  CheckedCell checked = check.check();
  reports::Result& result = checked.result;
  result.seconds = std::round(seconds_since(start) * 1e4) / 1e4;
  // A named defect explains its failures, and a hang would cost the whole timeout again.
  if (options.confirm_failures && reports::is_failure(result.verdict) && cell.defect.empty() &&
      result.verdict != Verdict::Timeout) {
    runner.retire(cell);
    const Verdict again = check.check().result.verdict;
    result.flaky = !reports::is_failure(again);
    if (result.flaky)
      result.message += fmt::format("\nflaky: a fresh process gave {}", name_of(again));
    // Whatever it did may have damaged the process, and later cells must not pay for that.
    runner.retire(cell);
  }
  return checked;
}

}  // namespace lockstep::runner
