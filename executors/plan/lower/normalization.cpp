#include <algorithm>

#include "executors/plan/lower/rule.h"

// Whatever `stash_type` says, statistics are taken in f32, or in f64 for f64 data.
namespace lockstep::plan::lower {
namespace {

// Two passes, since E[x²] - E[x]² cancels when the mean is large.
struct Moments {
  Moments(Value x, const Axes& axes)
      : average(mean(x, axes, true)),
        centered(x - average),
        variance(mean(square(centered), axes, true)) {}

  Value average;
  Value centered;
  Value variance;
};

Value inverse_deviation(const Call& call, Value variance) {
  return 1 / sqrt(variance + call.node.real("epsilon"));
}

Value standardize(const Call& call, Value x, const Axes& axes) {
  const Moments moments(x, axes);
  return moments.centered * inverse_deviation(call, moments.variance);
}

// A list with one element for each index of axis 1 of `x`.
Value per_channel(const Call& call, std::size_t index, std::string_view name, Value x) {
  return along(cast(call.shaped(index, name, {x.shape()[1]}), x.dtype()), 1, x.rank());
}

Value scale_and_shift_channels(const Call& call, Value x) {
  return x * per_channel(call, 1, "scale", x) + per_channel(call, 2, "the bias", x);
}

Values layer_normalization(const Call& call) {
  const Value x = call[0];
  const Moments moments(x, axis_range(call.axis(), x.rank()));
  const Value inverse = inverse_deviation(call, moments.variance);
  Value y = moments.centered * inverse * broadcast(call[1], x.shape());
  if (call[2]) y = y + broadcast(call[2], x.shape());
  return {y, moments.average, inverse};
}

Value rms_normalization(const Call& call) {
  const Value x = call[0];
  const Value power = mean(square(x), axis_range(call.axis(), x.rank()), true);
  const Value normal = x * inverse_deviation(call, power);
  return cast(normal, call[1].dtype()) * broadcast(call[1], x.shape());
}

Value instance_normalization(const Call& call) {
  const Value x = call.at_least_ranked(0, "input", 2);
  return scale_and_shift_channels(call, standardize(call, x, axis_range(2, x.rank())));
}

Value group_normalization(const Call& call) {
  const Value x = call.at_least_ranked(0, "X", 2);
  const Shape& shape = x.shape();
  const std::int64_t groups = call.node.integer("num_groups");
  require(groups > 0 && shape[1] % groups == 0, "the channels of {} do not make {} groups", x,
          groups);
  const Value grouped =
      reshape(x, joined({shape[0], groups, shape[1] / groups}, subshape(shape, 2)));
  const Value normal = standardize(call, grouped, axis_range(2, grouped.rank()));
  // Before opset 21 each group had one scale and one bias.
  if (call.node.version < 21) return reshape(scale_and_shift_channels(call, normal), shape);
  return scale_and_shift_channels(call, reshape(normal, shape));
}

Values batch_normalization(const Call& call) {
  const Shape& shape = call.at_least_ranked(0, "X", 1).shape();
  // With one axis there is one channel. Without `spatial`, each element of a sample is one.
  const bool flat = shape.size() == 1 || call.node.integer_or("spatial", 1) == 0;
  Value x = flat ? reshape(call[0], {shape[0], element_count(subshape(shape, 1))}) : call[0];
  const auto parameter = [&](std::size_t index, std::string_view name) {
    const Shape expected = flat && shape.size() > 1 ? subshape(shape, 1) : Shape{x.shape()[1]};
    return along(cast(call.shaped(index, name, expected), x.dtype()), 1, x.rank());
  };
  for (const Value operand : call.operands) {
    if (operand.dtype() == DType::F64) x = cast(x, DType::F64);
  }
  Value average = parameter(3, "the mean");
  Value variance = parameter(4, "the variance");
  Values running = {average, variance};
  if (call.flag("training_mode")) {
    Axes axes = axis_range(0, x.rank());
    std::erase(axes, 1);
    const Moments moments(x, axes);
    const double momentum = call.node.real("momentum");
    running = {average * momentum + moments.average * (1 - momentum),
               variance * momentum + moments.variance * (1 - momentum)};
    average = moments.average;
    variance = moments.variance;
  }
  const Value gain = parameter(1, "scale") * inverse_deviation(call, variance);
  return {reshape((x - average) * gain + parameter(2, "B"), shape),
          reshape(running[0], call[3].shape()), reshape(running[1], call[4].shape())};
}

Value mean_variance_normalization(const Call& call) {
  const Shape asked = call.node.integers("axes");
  const std::size_t rank = call[0].rank();
  const Moments moments(call[0], asked.empty() ? axis_range(0, rank) : normalize_axes(asked, rank));
  constexpr float kEpsilon = 1e-9F;  // from the operator's function body
  return moments.centered / (sqrt(moments.variance) + double{kEpsilon});
}

Value lp_normalization(const Call& call) {
  const Value x = call[0];
  const std::int64_t p = call.node.integer("p");
  require(p == 1 || p == 2, "p must be 1 or 2, but is {}", p);
  const Value total = sum(p == 1 ? abs(x) : square(x), {call.axis()}, true);
  return where(equal(total, 0), 0, x / (p == 1 ? total : sqrt(total)));
}

Value local_response_normalization(const Call& call) {
  const Value x = call.at_least_ranked(0, "X", 2);
  const std::int64_t size = call.node.integer("size");
  require(size > 0, "size must be positive, but is {}", size);
  const std::int64_t before = std::min((size - 1) / 2, x.shape()[1]);
  const std::int64_t after = std::min(size / 2, x.shape()[1]);
  const Value padded = pad_axis(x, 1, before, after, 0);
  const Shape strides = row_major_strides(padded.shape());
  const Value windows =
      strided(padded, joined(x.shape(), {before + 1 + after}), joined(strides, {strides[1]}));
  const double weight = call.node.real("alpha") / static_cast<double>(size);
  const Value base = call.node.real("bias") + weight * sum(square(windows), {x.rank()});
  const double beta = call.node.real("beta");
  // Nearly every network has this exponent, and roots cost far less than a power.
  if (beta == 0.75) return x / (sqrt(base) * sqrt(sqrt(base)));
  return x / apply(ScalarOp::Pow, base, beta);
}

using enum Form;

constexpr Rule kRules[] = {
    {"LayerNormalization", Widened, layer_normalization},
    {"RMSNormalization", Widened, rms_normalization},
    {"InstanceNormalization", Widened, instance_normalization},
    {"GroupNormalization", Widened, group_normalization},
    {"BatchNormalization", Widened, batch_normalization},
    {"MeanVarianceNormalization", Widened, mean_variance_normalization},
    {"LpNormalization", Widened, lp_normalization},
    {"LRN", Widened, local_response_normalization},
};

}  // namespace

Rules normalization_rules() { return kRules; }

}  // namespace lockstep::plan::lower
