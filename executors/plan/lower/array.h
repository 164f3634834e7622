#pragma once

#include <fmt/core.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "executors/plan/builder.h"

// NumPy's vocabulary over Builder, in which the operators are written.
namespace lockstep::plan::lower {

using Axes = std::vector<std::size_t>;

[[noreturn]] void throw_input_error(fmt::string_view cause, fmt::format_args arguments);

// Throws InputError unless `holds`. A Value prints as its type, such as "f32[2,3]".
template <typename... Arguments>
void require(bool holds, fmt::format_string<const Arguments&...> cause,
             const Arguments&... arguments) {
  if (!holds) throw_input_error(cause, fmt::make_format_args(arguments...));
}
std::string type_name(Value value);

// Shapes.

std::int64_t ceil_div(std::int64_t dividend, std::int64_t divisor);
Shape subshape(const Shape& shape, std::size_t begin, std::size_t end = SIZE_MAX);
Shape joined(Shape first, const Shape& second, const Shape& third = {});
// Counts negative axes from the end, and refuses repeats.
Axes normalize_axes(const Shape& axes, std::size_t rank);
Axes axis_range(std::size_t begin, std::size_t end);
bool contains(const Axes& axes, std::size_t axis);

// Arithmetic, with broadcasting.

// A value, or a number that takes the type of the value beside it.
class Operand {
 public:
  Operand(Value value) : value_(value) {}
  Operand(double real) : real_(real), is_real_(true) {}
  Operand(std::integral auto integer) : integer_(static_cast<std::int64_t>(integer)) {}

  Value beside(const Operand& other) const;

 private:
  Value value_;
  double real_ = 0;
  std::int64_t integer_ = 0;
  bool is_real_ = false;
};

Value apply(ScalarOp op, Value value);
Value apply(ScalarOp op, Operand left, Operand right);
Value operator-(Value value);
Value operator+(Operand left, Operand right);
Value operator-(Operand left, Operand right);
Value operator*(Operand left, Operand right);
Value operator/(Operand left, Operand right);
Value operator%(Operand left, Operand right);
Value operator&(Operand left, Operand right);
Value operator|(Operand left, Operand right);
Value operator<(Operand left, Operand right);
Value operator<=(Operand left, Operand right);
Value operator>(Operand left, Operand right);
Value operator>=(Operand left, Operand right);
Value equal(Operand left, Operand right);
Value maximum(Operand left, Operand right);
Value minimum(Operand left, Operand right);
Value clamp(Value value, Operand lowest, Operand highest);
Value where(Value condition, Operand if_true, Operand if_false);
// The remainder with the divisor's sign.
Value floor_mod(Value dividend, Operand divisor);
// 0 <= index < extent
Value inside(Value index, Operand extent);
Value is_nan(Value value);
Value square(Value value);
// Reflects a whole number into [0, size), without repeating the ends.
Value reflect(Value index, std::int64_t size);
Value sigmoid(Value value);
Value softplus(Value value);
inline Value logical_not(Value value) { return apply(ScalarOp::Not, value); }
inline Value abs(Value value) { return apply(ScalarOp::Abs, value); }
inline Value floor(Value value) { return apply(ScalarOp::Floor, value); }
inline Value ceil(Value value) { return apply(ScalarOp::Ceil, value); }
inline Value round(Value value) { return apply(ScalarOp::Round, value); }
inline Value sqrt(Value value) { return apply(ScalarOp::Sqrt, value); }
inline Value exp(Value value) { return apply(ScalarOp::Exp, value); }
inline Value expm1(Value value) { return apply(ScalarOp::Expm1, value); }
inline Value log(Value value) { return apply(ScalarOp::Log, value); }
inline Value cos(Value value) { return apply(ScalarOp::Cos, value); }
inline Value sin(Value value) { return apply(ScalarOp::Sin, value); }
inline Value tanh(Value value) { return apply(ScalarOp::Tanh, value); }

// Types. A skipped operand stays skipped.

Value cast(Value value, DType dtype);
// f16 and bf16 become f32.
Value widen(Value value);
// As widen, and integers become f64.
Value as_real(Value value);
// Casts to an integer type, clamping to its range.
Value saturate(Value value, DType dtype);
// The tensor behind a value that is written out in the program, or else null.
const Tensor* literal_of(Value value);

// New arrays.

Value filled(Builder& builder, DType dtype, const Shape& shape, double value);
Value integer_list(Builder& builder, const Shape& values);
// The i64 coordinate along one axis of `shape`, of size 1 along the others.
Value coordinate(Builder& builder, const Shape& shape, std::size_t axis);

// Views.

Value strided(Value value, Shape shape, Shape strides, std::int64_t offset = 0);
Value reshape(Value value, Shape shape);
// Refuses a value that the result's shape would have to grow for.
Value broadcast(Value value, const Shape& shape);
Value unsqueeze(Value value, std::size_t axis);
// Adds axes of size 1 in front.
Value with_rank(Value value, std::size_t rank);
// Lays a list along one axis of `rank`.
Value along(Value list, std::size_t axis, std::size_t rank);
Value transpose(Value value, const Axes& order);
Value move_axis(Value value, std::size_t from, std::size_t to);
Value transpose_matrices(Value value);
Value slice(Value value, std::size_t axis, std::int64_t start, std::int64_t count,
            std::int64_t step = 1);
// Drops the axis.
Value pick(Value value, std::size_t axis, std::int64_t index);
Value flip(Value value, std::size_t axis);
// Negative sizes crop.
Value pad(Value value, const Shape& before, const Shape& after, Operand fill);
Value pad_axis(Value value, std::size_t axis, std::int64_t before, std::int64_t after,
               Operand fill);
Value concat(const Values& parts, std::size_t axis);
Value stack(Values parts, std::size_t axis);

// Indexing by i64 values. Reads out of range give some element, and writes are dropped.

// The row-major positions in `shape` of the coordinates, which broadcast against each other.
// Those of the last axes may be left out, and are then 0.
Value positions_in(Builder& builder, const Shape& shape, const Values& coordinates);
Value take_at(Value data, const Values& coordinates);
// numpy.take
Value gather(Value data, Value indices, std::size_t axis);
// numpy.take_along_axis, where `indices` broadcasts along the other axes.
Value gather_along(Value data, Value indices, std::size_t axis);
// The row-major positions of the true elements. This ends the stage, to learn how many there are.
Value true_positions(Value mask);
// Puts `update` at one index of the axis. It has size 1 there, or broadcasts.
Value put(Value data, Value index, Value update, std::size_t axis);

// Reductions. f16 and bf16 give f32.

Value reduce(ScalarOp op, Value value, const Axes& axes, bool keep_axes = false);
Value sum(Value value, const Axes& axes, bool keep_axes = false);
Value mean(Value value, const Axes& axes, bool keep_axes = false);
// Where Max or Min, which NaN wins, is first or last met. Keeps the axis.
Value arg_extreme(ScalarOp op, Value value, std::size_t axis, bool last = false);
Value softmax(Value value, const Axes& axes);
Value log_softmax(Value value, const Axes& axes);
// Combines `term(arrays)` over the first `tap_rank` axes of arrays that have one rank. A few taps
// become one elementwise chain, which is faster than a reduction over short rows.
using TapTerm = std::function<Value(const Values&)>;
Value fold_taps(ScalarOp op, std::size_t tap_rank, const Values& arrays, const TapTerm& term);
// numpy.matmul
Value matmul(Value left, Value right);

// Runs `body` for each i64 index below `count`, and gives the last state.
using LoopBody = std::function<Values(Value index, const Values& state)>;
Values for_each_index(Builder& builder, std::int64_t count, Values state, const LoopBody& body);
Values for_each_index(Value count, Values state, const LoopBody& body);

}  // namespace lockstep::plan::lower

template <>
struct fmt::formatter<lockstep::plan::Value> {
  constexpr auto parse(format_parse_context& context) { return context.begin(); }
  auto format(lockstep::plan::Value value, format_context& context) const {
    return fmt::format_to(context.out(), "{}", lockstep::plan::lower::type_name(value));
  }
};
