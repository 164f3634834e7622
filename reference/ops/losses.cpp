// Classification losses.

#include <cmath>

#include "reference/ops/estimate.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

// `log_probability(position)` reads the scores, which are [batch, classes, ...].
template <typename LogProbability>
Inexact likelihood_loss(const Call& call, LogProbability log_probability) {
  enum class Reduction : std::uint8_t { None, Sum, Mean };
  const auto reduction = choice<Reduction>(call.node, "reduction", {"none", "sum", "mean"});
  const Shape& shape = call.input(0).shape();
  const Value& targets = call.input(1);
  require_shape(targets, joined({{shape[0]}, axes_from(shape, 2)}), "the targets");
  if (call.has_input(2)) require_shape(call.input(2), {shape[1]}, "the weights");
  const Lanes lanes(shape, 1);
  const Arithmetic arithmetic = call.arithmetic();
  const bool ignores = call.node.has("ignore_index");
  const std::int64_t ignored = call.node.integer_or("ignore_index", 0);

  Inexact loss = call.inexact(reduction == Reduction::None ? targets.shape() : Shape{});
  Estimates losses(targets.size());
  Estimates weights(targets.size());
  for (std::int64_t lane = 0; lane < targets.size(); ++lane) {
    const std::int64_t target = targets.integers()[lane];
    if (ignores && target == ignored) continue;
    if (target < 0 || target >= lanes.length) {
      loss.value.set_free(reduction == Reduction::None ? lane : 0);
      continue;
    }
    weights[lane] = {call.has_input(2) ? call.input(2).reals()[target] : 1, arithmetic};
    losses[lane] = -1 * weights[lane] * log_probability(lanes.start(lane) + target * lanes.inner);
    if (reduction == Reduction::None) store(loss, lane, losses[lane]);
  }
  if (reduction == Reduction::None) return loss;
  // Totals stay in the accumulator's type until they are divided.
  const Arithmetic working = call.arithmetic(arithmetic.working_type());
  const Estimate divisor = reduction == Reduction::Mean ? sum_of(weights, working) : 1;
  store(loss, 0, sum_of(losses, working) / divisor);
  if (divisor.value == 0) loss.value.set_free(0);
  return loss;
}

void negative_log_likelihood_loss(Call& call) {
  const Value& input = call.input(0);
  require_least_rank(input, 2, "the input");
  call.output(likelihood_loss(call, [&](std::int64_t at) { return Estimate(input.reals()[at]); }));
}

Estimates log_softmax(const Value& scores, const Arithmetic& arithmetic) {
  Estimates result(scores.size());
  const Lanes lanes(scores.shape(), 1);
  for (std::int64_t lane = 0; lane < lanes.count() && scores.size() > 0; ++lane) {
    const std::int64_t start = lanes.start(lane);
    Estimates row;
    for (std::int64_t i = 0; i < lanes.length; ++i) {
      row.emplace_back(scores.reals()[start + i * lanes.inner], arithmetic);
    }
    row = below_largest(std::move(row));
    const Estimate log_total =
        apply([](double x) { return std::log(x); }, sum_of(exponentials(row), arithmetic));
    for (std::int64_t i = 0; i < lanes.length; ++i) {
      result[start + i * lanes.inner] = row[i] - log_total;
    }
  }
  return result;
}

void softmax_cross_entropy_loss(Call& call) {
  const Value& scores = call.input(0);
  require_least_rank(scores, 2, "scores");
  const Estimates log_probabilities = log_softmax(scores, call.arithmetic());
  call.output(likelihood_loss(call, [&](std::int64_t at) { return log_probabilities[at]; }));
  Inexact shown = call.inexact(scores.shape());
  for (std::int64_t i = 0; i < scores.size(); ++i) store(shown, i, log_probabilities[i]);
  call.output(std::move(shown));
}

}  // namespace

void add_loss_operators(Registry& registry) {
  registry.add("NegativeLogLikelihoodLoss", negative_log_likelihood_loss);
  registry.add("SoftmaxCrossEntropyLoss", softmax_cross_entropy_loss);
}

}  // namespace lockstep::reference
