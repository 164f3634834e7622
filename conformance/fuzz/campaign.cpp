#include "conformance/fuzz/campaign.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <set>
#include <span>

#include "conformance/fuzz/cause.h"
#include "conformance/fuzz/generator.h"
#include "conformance/matrix/schedule.h"
#include "conformance/reduce/reduce.h"
#include "conformance/runner/pool.h"
#include "program/errors.h"
#include "program/files.h"
#include "program/json_value.h"
#include "program/random.h"
#include "reports/text.h"

namespace lockstep::fuzz {
namespace {

using reports::Verdict;

// A job's messages to its parent start with one of these.
constexpr char kFinding = 'F';
constexpr char kProblem = '!';

constexpr double kSecondsToReduce = 60;
constexpr double kSecondsPastDeadline = 3;

// Most flags stay at their defaults, which is how most users run.
reports::Cell draw_cell(const matrix::BackendMatrix& backend, Random& random) {
  while (true) {
    matrix::Point point;
    for (std::size_t axis = 0; axis < backend.selected().size(); ++axis) {
      const bool varies = axis >= matrix::BackendMatrix::kFirstFlag && random.chance(0.3);
      point.push_back(
          random.pick(matrix::values_in((varies ? backend.selected() : backend.defaults())[axis])));
    }
    if (backend.space().allows(point)) return backend.cell(point);
  }
}

std::string encode(const Finding& finding) {
  std::vector<std::string> fields;
  for (const std::string* field : {&finding.cause, &finding.title, &finding.message,
                                   &finding.conditions, &finding.path, &finding.repro}) {
    fields.push_back(quote_json(*field));
  }
  return fmt::format("{}[{}, {}]", kFinding, reports::join(fields, ", "), finding.program);
}

Finding decode(std::string_view message) {
  const JsonDocument document(message.substr(1), "a job's message");
  const std::vector<JsonView> fields = document.root().items();
  return {fields[0].text(), fields[1].text(), fields[2].text(),   fields[3].text(),
          fields[4].text(), fields[5].text(), fields[6].integer()};
}

struct Progress {
  std::int64_t programs = 0;
  reports::Tally cells;
};

// Each job's counts, in memory that the parent shares. They outlast a job that dies, and no
// process has to wake for them.
class SharedProgress {
 public:
  explicit SharedProgress(std::size_t jobs) {
    void* memory = mmap(nullptr, jobs * sizeof(Progress), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    jobs_ = {static_cast<Progress*>(memory), jobs};
    std::uninitialized_default_construct(jobs_.begin(), jobs_.end());
  }
  ~SharedProgress() { munmap(jobs_.data(), jobs_.size_bytes()); }
  SharedProgress(const SharedProgress&) = delete;
  SharedProgress& operator=(const SharedProgress&) = delete;

  std::span<Progress> jobs() const { return jobs_; }

 private:
  std::span<Progress> jobs_;
};

class Job {
 public:
  Job(const std::vector<matrix::BackendMatrix>& backends, const CampaignOptions& options,
      const runner::Send& send)
      : backends_(backends), options_(options), send_(send), runner_(options.limits) {}

  void run(std::int64_t first, Progress& progress) {
    for (index_ = first; index_ < options_.count && runner::Clock::now() < options_.deadline;
         index_ += options_.jobs) {
      std::optional<runner::PreparedCase> prepared = prepare();
      Random random(matrix::stable_hash(std::to_string(index_), options_.seed));
      for (const matrix::BackendMatrix& backend : backends_) {
        progress.cells.add(prepared ? check(*prepared, draw_cell(backend, random))
                                    : Verdict::Inconclusive);
      }
      ++progress.programs;
    }
  }

 private:
  // The generator rounds after each node and a whole run does not. Once in tens of thousands of
  // programs that changes a data-dependent shape, so that a later node no longer fits.
  std::optional<runner::PreparedCase> prepare() const {
    Case test = generate_case(options_.seed, index_, options_.nodes, steering_);
    try {
      return runner::PreparedCase(std::move(test));
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  Verdict check(runner::PreparedCase& prepared, const reports::Cell& cell) {
    reports::Result result = runner::check_cell(runner_, prepared, cell).result;
    if (reports::is_failure(result.verdict)) {
      const Verdict again = result.verdict == Verdict::Timeout
                                ? result.verdict
                                : runner::check_cell(runner_, prepared, cell).result.verdict;
      result.flaky = !reports::is_failure(again);
      report(prepared.source(), result);
    } else if (result.verdict == Verdict::Unsupported) {
      const reduce::Reduction reduction = reduce::reduce(
          runner_, prepared.source(), result, {.deadline = deadline(), .nodes_only = true});
      // A refusal that only a flag caused is no reason to avoid the operator.
      if (reduction.result.cell.flags.empty()) steering_.note_refusal(reduction.reduced);
    } else {
      steering_.note_success(prepared.source());
    }
    return result.verdict;
  }

  runner::Clock::time_point deadline() const {
    const double left = -runner::seconds_since(options_.deadline) + kSecondsPastDeadline;
    return runner::deadline_after(std::min(left, kSecondsToReduce));
  }

  // Nodes are cheap to shrink and tell a duplicate, so the rest is only for what is new.
  void report(const Case& test, const reports::Result& failure) {
    reduce::Options how{.deadline = deadline(),
                        .attempts = failure.flaky ? 4 : 1,
                        .nodes_only = true,
                        .any_failure = true};
    reduce::Reduction reduction = reduce::reduce(runner_, test, failure, how);
    steering_.avoid(reduction.reduced);
    Finding& finding = by_rough_cause_[cause_of(reduction)];
    if (finding.cause.empty()) {
      how.nodes_only = how.any_failure = false;
      reduction = reduce::reduce(runner_, reduction.reduced, reduction.result, how);
      reduction.result.flaky = failure.flaky;
      finding = name(reduction);
      if (saved_.insert(finding.cause).second) save(std::move(reduction), finding);
    }
    send_(encode(finding));
  }

  Finding name(const reduce::Reduction& reduction) const {
    const reports::Result& result = reduction.result;
    const std::string title =
        fmt::format("{} in {} on {}", name_of(result.verdict),
                    reports::join(operators_in(reduction.reduced), ", "), result.cell.backend);
    Finding finding{
        .cause = cause_of(reduction), .title = title, .message = result.message, .program = index_};
    return finding;
  }

  void save(reduce::Reduction reduction, Finding& finding) {
    const std::string stem = reports::join(operators_in(reduction.reduced), "-").substr(0, 80);
    finding.path = fmt::format("{}/{}-{}-{}-{}.json", options_.folder,
                               name_of(reduction.result.verdict), stem, options_.seed, index_);
    finding.conditions = reduce::describe_conditions(runner_, reduction);
    make_folders(options_.folder);
    finding.repro = reduce::save_reduction(finding.path, std::move(reduction), finding.conditions,
                                           options_.limits);
  }

  const std::vector<matrix::BackendMatrix>& backends_;
  const CampaignOptions& options_;
  const runner::Send& send_;
  runner::Runner runner_;
  Steering steering_;
  std::int64_t index_ = 0;
  std::map<std::string, Finding> by_rough_cause_;
  std::set<std::string> saved_;
};

// False for a duplicate, whose file another job has written in vain.
bool add_finding(CampaignReport& report, Finding finding) {
  for (Finding& known : report.findings) {
    if (known.cause != finding.cause) continue;
    ++known.count;
    if (!finding.path.empty() && finding.path != known.path) std::remove(finding.path.c_str());
    return false;
  }
  report.findings.push_back(std::move(finding));
  return true;
}

}  // namespace

CampaignReport run_campaign(const std::vector<matrix::BackendMatrix>& backends,
                            const CampaignOptions& options,
                            const std::function<void(const Finding&)>& on_new_finding) {
  CampaignReport report;
  const SharedProgress progress(options.jobs);
  const auto add_problem = [&](std::size_t job, std::string_view what) {
    report.problems.push_back(fmt::format("program {} of seed {}: {}",
                                          progress.jobs()[job].programs * options.jobs + job,
                                          options.seed, what));
  };
  runner::PoolWork work{.task_count = progress.jobs().size()};
  work.perform = [&](std::size_t job, const runner::Send& send) {
    // A backend that dies says the same thing on every step of a reduction.
    dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
    try {
      Job(backends, options, send).run(static_cast<std::int64_t>(job), progress.jobs()[job]);
    } catch (const std::exception& error) {
      send(kProblem + std::string(error.what()));
    }
  };
  work.on_message = [&](std::size_t job, std::string_view message) {
    if (message[0] == kProblem) return add_problem(job, message.substr(1));
    if (add_finding(report, decode(message)) && on_new_finding)
      on_new_finding(report.findings.back());
  };
  work.on_done = [&](std::size_t job, std::optional<runner::Ending> ending) {
    if (ending) add_problem(job, "the fuzzer's own process " + ending->describe());
  };
  work.keep_going = [] { return !runner::InterruptGuard::interrupted(); };
  runner::run_pool(options.jobs, work);
  for (const Progress& job : progress.jobs()) {
    report.programs += job.programs;
    report.cells.add(job.cells);
  }
  return report;
}

}  // namespace lockstep::fuzz
