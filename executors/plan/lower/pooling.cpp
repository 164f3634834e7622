#include <algorithm>
#include <limits>

#include "executors/plan/lower/window.h"

namespace lockstep::plan::lower {
namespace {

Value image_of(const Call& call) { return call.at_least_ranked(0, "X", 3); }

Axes spatial_axes(const Call& call) {
  return axis_range(2, call.at_least_ranked(0, "X", 2).rank());
}

Window pooling_window(const Call& call) {
  return {call, call.node.integers("kernel_shape"), subshape(image_of(call).shape(), 2)};
}

Value widened_tap(const Values& tap) { return widen(tap[0]); }

// Combines `term` of the elements of each window. Large ones that overlap share their columns.
Value pool(ScalarOp op, const Window& window, Value x, double fill, const TapTerm& term) {
  const std::int64_t taps = element_count(window.kernel);
  if (taps <= 9 || taps <= element_count(window.strides))
    return fold_taps(op, window.rank(), {window.slide(x, fill)}, term);
  x = term({x});
  for (std::size_t axis = 0; axis < window.rank(); ++axis) {
    x = fold_taps(op, window.rank(), {window.along_only(axis).slide(x, fill)}, widened_tap);
  }
  return x;
}

// The position of the first element of each window that equals its maximum.
Value winning_positions(const Call& call, const Window& window, Value taps, Value largest) {
  const Value x = call[0];
  const Value positions = reshape(call.builder.iota(x.size()), x.shape());
  const Value first =
      fold_taps(ScalarOp::Min, window.rank(), {taps, window.slide(positions, x.size())},
                [&](const Values& tap) {
                  return where(equal(widen(tap[0]), largest) | is_nan(tap[0]), tap[1], x.size());
                });
  if (!call.flag("storage_order") || x.size() == 0) return first;
  Axes order = axis_range(0, x.rank());
  std::reverse(order.begin() + 2, order.end());
  const Value column_major = transpose(reshape(positions, transpose(x, order).shape()), order);
  return call.builder.take(column_major, first);
}

Values max_pool(const Call& call) {
  const Window window = pooling_window(call);
  const DType dtype = call[0].dtype();
  const double lowest = is_float(dtype)      ? -std::numeric_limits<double>::infinity()
                        : dtype == DType::I8 ? INT8_MIN
                                             : 0;
  const Value largest = pool(ScalarOp::Max, window, call[0], lowest, widened_tap);
  if (!call.node.has_output(1)) return {largest};
  return {largest, winning_positions(call, window, window.slide(call[0], lowest), largest)};
}

// How many taps each place averages. What ceil_mode lets overhang the padding never counts.
Value counted_taps(const Call& call, const Window& window, DType dtype) {
  const bool with_padding = call.flag("count_include_pad");
  Value count = call.builder.scalar(dtype, 1);
  for (std::size_t axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t begin = with_padding ? -window.before[axis] : 0;
    const std::int64_t end = window.image[axis] + (with_padding ? window.after[axis] : 0);
    if (begin == -window.before[axis] && begin + window.reach(axis) <= end) {
      count = count * window.kernel[axis];
      continue;
    }
    const Value counted = inside(window.tap_coordinate(call.builder, axis) - begin, end - begin);
    count = count * sum(cast(counted, dtype), axis_range(0, window.rank()));
  }
  return count;
}

Value average_pool(const Call& call) {
  const Window window = pooling_window(call);
  const Value total = pool(ScalarOp::Add, window, call[0], 0, widened_tap);
  return total / counted_taps(call, window, total.dtype());
}

// The p-norm, given how to add up a function of the elements.
Value lp_norm(const Call& call, const std::function<Value(const TapTerm&)>& total_of) {
  const double p =
      call.node.version < 2 ? call.node.real("p") : static_cast<double>(call.node.integer("p"));
  require(p > 0, "p must be positive");
  const Value total = total_of([p](const Values& tap) {
    const Value size = abs(widen(tap[0]));
    return p == 1 ? size : p == 2 ? square(size) : apply(ScalarOp::Pow, cast(size, DType::F64), p);
  });
  return p == 1 ? total : p == 2 ? sqrt(total) : apply(ScalarOp::Pow, total, 1 / p);
}

Value lp_pool(const Call& call) {
  const Window window = pooling_window(call);
  return lp_norm(
      call, [&](const TapTerm& term) { return pool(ScalarOp::Add, window, call[0], 0, term); });
}

Value global_lp_pool(const Call& call) {
  return lp_norm(
      call, [&](const TapTerm& term) { return sum(term({call[0]}), spatial_axes(call), true); });
}

Value max_unpool(const Call& call) {
  const Value x = image_of(call);
  Window window(call, size_list(call, "kernel_shape", x.rank() - 2, 1));
  window.places = subshape(x.shape(), 2);
  Shape shape = subshape(x.shape(), 0, 2);
  for (std::size_t axis = 0; axis < window.rank(); ++axis) {
    shape.push_back(window.reach(axis) - window.before[axis] - window.after[axis]);
  }
  if (call.shaped(2, "output_shape", {std::ssize(shape)})) shape = call.known_list(2);
  element_count(shape);
  return call.builder.scatter(filled(call.builder, x.dtype(), shape, 0),
                              call.shaped(1, "I", x.shape()), x);
}

using enum Form;

constexpr Rule kRules[] = {
    {"MaxPool", Composite, max_pool},
    {"AveragePool", Composite, average_pool},
    {"LpPool", Composite, lp_pool},
    {"GlobalMaxPool", Composite,
     [](const Call& c) { return reduce(ScalarOp::Max, c[0], spatial_axes(c), true); }},
    {"GlobalAveragePool", Composite,
     [](const Call& c) { return mean(c[0], spatial_axes(c), true); }},
    {"GlobalLpPool", Composite, global_lp_pool},
    {"MaxUnpool", Composite, max_unpool},
};

}  // namespace

Rules pooling_rules() { return kRules; }

}  // namespace lockstep::plan::lower
