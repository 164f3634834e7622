#include <fmt/core.h>

#include <filesystem>

#include "conformance/cli/commands.h"
#include "conformance/cli/common.h"
#include "conformance/fuzz/campaign.h"
#include "conformance/reduce/graph_edits.h"
#include "conformance/reduce/reduce.h"
#include "conformance/runner/backends.h"
#include "program/errors.h"
#include "program/files.h"
#include "reports/text.h"

namespace lockstep::cli {
namespace {

using reports::counted;
using reports::printable;

constexpr std::int64_t kDefaultCount = 1000;
constexpr double kFuzzTimeout = 30;

// The reference is the judge, so it is not among the default backends here.
std::vector<matrix::BackendMatrix> backends_under_test(runner::Runner& runner,
                                                       const runner::Selection& selection) {
  runner::SelectedMatrix selected = runner::select_matrix(runner, selection);
  for (const std::string& warning : selected.warnings) complain(warning);
  std::erase_if(selected.backends, [&](const matrix::BackendMatrix& backend) {
    return selection.backends.empty() && backend.backend().name == runner::kReferenceBackend;
  });
  return std::move(selected.backends);
}

// Refused before the run starts, without leaving an empty folder behind.
void require_writable_folder(const std::string& folder) {
  std::filesystem::path existing = std::filesystem::absolute(folder);
  std::error_code ignored;
  while (!std::filesystem::exists(existing, ignored) && existing.has_relative_path())
    existing = existing.parent_path();
  require_writable(existing / "finding.json");
}

void print_finding(const fuzz::Finding& finding) {
  fmt::print("{}\n", printable(fmt::format("{} (program {})\n  {}\n  {}\n  {}", finding.title,
                                           finding.program, finding.message, finding.conditions,
                                           finding.repro)));
  std::fflush(stdout);
}

void print_summary(const fuzz::CampaignReport& report, std::int64_t seed, double seconds) {
  for (const fuzz::Finding& finding : report.findings)
    fmt::print("{:6}  {}\n", finding.count, printable(finding.path));
  std::vector<std::string> counts;
  for (const reports::Verdict verdict : reports::kVerdicts) {
    if (report.cells[verdict] > 0)
      counts.push_back(fmt::format("{} {}", report.cells[verdict], name_of(verdict)));
  }
  fmt::print("{} of seed {} in {:.1f} s: {}; {}\n", counted(report.programs, "program"), seed,
             seconds, counts.empty() ? "nothing was checked" : reports::join(counts, ", "),
             counted(std::ssize(report.findings), "distinct finding"));
}

// The default cells first, and then every pair of values.
std::vector<reports::Cell> cells_to_search(const std::vector<matrix::BackendMatrix>& backends) {
  std::vector<reports::Cell> cells;
  for (const matrix::BackendMatrix& backend : backends) {
    backend.space().for_each(backend.defaults(), [&](const matrix::Point& point) {
      cells.push_back(backend.cell(backend.with_implications(point)));
    });
  }
  for (const matrix::BackendMatrix& backend : backends) {
    matrix::Box box = backend.selected();
    box[matrix::BackendMatrix::kFault] = backend.defaults()[matrix::BackendMatrix::kFault];
    std::vector<matrix::Point> rows;
    matrix::cover_pairs(backend.space(), box, rows);
    for (const matrix::Point& row : rows) cells.push_back(backend.cell(row));
  }
  return cells;
}

// Repeats stop early for a slow case.
constexpr int kRepeats = 12;
constexpr double kSecondsOfRepeats = 2;

// The first cell is tried again and again, in case its failure is rare.
reports::Result find_failure(runner::Runner& runner, runner::PreparedCase& prepared,
                             const std::vector<reports::Cell>& cells) {
  reports::Result result;
  for (const reports::Cell& cell : cells) {
    result = runner::check_cell(runner, prepared, cell).result;
    if (reports::is_failure(result.verdict)) return result;
  }
  const runner::Clock::time_point deadline = runner::deadline_after(kSecondsOfRepeats);
  for (int repeat = 0; repeat < kRepeats && runner::Clock::now() < deadline; ++repeat) {
    result = runner::check_cell(runner, prepared, cells.front()).result;
    result.flaky = reports::is_failure(result.verdict);
    if (result.flaky) return result;
  }
  throw InputError(
      fmt::format("{} does not fail, so there is nothing to reduce: on {} the verdict is {}{}{}",
                  prepared.source().name, result.cell.label(), name_of(result.verdict),
                  result.message.empty() ? "" : ": ", result.message));
}

bool is_flaky(runner::Runner& runner, runner::PreparedCase& prepared,
              const reports::Result& failure) {
  const runner::Clock::time_point deadline = runner::deadline_after(kSecondsOfRepeats / 20);
  for (int repeat = 0; repeat < kRepeats && failure.verdict != reports::Verdict::Timeout;
       ++repeat) {
    if (!reports::is_failure(runner::check_cell(runner, prepared, failure.cell).result.verdict))
      return true;
    if (repeat >= 4 && runner::Clock::now() > deadline) break;
  }
  return failure.flaky;
}

}  // namespace

int fuzz_command(Options& options) {
  runner::Selection selection;
  fuzz::CampaignOptions campaign{.folder = "findings", .limits = {.timeout_seconds = kFuzzTimeout}};
  std::int64_t seed = 1;
  std::int64_t count = 0;
  std::int64_t nodes = campaign.nodes;
  std::int64_t jobs = 1;
  double seconds = 0;
  declare_selection(options, selection);
  options.option("--seed N", seed, "The same seed and -j give the same programs", 0);
  options.option(
      "--count N", count,
      fmt::format("Stop after this many programs ({} without --seconds)", kDefaultCount));
  options.option("--seconds N", seconds, "Stop after this long");
  options.option("--nodes N", nodes, "About this many nodes in each program");
  options.option("--out DIR", campaign.folder, "Write each reduced finding here");
  declare_jobs(options, jobs);
  declare_limits(options, campaign.limits);
  options.parse();
  constexpr std::int64_t kMostNodes = 10'000;
  constexpr std::int64_t kMostJobs = 1024;
  if (nodes > kMostNodes) throw InputError(fmt::format("--nodes: the limit is {}", kMostNodes));
  require_writable_folder(campaign.folder);

  const runner::Clock::time_point start = runner::Clock::now();
  const std::vector<matrix::BackendMatrix> backends = [&] {
    runner::Runner runner(campaign.limits);
    return backends_under_test(runner, selection);
  }();
  campaign.seed = static_cast<std::uint64_t>(seed);
  campaign.nodes = static_cast<int>(nodes);
  if (count > 0 || seconds == 0) campaign.count = count > 0 ? count : kDefaultCount;
  if (seconds > 0) campaign.deadline = runner::deadline_after(seconds);
  campaign.jobs = static_cast<int>(std::min({jobs, campaign.count, kMostJobs}));
  const runner::InterruptGuard guard;
  const fuzz::CampaignReport report = fuzz::run_campaign(backends, campaign, print_finding);

  print_summary(report, seed, runner::seconds_since(start));
  for (const std::string& problem : report.problems) complain(problem);
  if (!report.findings.empty()) return kDoesNotConform;
  if (runner::InterruptGuard::interrupted()) return kInterrupted;
  return report.problems.empty() && report.cells[reports::Verdict::Pass] > 0 ? kConforms
                                                                             : kBadInput;
}

int reduce_command(Options& options) {
  std::string path;
  std::string out;
  double seconds = 600;
  runner::Selection selection;
  runner::RunnerOptions limits;
  options.argument("CASE", path, "A case that fails on one of the selected cells");
  options.option("--out FILE", out, "Write the reduced case here, as JSON", true);
  declare_selection(options, selection);
  options.option("--seconds N", seconds,
                 "After this long, or Ctrl-C, write the smallest case so far");
  declare_limits(options, limits);
  options.parse();
  if (out.ends_with(".onnx"))
    throw InputError("--out: the reduced case is JSON; `lockstep convert` makes ONNX of it");
  require_writable(out);

  runner::Runner runner(limits);
  const std::vector<reports::Cell> cells = cells_to_search(backends_under_test(runner, selection));
  runner::PreparedCase prepared(load_case(path), limits.trip_limit);
  const reports::Result failure = find_failure(runner, prepared, cells);
  const bool flaky = is_flaky(runner, prepared, failure);
  const runner::InterruptGuard guard;
  reduce::Reduction reduction = reduce::reduce(
      runner, prepared.source(), failure, {runner::deadline_after(seconds), flaky ? kRepeats : 1});
  reduction.result.flaky = flaky;
  const std::string conditions = reduce::describe_conditions(runner, reduction);
  const std::string repro = reduce::save_reduction(out, reduction, conditions, limits);
  // The guard waits for every worker.
  for (const reports::Cell& cell : cells) runner.retire(cell);

  const auto size = [](const Case& test) {
    return fmt::format("{} and {}", counted(reduce::count_nodes(test.program.graph), "node"),
                       counted(std::ssize(test.runs), "run"));
  };
  fmt::print("{}\n",
             printable(fmt::format("Reduced {} to {} in {}: {}\n{} on {}: {}\nIt {}.\n  {}",
                                   size(prepared.source()), size(reduction.reduced),
                                   counted(reduction.trials, "trial"), out,
                                   name_of(reduction.result.verdict), reduction.result.cell.label(),
                                   reduction.result.message, conditions, repro)));
  return flaky ? kDoesNotConform : kConforms;
}

}  // namespace lockstep::cli
