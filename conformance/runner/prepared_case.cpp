#include "conformance/runner/prepared_case.h"

#include <fmt/core.h>

#include <algorithm>

#include "conformance/runner/pictures.h"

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
    expectations_.push_back(
        expectations_.empty() ? oracle::Expectation(case_->program, run.inputs, trip_limit)
                              : oracle::Expectation(expectations_.back(), run.inputs, trip_limit));
  }
  workload_ = std::move(workload);
  const reports::CaseInfo info = describe_case(*case_);
  has_control_flow_ = info.operators.contains("Loop") || info.operators.contains("If");
}

std::int64_t PreparedCase::most_trips() const {
  std::int64_t most = 0;
  for (const oracle::Expectation& expectation : expectations_)
    most = std::max(most, expectation.trips());
  return most;
}

void PreparedCase::judge(const std::vector<Bindings>& outputs, oracle::Precision precision,
                         reports::Result& result) {
  result.verdict = Verdict::Pass;
  for (std::size_t run = 0; run < std::min(outputs.size(), expectations_.size()); ++run) {
    judge_run(run, Basis::Reference, outputs[run], precision, result);
    if (!case_->runs[run].expect.empty()) judge_by_expect(run, outputs[run], precision, result);
  }
}

void PreparedCase::judge_by_expect(std::size_t run, const Bindings& actual,
                                   oracle::Precision precision, reports::Result& result) {
  if (result.verdict == Verdict::Fail) return;
  judge_run(run, Basis::Expect, actual, precision, result);
  if (result.verdict != Verdict::Fail || !contradicts_reference(run)) return;
  if (case_->expect_is_rounded) {
    result.verdict = Verdict::Inconclusive;
    result.mismatches.clear();
    result.message += "\nthe backend agrees with the reference, and the stored outputs do not";
  } else {
    result.message += "\nthe backend agrees with the reference, so suspect the case's expect";
  }
}

bool PreparedCase::contradicts_reference(std::size_t run) {
  oracle::Expectation& expectation = expectations_[run];
  return expectation
             .judge_against(expectation.outputs(), case_->runs[run].expect,
                            case_->expect_is_rounded)
             .outcome == oracle::Outcome::Fail;
}

bool PreparedCase::is_disputed() {
  for (std::size_t run = 0; case_->expect_is_rounded && run < expectations_.size(); ++run) {
    if (contradicts_reference(run)) return true;
  }
  return false;
}

void PreparedCase::judge_reference(reports::Result& result) {
  result.verdict = Verdict::Pass;
  for (std::size_t run = 0; run < expectations_.size(); ++run) {
    // Held to itself, the reference cannot be wrong, but it may leave nothing to check.
    const Basis basis = case_->runs[run].expect.empty() ? Basis::Reference : Basis::Expect;
    judge_run(run, basis, expectations_[run].outputs(), {}, result);
  }
}

// Keeps the first failure, or else the first doubt.
void PreparedCase::judge_run(std::size_t run, Basis basis, const Bindings& actual,
                             oracle::Precision precision, reports::Result& result) {
  if (result.verdict == Verdict::Fail) return;
  oracle::Expectation& expectation = expectations_[run];
  const Bindings& expect = case_->runs[run].expect;
  const bool rounded = case_->expect_is_rounded;
  const oracle::Judgement judgement =
      basis == Basis::Expect ? expectation.judge_against(actual, expect, rounded, precision)
                             : expectation.judge(actual, precision);
  const bool failed = judgement.outcome == oracle::Outcome::Fail;
  if (judgement.outcome == oracle::Outcome::Pass || (!failed && result.verdict != Verdict::Pass))
    return;
  result.verdict = failed ? Verdict::Fail : Verdict::Inconclusive;
  result.message = fmt::format("run {}: {}", run + 1, judgement.message);
  for (const oracle::Mismatch& worst : judgement.mismatches) {
    const Tensor& output = actual.at(worst.output);
    const Tensor* expected = basis == Basis::Expect ? &expect.at(worst.output) : nullptr;
    result.mismatches.push_back(
        {static_cast<std::int64_t>(run + 1), worst.output, worst.index, worst.expected,
         worst.actual, worst.wrong_count, worst.element_count, worst.spreads, worst.ulps,
         draw_errors(
             expectation.relative_errors(worst.output, output, precision, expected, rounded),
             output.shape())});
  }
}

}  // namespace lockstep::runner
