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

// The floats that fit an integer type once they are cut toward zero.
class Truncation {
 public:
  explicit Truncation(DType type);

  bool fits(double value) const { return std::trunc(value) >= lowest_ && value < past_highest_; }
  // 0 unless it fits.
  std::int64_t operator()(double value) const {
    const auto magnitude = static_cast<std::uint64_t>(fits(value) ? std::abs(value) : 0);
    return static_cast<std::int64_t>(value < 0 ? -magnitude : magnitude);
  }

 private:
  double lowest_;
  double past_highest_;
};

// `value` cut toward zero, if the integer type holds that.
std::optional<std::int64_t> truncate_to(DType type, double value);

// An arithmetic's two formats, for a loop to carry by value.
struct Formats {
  explicit Formats(const Arithmetic& arithmetic)
      : declared(format_of(arithmetic.type)), working(format_of(arithmetic.working_type())) {}

  FloatFormat declared;
  FloatFormat working;
};

// The error of `quotient`, which is a / b. Zero if every implementation gets it exactly.
// Multiplying by a rounded reciprocal is a correct division too.
inline double division_error(const Formats& in, double a, double b, double quotient) {
  const bool is_exact = in.declared.holds(quotient) && std::fma(quotient, b, -a) == 0 &&
                        in.working.rounded(a * in.working.rounded(1 / b)) == quotient;
  return is_exact ? 0 : 3 * in.working.unit * std::abs(quotient);
}

// An integer result that is nothing is free.
inline void set_integer(Value& result, std::int64_t index, std::optional<std::int64_t> element) {
  result.integers()[index] = element.value_or(0);
  if (!element) result.set_free(index);
}

// Frees each element of `result` whose index passes the test, which seldom happens.
template <typename Test>
void free_where(Value& result, Test test) {
  if (!any_element(result.size(), test)) return;
  for (std::int64_t i = 0; i < result.size(); ++i) {
    if (test(i)) result.set_free(i);
  }
}

// Max or Min. With a NaN, the specification is silent: that NaN, or else the other operand.
template <bool kWantsLarger>
class Extreme {
 public:
  explicit Extreme(Call& call) : drops_nan_(is_float(call.output_type()) && call.alternative()) {}

  template <typename T>
  T operator()(T a, T b) const {
    const T ordered = (a < b) == kWantsLarger ? b : a;
    if (drops_nan_) return std::isnan(a) ? b : std::isnan(b) ? a : ordered;
    return std::isnan(a) ? a : std::isnan(b) ? b : ordered;
  }

 private:
  bool drops_nan_;
};
using Larger = Extreme<true>;
using Smaller = Extreme<false>;

// It passes over NaNs.
inline double largest_of(std::span<const double> elements) {
  return fold(elements, -kInfinity, [](double a, double b) { return a < b ? b : a; });
}

// Where the largest or smallest of some elements is. A NaN wins.
template <typename T>
std::int64_t position_of_extreme(std::span<const T> row, bool wants_largest, bool wants_last) {
  if (any_element(std::ssize(row), [=](std::int64_t i) { return std::isnan(row[i]); })) {
    return std::find_if(row.begin(), row.end(), [](T x) { return std::isnan(x); }) - row.begin();
  }
  const T best = wants_largest ? fold(row, row[0], [](T a, T b) { return a < b ? b : a; })
                               : fold(row, row[0], [](T a, T b) { return b < a ? b : a; });
  return wants_last ? row.rend() - 1 - std::find(row.rbegin(), row.rend(), best)
                    : std::find(row.begin(), row.end(), best) - row.begin();
}

// As Call::inexact, for a result whose every element the caller writes.
Inexact unwritten(const Call& call, const Shape& shape);

// y[i] = function(x[i]), as the node's first result type.
template <typename T, typename Function>
Value map(const Call& call, const Value& x, Function function) {
  Value y = Value::uninitialized(call.output_type(), x.shape());
  const auto from = x.elements<T>();
  const auto to = y.elements<decltype(function(T{}))>();
  for_each_element(y.size(), [=](std::int64_t i) { to[i] = function(from[i]); });
  return y;
}

// y[i] = function(a[i], b[i]), for operands of one shape.
template <typename T, typename Function>
Value map(const Call& call, const Value& a, const Value& b, Function function) {
  Value y = Value::uninitialized(call.output_type(), a.shape());
  const auto left = a.elements<T>();
  const auto right = b.elements<T>();
  const auto to = y.elements<decltype(function(T{}, T{}))>();
  for_each_element(y.size(), [=](std::int64_t i) { to[i] = function(left[i], right[i]); });
  return y;
}

// `y`, which was mapped from the floats `a` and `b`, with error(a[i], b[i], y[i]) if that is
// wanted.
template <typename Error>
Inexact with_errors(const Call& call, const Value& a, const Value& b, Value y, Error error) {
  Inexact result{std::move(y)};
  if (!call.arithmetic().wants_error) return result;
  result.error.resize(a.size());
  for_each_element(a.size(), [=, left = a.reals(), right = b.reals(), values = result.value.reals(),
                              errors = result.error.data()](std::int64_t i) {
    errors[i] = error(left[i], right[i], values[i]);
  });
  return result;
}

// The unit of a half type, and 0 for the others. The specification defines some operators as
// graphs of others, whose every step an implementation may round to the declared type.
inline double half_unit(DType type) { return is_half(type) ? format_of(type).unit : 0; }

}  // namespace lockstep::reference
