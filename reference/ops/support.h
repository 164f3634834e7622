#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <vector>

#include "reference/indexing.h"
#include "reference/operator.h"

// Checks and index arithmetic that several families of operators need.
namespace lockstep::reference {

// These throw InputError. `what` names the operand or attribute.
void require_rank(const Value& value, std::size_t rank, std::string_view what);
void require_least_rank(const Value& value, std::size_t rank, std::string_view what);
void require_shape(const Value& value, const Shape& shape, std::string_view what);
void require_count(std::size_t count, std::size_t expected, std::string_view what);

// An optional operand of a known shape, or else zeros of the first operand's type.
Value input_or_zeros(const Call& call, std::size_t index, const Shape& shape,
                     std::string_view what);

// The position of a text attribute's value among `names`.
std::size_t position_among(const Node& node, std::string_view attribute,
                           std::initializer_list<std::string_view> names);
// `names` are in the order of the enumerators.
template <typename Enum>
Enum choice(const Node& node, std::string_view attribute,
            std::initializer_list<std::string_view> names) {
  return static_cast<Enum>(position_among(node, attribute, names));
}

// In the order given, each in [0, rank). No axis may repeat.
std::vector<std::size_t> distinct_axes(const std::vector<std::int64_t>& axes, std::size_t rank);
// 0, 1, ..., count - 1
std::vector<std::int64_t> first_integers(std::size_t count);

// For sizes that come from the program. They throw InputError on overflow.
std::int64_t checked_add(std::int64_t left, std::int64_t right);
std::int64_t checked_multiply(std::int64_t left, std::int64_t right);
std::int64_t checked_size(double size);
// The count of working storage, which is held to the same limit as a tensor.
std::size_t scratch_count(const Shape& shape);

// The sizes of axes [begin, end).
Shape axes_between(const Shape& shape, std::size_t begin, std::size_t end);
Shape axes_from(const Shape& shape, std::size_t begin);
Shape joined(std::initializer_list<Shape> parts);

// For a positive divisor.
constexpr std::int64_t floor_modulo(std::int64_t value, std::int64_t divisor) {
  const std::int64_t remainder = value % divisor;
  return remainder < 0 ? remainder + divisor : remainder;
}
constexpr std::int64_t floor_divide(std::int64_t value, std::int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}
constexpr std::int64_t ceil_divide(std::int64_t value, std::int64_t divisor) {
  return value / divisor + (value % divisor > 0 ? 1 : 0);
}

// How an axis goes on past its ends: not at all, c b | a b c | b a, a a | a b c | c c,
// b c | a b c | a b, or b a | a b c | c b.
enum class Border : std::uint8_t { Constant, Reflect, Edge, Wrap, Mirror };
inline constexpr std::int64_t kOutside = -1;
// The element that stands at `index`, or kOutside.
std::int64_t index_within(std::int64_t index, std::int64_t size, Border border);

// Element `at` of `indices` as a position in [0, size), where negative ones count from the end.
// Nothing if it is free or out of range.
inline std::optional<std::int64_t> position_in(const Value& indices, std::int64_t at,
                                               std::int64_t size) {
  const std::int64_t index = indices.integers()[at];
  if (indices.is_free(at) || index < -size || index >= size) return std::nullopt;
  return index < 0 ? index + size : index;
}

// Along each axis, result index i takes source index sources[axis][i]. Where any is kOutside, the
// result takes the one element of `fill`. `result` has the lists' lengths as its shape.
void remap(const Value& source, const std::vector<Shape>& sources, const Value& fill,
           Value& result);

// One of two results that the specification allows.
template <typename T>
T either(Call& call, T first, T second) {
  return first != second && call.alternative() ? second : first;
}
// The same where rounding decides, separately for each element.
template <typename T>
T tie(Call& call, T first, T second) {
  return first != second && call.breaks_tie_otherwise() ? second : first;
}
// The result of a step function whose argument is only known to within `error`.
template <typename Step>
double either_side(Call& call, double value, double error, Step step) {
  const double first = step(value);
  const double below = step(value - error);
  return tie(call, first, below != first ? below : step(value + error));
}
double round_either_way(Call& call, double value, double error);
double floor_either_way(Call& call, double value, double error);

// |x| to the power p, kept from overflowing or vanishing in f64 so that a norm can tell that it
// may.
inline double power_in_range(double x, double p) {
  const double power = p == 2 ? x * x : std::pow(std::abs(x), p);
  return std::isfinite(x) && x != 0 ? std::clamp(power, DBL_TRUE_MIN, DBL_MAX) : power;
}
// Whether a sum of such powers has no infinite term and is still past the range of f64.
inline bool overflows_f64(const Sum& powers) {
  return powers.value() >= DBL_MAX && std::isfinite(powers.over(0x1p60));
}

// A whole number as an element of an integer type, held to its range.
std::int64_t saturate(DType type, double whole);

}  // namespace lockstep::reference
