#include <algorithm>
#include <limits>
#include <utility>

#include "executors/plan/lower/rule.h"

// Operators that choose elements by their values.
namespace lockstep::plan::lower {
namespace {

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

// The indices of the first k elements of each sorted row. Of a long row, only the k runs with the
// best extremes can hold them, so only those are sorted.
Value leading_indices(Value rows, std::int64_t k, bool largest) {
  constexpr std::int64_t kRun = 16;
  Builder& builder = rows.builder();
  const std::int64_t count = rows.shape()[0];
  const std::int64_t length = rows.shape()[1];
  const std::int64_t runs = length / kRun;
  if (runs < 2 * k || k == 0) return slice(builder.argsort(rows, largest), 1, 0, k);
  Value keys = reshape(slice(rows, 1, 0, runs * kRun), {count, runs, kRun});
  // NaN sorts as the largest, but would win a minimum too.
  if (!largest && is_float(keys.dtype())) {
    keys = where(is_nan(keys), std::numeric_limits<double>::infinity(), keys);
  }
  const Value best =
      leading_indices(reduce(largest ? ScalarOp::Max : ScalarOp::Min, keys, {2}), k, largest);
  // Ties go to the lower index, so the candidates keep their order.
  const Value starts = gather_along(best, builder.argsort(best, false), 1) * kRun;
  const Value rest = builder.iota(length - runs * kRun) + runs * kRun;
  const Value candidates =
      concat({reshape(unsqueeze(starts, 2) + builder.iota(kRun), {count, k * kRun}),
              broadcast(rest, {count, rest.size()})},
             1);
  const Value order = builder.argsort(gather_along(rows, candidates, 1), largest);
  return gather_along(candidates, slice(order, 1, 0, k), 1);
}

Values top_k(const Call& call) {
  const Value x = call[0];
  const std::size_t axis = call.axis();
  const std::size_t last = x.rank() - 1;
  const std::int64_t k = call[1] ? call.known_integer(1, "K") : call.node.integer("k");
  require(k >= 0 && k <= x.shape()[axis], "cannot take {} elements along axis {} of {}", k, axis,
          x);
  const bool largest = call.node.integer_or("largest", 1) != 0;
  const Value moved = move_axis(x, axis, last);
  const Shape others = subshape(moved.shape(), 0, last);
  const Value rows = reshape(moved, {element_count(others), x.shape()[axis]});
  const Value indices =
      move_axis(reshape(leading_indices(rows, k, largest), joined(others, {k})), last, axis);
  return {gather_along(x, indices, axis), indices};
}

// The stable order of the rows of a matrix, first by column 0, then by column 1, and so on.
Value lexicographic_order(Value rows) {
  Builder& builder = rows.builder();
  const std::int64_t width = rows.shape()[1];
  const auto sort_by_column = [&](Value step, const Values& order) -> Values {
    const Value keys = take_at(rows, {order[0], width - 1 - step});
    return {gather(order[0], builder.argsort(keys, false), 0)};
  };
  return for_each_index(builder, width, {builder.iota(rows.shape()[0])}, sort_by_column)[0];
}

Value inverse_permutation(Value order) {
  Builder& builder = order.builder();
  return builder.scatter(order, order, builder.iota(order.size()));
}

Values unique(const Call& call) {
  Builder& builder = call.builder;
  const auto [data, axis] = along_axis_or_flat(call);
  const Value items = move_axis(data, axis, 0);
  const std::int64_t count = items.shape()[0];
  Value rows = reshape(items, {count, element_count(subshape(items.shape(), 1))});
  if (rows.dtype() == DType::Bool) rows = cast(rows, DType::U8);

  const Value order = lexicographic_order(rows);
  const Value sorted = gather(rows, order, 0);
  const Value differs = logical_not(equal(sorted, pad_axis(sorted, 0, 1, -1, 0)));
  const Value is_first = reduce(ScalarOp::Max, differs, {1}) | equal(builder.iota(count), 0);
  const Value starts = true_positions(is_first);
  const Value group = builder.scan(ScalarOp::Add, cast(is_first, DType::I64), 0) - 1;

  Value first = gather(order, starts, 0);
  Value inverse = builder.scatter(group, order, group);
  Value counts = pad_axis(starts, 0, -1, 1, count) - starts;
  if (!call.flag("sorted")) {
    const Value appearance = builder.argsort(first, false);
    first = gather(first, appearance, 0);
    counts = gather(counts, appearance, 0);
    inverse = gather(inverse_permutation(appearance), inverse, 0);
  }
  return {gather(data, first, axis), first, inverse, counts};
}

using enum Form;

constexpr Rule kRules[] = {
    {"NonZero", DataDependent, non_zero},
    {"Compress", DataDependent, compress},
    {"Unique", DataDependent, unique},
    {"TopK", Composite, top_k},
};

}  // namespace

Rules selection_rules() { return kRules; }

}  // namespace lockstep::plan::lower
