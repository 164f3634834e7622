#include "reports/baseline.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <iomanip>
#include <map>
#include <sstream>
#include <unordered_map>

#include "program/errors.h"
#include "reports/text.h"
#include "reports/writers.h"

namespace lockstep::reports {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

bool matches(const std::string& pattern, const std::string& text) {
  return pattern == text || fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

std::optional<std::string> axis_value(const Result& result, const std::string& axis) {
  const auto or_none = [](const std::string& value) { return value.empty() ? "none" : value; };
  if (axis == "backend") return result.cell.backend;
  if (axis == "device") return or_none(result.cell.device);
  if (axis == "fault") return or_none(result.cell.fault);
  if (axis == "defect") return or_none(result.cell.defect);
  for (const auto& [name, value] : result.effective_flags) {
    if (name == axis) return value;
  }
  return std::nullopt;
}

std::string quoted_word(const std::string& word) {
  if (word.find_first_of(" \t\"") == std::string::npos && !word.starts_with('#')) return word;
  std::ostringstream out;
  out << std::quoted(word);
  return out.str();
}

std::optional<Expected> parse_line(const std::string& line, const std::string& place) {
  std::istringstream in(line);
  std::vector<std::string> words;
  while (!(in >> std::ws).eof() && in.peek() != '#') in >> std::quoted(words.emplace_back());
  if (words.empty()) return std::nullopt;
  Expected expected{.case_pattern = words.front()};
  std::getline(in.ignore() >> std::ws, expected.reason, '\r');
  if (expected.reason.empty()) throw InputError(place + ": give a reason, after '#'");
  for (auto word = words.begin() + 1; word != words.end(); ++word) {
    const std::size_t equals = word->find('=');
    if (equals == std::string::npos) {
      throw InputError(fmt::format("{}: '{}' is not NAME=VALUE, as in backend=cuda", place, *word));
    }
    expected.conditions.emplace_back(word->substr(0, equals), word->substr(equals + 1));
  }
  return expected;
}

std::string new_failure(const Result& result) {
  return fmt::format("new {}: {}", name_of(result.verdict), result.id());
}

enum class Standing { Needed, NowPasses, NotRun };

Standing standing_of(const Expected& expected, const Report& report) {
  Standing standing = Standing::NotRun;
  for (const Result& result : report.results) {
    if (expected.excuses(result)) return Standing::Needed;
    if (result.verdict == Verdict::Pass && expected.covers(result)) standing = Standing::NowPasses;
  }
  return standing;
}

const Expected* find_excuse(const std::vector<Expected>& list, const Result& result) {
  const auto found = std::find_if(list.begin(), list.end(),
                                  [&](const Expected& line) { return line.excuses(result); });
  return found == list.end() ? nullptr : &*found;
}

// A list says nothing of passes, so every cell that it does not excuse is taken to have passed.
Changes compare_with_list(const std::vector<Expected>& list, Report& report) {
  Changes changes;
  for (Result& result : report.results) {
    if (result.verdict == Verdict::Pass) continue;
    if (const Expected* excuse = find_excuse(list, result)) {
      result.known = excuse->reason;
    } else {
      changes.regressions.push_back(new_failure(result));
    }
  }
  for (const Expected& expected : list) {
    if (standing_of(expected, report) == Standing::NowPasses) {
      changes.now_passing.push_back(expected.line());
    }
  }
  return changes;
}

// Above `defaults`, which cells a case gets also depends on the other cases and on its plans.
bool cells_may_move(const Report& earlier, const Report& report) {
  return earlier.scope.level == report.scope.level && earlier.scope.axes == report.scope.axes &&
         report.scope.level != "defaults";
}

std::string case_and_target(const Result& result) {
  return result.case_name + " " + result.cell.target();
}

void find_vanished(const Report& earlier, const Report& report, Changes& changes) {
  const bool may_move = cells_may_move(earlier, report);
  const auto key_of = [&](const Result& result) {
    return may_move ? case_and_target(result) : result.id();
  };
  std::set<std::string> seen;
  for (const Result& result : report.results) seen.insert(key_of(result));
  for (const Result& result : earlier.results) {
    // The reference joins a run unasked only for as long as a case's stored outputs are disputed.
    const std::vector<std::string>& axes = earlier.scope.axes;
    const auto names_it = [](const std::string& line) { return line.starts_with("reference"); };
    if (result.cell.backend == "reference" && !axes.empty() &&
        std::none_of(axes.begin(), axes.end(), names_it))
      continue;
    if (seen.insert(key_of(result)).second)
      changes.regressions.push_back("vanished: " + key_of(result));
  }
}

Changes compare_with_report(const Report& earlier, Report& report) {
  std::unordered_map<std::string, Verdict> before;
  for (const Result& result : earlier.results) before[result.id()] = result.verdict;
  const bool may_move = cells_may_move(earlier, report);
  Changes changes;
  for (Result& result : report.results) {
    auto found = before.find(result.id());
    // A cell that has moved here fails as is known if the case failed here with default flags.
    if (found == before.end() && may_move && is_failure(result.verdict))
      found = before.find(case_and_target(result));
    const bool ran = found != before.end();
    if (is_failure(result.verdict) && ran && is_failure(found->second)) {
      result.known = fmt::format("{} in the baseline", name_of(found->second));
    } else if (is_failure(result.verdict)) {
      changes.regressions.push_back(new_failure(result));
    } else if (ran && found->second == Verdict::Pass && result.verdict != Verdict::Pass) {
      changes.regressions.push_back(
          fmt::format("pass became {}: {}", name_of(result.verdict), result.id()));
    } else if (ran && found->second != Verdict::Pass && result.verdict == Verdict::Pass) {
      changes.now_passing.push_back(result.id());
    }
  }
  // One shard cannot tell a cell that vanished from one of another shard.
  const bool whole = report.scope.shard.count == earlier.scope.shard.count &&
                     report.scope.shard.index == earlier.scope.shard.index;
  if ((whole || report.scope.shard.count == 1) && !report.interrupted) {
    find_vanished(earlier, report, changes);
  }
  return changes;
}

std::string literal_pattern(const std::string& name) {
  std::string pattern;
  for (const char c : name) {
    if (c == '*' || c == '?' || c == '[' || c == '\\') pattern += '\\';
    pattern += c == '\n' ? '?' : c;
  }
  return pattern;
}

// The shortest line for this result that excuses no cell that passed.
Expected narrowest_line(const Result& result, const std::vector<const Result*>& same_case) {
  const std::string reason = printable(result.message.substr(0, result.message.find('\n')));
  Expected line{literal_pattern(result.case_name), {}, reason.empty() ? "no message" : reason};
  FlagValues candidates = {{"backend", result.cell.backend}};
  if (!result.cell.device.empty()) candidates.emplace_back("device", result.cell.device);
  candidates.emplace_back("fault", *axis_value(result, "fault"));
  candidates.emplace_back("defect", *axis_value(result, "defect"));
  candidates.insert(candidates.end(), result.effective_flags.begin(), result.effective_flags.end());
  line.conditions = candidates;
  const auto covers_a_pass = [&] {
    return std::any_of(same_case.begin(), same_case.end(), [&](const Result* other) {
      return other->verdict == Verdict::Pass && line.covers(*other);
    });
  };
  for (std::size_t i = candidates.size() - 1; i > 0; --i) {
    const auto place = line.conditions.erase(line.conditions.begin() + static_cast<long>(i));
    if (covers_a_pass()) line.conditions.insert(place, candidates[i]);
  }
  if (!is_failure(result.verdict)) line.conditions.emplace_back("verdict", name_of(result.verdict));
  return line;
}

}  // namespace

bool Expected::covers(const Result& result) const {
  return matches(case_pattern, result.case_name) &&
         std::all_of(conditions.begin(), conditions.end(), [&](const auto& condition) {
           if (condition.first == "verdict") return true;
           const std::optional<std::string> value = axis_value(result, condition.first);
           return value && matches(condition.second, *value);
         });
}

bool Expected::excuses(const Result& result) const {
  if (result.verdict == Verdict::Pass || !covers(result)) return false;
  for (const auto& [name, value] : conditions) {
    if (name == "verdict") return matches(value, std::string(name_of(result.verdict)));
  }
  return is_failure(result.verdict);
}

std::string Expected::line() const {
  std::string text = quoted_word(case_pattern);
  for (const auto& [name, value] : conditions) text += " " + quoted_word(name + "=" + value);
  return text + "  # " + reason;
}

std::vector<Expected> parse_expected(std::string_view text, const std::string& source) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::istringstream in{std::string(text)};
  std::vector<Expected> list;
  std::string line;
  for (int number = 1; std::getline(in, line); ++number) {
    if (auto expected = parse_line(line, fmt::format("{}:{}", source, number))) {
      list.push_back(std::move(*expected));
    }
  }
  return list;
}

Baseline::Baseline(std::string_view text, const std::string& source) {
  const std::size_t start = text.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  if (start != std::string_view::npos && text[start] == '{') {
    earlier_ = parse_json(text, source);
  } else {
    list_ = parse_expected(text, source);
  }
}

void Baseline::apply(Report& report) const {
  for (Result& result : report.results) result.known.reset();
  report.changes =
      earlier_ ? compare_with_report(*earlier_, report) : compare_with_list(list_, report);
}

std::string Baseline::updated_list(const Report& report) const {
  std::vector<Expected> list;
  std::copy_if(list_.begin(), list_.end(), std::back_inserter(list), [&](const Expected& line) {
    return standing_of(line, report) != Standing::NowPasses;
  });
  std::map<std::string_view, std::vector<const Result*>> by_case;
  for (const Result& result : report.results) by_case[result.case_name].push_back(&result);
  for (const Result& result : report.results) {
    if (result.verdict != Verdict::Pass && find_excuse(list, result) == nullptr) {
      list.push_back(narrowest_line(result, by_case[result.case_name]));
    }
  }
  std::string text = "# CASE [backend=|device=|fault=|defect=|verdict=|FLAG=VALUE]...  # reason\n";
  for (const Expected& expected : list) text += expected.line() + "\n";
  return text;
}

}  // namespace lockstep::reports
