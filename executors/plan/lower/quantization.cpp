#include <algorithm>

#include "executors/plan/lower/window.h"

namespace lockstep::plan::lower {
namespace {

// A scale or zero point, for all of `x`, or for each index of an axis. A higher rank broadcasts.
Value laid_along(Value parameter, Value x, std::size_t axis) {
  if (parameter.size() == 1) return reshape(parameter, {});
  if (parameter.rank() == 1 && axis < x.rank()) parameter = along(parameter, axis, x.rank());
  broadcast(parameter, x.shape());
  return parameter;
}

// QuantizeLinear's and DequantizeLinear's, which may also be for each block of an axis.
Value linear_parameter(const Call& call, std::size_t index, std::string_view name) {
  const Value x = call[0];
  const std::int64_t block = call.node.integer_or("block_size", 0);
  require(block >= 0, "block_size is negative");
  if (call[index].size() == 1 || !call.node.has("axis")) return call.scalar(index, name);
  const std::size_t axis = call.axis();
  if (block == 0) return laid_along(call.ranked(index, name, 1), x, axis);
  Shape blocks = x.shape();
  blocks[axis] = ceil_div(blocks[axis], block);
  return gather(call.shaped(index, name, blocks), call.builder.iota(x.shape()[axis]) / block, axis);
}

Value quantize(Value steps, Value zero_point, DType dtype) {
  const Value whole = round(steps);
  return saturate(zero_point ? whole + cast(zero_point, whole.dtype()) : whole, dtype);
}

Value quantize_linear(const Call& call) {
  const Value scale = linear_parameter(call, 1, "y_scale");
  DType precision = is_float(scale.dtype()) ? scale.dtype() : DType::F64;
  if (call.flag("precision")) precision = dtype_from_onnx(call.node.integer("precision"));
  require(is_float(precision), "precision must be a float type");
  const auto rounded = [&](Value value) { return widen(cast(value, precision)); };
  return quantize(rounded(rounded(call[0]) / rounded(scale)),
                  call[2] ? linear_parameter(call, 2, "y_zero_point") : Value(),
                  call.node.output_types[0]);
}

Value dequantize_linear(const Call& call) {
  const DType exact = call[0].dtype() == DType::I32 ? DType::F64 : DType::F32;
  Value steps = cast(call[0], exact);
  if (call[2]) steps = steps - cast(linear_parameter(call, 2, "x_zero_point"), exact);
  return steps * cast(linear_parameter(call, 1, "x_scale"), exact);
}

Values dynamic_quantize_linear(const Call& call) {
  const Value x = call[0];
  const Axes all = axis_range(0, x.rank());
  const Value lowest = minimum(reduce(ScalarOp::Min, x, all), 0);
  const Value range = maximum(reduce(ScalarOp::Max, x, all), 0) - lowest;
  const Value scale = range / UINT8_MAX;
  // All zeros have a scale of zero, and quantize to zeros.
  const Value divisor = where(equal(scale, 0), 1, scale);
  const Value zero_point = quantize(-lowest / divisor, {}, DType::U8);
  return {quantize(x / divisor, zero_point, DType::U8), scale, zero_point};
}

Value centered(Value x, Value zero_point, std::size_t axis) {
  const Value wide = cast(x, DType::I32);
  return zero_point ? wide - cast(laid_along(zero_point, x, axis), DType::I32) : wide;
}

Value integer_matmul(Value a, Value a_zero_point, Value b, Value b_zero_point) {
  return matmul(centered(a, a_zero_point, a.rank() - 2), centered(b, b_zero_point, b.rank() - 1));
}

Value integer_convolution(const Call& call, Value x, Value x_zero_point, Value weights,
                          Value weight_zero_point, Value bias) {
  return convolve(call, centered(x, x_zero_point, 1), centered(weights, weight_zero_point, 0),
                  bias);
}

// The end of QLinearMatMul and QLinearConv, from where the two inputs' scales lie along `total`.
Value requantize(const Call& call, Value total, std::size_t first_axis, std::size_t second_axis) {
  const auto scale = [&](std::size_t index, std::size_t axis) {
    return cast(laid_along(call[index], total, axis), DType::F64);
  };
  const Value factor = scale(1, first_axis) * scale(4, second_axis) / scale(6, first_axis);
  return quantize(cast(total, DType::F64) * factor, laid_along(call[7], total, first_axis),
                  call.node.output_types[0]);
}

Value quantized_matmul(const Call& call) {
  const Value total = integer_matmul(call[0], call[2], call[3], call[5]);
  return requantize(call, total, total.rank() - std::min<std::size_t>(call[3].rank(), 2),
                    total.rank() - 1);
}

Value quantized_convolution(const Call& call) {
  call.scalar(1, "x_scale");
  return requantize(call, integer_convolution(call, call[0], call[2], call[3], call[5], call[8]), 1,
                    1);
}

using enum Form;

constexpr Rule kRules[] = {
    {"QuantizeLinear", Composite, quantize_linear},
    {"DequantizeLinear", Composite, dequantize_linear},
    {"DynamicQuantizeLinear", Composite, dynamic_quantize_linear},
    {"MatMulInteger", Composite,
     [](const Call& c) { return integer_matmul(c[0], c[2], c[1], c[3]); }},
    {"QLinearMatMul", Composite, quantized_matmul},
    {"ConvInteger", Composite,
     [](const Call& c) { return integer_convolution(c, c[0], c[2], c[1], c[3], {}); }},
    {"QLinearConv", Composite, quantized_convolution},
};

}  // namespace

Rules quantization_rules() { return kRules; }

}  // namespace lockstep::plan::lower
