#pragma once

#include <optional>
#include <utility>

#include "reference/indexing.h"
#include "reference/operator.h"

// What the core families share.
namespace lockstep::reference {

// With axes of size 1 added at the end, so that its first axis meets `axis` of a value of `rank`.
Value aligned_at(const Value& operand, std::size_t axis, std::size_t rank);

// The first two operands, in the shape that they broadcast to.
std::pair<Value, Value> broadcast_operands(const Call& call);

// `value` cut toward zero, if the integer type holds that.
std::optional<std::int64_t> truncate_to(DType type, double value);

// The error of `quotient`, which is a / b. Zero if every implementation gets it exactly.
double division_error(const Arithmetic& arithmetic, double a, double b, double quotient);

// An integer result that is nothing is free.
inline void set_integer(Value& result, std::int64_t index, std::optional<std::int64_t> element) {
  result.integers()[index] = element.value_or(0);
  if (!element) result.set_free(index);
}

// Max or Min. With a NaN, the specification is silent: that NaN, or else the other operand.
template <typename T>
T extreme(Call& call, bool wants_larger, T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a)) return call.alternative() ? b : a;
    if (std::isnan(b)) return call.alternative() ? a : b;
  }
  return (a < b) == wants_larger ? b : a;
}

// It passes over NaNs.
inline double largest_of(std::span<const double> elements) {
  return fold(elements, -kInfinity, [](double a, double b) { return a < b ? b : a; });
}

// As Call::inexact, for a result whose every element the caller writes.
Inexact unwritten(const Call& call, const Shape& shape);

// y[i] = function(x[i]), as the node's first result type.
template <typename T, typename Function>
Value map(const Call& call, const Value& x, Function function) {
  Value y = Value::uninitialized(call.output_type(), x.shape());
  const auto from = x.elements<T>();
  const auto to = y.elements<decltype(function(T{}))>();
  for (std::size_t i = 0; i < to.size(); ++i) to[i] = function(from[i]);
  return y;
}

// y[i] = function(a[i], b[i]), for operands of one shape.
template <typename T, typename Function>
Value map(const Call& call, const Value& a, const Value& b, Function function) {
  Value y = Value::uninitialized(call.output_type(), a.shape());
  const auto left = a.elements<T>();
  const auto right = b.elements<T>();
  const auto to = y.elements<decltype(function(T{}, T{}))>();
  for (std::size_t i = 0; i < to.size(); ++i) to[i] = function(left[i], right[i]);
  return y;
}

// The unit of a half type, and 0 for the others. The specification defines some operators as
// graphs of others, whose every step an implementation may round to the declared type.
inline double half_unit(DType type) { return is_half(type) ? format_of(type).unit : 0; }

}  // namespace lockstep::reference
