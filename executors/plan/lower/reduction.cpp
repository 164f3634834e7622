#include <limits>

#include "executors/plan/lower/rule.h"

namespace lockstep::plan::lower {
namespace {

Axes reduced_axes(const Call& call) {
  const Shape axes = call.list(1, "axes").value_or(Shape());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) return axis_range(0, call[0].rank());
  Axes distinct;
  for (const std::int64_t axis : axes) {
    const std::size_t normal = normalize_axis(axis, call[0].rank());
    if (!contains(distinct, normal)) distinct.push_back(normal);
  }
  return distinct;
}

Value reduce_as_asked(const Call& call, ScalarOp op, Value value) {
  return reduce(op, value, reduced_axes(call), call.flag("keepdims"));
}

template <ScalarOp op>
Value plain(const Call& call) {
  return reduce_as_asked(call, op, call[0]);
}

Value total(const Call& call, Value terms) { return reduce_as_asked(call, ScalarOp::Add, terms); }

Value reduce_mean(const Call& call) {
  // The sum of narrow integers may overflow where their mean does not.
  const bool narrow = is_integer(call[0].dtype()) && size_of(call[0].dtype()) < 8;
  return mean(narrow ? cast(call[0], DType::I64) : call[0], reduced_axes(call),
              call.flag("keepdims"));
}

Value log_sum_exp(const Call& call) {
  const Value x = as_real(call[0]);
  const Value top = reduce(ScalarOp::Max, x, reduced_axes(call), true);
  // Subtracting an infinite maximum would give NaN.
  const Value shift = where(abs(top) < std::numeric_limits<double>::infinity(), top, 0);
  const Value logarithm = log(total(call, exp(x - shift)));
  return logarithm + reshape(shift, logarithm.shape());
}

template <ScalarOp op>
Value arg_reduce(const Call& call) {
  const std::size_t axis = call.axis();
  require(call[0].shape()[axis] > 0, "axis {} of {} is empty", axis, call[0]);
  const Value index = arg_extreme(op, call[0], axis, call.flag("select_last_index"));
  return call.flag("keepdims") ? index : pick(index, axis, 0);
}

template <ScalarOp op>
Value cumulative(const Call& call) {
  const std::size_t axis = normalize_axis(call.known_integer(1, "axis"), call[0].rank());
  const bool reverse = call.flag("reverse");
  Value terms = reverse ? flip(call[0], axis) : call[0];
  if (call.flag("exclusive")) terms = pad_axis(terms, axis, 1, -1, op == ScalarOp::Mul ? 1 : 0);
  const Value running = call.builder.scan(op, terms, axis);
  return reverse ? flip(running, axis) : running;
}

// Before opset 13, Softmax and its kin took every axis from `axis` on as one.
Axes softmax_axes(const Call& call) {
  return call.node.version < 13 ? axis_range(call.axis(), call[0].rank()) : Axes{call.axis()};
}

Value hardmax(const Call& call) {
  const std::size_t axis = call.axis();
  const Shape& shape = call[0].shape();
  Value x = call[0];
  if (call.node.version < 13) {
    x = reshape(x, joined(subshape(shape, 0, axis), {element_count(subshape(shape, axis))}));
  }
  const Value zeros = filled(call.builder, x.dtype(), x.shape(), 0);
  const Value one = call.builder.scalar(x.dtype(), 1);
  return reshape(put(zeros, arg_extreme(ScalarOp::Max, x, axis), one, axis), shape);
}

Value negative_log_likelihood(const Call& call, Value log_probabilities) {
  const Shape& shape = log_probabilities.shape();
  const Value target =
      cast(call.shaped(1, "the target", joined({shape[0]}, subshape(shape, 2))), DType::I64);
  const Value weights = call.shaped(2, "the weights", {shape[1]});
  Value loss = -pick(gather_along(log_probabilities, unsqueeze(target, 1), 1), 1, 0);
  Value weight = filled(call.builder, loss.dtype(), target.shape(), 1);
  if (weights) {
    weight = gather(weights, target, 0);
    loss = loss * weight;
  }
  if (call.node.has("ignore_index")) {
    const Value ignored = equal(target, call.node.integer("ignore_index"));
    loss = where(ignored, 0, loss);
    weight = where(ignored, 0, weight);
  }
  enum Reduction { kNone, kSum };
  const std::size_t reduction = call.choice("reduction", {"none", "sum", "mean"});
  if (reduction == kNone) return loss;
  const Axes all = axis_range(0, loss.rank());
  return reduction == kSum ? sum(loss, all) : sum(loss, all) / sum(weight, all);
}

Values softmax_cross_entropy(const Call& call) {
  const Value log_probabilities = log_softmax(call.at_least_ranked(0, "scores", 2), {1});
  return {negative_log_likelihood(call, log_probabilities), log_probabilities};
}

using enum Form;

constexpr Rule kRules[] = {
    {"ReduceSum", Composite, plain<ScalarOp::Add>},
    {"ReduceProd", Composite, plain<ScalarOp::Mul>},
    {"ReduceMax", Composite, plain<ScalarOp::Max>},
    {"ReduceMin", Composite, plain<ScalarOp::Min>},
    {"ReduceMean", Widened, reduce_mean},
    {"ReduceL1", Widened, [](const Call& c) { return total(c, abs(c[0])); }},
    {"ReduceL2", Widened, [](const Call& c) { return sqrt(total(c, square(as_real(c[0])))); }},
    {"ReduceSumSquare", Widened, [](const Call& c) { return total(c, square(c[0])); }},
    {"ReduceLogSum", Widened, [](const Call& c) { return log(total(c, as_real(c[0]))); }},
    {"ReduceLogSumExp", Widened, log_sum_exp},
    {"ArgMax", Composite, arg_reduce<ScalarOp::Max>},
    {"ArgMin", Composite, arg_reduce<ScalarOp::Min>},
    {"CumSum", Widened, cumulative<ScalarOp::Add>},
    {"CumProd", Widened, cumulative<ScalarOp::Mul>},
    {"Softmax", Widened, [](const Call& c) { return softmax(c[0], softmax_axes(c)); }},
    {"LogSoftmax", Widened, [](const Call& c) { return log_softmax(c[0], softmax_axes(c)); }},
    {"Hardmax", Widened, hardmax},
    {"NegativeLogLikelihoodLoss", Widened,
     [](const Call& c) { return negative_log_likelihood(c, c.at_least_ranked(0, "input", 2)); }},
    {"SoftmaxCrossEntropyLoss", Widened, softmax_cross_entropy},
};

}  // namespace

Rules reduction_rules() { return kRules; }

}  // namespace lockstep::plan::lower
