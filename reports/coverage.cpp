#include "reports/coverage.h"

#include <algorithm>
#include <map>
#include <sstream>

namespace lockstep::reports {
namespace {

class Counter {
 public:
  explicit Counter(std::vector<Coverage>& rows) : rows_(rows) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      rows[i].cells = 0;
      places_[{rows[i].kind, rows[i].name}] = i;
    }
  }

  void add(const std::string& kind, const std::string& name, std::int64_t cells = 1) {
    const auto [place, is_new] = places_.try_emplace({kind, name}, rows_.size());
    if (is_new) rows_.push_back({.kind = kind, .name = name});
    rows_[place->second].cells += cells;
  }

  void add(const Result& result) {
    for (const std::string& route : result.routes) {
      add(places_.contains({"gate", route}) ? "gate" : "route", route);
    }
    if (result.fault.fired) add("fault", result.cell.fault);
    if (result.defect_fired) add("defect", result.cell.defect);
    std::set<std::string> flags;
    for (const auto& [name, value] : result.effective_flags) {
      const auto& unread = result.unread_flags;
      if (std::find(unread.begin(), unread.end(), name) == unread.end()) {
        flags.insert(name + "=" + value);
      }
    }
    for (const std::string& cells : result.stands_for) add_named_flags(cells, flags);
    for (const std::string& flag : flags) add("flag", flag);
  }

 private:
  // A set of cells names a flag's value only if the flag was read, and gave the plan that ran.
  void add_named_flags(const std::string& cells, std::set<std::string>& flags) const {
    std::istringstream terms(cells);
    for (std::string term; terms >> term;) {
      if (places_.contains({"flag", term})) flags.insert(term);
    }
  }

  std::vector<Coverage>& rows_;
  std::map<std::pair<std::string, std::string>, std::size_t> places_;
};

}  // namespace

void count_coverage(Report& report) {
  Counter counter(report.coverage);
  std::map<std::string, std::int64_t> fault_free_cells;
  for (const Result& result : report.results) {
    const bool judged = result.verdict == Verdict::Pass || result.verdict == Verdict::Fail;
    if (!judged || !result.same_as.empty()) continue;
    counter.add(result);
    if (result.cell.fault.empty()) ++fault_free_cells[result.case_name];
  }
  for (const CaseInfo& info : report.cases) {
    const std::int64_t cells = fault_free_cells[info.name];
    for (const std::string& name : info.operators) counter.add("operator", name, cells);
    for (const std::string& name : info.types) counter.add("type", name, cells);
  }
}

}  // namespace lockstep::reports
