// Operators that choose elements by their values.

#include <algorithm>
#include <cmath>
#include <compare>
#include <queue>

#include "reference/core/rows.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

Value list_of(const std::vector<std::int64_t>& integers) {
  return Value::of_integers(DType::I64, {std::ssize(integers)}, integers);
}

std::vector<std::int64_t> nonzero_positions(const Value& value) {
  std::vector<std::int64_t> positions(value.size());
  std::size_t count = 0;
  for (std::int64_t i = 0; i < value.size(); ++i) {
    positions[count] = i;
    count += value.number(i) != 0 ? 1 : 0;
  }
  positions.resize(count);
  return positions;
}

Value slices_at(const Value& data, std::size_t axis, const std::vector<std::int64_t>& positions) {
  Shape shape = data.shape();
  shape[axis] = std::ssize(positions);
  Value result = Value::uninitialized(data.dtype(), shape);
  const Lanes lanes(data.shape(), axis);
  for (std::int64_t outer = 0, to = 0; to < result.size(); ++outer) {
    for (const std::int64_t position : positions) {
      result.copy(to, data, (outer * lanes.length + position) * lanes.inner, lanes.inner);
      to += lanes.inner;
    }
  }
  return result;
}

// With no `axis` attribute, an operator works on the flattened data.
std::pair<Value, std::size_t> data_and_axis(const Node& node, const Value& data) {
  if (!node.has("axis")) return {data.reshaped({data.size()}), 0};
  return {data, normalize_axis(node.integer("axis"), data.rank())};
}

std::partial_ordering compare(const Value& value, std::int64_t left, std::int64_t right) {
  return with_element_type(value.dtype(), [&]<typename T>(T) -> std::partial_ordering {
    return value.elements<T>()[left] <=> value.elements<T>()[right];
  });
}

bool has_no_order(const Value& value, std::int64_t at) {
  return value.is_free(at) || std::isnan(value.number(at));
}

void non_zero(Call& call) {
  const Value& x = call.parameter(0);
  const std::vector<std::int64_t> positions = nonzero_positions(x);
  const Shape strides = row_major_strides(x.shape());
  Value result = call.zeros({std::ssize(strides), std::ssize(positions)});
  auto to = result.integers().begin();
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    for (const std::int64_t position : positions)
      *to++ = position / strides[axis] % x.shape()[axis];
  }
  call.output(std::move(result));
}

void compress(Call& call) {
  const auto [data, axis] = data_and_axis(call.node, call.input(0));
  require_rank(call.parameter(1), 1, "condition");
  std::vector<std::int64_t> kept = nonzero_positions(call.input(1));
  std::erase_if(kept, [size = data.shape()[axis]](std::int64_t at) { return at >= size; });
  call.output(slices_at(data, axis, kept));
}

// Moves the first k of `order` to its front, best first and equal ones by index. False, with
// nothing moved, if there is a NaN.
template <typename T>
bool rank_first(std::span<const T> row, std::int64_t k, bool largest,
                std::vector<std::int64_t>& order) {
  if (std::any_of(row.begin(), row.end(), [](T x) { return std::isnan(x); })) return false;
  std::partial_sort(order.begin(), order.begin() + k, order.end(), [=](auto left, auto right) {
    return row[left] == row[right] ? left < right : (row[left] > row[right]) == largest;
  });
  return true;
}

void top_k(Call& call) {
  const Value& x = call.input(0);
  const std::size_t axis = normalize_axis(call.node.integer("axis"), x.rank());
  const std::int64_t k = call.has_input(1) ? call.integer(1) : call.node.integer("k");
  const bool largest = call.node.integer_or("largest", 1) != 0;
  const bool is_order_open = call.node.integer_or("sorted", 1) == 0 && k > 1;
  const Lanes in(x.shape(), axis);
  require(k >= 0 && k <= in.length, "k is {}, but the axis has size {}", k, in.length);
  Shape shape = x.shape();
  shape[axis] = k;
  Value values = call.zeros(shape);
  Value indices = call.zeros(shape, 1);

  const Lanes out(shape, axis);
  const Rows rows(x, {static_cast<std::int64_t>(axis)});
  for (std::int64_t lane = 0; lane < in.count() && k > 0; ++lane) {
    std::vector<std::int64_t> order = first_integers(in.length);
    const bool is_unordered =
        rows.has_free(lane) || !with_element_type(x.dtype(), [&]<typename T>(T) {
          return rank_first(rows.row<T>(lane), k, largest, order);
        });
    for (std::int64_t i = 0; i < k; ++i) {
      const std::int64_t to = out.start(lane) + i * out.inner;
      values.copy(to, rows.elements(), lane * in.length + order[i]);
      indices.integers()[to] = order[i];
      if (!is_unordered && !is_order_open) continue;
      values.set_free(to);
      indices.set_free(to);
    }
  }
  call.output(std::move(values));
  call.output(std::move(indices));
}

// For each slice along the axis, the first slice that equals it, and those firsts in sorted order.
struct Duplicates {
  std::vector<std::int64_t> first_equal;
  std::vector<std::int64_t> firsts;
};

Duplicates find_duplicates(const Value& data, const Lanes& lanes) {
  const auto less = [&](std::int64_t left, std::int64_t right) {
    for (std::int64_t lane = 0; lane < lanes.count(); ++lane) {
      const std::int64_t start = lanes.start(lane);
      const auto ordering = compare(data, start + left * lanes.inner, start + right * lanes.inner);
      if (std::is_neq(ordering)) return std::is_lt(ordering);
    }
    return false;
  };
  std::vector<std::int64_t> order = first_integers(scratch_count({lanes.length}));
  std::stable_sort(order.begin(), order.end(), less);
  Duplicates found{.first_equal = order};
  for (const std::int64_t slice : order) {
    if (found.firsts.empty() || less(found.firsts.back(), slice)) found.firsts.push_back(slice);
    found.first_equal[slice] = found.firsts.back();
  }
  return found;
}

void unique(Call& call) {
  const auto [data, axis] = data_and_axis(call.node, call.parameter(0));
  // The specification says neither where NaNs sort nor whether they equal each other.
  bool is_undefined = false;
  for (std::int64_t i = 0; i < data.size(); ++i) is_undefined |= has_no_order(data, i);
  auto [inverse, firsts] =
      find_duplicates(is_undefined ? call.zeros(data.shape()) : data, Lanes(data.shape(), axis));
  if (call.node.integer("sorted") == 0) std::sort(firsts.begin(), firsts.end());

  std::vector<std::int64_t> place_of(inverse.size());
  for (std::int64_t place = 0; place < std::ssize(firsts); ++place) place_of[firsts[place]] = place;
  std::vector<std::int64_t> counts(firsts.size());
  for (std::int64_t& each : inverse) ++counts[each = place_of[each]];
  for (Value result :
       {slices_at(data, axis, firsts), list_of(firsts), list_of(inverse), list_of(counts)}) {
    if (is_undefined) result.set_shape_free();
    call.output(std::move(result));
  }
}

struct Interval {
  double length() const { return std::max(high - low, 0.0); }
  double low;
  double high;
};

struct Box {
  Box(const double* numbers, bool is_centered) {
    for (int axis = 0; axis < 2; ++axis) {
      const double first = numbers[axis];
      const double second = numbers[axis + 2];
      sides[axis] = is_centered ? Interval{first - second / 2, first + second / 2}
                                : Interval{std::min(first, second), std::max(first, second)};
    }
  }
  double area() const { return sides[0].length() * sides[1].length(); }

  std::array<Interval, 2> sides{};
};

// Whether intersection over union is above the threshold. Within rounding of it, either will do.
bool overlaps(Call& call, const Box& a, const Box& b, double threshold) {
  double intersection = 1;
  double roundings = 8;
  for (int axis = 0; axis < 2; ++axis) {
    const Interval shared{std::max(a.sides[axis].low, b.sides[axis].low),
                          std::min(a.sides[axis].high, b.sides[axis].high)};
    if (!(shared.length() > 0)) return false;
    intersection *= shared.length();
    roundings += (std::abs(shared.low) + std::abs(shared.high)) / shared.length();
  }
  const double ratio = intersection / (a.area() + b.area() - intersection);
  const bool is_above = round_to(DType::F32, ratio) > threshold;
  const double error = roundings * format_of(DType::F32).unit * ratio;
  const bool is_close = ratio != threshold && std::abs(ratio - threshold) <= error;
  return tie(call, is_above, is_above != is_close);
}

// The boxes that one class keeps, best first.
std::vector<std::int64_t> unsuppressed(Call& call, const double* boxes,
                                       std::span<const double> scores) {
  const std::int64_t limit = call.has_input(2) ? call.integer(2) : 0;
  const double iou_threshold = call.has_input(3) ? call.real(3) : 0;
  const double score_threshold = call.has_input(4) ? call.real(4) : -kInfinity;
  const bool is_centered = call.node.integer("center_point_box") != 0;
  std::vector<std::int64_t> order = first_integers(scores.size());
  std::erase_if(order, [&](std::int64_t box) { return !(scores[box] >= score_threshold); });
  // A heap, since the limit is often reached after a few boxes.
  const auto is_worse = [&](std::int64_t left, std::int64_t right) {
    return scores[left] == scores[right] ? left > right : scores[left] < scores[right];
  };
  std::priority_queue candidates(is_worse, std::move(order));
  std::vector<std::int64_t> kept;
  for (; !candidates.empty() && std::ssize(kept) < limit; candidates.pop()) {
    const std::int64_t candidate = candidates.top();
    const Box box(boxes + 4 * candidate, is_centered);
    const auto suppresses = [&](std::int64_t better) {
      return overlaps(call, Box(boxes + 4 * better, is_centered), box, iou_threshold);
    };
    if (std::none_of(kept.begin(), kept.end(), suppresses)) kept.push_back(candidate);
  }
  return kept;
}

void non_max_suppression(Call& call) {
  const Value& boxes = call.parameter(0);
  const Value& scores = call.parameter(1);
  require_rank(scores, 3, "scores");
  const std::int64_t classes = scores.dim(1);
  const std::int64_t count = scores.dim(2);
  require_shape(boxes, {scores.dim(0), count, 4}, "boxes");
  std::vector<std::int64_t> triples;
  for (std::int64_t row = 0; row * count < scores.size(); ++row) {
    const std::int64_t batch = row / classes;
    for (const std::int64_t box : unsuppressed(call, &boxes.reals()[batch * count * 4],
                                               scores.reals().subspan(row * count, count))) {
      triples.insert(triples.end(), {batch, row % classes, box});
    }
  }
  Value result = list_of(triples).reshaped({std::ssize(triples) / 3, 3});
  const auto has_nan = [](const Value& value) {
    return std::any_of(value.reals().begin(), value.reals().end(),
                       [](double x) { return std::isnan(x); });
  };
  if (has_nan(boxes) || has_nan(scores)) result.set_shape_free();
  call.output(std::move(result));
}

}  // namespace

void add_selection_operators(Registry& registry) {
  registry.add("NonZero", non_zero, Flow::Tracked);
  registry.add("Compress", compress, Flow::Moves);
  registry.add("TopK", top_k, Flow::Tracked);
  registry.add("Unique", unique, Flow::Tracked);
  registry.add("NonMaxSuppression", non_max_suppression, Flow::Tracked);
}

}  // namespace lockstep::reference
