// Classification losses.

#include <cmath>

#include "reference/core/elementwise.h"
#include "reference/core/rows.h"
#include "reference/ops/estimate.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"
#include "reference/vector_loops.h"

namespace lockstep::reference {
namespace {

// `log_probability(lane, position)` reads the scores, which are [batch, classes, ...].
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
      call.allow_trap();
      loss.value.set_free(reduction == Reduction::None ? lane : 0);
      continue;
    }
    weights[lane] = {call.has_input(2) ? call.input(2).reals()[target] : 1, arithmetic};
    losses[lane] =
        -1 * weights[lane] * log_probability(lane, lanes.start(lane) + target * lanes.inner);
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
  call.output(likelihood_loss(
      call, [&](std::int64_t, std::int64_t at) { return Estimate(input.reals()[at]); }));
}

// LogSoftmax along one row.
class LogSoftmax {
 public:
  LogSoftmax(std::span<const double> scores, const Arithmetic& arithmetic)
      : arithmetic_(arithmetic), largest_(largest_of(scores)) {
    Estimate total;
    if (arithmetic.wants_error) {
      Estimates exponents;
      for (const double score : scores) exponents.push_back(shifted(score));
      total = sum_of(exponentials(std::move(exponents)), arithmetic);
    } else {
      std::vector<double> powers(scores.size());
      shifted_exponentials(scores, largest_, powers.data());
      total = fold<double>(powers, 0, std::plus{});
    }
    log_total_ = apply([](double x) { return std::log(x); }, total);
  }

  Estimate of(double score) const { return shifted(score) - log_total_; }

 private:
  Estimate shifted(double score) const { return Estimate(score, arithmetic_) - largest_; }

  Arithmetic arithmetic_;
  double largest_;
  Estimate log_total_;
};

void softmax_cross_entropy_loss(Call& call) {
  const Value& scores = call.input(0);
  require_least_rank(scores, 2, "scores");
  const Rows rows(scores, {1});
  std::vector<LogSoftmax> softmaxes;
  for (std::int64_t row = 0; row * rows.length() < scores.size(); ++row) {
    softmaxes.emplace_back(rows.row<double>(row), call.arithmetic());
  }
  call.output(likelihood_loss(call, [&](std::int64_t lane, std::int64_t at) {
    return softmaxes[lane].of(scores.reals()[at]);
  }));
  if (!call.node.has_output(1)) return;
  Inexact shown = call.inexact(rows.elements().shape());
  for (std::int64_t i = 0; i < scores.size(); ++i) {
    store(shown, i, softmaxes[i / rows.length()].of(rows.elements().reals()[i]));
  }
  call.output(rows.restore(std::move(shown)));
}

}  // namespace

void add_loss_operators(Registry& registry) {
  registry.add("NegativeLogLikelihoodLoss", negative_log_likelihood_loss);
  registry.add("SoftmaxCrossEntropyLoss", softmax_cross_entropy_loss);
}

}  // namespace lockstep::reference
