#include "conformance/runner/prepared_case.h"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::runner {
namespace {

using reports::Verdict;

void describe_graph(const Graph& graph, reports::CaseInfo& info) {
  for (const DType type : graph.input_types) info.types.emplace(name_of(type));
  for (const Node& node : graph.nodes) {
    info.operators.insert(node.op);
    for (std::size_t i = 0; i < node.output_types.size(); ++i) {
      if (node.has_output(i)) info.types.emplace(name_of(node.output_types[i]));
    }
    for (const auto& [name, value] : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<const Graph>>(&value))
        describe_graph(**body, info);
    }
  }
}

// Keeps the first failure, or else the first doubt.
void record(const oracle::Judgement& judgement, std::size_t run, std::string_view basis,
            reports::Result& result) {
  const bool failed = judgement.outcome == oracle::Outcome::Fail;
  if (judgement.outcome == oracle::Outcome::Pass || result.verdict == Verdict::Fail) return;
  if (!failed && result.verdict == Verdict::Inconclusive) return;
  result.verdict = failed ? Verdict::Fail : Verdict::Inconclusive;
  result.message = fmt::format("run {}{}: {}", run + 1, basis, judgement.message);
  for (const oracle::Mismatch& worst : judgement.mismatches) {
    result.mismatches.push_back({static_cast<std::int64_t>(run + 1), worst.output, worst.index,
                                 worst.expected, worst.actual, worst.wrong_count,
                                 worst.element_count, worst.spreads, worst.ulps});
  }
}

constexpr std::string_view kAgainstExpect = ", against the case's expected values";

}  // namespace

std::shared_ptr<const Workload> workload_of(const Case& test_case, std::size_t run_count) {
  auto workload = std::make_shared<Workload>(Workload{test_case.program, test_case.runs});
  workload->runs.resize(std::min(run_count, workload->runs.size()));
  return workload;
}

reports::CaseInfo describe_case(const Case& test_case) {
  reports::CaseInfo info{.name = test_case.name, .doc = test_case.doc};
  describe_graph(test_case.program.graph, info);
  return info;
}

PreparedCase::PreparedCase(Case test_case, std::int64_t trip_limit)
    : case_(std::make_unique<Case>(std::move(test_case))) {
  auto workload = std::make_shared<Workload>(Workload{case_->program, case_->runs});
  for (Run& run : workload->runs) {
    for (const auto& [input, output] : run.fed_back) {
      run.inputs[input] = expectations_.back().outputs().at(output);
    }
    expectations_.emplace_back(case_->program, run.inputs, trip_limit);
  }
  workload_ = std::move(workload);
  const reports::CaseInfo info = describe_case(*case_);
  has_control_flow_ = info.operators.contains("Loop") || info.operators.contains("If");
}

void PreparedCase::judge(const std::vector<Bindings>& outputs, oracle::Precision precision,
                         reports::Result& result) {
  result.verdict = Verdict::Pass;
  for (std::size_t run = 0; run < std::min(outputs.size(), expectations_.size()); ++run) {
    record(expectations_[run].judge(outputs[run], precision), run, "", result);
    const Bindings& expect = case_->runs[run].expect;
    if (result.verdict != Verdict::Fail && !expect.empty()) {
      record(expectations_[run].judge_against(outputs[run], expect, case_->expect_is_rounded,
                                              precision),
             run, kAgainstExpect, result);
    }
    if (result.verdict == Verdict::Fail) return;
  }
}

void PreparedCase::judge_reference(reports::Result& result) {
  result.verdict = Verdict::Pass;
  for (std::size_t run = 0; run < expectations_.size(); ++run) {
    oracle::Expectation& expectation = expectations_[run];
    const Bindings& expect = case_->runs[run].expect;
    if (expect.empty()) {
      record(expectation.judge(expectation.outputs()), run, "", result);
    } else {
      record(expectation.judge_against(expectation.outputs(), expect, case_->expect_is_rounded),
             run, kAgainstExpect, result);
    }
  }
}

}  // namespace lockstep::runner
