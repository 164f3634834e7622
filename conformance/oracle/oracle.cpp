#include "conformance/oracle/oracle.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "conformance/oracle/comparison.h"
#include "conformance/oracle/evidence.h"

namespace lockstep::oracle {
namespace {

// One output to judge, by its place among the program's.
struct Subject {
  std::size_t index;
  Comparison comparison;
};

Judgement failure(std::string message) { return {Outcome::Fail, std::move(message), {}}; }

// Why one output that is not wrong is not a pass either, or nothing.
std::string doubt_about(const std::string& name, const Finding& finding, const Envelope& envelope) {
  const Census& census = finding.census;
  if (finding.fit == Fit::Plausible && envelope.shape_varies) {
    return fmt::format("rounding can change the shape of output '{}', so it cannot be judged",
                       name);
  }
  if (census.ill_conditioned > census.checked) {
    return fmt::format(
        "output '{}' is too ill-conditioned to judge: in {} of {} elements, rounding errors can be "
        "comparable with the values",
        name, census.ill_conditioned, envelope.elements.size());
  }
  if (finding.fit == Fit::Plausible) {
    return fmt::format("output '{}' differs only in elements too ill-conditioned to judge", name);
  }
  return {};
}

Judgement weigh(const std::vector<Subject>& subjects, const std::vector<Envelope>& envelopes,
                bool explains) {
  Judgement wrong{.outcome = Outcome::Pass};
  std::string doubt;
  Census total;
  for (const auto& [index, comparison] : subjects) {
    const Finding finding = comparison.find(envelopes[index]);
    if (finding.fit == Fit::Outside) {
      wrong.outcome = Outcome::Fail;
      if (!explains) break;
      if (!wrong.message.empty()) wrong.message += '\n';
      comparison.explain(envelopes[index], wrong);
    } else if (doubt.empty()) {
      doubt = doubt_about(comparison.name(), finding, envelopes[index]);
    }
    total.checked += finding.census.checked;
    total.ambiguous += finding.census.ambiguous;
    total.free += finding.census.free;
  }
  if (wrong.outcome == Outcome::Fail) return wrong;
  if (doubt.empty() && total.checked == 0 && total.ambiguous > 0) {
    doubt = "nothing is left to check: rounding decides a jump, and either outcome is correct";
  } else if (doubt.empty() && total.checked == 0 && total.free > 0) {
    doubt = "nothing is left to check: the specification leaves the result undefined";
  }
  return {doubt.empty() ? Outcome::Pass : Outcome::Inconclusive, doubt, {}};
}

}  // namespace

struct Expectation::State {
  State(const Program& program, const Bindings& inputs, std::int64_t trip_limit)
      : baseline(program, inputs, trip_limit),
        outputs(baseline.interpreter.outputs_of(baseline.evaluation)) {}

  const std::vector<std::string>& names() const {
    return baseline.interpreter.program().graph.outputs;
  }

  Evidence& evidence_for(Precision precision) { return evidence[precision.tf32_products]; }

  // `name` is one of the program's outputs.
  Subject subject(const std::string& name, const Tensor& actual, const Tensor* expected = nullptr,
                  bool rounded = false) const {
    const std::size_t index = std::find(names().begin(), names().end(), name) - names().begin();
    return {
        index,
        {name, baseline.evaluation.outputs[index], outputs.at(name), actual, expected, rounded}};
  }

  // Holds `actual` to the tensors in `targets`, which are the reference's or a case's.
  Judgement judge(const Bindings& actual, const Bindings& targets, bool rounded,
                  Precision precision) {
    std::vector<Subject> subjects;
    for (const auto& [name, target] : targets) {
      if (!outputs.contains(name)) return failure(fmt::format("'{}' is not an output", name));
      const auto found = actual.find(name);
      if (found == actual.end() || !found->second.defined()) {
        return failure(fmt::format("output '{}' is missing", name));
      }
      subjects.push_back(
          subject(name, found->second, &targets == &outputs ? nullptr : &target, rounded));
    }
    // ONNX's own tolerance owes nothing to the spread, so meeting it takes no perturbed run.
    const auto is_reproduced = [](const Subject& subject) {
      return subject.comparison.reproduces_stored_output();
    };
    if (std::all_of(subjects.begin(), subjects.end(), is_reproduced)) return {};
    Evidence& runs = evidence_for(precision);
    for (const Stage stage : {Stage::Probe, Stage::Sample}) {
      if (stage < runs.first_stage()) continue;
      if (weigh(subjects, runs.envelopes(stage), false).outcome == Outcome::Pass) return {};
    }
    return weigh(subjects, runs.envelopes(Stage::Final), true);
  }

  Baseline baseline;
  Bindings outputs;
  std::array<Evidence, 2> evidence{Evidence(baseline, false), Evidence(baseline, true)};
};

Expectation::Expectation(const Program& program, const Bindings& inputs, std::int64_t trip_limit)
    : state_(std::make_unique<State>(program, inputs, trip_limit)) {}
Expectation::~Expectation() = default;
Expectation::Expectation(Expectation&&) noexcept = default;
Expectation& Expectation::operator=(Expectation&&) noexcept = default;

const Bindings& Expectation::outputs() const { return state_->outputs; }

Judgement Expectation::judge(const Bindings& actual, Precision precision) {
  return state_->judge(actual, state_->outputs, false, precision);
}

Judgement Expectation::judge_against(const Bindings& actual, const Bindings& expect, bool rounded,
                                     Precision precision) {
  return state_->judge(actual, expect, rounded, precision);
}

std::vector<float> Expectation::relative_errors(const std::string& output, const Tensor& actual,
                                                Precision precision, const Tensor* expected,
                                                bool rounded) {
  if (!state_->outputs.contains(output)) return {};
  const auto [index, comparison] = state_->subject(output, actual, expected, rounded);
  return comparison.relative_errors(state_->evidence_for(precision).envelopes(Stage::Final)[index]);
}

}  // namespace lockstep::oracle
