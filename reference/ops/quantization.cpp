// Linear quantization, and the products of quantized tensors. Those products are summed in float64,
// which holds them exactly.

#include <algorithm>
#include <cmath>

#include "reference/core/elementwise.h"
#include "reference/core/products.h"
#include "reference/ops/convolution.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

constexpr Arithmetic kExact{.type = DType::F64};

Value operand_or_zero(const Call& call, std::size_t index) {
  return call.has_input(index) ? call.input(index) : Value(DType::I32, {});
}

// Reads an operand that has either one element, or one for each of a result's.
struct Each {
  explicit Each(const Value& reals)
      : first(reals.reals().data()), step(reals.size() == 1 ? 0 : 1) {}
  double operator[](std::int64_t index) const { return first[index * step]; }

  const double* first;
  std::int64_t step;
};

// A scale or zero point as floats, for Each to read as `shape`. A list runs along `axis`.
Value per_element(const Value& given, const Shape& shape, std::int64_t axis) {
  Value parameter = given.as_reals();
  if (parameter.size() == 1) return parameter;
  if (parameter.rank() != 1) return broadcast_to(parameter, shape);
  const std::size_t along = normalize_axis(axis, shape.size());
  require_shape(parameter, {shape[along]}, "a scale or zero point for each slice");
  Shape strides(shape.size(), 0);
  strides[along] = 1;
  return strided(parameter, shape, strides);
}

// The same for QuantizeLinear and DequantizeLinear, which may give one for each block.
Value linear_parameter(const Call& call, std::size_t index) {
  const Value parameter = operand_or_zero(call, index);
  const Shape& shape = call.input(0).shape();
  const std::int64_t given_axis = call.node.integer_or("axis", 1);
  const std::int64_t block = call.node.integer_or("block_size", 0);
  require(block >= 0, "block_size cannot be {}", block);
  if (block == 0 || parameter.size() == 1) {
    require(parameter.rank() <= 1 || parameter.size() == 1,
            "without block_size, a scale or zero point is a scalar or a list");
    return per_element(parameter, shape, given_axis);
  }
  const std::size_t axis = normalize_axis(given_axis, shape.size());
  Shape blocks = shape;
  blocks[axis] = ceil_divide(shape[axis], block);
  require_shape(parameter, blocks, "a scale or zero point for each block");
  const Shape strides = row_major_strides(blocks);
  return take(parameter.as_reals(), shape, [&](const Shape& at) {
    return offset_of(at, strides) + (at[axis] / block - at[axis]) * strides[axis];
  });
}

Value less_zero_points(const Value& x, const Value& zero_points) {
  const Value numbers = x.as_reals();
  Value result = Value::uninitialized(DType::F64, x.shape());
  for_each_element(x.size(), [y = result.reals(), from = numbers.reals(), zero = Each(zero_points)](
                                 std::int64_t i) { y[i] = from[i] - zero[i]; });
  return result;
}

// A number of steps that was worked out in some format, with more roundings in f32.
struct Ratio {
  // Otherwise it saturates, however it is rounded.
  bool is_moderate() const { return std::abs(value) < 0x1p20; }
  double nearest(const FloatFormat& format) const {
    return is_moderate() ? std::rint(format.rounded(value)) : value;
  }
  // The other whole number that it may round to, if there is one.
  double second_nearest(const FloatFormat& format) const {
    const double error =
        std::abs(format.rounded(value) - value) + roundings * kF32Format.unit * std::abs(value);
    const double below = std::rint(value - error);
    return below != nearest(format) ? below : std::rint(value + error);
  }

  double value;
  double roundings;
};

// The node's result `index`: each ratio_at(i) rounded, added to its zero point and saturated.
template <typename RatioAt>
Value quantized(Call& call, std::size_t index, const Shape& shape, FloatFormat format,
                const Value& zero_points, RatioAt ratio_at) {
  Value y = Value::uninitialized(call.output_type(index), shape);
  const auto lowest = static_cast<double>(lowest_of(y.dtype()));
  const auto highest = static_cast<double>(highest_of(y.dtype()));
  const auto store = [=, to = y.integers(), zero = Each(zero_points)](std::int64_t i,
                                                                      double whole) {
    const double level = whole + zero[i];
    to[i] = static_cast<std::int32_t>(level > lowest ? std::min(level, highest) : lowest);
  };
  for_each_element(y.size(), [=](std::int64_t i) { store(i, ratio_at(i).nearest(format)); });
  const bool may_break_ties = call.may_break_ties();
  for (std::int64_t i = 0; may_break_ties && i < y.size(); ++i) {
    const Ratio ratio = ratio_at(i);
    if (ratio.is_moderate())
      store(i, tie(call, ratio.nearest(format), ratio.second_nearest(format)));
  }
  free_where(y, [=](std::int64_t i) { return std::isnan(ratio_at(i).value); });
  return y;
}

void quantize_linear(Call& call) {
  const Value x = call.input(0).as_reals();
  const Value scales = linear_parameter(call, 1);
  const std::int64_t code = call.node.integer_or("precision", 0);
  const DType stated = code != 0 ? dtype_from_onnx(code) : call.input(1).dtype();
  const DType precision = is_float(stated) ? stated : DType::F32;
  const FloatFormat format = format_of(precision);
  const double of_narrowing =
      call.input(0).dtype() == precision ? 0 : format.unit / kF32Format.unit;
  const auto ratio_at = [=, from = x.reals(), scale = Each(scales)](std::int64_t i) {
    const double ratio = from[i] / scale[i];
    // An exact tie is judged. Otherwise x may be rounded first, and the division be approximate.
    return Ratio{ratio, (format.holds(ratio) ? 0 : 3) + (format.holds(from[i]) ? 0 : of_narrowing)};
  };
  call.output(quantized(call, 0, x.shape(), format, linear_parameter(call, 2), ratio_at));
}

void dequantize_linear(Call& call) {
  const Value steps = less_zero_points(call.input(0), linear_parameter(call, 2));
  const Value scales = linear_parameter(call, 1);
  const Each scale(scales);
  const FloatFormat format = format_of(call.output_type());
  Inexact y = unwritten(call, steps.shape());
  const std::span<const double> step = steps.reals();
  for_each_element(steps.size(),
                   [=, to = y.value.reals()](std::int64_t i) { to[i] = step[i] * scale[i]; });
  for_each_element(std::ssize(y.error), [=, errors = y.error.data()](std::int64_t i) {
    // Each factor may be rounded to the result's type first.
    const double product = step[i] * scale[i];
    const double narrow = format.rounded(step[i]) * format.rounded(scale[i]);
    errors[i] = std::isfinite(product) ? std::abs(narrow - product) : 0;
  });
  call.output(std::move(y));
}

void dynamic_quantize_linear(Call& call) {
  constexpr double kLevels = 255;
  const Value& x = call.input(0);
  const std::span<const double> from = x.reals();
  const double low = fold(from, 0.0, [](double a, double b) { return b < a ? b : a; });
  const double high = std::max(0.0, largest_of(from));
  // With no range, the formula divides zero by zero. With a huge one, it overflows.
  const bool is_defined =
      high > low && high - low <= kF32Format.largest &&
      !any_element(x.size(), [=](std::int64_t i) { return !std::isfinite(from[i]); });
  Value scale = call.zeros({}, 1);
  scale.reals()[0] = (high - low) / kLevels;
  const double step = round_to(DType::F32, scale.reals()[0]);
  const double roundings = step == scale.reals()[0] && lowest_bit(step) == step ? 0 : 6;
  Value zero_point = quantized(call, 2, {}, kF32Format, Value(DType::F64, {}), [=](std::int64_t) {
    return Ratio{-low / step, roundings};
  });
  Value y = quantized(call, 0, x.shape(), kF32Format, zero_point.as_reals(), [=](std::int64_t i) {
    return Ratio{from[i] / step, roundings};
  });
  if (!is_defined) {
    for (Value* result : {&y, &scale, &zero_point}) result->set_all_free();
  }
  call.output(std::move(y));
  call.output(std::move(scale), Allowance::roundings(roundings / 2));
  call.output(std::move(zero_point));
}

// The product of operand 0 and another, each less its zero points. A vector stays a matrix here.
Value multiplied(const Call& call, const Value& left_zero, std::size_t right_at,
                 const Value& right_zero) {
  const Value& left = call.input(0);
  const Value& right = call.input(right_at);
  const Value a = left.rank() == 1 ? left.reshaped({1, left.size()}) : left;
  const Value b = right.rank() == 1 ? right.reshaped({right.size(), 1}) : right;
  return matrix_products(less_zero_points(a, per_element(left_zero, a.shape(), -2)),
                         less_zero_points(b, per_element(right_zero, b.shape(), -1)), kExact)
      .value;
}

Value without_vector_axes(const Value& product, const Value& left, const Value& right) {
  Shape shape = product.shape();
  if (left.rank() == 1) shape.erase(shape.end() - 2);
  if (right.rank() == 1) shape.pop_back();
  return product.reshaped(std::move(shape));
}

Value convolved(const Call& call, const Value& x_zero, std::size_t weights_at,
                const Value& weights_zero) {
  const Value& x = call.input(0);
  const Value& weights = call.input(weights_at);
  require_count(x_zero.size(), 1, "x_zero_point");
  return convolve(call.node, less_zero_points(x, per_element(x_zero, x.shape(), 1)),
                  less_zero_points(weights, per_element(weights_zero, weights.shape(), 0)), nullptr,
                  kExact)
      .value;
}

void output_sums(Call& call, const Value& sums) {
  call.output(map<double>(call, sums, [](double sum) { return static_cast<std::int64_t>(sum); }));
}

// sums * left_scales * right_scales on the scale of the result, whose operands are 6 and 7.
Value requantized(Call& call, const Value& sums, const Value& left_scales,
                  const Value& right_scales) {
  const Value scales = per_element(call.input(6), sums.shape(), -1);
  const Value zero_points = per_element(call.input(7), sums.shape(), -1);
  const double unit_ratio = format_of(scales.dtype()).unit / format_of(DType::F32).unit;
  const auto is_shift = [](double scale) { return lowest_bit(scale) == scale; };
  const std::span<const double> sum = sums.reals();
  const auto ratio_at = [=, left = Each(left_scales), right = Each(right_scales),
                         scale = Each(scales)](std::int64_t i) {
    const bool is_exact = is_shift(left[i]) && is_shift(right[i]) && is_shift(scale[i]);
    return Ratio{sum[i] * left[i] * right[i] / scale[i], is_exact ? 0 : 4 + 2 * unit_ratio};
  };
  Value y = quantized(call, 0, sums.shape(), kF32Format, zero_points, ratio_at);
  free_where(y, [=](std::int64_t i) { return std::abs(sum[i]) >= 0x1p31; });  // it may overflow
  return y;
}

void mat_mul_integer(Call& call) {
  const Value sums = multiplied(call, operand_or_zero(call, 2), 1, operand_or_zero(call, 3));
  output_sums(call, without_vector_axes(sums, call.input(0), call.input(1)));
}

void q_linear_mat_mul(Call& call) {
  const Value sums = multiplied(call, call.input(2), 3, call.input(5));
  const Value y = requantized(call, sums, per_element(call.input(1), sums.shape(), -2),
                              per_element(call.input(4), sums.shape(), -1));
  call.output(without_vector_axes(y, call.input(0), call.input(3)));
}

void conv_integer(Call& call) {
  output_sums(call, convolved(call, operand_or_zero(call, 2), 1, operand_or_zero(call, 3)));
}

void q_linear_conv(Call& call) {
  Value sums = convolved(call, call.input(2), 3, call.input(5));
  const Value bias = per_element(operand_or_zero(call, 8), sums.shape(), 1);
  for (std::int64_t i = 0; i < sums.size(); ++i) sums.reals()[i] += Each(bias)[i];
  call.output(requantized(call, sums, per_element(call.input(1), sums.shape(), 1),
                          per_element(call.input(4), sums.shape(), 1)));
}

}  // namespace

void add_quantization_operators(Registry& registry) {
  registry.add("QuantizeLinear", quantize_linear);
  registry.add("DequantizeLinear", dequantize_linear);
  registry.add("DynamicQuantizeLinear", dynamic_quantize_linear);
  registry.add("MatMulInteger", mat_mul_integer);
  registry.add("QLinearMatMul", q_linear_mat_mul);
  registry.add("ConvInteger", conv_integer);
  registry.add("QLinearConv", q_linear_conv);
}

}  // namespace lockstep::reference
