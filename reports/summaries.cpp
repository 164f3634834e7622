// The two short forms of a report: for a terminal and for a pull request.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <sstream>

#include "reports/text.h"
#include "reports/writers.h"

namespace lockstep::reports {
namespace {

constexpr std::size_t kShownFindings = 20;
constexpr std::size_t kShownNames = 8;
constexpr std::size_t kLongestMarkdownMessage = 1500;
constexpr std::array<std::string_view, 7> kCoverageKinds = {"route", "gate",     "fault", "defect",
                                                            "flag",  "operator", "type"};

// The cells of one case and backend that share a verdict.
struct Finding {
  const Result* first = nullptr;
  std::int64_t count = 0;
};

bool is_new_failure(const Result& result) { return is_failure(result.verdict) && !result.known; }
bool is_not_a_pass(const Result& result) { return result.verdict != Verdict::Pass; }
bool is_unjudged(const Result& result) {
  return is_not_a_pass(result) && !is_failure(result.verdict);
}

std::vector<Finding> findings(const Report& report, bool (*wanted)(const Result&), bool grouped) {
  std::vector<Finding> found;
  std::map<std::string, std::size_t> places;
  for (const Result& result : report.results) {
    if (!wanted(result)) continue;
    const std::string key =
        fmt::format("{} {} {}", result.case_name, result.cell.backend, name_of(result.verdict));
    const std::size_t place =
        grouped ? places.try_emplace(key, found.size()).first->second : found.size();
    if (place == found.size()) found.push_back({&result});
    ++found[place].count;
  }
  return found;
}

std::string title_of(const Finding& finding) {
  const Result& result = *finding.first;
  std::string title = result.id();
  if (result.flaky) title += " (flaky)";
  if (result.known) title += " (known)";
  if (finding.count > 1) title += fmt::format(" (and {})", counted(finding.count - 1, "more cell"));
  return title;
}

std::string details_of(const Result& result) {
  std::string text = result.message;
  if (is_failure(result.verdict)) text += "\nrepro: " + result.repro;
  if (!result.bundle.empty()) text += "\nbundle: " + result.bundle;
  return text;
}

// "8 of 9 (not no-driver)"
std::string coverage_line(const Report& report, std::string_view kind) {
  std::size_t total = 0;
  std::vector<std::string> missed;
  for (const Coverage& row : report.coverage) {
    if (row.kind != kind) continue;
    ++total;
    if (row.cells == 0) missed.push_back(row.name);
  }
  if (total == 0) return "";
  const std::string reached = fmt::format("{} of {}", total - missed.size(), total);
  if (missed.empty() || missed.size() > kShownNames / 2) return reached;
  return fmt::format("{} (not {})", reached, join(missed, ", "));
}

void write_coverage(std::ostream& out, const Report& report, bool whole) {
  for (const std::string_view kind : kCoverageKinds) {
    const std::string line = coverage_line(report, kind);
    if (line.empty()) continue;
    out << fmt::format("{:<10}{}\n", fmt::format("{}s", kind), printable(line));
    for (const Coverage& row : report.coverage) {
      if (whole && row.kind == kind)
        out << fmt::format("  {:<40}{:>8}\n", printable(row.name), row.cells);
    }
  }
}

void write_table(std::ostream& out, const Report& report) {
  const auto tallies = tally_by_target(report.results);
  std::size_t width = 0;
  for (const auto& [target, tally] : tallies) width = std::max(width, target.size());
  const auto write_row = [&](std::string_view head, const auto& cell_of) {
    out << fmt::format("{:<{}}", head, width);
    for (const Verdict verdict : kVerdicts) {
      out << fmt::format("{:>{}}", cell_of(verdict),
                         std::max<std::size_t>(name_of(verdict).size(), 5) + 2);
    }
    out << '\n';
  };
  write_row("", [](Verdict verdict) { return name_of(verdict); });
  for (const auto& row : tallies) {
    write_row(printable(row.first), [&](Verdict verdict) {
      return row.second[verdict] == 0 ? std::string(".") : std::to_string(row.second[verdict]);
    });
  }
}

void write_findings(std::ostream& out, const std::vector<Finding>& found, std::size_t limit) {
  for (std::size_t i = 0; i < std::min(found.size(), limit); ++i) {
    const Result& result = *found[i].first;
    out << name_of(result.verdict) << ": " << printable(title_of(found[i])) << "\n  ";
    for (const char c : printable(details_of(result))) out << c << (c == '\n' ? "  " : "");
    out << "\n\n";
  }
  if (found.size() > limit) {
    out << fmt::format("... and {} more; --verbose shows them all\n\n", found.size() - limit);
  }
}

void write_list(std::ostream& out, std::string_view prefix, const std::vector<std::string>& lines,
                std::size_t limit, std::string (*escape)(std::string_view)) {
  for (std::size_t i = 0; i < std::min(lines.size(), limit); ++i) {
    out << prefix << escape(lines[i]) << '\n';
  }
  if (lines.size() > limit) out << fmt::format("{}... and {} more\n", prefix, lines.size() - limit);
}

void write_markdown_table(std::ostream& out, const Report& report) {
  out << "| Target |";
  for (const Verdict verdict : kVerdicts) out << ' ' << name_of(verdict) << " |";
  out << "\n|---|";
  for (std::size_t i = 0; i < kVerdicts.size(); ++i) out << "--:|";
  for (const auto& [target, tally] : tally_by_target(report.results)) {
    out << "\n| " << markdown_escape(target) << " |";
    for (const Verdict verdict : kVerdicts) out << ' ' << tally[verdict] << " |";
  }
  out << '\n';
}

void write_markdown_section(std::ostream& out, std::string_view heading,
                            const std::vector<std::string>& lines) {
  if (lines.empty()) return;
  out << "\n### " << heading << "\n\n";
  write_list(out, "- ", lines, kShownFindings, markdown_escape);
}

}  // namespace

std::string terminal_text(const Report& report, TerminalStyle style) {
  std::ostringstream out;
  const std::size_t limit = style.verbose ? SIZE_MAX : kShownFindings;
  if (style.verbose) {
    write_findings(out, findings(report, is_not_a_pass, false), limit);
  } else {
    write_findings(out, findings(report, is_new_failure, true), limit);
    if (conclude(report) == Conclusion::NothingChecked) {
      write_findings(out, findings(report, is_unjudged, true), kShownNames);
    }
  }
  if (!report.results.empty()) {
    write_table(out, report);
    out << "\nCoverage\n";
    write_coverage(out, report, style.whole_coverage);
    out << '\n';
  }
  if (report.changes)
    write_list(out, "now passes: ", report.changes->now_passing, limit, printable);
  std::vector<std::string> problems = run_problems(report);
  // Bad input comes first, and goes to standard error instead.
  problems.erase(problems.begin(), problems.begin() + std::ssize(report.input_errors));
  write_list(out, "problem: ", problems, limit, printable);
  if (const std::string note = device_note(report.environment); !note.empty()) {
    out << printable(note) << '\n';
  }
  out << headline(report) << " (" << extent(report) << ")\n";
  return std::move(out).str();
}

std::string markdown_text(const Report& report) {
  std::ostringstream out;
  out << "## Lockstep " << headline(report) << "\n\n"
      << markdown_escape(extent(report) + ". " + device_note(report.environment)) << "\n\n";
  write_markdown_table(out, report);
  write_markdown_section(out, "Problems", run_problems(report));
  if (report.changes) write_markdown_section(out, "Now passing", report.changes->now_passing);

  const std::vector<Finding> found = findings(report, is_new_failure, true);
  if (!found.empty()) out << "\n### Failures\n";
  for (std::size_t i = 0; i < std::min(found.size(), kShownFindings); ++i) {
    Result shown = *found[i].first;
    shown.message.resize(std::min(shown.message.size(), kLongestMarkdownMessage));
    out << "\n**" << name_of(shown.verdict) << "**: " << markdown_escape(title_of(found[i]))
        << "\n\n"
        << markdown_block(details_of(shown));
  }
  if (found.size() > kShownFindings) {
    out << fmt::format("\n... and {} more, in the JSON report.\n", found.size() - kShownFindings);
  }

  std::vector<std::string> coverage;
  for (const std::string_view kind : kCoverageKinds) {
    const std::string line = coverage_line(report, kind);
    if (!line.empty()) coverage.push_back(fmt::format("{}s: {}", kind, line));
  }
  write_markdown_section(out, "Coverage", coverage);
  return std::move(out).str();
}

}  // namespace lockstep::reports
