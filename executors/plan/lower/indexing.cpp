#include <algorithm>

#include "executors/plan/lower/rule.h"

// Operators that move elements to where other data says.
namespace lockstep::plan::lower {
namespace {

// As i64, with negative indices counted from the end.
Value from_end(Value indices, std::int64_t size) {
  if (const Tensor* fixed = literal_of(indices); fixed != nullptr && fixed->size() == 1) {
    const std::int64_t index = fixed->as_int64(0);
    const Shape resolved = {index < 0 ? index + size : index};
    return indices.builder().constant(Tensor::from_integers(DType::I64, fixed->shape(), resolved));
  }
  const Value wide = cast(indices, DType::I64);
  return where(wide < 0, wide + size, wide);
}

// Points of a tensor, as coordinates that broadcast against each other.
struct Points {
  Values coordinates;
  Value valid;  // empty if all are

  void add_given(Value indices, std::int64_t size) {
    coordinates.push_back(from_end(indices, size));
    const Value in_range = inside(coordinates.back(), size);
    valid = valid ? valid & in_range : in_range;
  }
};

// For GatherElements and ScatterElements.
Points element_points(const Call& call) {
  const Value data = call[0];
  const Value indices = call.ranked(1, "indices", data.rank());
  const std::size_t indexed = call.axis();
  Points points;
  for (std::size_t axis = 0; axis < data.rank(); ++axis) {
    if (axis == indexed) {
      points.add_given(indices, data.shape()[axis]);
      continue;
    }
    require(indices.shape()[axis] <= data.shape()[axis], "indices {} exceed data {} along axis {}",
            indices, data, axis);
    points.coordinates.push_back(coordinate(call.builder, indices.shape(), axis));
  }
  return points;
}

// For GatherND and ScatterND. Sets `shape` to that of the slices together.
Points slice_points(const Call& call, Shape& shape) {
  const Value data = call[0];
  const Value indices = call.at_least_ranked(1, "indices", 1);
  const std::size_t last = indices.rank() - 1;
  const auto batch = static_cast<std::size_t>(call.node.integer_or("batch_dims", 0));
  require(batch <= last && subshape(data.shape(), 0, batch) == subshape(indices.shape(), 0, batch),
          "data {} and indices {} do not share batch_dims axes", data, indices);
  const std::size_t end = batch + static_cast<std::size_t>(indices.shape()[last]);
  require(end <= data.rank(), "indices {} name more axes than data {} has", indices, data);
  const Shape outer = subshape(indices.shape(), 0, last);
  shape = joined(outer, subshape(data.shape(), end));
  Points points;
  for (std::size_t axis = 0; axis < data.rank(); ++axis) {
    if (axis < batch || axis >= end) {
      points.coordinates.push_back(
          coordinate(call.builder, shape, axis < batch ? axis : axis - end + last));
      continue;
    }
    const Value given = pick(indices, last, static_cast<std::int64_t>(axis - batch));
    points.add_given(reshape(given, joined(outer, Shape(data.rank() - end, 1))),
                     data.shape()[axis]);
  }
  return points;
}

// The last `whole_axes` axes of the updates are those of the data, so each slice is one run.
Value scatter_to(const Call& call, Points points, Value updates, std::size_t whole_axes = 0) {
  constexpr std::optional<ScalarOp> kCombine[] = {std::nullopt, ScalarOp::Add, ScalarOp::Mul,
                                                  ScalarOp::Max, ScalarOp::Min};
  auto combine = kCombine[call.choice("reduction", {"none", "add", "mul", "max", "min"})];
  Value data = call[0];
  if (combine && data.dtype() == DType::Bool) {
    const bool any = combine == ScalarOp::Add || combine == ScalarOp::Max;
    combine = any ? ScalarOp::Max : ScalarOp::Min;
  }
  if (combine) data = widen(data);
  points.coordinates.resize(data.rank() - whole_axes);
  const Shape runs =
      joined(subshape(updates.shape(), 0, updates.rank() - whole_axes), Shape(whole_axes, 1));
  Value positions = positions_in(call.builder, data.shape(), points.coordinates);
  if (points.valid) positions = where(points.valid, positions, -1);
  return call.builder.scatter(data, broadcast(positions, runs), cast(updates, data.dtype()),
                              combine);
}

Value gather_as_asked(const Call& call) {
  const std::size_t axis = call.axis();
  return gather(call[0], from_end(call[1], call[0].shape()[axis]), axis);
}

Value gather_nd(const Call& call) {
  Shape shape;
  const Points points = slice_points(call, shape);
  return broadcast(take_at(call[0], points.coordinates), shape);
}

Value scatter_elements(const Call& call) {
  return scatter_to(call, element_points(call), call.shaped(2, "updates", call[1].shape()));
}

Value scatter_nd(const Call& call) {
  Shape shape;
  const Points points = slice_points(call, shape);
  return scatter_to(call, points, call.shaped(2, "updates", shape),
                    shape.size() + 1 - call[1].rank());
}

Value tensor_scatter(const Call& call) {
  const Value cache = call[0];
  const Value update = call.ranked(1, "update", cache.rank());
  const std::size_t sequence = call.axis();
  require(sequence > 0, "axis must not be the batch axis");
  Shape shape = cache.shape();
  const std::int64_t length = shape[sequence];
  shape[sequence] = std::min(length, update.shape()[sequence]);
  call.shaped(1, "update", shape);
  Points points;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    points.coordinates.push_back(coordinate(call.builder, shape, axis));
  }
  Value& place = points.coordinates[sequence];
  if (call[2]) place = place + along(call.shaped(2, "write_indices", {shape[0]}), 0, shape.size());
  if (call.choice("mode", {"linear", "circular"}) == 1) place = floor_mod(place, length);
  points.valid = inside(place, length);
  return scatter_to(call, points, update, shape.size() - 1 - sequence);
}

Value one_hot(const Call& call) {
  const std::int64_t depth = call.known_integer(1, "depth");
  require(depth >= 0, "depth is negative");
  const Value values = call.shaped(2, "values", {2});
  const std::size_t rank = call[0].rank() + 1;
  const std::size_t axis = normalize_axis(call.node.integer("axis"), rank);
  Value indices = cast(call[0], DType::I64);
  if (call.node.version >= 11 && call[0].dtype() != DType::U64) indices = from_end(indices, depth);
  const Value hot = equal(unsqueeze(indices, axis), along(call.builder.iota(depth), axis, rank));
  return where(hot, pick(values, 0, 1), pick(values, 0, 0));
}

Value reverse_sequence(const Call& call) {
  const Value x = call.at_least_ranked(0, "input", 2);
  const Axes axes =
      normalize_axes({call.node.integer("batch_axis"), call.node.integer("time_axis")}, 2);
  const Value lengths =
      along(call.shaped(1, "sequence_lens", {x.shape()[axes[0]]}), axes[0], x.rank());
  const Value time = coordinate(call.builder, x.shape(), axes[1]);
  return gather_along(x, where(time < lengths, lengths - 1 - time, time), axes[1]);
}

using enum Form;

constexpr Rule kRules[] = {
    {"Gather", Composite, gather_as_asked},
    {"GatherElements", Composite,
     [](const Call& c) { return take_at(c[0], element_points(c).coordinates); }},
    {"GatherND", Composite, gather_nd},
    {"Scatter", Composite, scatter_elements},
    {"ScatterElements", Composite, scatter_elements},
    {"ScatterND", Composite, scatter_nd},
    {"TensorScatter", Composite, tensor_scatter},
    {"OneHot", Composite, one_hot},
    {"ReverseSequence", Composite, reverse_sequence},
};

}  // namespace

Rules indexing_rules() { return kRules; }

}  // namespace lockstep::plan::lower
