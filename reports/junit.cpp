#include <fmt/core.h>

#include <map>
#include <sstream>

#include "reports/text.h"
#include "reports/writers.h"

namespace lockstep::reports {
namespace {

struct Suite {
  std::string body;
  std::int64_t tests = 0;
  std::map<std::string_view, std::int64_t> outcomes;
  double seconds = 0;

  // An empty `element` is a pass.
  void add(const std::string& suite, const std::string& name, double time, std::string_view element,
           std::string_view message, std::string_view details) {
    ++tests;
    ++outcomes[element];
    seconds += time;
    body += fmt::format(R"(    <testcase classname="{}" name="{}" time="{:.4f}")",
                        xml_escape(suite), xml_escape(name), time);
    if (element.empty()) {
      body += "/>\n";
      return;
    }
    body += fmt::format(">\n      <{0} message=\"{1}\">{2}</{0}>\n    </testcase>\n", element,
                        xml_escape(message.substr(0, message.find('\n'))), xml_escape(details));
  }

  std::string totals() {
    return fmt::format(R"(tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.4f}")", tests,
                       outcomes["failure"], outcomes["error"], outcomes["skipped"], seconds);
  }
};

std::string_view element_for(const Result& result) {
  if (result.verdict == Verdict::Pass) return "";
  if (result.known || !is_failure(result.verdict)) return "skipped";
  return result.verdict == Verdict::Fail ? "failure" : "error";
}

void add_result(Suite& suite, const Result& result) {
  const std::string known = result.known ? fmt::format("known ({}) ", *result.known) : "";
  const std::string message = fmt::format("{}{}{}: {}", known, result.flaky ? "flaky " : "",
                                          name_of(result.verdict), result.message);
  suite.add(result.cell.target(), result.id(), result.seconds, element_for(result), message,
            result.message + "\nrepro: " + result.repro);
}

}  // namespace

std::string junit_text(const Report& report) {
  std::map<std::string, Suite> suites;
  for (const Result& result : report.results) add_result(suites[result.cell.target()], result);
  std::vector<std::string> problems = run_problems(report);
  if (conclude(report) == Conclusion::NothingChecked) problems.emplace_back("nothing was checked");
  if (!problems.empty()) {
    suites["lockstep"].add("lockstep", "the run as a whole", 0, "failure", problems.front(),
                           join(problems, "\n"));
  }

  Suite all;
  for (const auto& [name, suite] : suites) {
    all.tests += suite.tests;
    all.seconds += suite.seconds;
    for (const auto& [element, count] : suite.outcomes) all.outcomes[element] += count;
  }
  std::ostringstream out;
  out << "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
      << "<testsuites name=\"lockstep\" " << all.totals() << ">\n";
  for (auto& [name, suite] : suites) {
    out << "  <testsuite name=\"" << xml_escape(name) << "\" " << suite.totals() << ">\n"
        << suite.body << "  </testsuite>\n";
  }
  out << "</testsuites>\n";
  return std::move(out).str();
}

}  // namespace lockstep::reports
