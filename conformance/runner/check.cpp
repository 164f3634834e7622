#include "conformance/runner/check.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "conformance/runner/case_check.h"

#include "conformance/runner/pool.h"
#include "conformance/runner/scratch_folder.h"
#include "executors/cuda/cuda_backend.h"
#include "executors/cuda/gates.h"
#include "program/errors.h"
#include "program/operator_table.h"
#include "reports/coverage.h"
#include "reports/merge.h"

namespace lockstep::runner {
namespace {

using matrix::BackendMatrix;

constexpr std::int64_t kMostListedCells = 1'000'000;

// All that the run could reach, so that the table also shows what it did not.
std::vector<reports::Coverage> coverage_goals(const std::vector<BackendMatrix>& backends,
                                              bool required) {
  std::vector<reports::Coverage> goals;
  std::set<std::string> named;
  const auto add = [&](const std::string& kind, std::string_view name, bool is_required = false) {
    const std::string key = (kind == "gate" ? "route" : kind) + " " + std::string(name);
    if (!name.empty() && named.insert(key).second)
      goals.push_back({kind, std::string(name), 0, is_required});
  };
  for (const BackendMatrix& matrix : backends) {
    const std::vector<matrix::Axis>& axes = matrix.space().axes();
    if (matrix.backend().on_device) {
      for (const std::string_view name : route::kAll) add("route", name, required);
      for (const cuda::Gate& gate : cuda::kGates) {
        add("gate", gate.native_route, required);
        add("gate", gate.fallback_route, required);
      }
    }
    for (const std::string& name : axes[BackendMatrix::kFault].values) add("fault", name, required);
    for (const std::string& name : axes[BackendMatrix::kDefect].values) add("defect", name);
    for (std::size_t axis = BackendMatrix::kFirstFlag; axis < axes.size(); ++axis) {
      for (const std::string& value : axes[axis].values) add("flag", axes[axis].name + "=" + value);
    }
  }
  for (const OperatorSchema& schema : operator_table()) add("operator", schema.name);
  for (const DType type : kAllDTypes) add("type", name_of(type));
  return goals;
}

void refuse_too_many_cells(const CheckOptions& options,
                           const std::vector<BackendMatrix>& backends) {
  if (options.level != matrix::Level::Full) return;
  double cells = 0;
  for (const BackendMatrix& matrix : backends) {
    if (options.dedup && matrix.backend().built_in) continue;
    cells += static_cast<double>(matrix.space().count(matrix.selected()));
  }
  cells *= static_cast<double>(options.cases.size()) / options.shard.count;
  if (cells > kMostListedCells) {
    throw InputError(
        fmt::format("--matrix full: this would run {:.0f} cells one by one, and the limit is {}; "
                    "pin some axes or use --shard",
                    cells, kMostListedCells));
  }
}

// Gathers each case's news until the case ends.
class Collector {
 public:
  explicit Collector(reports::Report& report) : report_(report) {}

  void add(std::size_t task, CaseNews news) {
    reports::Report& part = open_[task];
    if (auto* result = std::get_if<reports::Result>(&news)) {
      ++progress.results;
      progress.failures += is_failure(result->verdict) ? 1 : 0;
      part.results.push_back(std::move(*result));
    } else if (auto* info = std::get_if<reports::CaseInfo>(&news)) {
      if (part.cases.empty() || !info->graph.empty()) part.cases = {std::move(*info)};
    } else {
      part.input_errors.push_back(std::get<BadCase>(news).message);
    }
  }

  const reports::Report& part(std::size_t task) { return open_[task]; }

  void close(std::size_t task) {
    reports::absorb(report_, std::move(open_[task]));
    open_.erase(task);
  }

  void close_all() {
    while (!open_.empty()) close(open_.begin()->first);
  }

  Progress progress;

 private:
  reports::Report& report_;
  std::map<std::size_t, reports::Report> open_;
};

void run_cases(const CheckOptions& options, const matrix::Schedule& schedule,
               reports::Report& report) {
  const Clock::time_point start = Clock::now();
  std::vector<CaseCheck> checks;
  for (std::size_t i = 0; i < options.cases.size(); ++i) {
    if (!schedule.slices(i, options.shard).empty() &&
        !options.finished.contains(options.cases[i].name)) {
      checks.emplace_back(options, schedule, i);
    }
  }
  // Made here, so that it goes even when the workers are killed.
  const ScratchFolder scratch;
  RunnerOptions runner_options = options.runner;
  runner_options.scratch = scratch.path();
  Runner runner(runner_options);  // each worker uses its own copy
  const int lanes = options.jobs / std::max<int>(1, static_cast<int>(checks.size()));

  Collector collector(report);
  Progress& progress = collector.progress;
  progress.case_count = checks.size();
  PoolWork work{.task_count = checks.size()};
  work.perform = [&](std::size_t task, const Send& send) {
    checks[task].run(runner, lanes, [&](const CaseNews& news) { send(encode(news)); });
  };
  work.on_message = [&](std::size_t task, std::string_view news) {
    collector.add(task, decode<CaseNews>(news));
  };
  work.on_done = [&](std::size_t task, std::optional<Ending> ending) {
    if (ending)
      checks[task].give_up(*ending, [&](const CaseNews& news) { collector.add(task, news); });
    if (options.on_case) options.on_case(collector.part(task));
    collector.close(task);
    ++progress.cases_done;
  };
  work.keep_going = [&] {
    progress.seconds = seconds_since(start);
    return !options.on_progress || options.on_progress(progress);
  };
  run_pool(options.jobs, work);
  collector.close_all();
  report.interrupted = progress.cases_done < progress.case_count;
}

SelectedMatrix select(const CheckOptions& options) {
  Runner runner(options.runner);
  SelectedMatrix selected = select_matrix(runner, options.selection);
  refuse_too_many_cells(options, selected.backends);
  return selected;
}

reports::Report outline_of(const CheckOptions& options, const SelectedMatrix& selected) {
  reports::Report report;
  report.environment = {lockstep_version(), selected.devices.empty() ? "" : nvrtc_version(),
                        selected.devices};
  report.scope = {.level = std::string(name_of(options.level)), .shard = options.shard};
  for (const BackendMatrix& matrix : selected.backends)
    report.scope.axes.push_back(matrix.describe());
  report.coverage = coverage_goals(selected.backends, options.must_cover);
  return report;
}

}  // namespace

std::string lockstep_version() { return LOCKSTEP_VERSION; }

reports::Report outline(const CheckOptions& options) {
  return outline_of(options, select(options));
}

reports::Report check(const CheckOptions& options) {
  const Clock::time_point start = Clock::now();
  SelectedMatrix selected = select(options);
  for (const std::string& warning : selected.warnings) {
    if (options.on_warning) options.on_warning(warning);
  }
  reports::Report report = outline_of(options, selected);
  std::vector<std::string> names;
  for (const CaseSource& source : options.cases) names.push_back(source.name);
  run_cases(options,
            matrix::Schedule(std::move(selected.backends), options.level, std::move(names)),
            report);
  reports::sort_results(report);
  reports::count_coverage(report);
  report.seconds = seconds_since(start);
  return report;
}

}  // namespace lockstep::runner
