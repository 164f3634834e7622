#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "reports/page.h"
#include "reports/text.h"
#include "reports/writers.h"

namespace lockstep::reports {
namespace {

using Json = nlohmann::json;

// These keep the page quick to open when nearly every cell fails.
constexpr std::size_t kMostPictured = 2'000;
constexpr std::size_t kMostMessageBytes = 8'000'000;

// Rows repeat a few strings, so the page holds each once.
class Strings {
 public:
  std::size_t operator()(const std::string& text) {
    const auto [place, is_new] = places_.try_emplace(text, list_.size());
    if (is_new) {
      list_.push_back(printable(text));
      bytes_ += text.size();
    }
    return place->second;
  }
  bool holds(const std::string& text) const { return places_.contains(text); }
  std::size_t bytes() const { return bytes_; }
  const std::vector<std::string>& list() const { return list_; }

 private:
  std::unordered_map<std::string, std::size_t> places_;
  std::vector<std::string> list_;
  std::size_t bytes_ = 0;
};

std::string remarks_on(const Result& result) {
  std::vector<std::string> remarks;
  if (result.flaky) remarks.emplace_back("flaky");
  if (result.known) remarks.push_back("known: " + *result.known);
  if (!result.same_as.empty()) remarks.push_back("same as " + result.same_as);
  if (result.cells > 1) remarks.push_back("stands for " + counted(result.cells, "cell"));
  if (result.judged_as_tf32) remarks.emplace_back("judged as TF32");
  if (!result.cell.fault.empty() && !result.fault.fired)
    remarks.emplace_back("the fault never fired");
  return join(remarks, "; ");
}

// In the order of COLUMNS in page.js.
void add_row(const Result& result, Strings& strings, std::vector<std::size_t>& rows) {
  const std::string target = result.cell.target();
  const bool has_room = strings.bytes() < kMostMessageBytes || strings.holds(result.message);
  const std::size_t options = std::min(result.repro.find(" --matrix "), result.repro.size());
  rows.insert(
      rows.end(),
      {static_cast<std::size_t>(result.verdict), strings(result.case_name), strings(target),
       strings(result.cell.label().substr(target.size())), strings(result.cell.fault),
       strings(join(result.routes, " ")), strings(remarks_on(result)),
       strings(has_room ? result.message : "Too many messages for one page: see the JSON report."),
       strings(result.repro.substr(0, options)), strings(result.repro.substr(options))});
}

Json pictures_of(const Result& result) {
  Json pictures = Json::array();
  for (const Mismatch& mismatch : result.mismatches) {
    if (const std::optional<ErrorPicture>& picture = mismatch.picture) {
      pictures.push_back({{"output", mismatch.output},
                          {"run", mismatch.run},
                          {"shape", picture->shape},
                          {"histogram", picture->histogram},
                          {"map", picture->map}});
    }
  }
  return pictures;
}

Json page_data(const Report& report) {
  Strings strings;
  std::vector<std::size_t> rows;
  Json pictures = Json::object();
  for (std::size_t i = 0; i < report.results.size(); ++i) {
    add_row(report.results[i], strings, rows);
    if (!report.results[i].mismatches.empty() && pictures.size() < kMostPictured) {
      pictures[std::to_string(i)] = pictures_of(report.results[i]);
    }
  }
  Json cases = Json::object();
  for (const CaseInfo& info : report.cases) {
    Json graph = Json::array();
    for (const GraphNode& node : info.graph)
      graph.push_back({node.op, node.name, node.depth, node.sources});
    cases[std::to_string(strings(info.name))] = {{"doc", info.doc}, {"graph", std::move(graph)}};
  }
  Json coverage = Json::array();
  for (const Coverage& row : report.coverage) coverage.push_back({row.kind, row.name, row.cells});
  std::vector<std::string_view> verdicts;
  for (const Verdict verdict : kVerdicts) verdicts.push_back(name_of(verdict));

  Json data = {{"headline", headline(report)},
               {"extent", extent(report) + ". " + device_note(report.environment)},
               {"problems", run_problems(report)},
               {"verdicts", verdicts},
               {"strings", strings.list()},
               {"rows", rows}};
  data["pictures"] = std::move(pictures);
  data["cases"] = std::move(cases);
  data["coverage"] = std::move(coverage);
  return data;
}

// With no '<' left, nothing in the data can end its script element.
std::string embedded(const Json& data) {
  std::string text;
  for (const char c : data.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    if (c == '<') {
      text += "\\u003c";
    } else {
      text += c;
    }
  }
  return text;
}

}  // namespace

std::string html_text(const Report& report) {
  return fmt::format(fmt::runtime(kPageHtml), fmt::arg("style", kPageCss),
                     fmt::arg("script", kPageJs), fmt::arg("data", embedded(page_data(report))));
}

}  // namespace lockstep::reports
