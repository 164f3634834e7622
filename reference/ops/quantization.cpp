// Linear quantization, and the products of quantized tensors. Those products are summed in float64,
// which holds them exactly.

#include <algorithm>
#include <cmath>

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

// A scale or zero point for each element of `shape`. A list runs along `axis`.
Value per_element(const Value& parameter, const Shape& shape, std::int64_t axis) {
  if (parameter.size() == 1) return broadcast_to(parameter.reshaped({}), shape);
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
  return take(parameter, shape, [&](const Shape& at) {
    return offset_of(at, strides) + (at[axis] / block - at[axis]) * strides[axis];
  });
}

Value less_zero_points(const Value& x, const Value& zero_points) {
  Value result(DType::F64, x.shape());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    result.reals()[i] = x.number(i) - zero_points.number(i);
  }
  return result;
}

// Rounds a ratio that was worked out in `type`, with `roundings` more roundings in f32.
double rounded_ratio(Call& call, double ratio, DType type, double roundings) {
  if (!(std::abs(ratio) < 0x1p20)) return ratio;  // it saturates anyway
  const double stored = round_to(type, ratio);
  const double error =
      std::abs(stored - ratio) + roundings * format_of(DType::F32).unit * std::abs(ratio);
  const double nearest = std::nearbyint(stored);
  const double below = std::nearbyint(ratio - error);
  return tie(call, nearest, below != nearest ? below : std::nearbyint(ratio + error));
}

void set_quantized(Value& y, std::int64_t index, double whole) {
  y.integers()[index] = saturate(y.dtype(), whole);
  if (std::isnan(whole)) y.set_free(index);
}

void quantize_linear(Call& call) {
  const Value& x = call.input(0);
  const Value scales = linear_parameter(call, 1);
  const Value zero_points = linear_parameter(call, 2);
  const std::int64_t code = call.node.integer_or("precision", 0);
  const DType stated = code != 0 ? dtype_from_onnx(code) : scales.dtype();
  const DType precision = is_float(stated) ? stated : DType::F32;
  Value y = call.zeros(x.shape());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const double ratio = x.number(i) / scales.number(i);
    // An exact tie is judged. Otherwise x may be rounded first, and the division be approximate.
    const bool is_held = x.dtype() == precision || round_to(precision, x.number(i)) == x.number(i);
    const double roundings = (round_to(precision, ratio) == ratio ? 0 : 3) +
                             (is_held ? 0 : format_of(precision).unit / format_of(DType::F32).unit);
    set_quantized(y, i, rounded_ratio(call, ratio, precision, roundings) + zero_points.number(i));
  }
  call.output(std::move(y));
}

void dequantize_linear(Call& call) {
  const Value steps = less_zero_points(call.input(0), linear_parameter(call, 2));
  const Value scales = linear_parameter(call, 1);
  const DType type = call.output_type();
  Inexact y = call.inexact(steps.shape());
  for (std::int64_t i = 0; i < steps.size(); ++i) {
    // Each factor may be rounded to the result's type first.
    const double product = steps.reals()[i] * scales.reals()[i];
    const double narrow = round_to(type, steps.reals()[i]) * round_to(type, scales.reals()[i]);
    y.set(i, product, std::isfinite(product) ? std::abs(narrow - product) : 0);
  }
  call.output(std::move(y));
}

void dynamic_quantize_linear(Call& call) {
  constexpr double kLevels = 255;
  const Value& x = call.input(0);
  double low = 0;
  double high = 0;
  bool is_defined = true;
  for (const double element : x.reals()) {
    low = std::min(low, element);
    high = std::max(high, element);
    is_defined &= std::isfinite(element);
  }
  // With no range, the formula divides zero by zero.
  is_defined &= high > low;
  Value scale = call.zeros({}, 1);
  scale.reals()[0] = (high - low) / kLevels;
  const double step = round_to(DType::F32, scale.reals()[0]);
  const double roundings = step == scale.reals()[0] && lowest_bit(step) == step ? 0 : 6;
  Value zero_point = call.zeros({}, 2);
  set_quantized(zero_point, 0, rounded_ratio(call, -low / step, DType::F32, roundings));
  Value y = call.zeros(x.shape());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const double steps = rounded_ratio(call, x.reals()[i] / step, DType::F32, roundings);
    set_quantized(y, i, steps + zero_point.number(0));
  }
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
  Value y = call.zeros(sums.shape());
  for (std::int64_t i = 0; i < y.size(); ++i) {
    y.integers()[i] = static_cast<std::int64_t>(sums.reals()[i]);
  }
  call.output(std::move(y));
}

// sums * left_scales * right_scales on the scale of the result, whose operands are 6 and 7.
Value requantized(Call& call, const Value& sums, const Value& left_scales,
                  const Value& right_scales) {
  const Value scales = per_element(call.input(6), sums.shape(), -1);
  const Value zero_points = per_element(call.input(7), sums.shape(), -1);
  const double unit_ratio = format_of(scales.dtype()).unit / format_of(DType::F32).unit;
  const auto is_shift = [](double scale) { return lowest_bit(scale) == scale; };
  Value y = call.zeros(sums.shape());
  for (std::int64_t i = 0; i < y.size(); ++i) {
    const std::array factors = {left_scales.reals()[i], right_scales.reals()[i], scales.reals()[i]};
    const double ratio = sums.reals()[i] * factors[0] * factors[1] / factors[2];
    const bool is_exact = std::all_of(factors.begin(), factors.end(), is_shift);
    const double steps = rounded_ratio(call, ratio, DType::F32, is_exact ? 0 : 4 + 2 * unit_ratio);
    set_quantized(y, i, steps + zero_points.number(i));
    if (std::abs(sums.reals()[i]) >= 0x1p31) y.set_free(i);  // the sum may overflow
  }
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
  for (std::int64_t i = 0; i < sums.size(); ++i) sums.reals()[i] += bias.number(i);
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
