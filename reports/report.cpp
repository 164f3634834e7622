#include "reports/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "reports/text.h"

namespace lockstep::reports {
namespace {

std::vector<std::string> coverage_gaps(const Report& report) {
  std::vector<std::string> gaps;
  if (report.interrupted || report.scope.shard.count > 1) return gaps;
  for (const Coverage& row : report.coverage) {
    if (row.required && row.cells == 0) {
      gaps.push_back(fmt::format("no cell reached the {} '{}'", row.kind, row.name));
    }
  }
  return gaps;
}

}  // namespace

std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, kVerdicts.size()> kNames = {
      "pass", "fail", "error", "crash", "timeout", "unsupported", "inconclusive"};
  return kNames[static_cast<std::size_t>(verdict)];
}

std::string_view name_of(DeviceKind kind) {
  constexpr std::array<std::string_view, 4> kNames = {"virtual", "hardware", "lowered", "imitated"};
  return kNames[static_cast<std::size_t>(kind)];
}

std::string Cell::target() const { return device.empty() ? backend : backend + " " + device; }

std::string Cell::label() const {
  std::string text = target();
  for (const auto& [name, value] : flags) text += fmt::format(" {}={}", name, value);
  if (!fault.empty()) text += " fault=" + fault;
  if (!defect.empty()) text += " defect=" + defect;
  return text;
}

std::string Result::id() const { return case_name + " " + cell.label(); }

Tally::Tally(const std::vector<Result>& results) {
  for (const Result& result : results) add(result.verdict);
}

std::int64_t Tally::failures() const {
  std::int64_t sum = 0;
  for (const Verdict verdict : kVerdicts) sum += is_failure(verdict) ? (*this)[verdict] : 0;
  return sum;
}

void Tally::add(const Tally& other) {
  for (std::size_t i = 0; i < counts_.size(); ++i) counts_[i] += other.counts_[i];
}

std::int64_t Tally::total() const {
  return std::accumulate(counts_.begin(), counts_.end(), std::int64_t{0});
}

std::vector<std::pair<std::string, Tally>> tally_by_target(const std::vector<Result>& results) {
  std::vector<std::pair<std::string, Tally>> tallies;
  for (const Result& result : results) {
    const std::string target = result.cell.target();
    auto row = std::find_if(tallies.begin(), tallies.end(),
                            [&](const auto& entry) { return entry.first == target; });
    if (row == tallies.end()) row = tallies.insert(row, {target, Tally()});
    row->second.add(result.verdict);
  }
  return tallies;
}

void sort_results(Report& report) {
  std::map<std::string, std::size_t> places;
  for (const DeviceInfo& device : report.environment.devices) {
    places.emplace(device.name, places.size());
  }
  const auto backend_place = [&axes = report.scope.axes](const std::string& backend) {
    return std::find_if(axes.begin(), axes.end(), [&](const std::string& line) {
      return line == backend || line.starts_with(backend + " ");
    });
  };
  using Key = std::tuple<std::string_view, std::ptrdiff_t, std::size_t, std::size_t>;
  std::vector<Key> keys;
  for (const Result& result : report.results) {
    keys.emplace_back(result.case_name,
                      backend_place(result.cell.backend) - report.scope.axes.begin(),
                      places[result.cell.device], keys.size());
  }
  std::sort(keys.begin(), keys.end());
  std::vector<Result> sorted;
  sorted.reserve(keys.size());
  for (const Key& key : keys) sorted.push_back(std::move(report.results[std::get<3>(key)]));
  report.results = std::move(sorted);

  std::map<std::string, CaseInfo> cases;
  for (CaseInfo& info : report.cases) {
    CaseInfo& kept = cases[info.name];
    if (kept.operators.empty() || !info.graph.empty()) kept = std::move(info);
  }
  report.cases.clear();
  for (auto& [name, info] : cases) report.cases.push_back(std::move(info));
  const std::set<std::string> errors(report.input_errors.begin(), report.input_errors.end());
  report.input_errors.assign(errors.begin(), errors.end());
}

std::vector<std::string> run_problems(const Report& report) {
  std::vector<std::string> problems = report.input_errors;
  if (report.interrupted)
    problems.emplace_back("the run was interrupted, so this report is partial");
  for (std::string& gap : coverage_gaps(report)) problems.push_back(std::move(gap));
  if (report.changes) {
    problems.insert(problems.end(), report.changes->regressions.begin(),
                    report.changes->regressions.end());
  }
  return problems;
}

Conclusion conclude(const Report& report) {
  if (report.interrupted) return Conclusion::Interrupted;
  if (!report.input_errors.empty()) return Conclusion::BadInput;
  const Tally tally(report.results);
  const bool fails = report.changes ? !report.changes->regressions.empty() : tally.failures() > 0;
  if (fails || !coverage_gaps(report).empty()) return Conclusion::Fails;
  return tally[Verdict::Pass] + tally.failures() == 0 ? Conclusion::NothingChecked
                                                      : Conclusion::Conforms;
}

std::string headline(const Report& report) {
  constexpr std::array<std::string_view, 5> kWords = {"PASS", "FAIL", "BAD INPUT",
                                                      "NOTHING CHECKED", "INTERRUPTED"};
  const Conclusion conclusion = conclude(report);
  const Tally tally(report.results);
  std::vector<std::string> counts;
  for (const Verdict verdict : kVerdicts) {
    if (tally[verdict] > 0 || verdict == Verdict::Pass) {
      counts.push_back(fmt::format("{} {}", tally[verdict], name_of(verdict)));
    }
  }
  const bool only_known = conclusion == Conclusion::Conforms && tally.failures() > 0;
  return fmt::format("{}: {}",
                     only_known ? "NO NEW FAILURES" : kWords[static_cast<std::size_t>(conclusion)],
                     join(counts, ", "));
}

std::string extent(const Report& report) {
  std::int64_t cells = 0;
  std::int64_t ran = 0;
  for (const Result& result : report.results) {
    cells += result.cells;
    ran += result.same_as.empty() ? 1 : 0;
  }
  std::string text =
      fmt::format("{}, {}", counted(std::ssize(report.cases), "case"), counted(cells, "cell"));
  if (ran != cells) text += fmt::format(" ({} distinct)", ran);
  text += ", matrix " + report.scope.level;
  const Shard& shard = report.scope.shard;
  if (shard.count > 1) text += fmt::format(", shard {}/{}", shard.index, shard.count);
  return text + fmt::format(", {:.1f} s", report.seconds);
}

std::string device_note(const Environment& environment) {
  std::vector<std::string> notes;
  bool any_virtual = false;
  for (const DeviceInfo& device : environment.devices) {
    if (device.kind == DeviceKind::Virtual) {
      any_virtual = true;
    } else if (device.kind == DeviceKind::Hardware) {
      notes.push_back(
          fmt::format("{} is hardware ({}, sm_{}).", device.name, device.model, device.sm));
    } else if (device.kind == DeviceKind::Imitated) {
      notes.push_back(
          fmt::format("{} is not NVIDIA's hardware: a library imitates its driver.", device.name));
    } else {
      notes.push_back(
          fmt::format("{} is a {} made to report sm_{}.", device.name, device.model, device.sm));
    }
  }
  if (any_virtual)
    notes.emplace_back("Results on virtual: devices come from a PTX interpreter, not hardware.");
  return join(notes, " ");
}

}  // namespace lockstep::reports
