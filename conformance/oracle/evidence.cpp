#include "conformance/oracle/evidence.h"

namespace lockstep::oracle {
namespace {

// Noise can keep a loop from ever converging. One that takes this long is given up as unbounded.
std::int64_t perturbed_trip_limit(std::int64_t trips) { return 4 * trips + 2000; }

}  // namespace

Baseline::Baseline(reference::Interpreter ready, const Bindings& bindings, std::int64_t trip_limit)
    : interpreter(std::move(ready)),
      inputs(interpreter.bind(bindings)),
      evaluation(interpreter.evaluate(inputs, trip_limit)) {}

Stage Evidence::first_stage() const {
  return baseline_.evaluation.has_latitude ? Stage::Probe : Stage::Final;
}

const std::vector<Envelope>& Evidence::envelopes(Stage stage) {
  const auto first = static_cast<std::size_t>(first_stage());
  const std::size_t wanted = static_cast<std::size_t>(stage) - first;
  while (stages_.size() <= wanted) run_stage(static_cast<Stage>(first + stages_.size()));
  return stages_[wanted];
}

void Evidence::run_stage(Stage stage) {
  const reference::Evaluation& value = baseline_.evaluation;
  if (stages_.empty()) tallies_ = std::vector<Tally>(value.outputs.begin(), value.outputs.end());
  for (Trial trial : value.has_latitude ? trials_of(stage) : std::span<const Trial>{}) {
    trial.perturbation.tf32_products = tf32_products_;
    const reference::Evaluation outcome = baseline_.interpreter.evaluate(
        baseline_.inputs, perturbed_trip_limit(value.trips), trial.perturbation);
    for (std::size_t i = 0; i < tallies_.size(); ++i) {
      tallies_[i].add(outcome.outputs[i], trial.role);
    }
  }
  std::vector<Envelope> envelopes;
  for (const Tally& tally : tallies_) envelopes.push_back(tally.envelope(stage));
  stages_.push_back(std::move(envelopes));
  if (stage == Stage::Final) tallies_ = {};
}

}  // namespace lockstep::oracle
