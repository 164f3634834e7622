#include "conformance/runner/case_check.h"

#include <fmt/core.h>
#include <sys/time.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "conformance/runner/backends.h"
#include "conformance/runner/bundle.h"
#include "conformance/runner/pictures.h"
#include "conformance/runner/pool.h"
#include "conformance/runner/repro.h"
#include "conformance/runner/slice_check.h"
#include "program/errors.h"

namespace lockstep::runner {
namespace {

using reports::Verdict;

class Alarm {
 public:
  explicit Alarm(double seconds) { set(std::clamp(seconds, 1e-3, 1e8)); }
  ~Alarm() { set(0); }
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;

 private:
  static void set(double seconds) {
    const itimerval timer{
        .it_value = {.tv_sec = static_cast<time_t>(seconds),
                     .tv_usec = static_cast<suseconds_t>(std::fmod(seconds, 1) * 1e6)}};
    setitimer(ITIMER_REAL, &timer, nullptr);
  }
};

PreparedCase prepare(const CaseSource& source, const RunnerOptions& options, const Tell& tell) {
  const Alarm alarm(options.timeout_seconds);
  Case loaded = load_case(source);
  loaded.name = source.name;
  reports::CaseInfo info = describe_case(loaded);
  info.path = case_word(source);
  tell(info);
  return PreparedCase(std::move(loaded), options.trip_limit);
}

// Checks slices of one prepared case in this process.
class Lane {
 public:
  Lane(Runner& runner, PreparedCase& prepared, const CheckOptions& options,
       const matrix::Schedule& schedule, const std::string& path)
      : runner_(runner),
        prepared_(prepared),
        options_(options),
        path_(path),
        slices_(
            runner, prepared, schedule,
            {.confirm_failures = true,
             .thorough_faults = !options.selection.faults.empty() && schedule.is_handful(),
             .rebind_sparingly = schedule.level() == matrix::Level::Full && !schedule.is_handful(),
             .only_call = options.only_call},
            options.dedup, [this](CheckedCell& checked) { finish(checked); }) {}

  void check(std::size_t case_index, const matrix::Slice& slice, const Tell& tell) {
    tell_ = &tell;
    slices_.check(case_index, slice);
  }

 private:
  void finish(CheckedCell& checked) {
    reports::Result& result = checked.result;
    result.repro = repro_command(path_, result, options_.runner);
    if (is_failure(result.verdict) && failed_targets_.insert(result.cell.target()).second) {
      if (failed_targets_.size() == 1) tell_graph();
      if (!options_.bundle_folder.empty()) {
        result.bundle = write_bundle(options_.bundle_folder, runner_, prepared_, checked);
      }
    }
    (*tell_)(result);
  }

  void tell_graph() const {
    reports::CaseInfo info = describe_case(prepared_.source());
    info.path = path_;
    info.graph = draw_program(prepared_.source().program);
    (*tell_)(info);
  }

  Runner& runner_;
  PreparedCase& prepared_;
  const CheckOptions& options_;
  const std::string& path_;
  SliceCheck slices_;
  const Tell* tell_ = nullptr;
  std::set<std::string> failed_targets_;
};

}  // namespace

CaseCheck::CaseCheck(const CheckOptions& options, const matrix::Schedule& schedule,
                     std::size_t case_index)
    : options_(options),
      schedule_(schedule),
      case_index_(case_index),
      path_(case_word(options.cases[case_index])),
      slices_(schedule.slices(case_index, options.shard)) {}

void CaseCheck::run(Runner& runner, int lanes, const Tell& tell) const {
  const CaseSource& source = options_.cases[case_index_];
  std::optional<PreparedCase> prepared;
  try {
    prepared = prepare(source, options_.runner, tell);
  } catch (const InputError& error) {
    return tell(BadCase{error.what()});
  } catch (const Unsupported& error) {
    return give_up(Verdict::Unsupported, error.what(), tell);
  } catch (const RunawayLoop& error) {
    return give_up(Verdict::Timeout,
                   fmt::format("on the reference, {} (--max-trips)", error.what()), tell);
  } catch (const std::exception& error) {
    return give_up(Verdict::Error, fmt::format("the reference failed: {}", error.what()), tell);
  }

  bool has_doubt = false;
  check_slices(runner, *prepared, lanes, [&](const CaseNews& news) {
    const auto* result = std::get_if<reports::Result>(&news);
    has_doubt |= result != nullptr && result->verdict == Verdict::Inconclusive;
    tell(news);
  });
  // Either the stored outputs or the reference is wrong, and that must fail the run.
  if (has_doubt && !checks_reference() && prepared->is_disputed()) {
    reports::Result result = check_cell(runner, *prepared, {.backend = kReferenceBackend}).result;
    result.repro = repro_command(path_, result, options_.runner);
    tell(result);
  }
}

bool CaseCheck::checks_reference() const {
  return std::any_of(schedule_.backends().begin(), schedule_.backends().end(),
                     [](const auto& matrix) { return matrix.backend().name == kReferenceBackend; });
}

void CaseCheck::check_slices(Runner& runner, PreparedCase& prepared, int lanes,
                             const Tell& tell) const {
  if (lanes <= 1 || slices_.size() == 1) {
    Lane lane(runner, prepared, options_, schedule_, path_);
    for (const matrix::Slice& slice : slices_) lane.check(case_index_, slice, tell);
    return;
  }
  // Forked now, each lane inherits the reference's work. This process never uses these two.
  Runner lane_runner(runner.options());
  Lane lane(lane_runner, prepared, options_, schedule_, path_);
  run_pool(lanes,
           {.task_count = slices_.size(),
            .perform =
                [&](std::size_t task, const Send& send) {
                  lane.check(case_index_, slices_[task],
                             [&](const CaseNews& news) { send(encode(news)); });
                },
            .on_message = [&](std::size_t, std::string_view news) { tell(decode<CaseNews>(news)); },
            .on_done =
                [&](std::size_t task, std::optional<Ending> ending) {
                  CaseCheck lost = *this;
                  lost.slices_ = {slices_[task]};
                  if (ending) lost.give_up(*ending, tell);
                }});
}

void CaseCheck::give_up(Verdict verdict, const std::string& message, const Tell& tell) const {
  const std::string& name = options_.cases[case_index_].name;
  tell(reports::CaseInfo{.name = name, .path = path_});
  for (const matrix::Slice& slice : slices_) {
    const matrix::BackendMatrix& matrix = schedule_.backends()[slice.backend];
    matrix::Point point = *matrix.space().first(matrix.selected());
    for (const std::uint8_t device : matrix::values_in(slice.devices)) {
      point[matrix::BackendMatrix::kDevice] = device;
      reports::Result result{
          .case_name = name, .cell = matrix.cell(point), .verdict = verdict, .message = message};
      result.effective_flags = matrix::effective_flags(matrix.backend(), result.cell.flags);
      result.repro = repro_command(path_, result, options_.runner);
      tell(result);
    }
  }
}

void CaseCheck::give_up(const Ending& ending, const Tell& tell) const {
  if (ending.signal == SIGALRM) {
    give_up(Verdict::Timeout,
            fmt::format("the reference was stopped after {} s (--timeout)",
                        options_.runner.timeout_seconds),
            tell);
  } else {
    give_up(Verdict::Crash, "the process of the reference and the oracle " + ending.describe(),
            tell);
  }
}

}  // namespace lockstep::runner
