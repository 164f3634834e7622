#include "conformance/oracle/oracle.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "conformance/oracle/comparison.h"
#include "conformance/oracle/evidence.h"

namespace lockstep::oracle {
namespace {

// With fewer elements than this, two probes could all agree with a chaotic result by luck.
constexpr std::int64_t kFewestProbedElements = 16;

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

// Whether `actual` is the empty `shape`, with sizes that are not known left out or given as 0.
bool leaves_out_sizes(const Shape& actual, const Shape& shape) {
  const auto agree = [](std::int64_t given, std::int64_t size) {
    return given == size || given == 0;
  };
  return actual == Shape{0} ||
         std::equal(actual.begin(), actual.end(), shape.begin(), shape.end(), agree);
}

std::string doubt_about_all(const Census& total) {
  if (total.checked > 0 || total.ambiguous + total.free == 0) return {};
  return total.ambiguous > 0
             ? "nothing is left to check: rounding decides a jump, and either outcome is correct"
             : "nothing is left to check: the specification leaves the result undefined";
}

// What one stage says. Before the last stage that is nothing, unless it is sure.
std::optional<Judgement> weigh(const std::vector<Subject>& subjects,
                               const std::vector<Envelope>& envelopes, Stage stage) {
  Judgement wrong{.outcome = Outcome::Fail};
  std::string doubt;
  Census total;
  bool is_hopeless = false;
  for (const auto& [index, comparison] : subjects) {
    const Envelope& envelope = envelopes[index];
    const Finding finding = comparison.find(envelope);
    if (finding.fit != Fit::Within && stage != Stage::Final) return std::nullopt;
    if (finding.fit == Fit::Outside) {
      if (!wrong.message.empty()) wrong.message += '\n';
      comparison.explain(envelope, wrong);
    } else if (doubt.empty()) {
      doubt = doubt_about(comparison.name(), finding, envelope);
    }
    total.checked += finding.census.checked;
    total.ambiguous += finding.census.ambiguous;
    total.free += finding.census.free;
    is_hopeless = is_hopeless || envelope.is_hopeless;
  }
  if (!wrong.message.empty()) return wrong;
  if (doubt.empty()) doubt = doubt_about_all(total);
  if (doubt.empty()) {
    const bool is_sure = stage != Stage::Probe || total.checked >= kFewestProbedElements;
    return is_sure ? std::optional(Judgement{}) : std::nullopt;
  }
  if (stage != Stage::Final && !is_hopeless) return std::nullopt;
  return Judgement{Outcome::Inconclusive, doubt, {}};
}

}  // namespace

struct Expectation::State {
  State(const reference::Interpreter& interpreter, const Bindings& inputs, std::int64_t trip_limit)
      : baseline(interpreter, inputs, trip_limit),
        outputs(baseline.interpreter.outputs_of(baseline.evaluation)) {}

  const std::vector<std::string>& names() const {
    return baseline.interpreter.program().graph.outputs;
  }

  Evidence& evidence_for(Precision precision) { return evidence[precision.tf32_products]; }

  // `name` is one of the program's outputs.
  Subject subject(const std::string& name, const Tensor& actual, const Tensor* expected = nullptr,
                  bool rounded = false) const {
    const std::size_t index = std::find(names().begin(), names().end(), name) - names().begin();
    const Tensor& value = outputs.at(name);
    const bool lacks_axes = actual.size() == 0 && leaves_out_sizes(actual.shape(), value.shape()) &&
                            baseline.evaluation.outputs[index].is_unvisited();
    return {index,
            {name, baseline.evaluation.outputs[index], value,
             lacks_axes ? actual.reshaped(value.shape()) : actual, expected, rounded}};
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
    for (const Stage stage : {Stage::Probe, Stage::Sample, Stage::LargerSample}) {
      if (stage < runs.first_stage()) continue;
      if (auto judgement = weigh(subjects, runs.envelopes(stage), stage)) return *judgement;
    }
    return *weigh(subjects, runs.envelopes(Stage::Final), Stage::Final);
  }

  Baseline baseline;
  Bindings outputs;
  std::array<Evidence, 2> evidence{Evidence(baseline, false), Evidence(baseline, true)};
};

Expectation::Expectation(const Program& program, const Bindings& inputs, std::int64_t trip_limit)
    : state_(std::make_unique<State>(reference::Interpreter(program), inputs, trip_limit)) {}
Expectation::Expectation(const Expectation& earlier, const Bindings& inputs,
                         std::int64_t trip_limit)
    : state_(std::make_unique<State>(earlier.state_->baseline.interpreter, inputs, trip_limit)) {}
Expectation::~Expectation() = default;
Expectation::Expectation(Expectation&&) noexcept = default;
Expectation& Expectation::operator=(Expectation&&) noexcept = default;

const Bindings& Expectation::outputs() const { return state_->outputs; }

std::int64_t Expectation::trips() const { return state_->baseline.evaluation.trips; }

Judgement Expectation::judge(const Bindings& actual, Precision precision) {
  return state_->judge(actual, state_->outputs, false, precision);
}

Judgement Expectation::judge_against(const Bindings& actual, const Bindings& expect, bool rounded,
                                     Precision precision) {
  return state_->judge(actual, expect, rounded, precision);
}

bool Expectation::may_be_refused(Precision precision) {
  if (state_->baseline.evaluation.may_trap) return true;
  const std::vector<Envelope>& envelopes = state_->evidence_for(precision).envelopes(Stage::Final);
  return std::any_of(envelopes.begin(), envelopes.end(),
                     [](const Envelope& envelope) { return envelope.may_be_undefined; });
}

std::vector<float> Expectation::relative_errors(const std::string& output, const Tensor& actual,
                                                Precision precision, const Tensor* expected,
                                                bool rounded) {
  if (!state_->outputs.contains(output)) return {};
  const auto [index, comparison] = state_->subject(output, actual, expected, rounded);
  return comparison.relative_errors(state_->evidence_for(precision).envelopes(Stage::Final)[index]);
}

}  // namespace lockstep::oracle
