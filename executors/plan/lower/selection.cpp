#include <algorithm>

#include "executors/plan/lower/rule.h"

// Operators that choose elements by their values.
namespace lockstep::plan::lower {
namespace {

// The row-major positions of the true elements. This ends the stage, to learn how many there are.
Value true_positions(Value mask) {
  Builder& builder = mask.builder();
  const Value count = sum(cast(mask, DType::I64), axis_range(0, mask.rank()));
  return builder.compact(mask, mask.size() == 0 ? 0 : builder.measured(count, mask.size()));
}

// The operand and its `axis`, or without that attribute the operand as one list.
std::pair<Value, std::size_t> along_axis_or_flat(const Call& call) {
  if (call.node.has("axis")) return {call[0], call.axis()};
  return {reshape(call[0], {call[0].size()}), 0};
}

Value non_zero(const Call& call) {
  const Shape& shape = call[0].shape();
  const Value positions = true_positions(cast(call[0], DType::Bool));
  if (shape.empty()) return filled(call.builder, DType::I64, {0, positions.size()}, 0);
  Values coordinates(shape.size());
  Value rest = positions;
  for (std::size_t axis = shape.size() - 1; axis > 0; --axis) {
    const Value quotient = rest / shape[axis];
    coordinates[axis] = rest - quotient * shape[axis];
    rest = quotient;
  }
  coordinates[0] = rest;
  return stack(coordinates, 0);
}

Value compress(const Call& call) {
  const auto [data, axis] = along_axis_or_flat(call);
  const Value condition = call.ranked(1, "condition", 1);
  const std::int64_t length = std::min(condition.size(), data.shape()[axis]);
  return gather(data, true_positions(slice(condition, 0, 0, length)), axis);
}

Values top_k(const Call& call) {
  const Value x = call[0];
  const std::size_t axis = call.axis();
  const std::size_t last = x.rank() - 1;
  const std::int64_t k = call[1] ? call.known_integer(1, "K") : call.node.integer("k");
  require(k >= 0 && k <= x.shape()[axis], "cannot take {} elements along axis {} of {}", k, axis,
          x);
  const bool largest = call.node.integer_or("largest", 1) != 0;
  const Value order = call.builder.argsort(move_axis(x, axis, last), largest);
  const Value indices = move_axis(slice(order, last, 0, k), last, axis);
  return {gather_along(x, indices, axis), indices};
}

using enum Form;

constexpr Rule kRules[] = {
    {"NonZero", DataDependent, non_zero},
    {"Compress", DataDependent, compress},
    {"TopK", Composite, top_k},
};

}  // namespace

Rules selection_rules() { return kRules; }

}  // namespace lockstep::plan::lower
