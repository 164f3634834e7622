#include "executors/plan/lower/array.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "executors/plan/simplify.h"
#include "program/errors.h"

namespace lockstep::plan::lower {
namespace {

// Every element of a concatenation tests each part, so long ones are joined in rounds.
constexpr std::size_t kConcatFanIn = 4;
// Loops this short cost less as straight code.
constexpr std::int64_t kUnrolledTrips = 3;
constexpr std::int64_t kUnrolledTaps = 25;

Shape with_size(Shape shape, std::size_t axis, std::int64_t size) {
  shape[axis] = size;
  return shape;
}

Value concat_by_padding(const Values& parts, std::size_t axis) {
  std::int64_t total = 0;
  for (const Value part : parts) total += part.shape()[axis];
  Operand result = 0;
  std::int64_t before = 0;
  for (const Value part : parts) {
    const std::int64_t size = part.shape()[axis];
    result = pad_axis(part, axis, before, total - before - size, result);
    before += size;
  }
  return result.beside(parts[0]);
}

}  // namespace

void throw_input_error(fmt::string_view cause, fmt::format_args arguments) {
  throw InputError(fmt::vformat(cause, arguments));
}

std::string type_name(Value value) {
  return std::string(name_of(value.dtype())) + format_shape(value.shape());
}

std::int64_t ceil_div(std::int64_t dividend, std::int64_t divisor) {
  return dividend / divisor + (dividend % divisor > 0 ? 1 : 0);
}

Shape subshape(const Shape& shape, std::size_t begin, std::size_t end) {
  end = std::min(end, shape.size());
  return {shape.data() + std::min(begin, end), shape.data() + end};
}

Shape joined(Shape first, const Shape& second, const Shape& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

Axes normalize_axes(const Shape& axes, std::size_t rank) {
  Axes result;
  for (const std::int64_t axis : axes) {
    const std::size_t normal = normalize_axis(axis, rank);
    require(!contains(result, normal), "axis {} is named twice", normal);
    result.push_back(normal);
  }
  return result;
}

Axes axis_range(std::size_t begin, std::size_t end) {
  Axes axes(end - std::min(begin, end));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

bool contains(const Axes& axes, std::size_t axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

Value Operand::beside(const Operand& other) const {
  if (value_) return value_;
  Builder& builder = other.value_.builder();
  const DType dtype = other.value_.dtype();
  if (is_real_) return builder.scalar(dtype, real_);
  return is_float(dtype) ? builder.scalar(dtype, static_cast<double>(integer_))
                         : builder.integer(dtype, integer_);
}

Value apply(ScalarOp op, Value value) { return value.builder().map(op, {value}); }

Value apply(ScalarOp op, Operand left, Operand right) {
  const Value first = left.beside(right);
  return first.builder().map(op, {first, right.beside(left)});
}

Value operator-(Value value) { return apply(ScalarOp::Neg, value); }
Value operator+(Operand left, Operand right) { return apply(ScalarOp::Add, left, right); }
Value operator-(Operand left, Operand right) { return apply(ScalarOp::Sub, left, right); }
Value operator*(Operand left, Operand right) { return apply(ScalarOp::Mul, left, right); }
Value operator/(Operand left, Operand right) { return apply(ScalarOp::Div, left, right); }
Value operator%(Operand left, Operand right) { return apply(ScalarOp::Rem, left, right); }
Value operator&(Operand left, Operand right) { return apply(ScalarOp::And, left, right); }
Value operator|(Operand left, Operand right) { return apply(ScalarOp::Or, left, right); }
Value operator<(Operand left, Operand right) { return apply(ScalarOp::Less, left, right); }
Value operator<=(Operand left, Operand right) { return apply(ScalarOp::LessEqual, left, right); }
Value operator>(Operand left, Operand right) { return right < left; }
Value operator>=(Operand left, Operand right) { return right <= left; }
Value equal(Operand left, Operand right) { return apply(ScalarOp::Equal, left, right); }
Value maximum(Operand left, Operand right) { return apply(ScalarOp::Max, left, right); }
Value minimum(Operand left, Operand right) { return apply(ScalarOp::Min, left, right); }

Value clamp(Value value, Operand lowest, Operand highest) {
  return minimum(maximum(value, lowest), highest);
}

Value where(Value condition, Operand if_true, Operand if_false) {
  return condition.builder().map(ScalarOp::Select,
                                 {condition, if_true.beside(if_false), if_false.beside(if_true)});
}

Value floor_mod(Value dividend, Operand divisor) {
  const Value by = divisor.beside(dividend);
  const Value rest = dividend % by;
  if (is_unsigned_integer(dividend.dtype())) return rest;
  return where(where(by<0, rest> 0, rest < 0), rest + by, rest);
}

Value inside(Value index, Operand extent) { return (index >= 0) & (index < extent); }
Value is_nan(Value value) { return logical_not(equal(value, value)); }
Value square(Value value) { return value * value; }
Value reflect(Value index, std::int64_t size) {
  return size == 1 ? index * 0 : size - 1 - abs(abs(index) % (2 * size - 2) - (size - 1));
}
Value sigmoid(Value value) { return 1 / (1 + exp(-value)); }
Value softplus(Value value) { return maximum(value, 0) + apply(ScalarOp::Log1p, exp(-abs(value))); }

Value cast(Value value, DType dtype) {
  return value && value.dtype() != dtype ? value.builder().cast(value, dtype) : value;
}

Value widen(Value value) {
  return value && is_half(value.dtype()) ? cast(value, DType::F32) : value;
}

Value as_real(Value value) {
  return is_float(value.dtype()) ? widen(value) : cast(value, DType::F64);
}

Value saturate(Value value, DType dtype) {
  const bool is_signed = is_signed_integer(dtype);
  const double span = std::ldexp(1.0, static_cast<int>(8 * size_of(dtype)) - (is_signed ? 1 : 0));
  const double highest = std::floor(std::nextafter(span, 0.0));
  return cast(clamp(value, is_signed ? -span : 0.0, highest), dtype);
}

const Tensor* literal_of(Value value) {
  const Primitive& primitive = value.builder().graph()[value.id()];
  return primitive.kind == PrimitiveKind::Constant ? &primitive.constant : nullptr;
}

Value filled(Builder& builder, DType dtype, const Shape& shape, double value) {
  return builder.broadcast(builder.scalar(dtype, value), shape);
}

Value integer_list(Builder& builder, const Shape& values) {
  return builder.constant(Tensor::from_integers(DType::I64, {std::ssize(values)}, values));
}

Value coordinate(Builder& builder, const Shape& shape, std::size_t axis) {
  return along(builder.iota(shape[axis]), axis, shape.size());
}

Value strided(Value value, Shape shape, Shape strides, std::int64_t offset) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return value.builder().view(value, std::move(shape), {offset, std::move(strides)});
}

Value reshape(Value value, Shape shape) {
  return shape == value.shape() ? value : value.builder().reshape(value, std::move(shape));
}

Value broadcast(Value value, const Shape& shape) {
  if (value.shape() == shape) return value;
  require(broadcast_shapes(value.shape(), shape) == shape, "{} does not broadcast to {}", value,
          format_shape(shape));
  return value.builder().broadcast(value, shape);
}

Value unsqueeze(Value value, std::size_t axis) {
  const Shape& shape = value.shape();
  return reshape(value, joined(subshape(shape, 0, axis), {1}, subshape(shape, axis)));
}

Value with_rank(Value value, std::size_t rank) {
  return reshape(value, joined(Shape(rank - value.rank(), 1), value.shape()));
}

Value along(Value list, std::size_t axis, std::size_t rank) {
  return reshape(list, with_size(Shape(rank, 1), axis, list.size()));
}

Value transpose(Value value, const Axes& order) {
  if (std::is_sorted(order.begin(), order.end())) return value;
  const Shape from = row_major_strides(value.shape());
  Shape shape;
  Shape strides;
  for (const std::size_t axis : order) {
    shape.push_back(value.shape()[axis]);
    strides.push_back(from[axis]);
  }
  return strided(value, std::move(shape), std::move(strides));
}

Value move_axis(Value value, std::size_t from, std::size_t to) {
  Axes order = axis_range(0, value.rank());
  std::erase(order, from);
  order.insert(order.begin() + static_cast<std::ptrdiff_t>(to), from);
  return transpose(value, order);
}

Value transpose_matrices(Value value) {
  return move_axis(value, value.rank() - 1, value.rank() - 2);
}

Value slice(Value value, std::size_t axis, std::int64_t start, std::int64_t count,
            std::int64_t step) {
  if (count == value.shape()[axis] && step == 1) return value;
  const Shape strides = row_major_strides(value.shape());
  return strided(value, with_size(value.shape(), axis, count),
                 with_size(strides, axis, count > 1 ? strides[axis] * step : 0),
                 count > 0 ? start * strides[axis] : 0);
}

Value pick(Value value, std::size_t axis, std::int64_t index) {
  const Shape& shape = value.shape();
  return reshape(slice(value, axis, index, 1),
                 joined(subshape(shape, 0, axis), subshape(shape, axis + 1)));
}

Value flip(Value value, std::size_t axis) {
  return slice(value, axis, value.shape()[axis] - 1, value.shape()[axis], -1);
}

Value pad(Value value, const Shape& before, const Shape& after, Operand fill) {
  const Shape original = value.shape();
  Shape shape = original;
  Shape leading = before;
  Shape trailing = after;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] += before[axis] + after[axis];
    require(shape[axis] >= 0, "pads of {} and {} leave axis {}, of size {}, a negative size",
            before[axis], after[axis], axis, original[axis]);
    leading[axis] = std::max<std::int64_t>(before[axis], 0);
    trailing[axis] = std::max<std::int64_t>(after[axis], 0);
    const std::int64_t kept = shape[axis] - leading[axis] - trailing[axis];
    value = slice(value, axis, leading[axis] - before[axis], std::max<std::int64_t>(kept, 0));
  }
  if (value.size() == 0) return broadcast(fill.beside(value), shape);
  if (value.shape() == shape) return value;
  return value.builder().pad(value, leading, trailing, fill.beside(value));
}

Value pad_axis(Value value, std::size_t axis, std::int64_t before, std::int64_t after,
               Operand fill) {
  const Shape none(value.rank(), 0);
  return pad(value, with_size(none, axis, before), with_size(none, axis, after), fill);
}

Value concat(const Values& parts, std::size_t axis) {
  if (parts.size() <= kConcatFanIn) return concat_by_padding(parts, axis);
  Values groups;
  for (std::size_t begin = 0; begin < parts.size(); begin += kConcatFanIn) {
    const std::size_t end = std::min(begin + kConcatFanIn, parts.size());
    groups.push_back(concat_by_padding({parts.data() + begin, parts.data() + end}, axis));
  }
  return concat(groups, axis);
}

Value stack(Values parts, std::size_t axis) {
  for (Value& part : parts) part = unsqueeze(part, axis);
  return concat(parts, axis);
}

Value positions_in(Builder& builder, const Shape& shape, const Values& coordinates) {
  const Shape strides = row_major_strides(shape);
  // Summed apart, the terms that only count become one, and the others stay small for longer.
  Value counted = builder.integer(DType::I64, 0);
  Value given = counted;
  for (std::size_t axis = 0; axis < coordinates.size(); ++axis) {
    Value& total = is_index(builder.graph(), coordinates[axis].id()) ? counted : given;
    total = total + coordinates[axis] * strides[axis];
  }
  return given + counted;
}

Value take_at(Value data, const Values& coordinates) {
  Builder& builder = data.builder();
  return builder.take(data, positions_in(builder, data.shape(), coordinates));
}

Value gather(Value data, Value indices, std::size_t axis) {
  const Shape before = subshape(data.shape(), 0, axis);
  const Shape after = subshape(data.shape(), axis + 1);
  const Shape shape = joined(before, indices.shape(), after);
  const std::int64_t length = data.shape()[axis];
  if (const Tensor* fixed = literal_of(indices); fixed != nullptr && fixed->size() == 1) {
    const std::int64_t index = fixed->as_int64(0);
    if (index >= 0 && index < length) return reshape(slice(data, axis, index, 1), shape);
  }
  Values coordinates;
  for (std::size_t from = 0; from < data.rank(); ++from) {
    coordinates.push_back(
        from == axis
            ? reshape(indices, joined(indices.shape(), Shape(after.size(), 1)))
            : coordinate(data.builder(), shape, from < axis ? from : from + indices.rank() - 1));
  }
  return take_at(data, coordinates);
}

Value gather_along(Value data, Value indices, std::size_t axis) {
  Values coordinates;
  for (std::size_t from = 0; from < data.rank(); ++from) {
    coordinates.push_back(from == axis ? indices : coordinate(data.builder(), data.shape(), from));
  }
  return take_at(data, coordinates);
}

Value true_positions(Value mask) {
  Builder& builder = mask.builder();
  const Value count = sum(cast(mask, DType::I64), axis_range(0, mask.rank()));
  return builder.compact(mask, mask.size() == 0 ? 0 : builder.measured(count, mask.size()));
}

Value put(Value data, Value index, Value update, std::size_t axis) {
  Builder& builder = data.builder();
  const Shape shape = with_size(data.shape(), axis, 1);
  Values coordinates;
  // With one index for all, the later axes move in runs.
  for (std::size_t to = 0; to < (index.size() == 1 ? axis + 1 : data.rank()); ++to) {
    coordinates.push_back(to == axis ? index : coordinate(builder, shape, to));
  }
  return builder.scatter(data, positions_in(builder, data.shape(), coordinates),
                         broadcast(update, shape));
}

Value reduce(ScalarOp op, Value value, const Axes& axes, bool keep_axes) {
  if (axes.empty()) return widen(value);
  Axes order = axis_range(0, value.rank());
  std::stable_partition(order.begin(), order.end(),
                        [&](std::size_t axis) { return !contains(axes, axis); });
  const Value result = value.builder().reduce(op, transpose(value, order), axes.size());
  if (!keep_axes) return result;
  Shape shape = value.shape();
  for (const std::size_t axis : axes) shape[axis] = 1;
  return reshape(result, std::move(shape));
}

Value sum(Value value, const Axes& axes, bool keep_axes) {
  return reduce(ScalarOp::Add, value, axes, keep_axes);
}

Value mean(Value value, const Axes& axes, bool keep_axes) {
  std::int64_t count = 1;
  for (const std::size_t axis : axes) count *= value.shape()[axis];
  return sum(value, axes, keep_axes) / count;
}

Value arg_extreme(ScalarOp op, Value value, std::size_t axis, bool last) {
  value = widen(value);
  const std::int64_t length = value.shape()[axis];
  Value hit = equal(value, reduce(op, value, {axis}, true));
  if (is_float(value.dtype())) hit = hit | is_nan(value);
  // Narrow indices fill twice as many lanes.
  const Value index = cast(coordinate(value.builder(), value.shape(), axis),
                           length <= INT32_MAX ? DType::I32 : DType::I64);
  return cast(last ? reduce(ScalarOp::Max, where(hit, index, 0), {axis}, true)
                   : reduce(ScalarOp::Min, where(hit, index, length - 1), {axis}, true),
              DType::I64);
}

Value softmax(Value value, const Axes& axes) {
  const Value powers = exp(value - reduce(ScalarOp::Max, value, axes, true));
  return powers * (1 / sum(powers, axes, true));
}

Value log_softmax(Value value, const Axes& axes) {
  const Value shifted = value - reduce(ScalarOp::Max, value, axes, true);
  return shifted - log(sum(exp(shifted), axes, true));
}

Value fold_taps(ScalarOp op, std::size_t tap_rank, const Values& arrays, const TapTerm& term) {
  Shape taps;
  for (const Value array : arrays) {
    taps = broadcast_shapes(taps, subshape(array.shape(), 0, tap_rank));
  }
  const std::int64_t count = element_count(taps);
  if (count == 0 || count > kUnrolledTaps) return reduce(op, term(arrays), axis_range(0, tap_rank));
  const Shape tap_strides = row_major_strides(taps);
  Value result;
  for (std::int64_t tap = 0; tap < count; ++tap) {
    Values picked;
    for (const Value array : arrays) {
      const Shape strides = row_major_strides(array.shape());
      std::int64_t offset = 0;
      for (std::size_t axis = 0; axis < tap_rank; ++axis) {
        offset += tap / tap_strides[axis] % array.shape()[axis] * strides[axis];
      }
      picked.push_back(
          strided(array, subshape(array.shape(), tap_rank), subshape(strides, tap_rank), offset));
    }
    result = result ? apply(op, result, term(picked)) : term(picked);
  }
  return result;
}

Value matmul(Value left, Value right) {
  require(left.rank() > 0 && right.rank() > 0, "cannot multiply {} by {}: a scalar is no matrix",
          left, right);
  const std::int64_t depth = left.shape().back();
  const std::int64_t rows = right.shape()[right.rank() == 1 ? 0 : right.rank() - 2];
  require(depth == rows, "cannot multiply {} by {}: the inner sizes {} and {} differ", left, right,
          depth, rows);
  if (right.rank() <= 2) {
    // One tall product beats a batch of short ones.
    const Shape outer = subshape(left.shape(), 0, left.rank() - 1);
    const Shape columns = subshape(right.shape(), 1);
    const Value product = left.builder().matmul(reshape(left, {element_count(outer), depth}),
                                                reshape(right, {depth, element_count(columns)}));
    return reshape(product, joined(outer, columns));
  }
  if (left.rank() > 1) return left.builder().matmul(left, right);
  return pick(left.builder().matmul(unsqueeze(left, 0), right), right.rank() - 2, 0);
}

Values for_each_index(Builder& builder, std::int64_t count, Values state, const LoopBody& body) {
  if (count > kUnrolledTrips) {
    return for_each_index(builder.integer(DType::I64, count), std::move(state), body);
  }
  for (std::int64_t index = 0; index < count; ++index) {
    state = body(builder.integer(DType::I64, index), state);
  }
  return state;
}

Values for_each_index(Value count, Values state, const LoopBody& body) {
  Builder& builder = count.builder();
  state.insert(state.begin(), {count > 0, builder.integer(DType::I64, 0)});
  state = builder.loop(state, [&](const Values& carried) {
    Values next = body(carried[1], {carried.begin() + 2, carried.end()});
    const Value following = carried[1] + 1;
    next.insert(next.begin(), {following < count, following});
    return next;
  });
  return {state.begin() + 2, state.end()};
}

}  // namespace lockstep::plan::lower
