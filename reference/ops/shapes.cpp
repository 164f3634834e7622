// Operators that read a shape, or give the same elements another.

#include <algorithm>

#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

void shape(Call& call) {
  const Shape& sizes = call.input(0).shape();
  const auto rank = std::ssize(sizes);
  const auto bound = [&](std::string_view name, std::int64_t absent) {
    const std::int64_t given = call.node.integer_or(name, absent);
    return std::clamp<std::int64_t>(given < 0 ? given + rank : given, 0, rank);
  };
  const std::int64_t start = bound("start", 0);
  const Shape kept = axes_between(sizes, start, std::max(start, bound("end", rank)));
  call.output(Value::of_integers(DType::I64, {std::ssize(kept)}, kept));
}

void size(Call& call) {
  call.output(Value::of_integers(DType::I64, {}, Shape{call.input(0).size()}));
}

void reshape(Call& call) {
  const Value& data = call.input(0);
  Shape sizes = call.integers(1, "shape");
  const bool zero_copies = call.node.integer_or("allowzero", 0) == 0;
  std::int64_t* inferred = nullptr;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0 && zero_copies) {
      require(axis < data.rank(), "size 0 copies axis {}, which the data lacks", axis);
      sizes[axis] = data.shape()[axis];
    } else if (sizes[axis] == -1) {
      require(inferred == nullptr, "only one size may be -1");
      inferred = &(sizes[axis] = 1);
    }
  }
  if (inferred != nullptr) {
    const std::int64_t rest = element_count(sizes);
    require(rest > 0 && data.size() % rest == 0,
            "cannot infer size -1: {} elements do not divide by the other sizes' product, {}",
            data.size(), rest);
    *inferred = data.size() / rest;
  }
  call.output(data.reshaped(std::move(sizes)));
}

void flatten(Call& call) {
  const Value& data = call.input(0);
  const std::int64_t given = call.node.integer("axis");
  const std::size_t axis =
      given == std::ssize(data.shape()) ? data.rank() : normalize_axis(given, data.rank());
  call.output(data.reshaped({element_count(axes_between(data.shape(), 0, axis)),
                             element_count(axes_from(data.shape(), axis))}));
}

void squeeze(Call& call) {
  constexpr std::int64_t kRemoved = -1;
  const Value& data = call.input(0);
  Shape sizes = data.shape();
  if (!call.has_input(1) && !call.node.has("axes")) std::erase(sizes, 1);
  for (const std::size_t axis : distinct_axes(call.integers(1, "axes"), data.rank())) {
    require(sizes[axis] == 1, "cannot squeeze axis {}, which has size {}", axis, sizes[axis]);
    sizes[axis] = kRemoved;
  }
  std::erase(sizes, kRemoved);
  call.output(data.reshaped(std::move(sizes)));
}

void unsqueeze(Call& call) {
  const Value& data = call.input(0);
  const std::vector<std::int64_t> axes = call.integers(1, "axes");
  Shape sizes(data.rank() + axes.size(), 0);
  for (const std::size_t axis : distinct_axes(axes, sizes.size())) sizes[axis] = 1;
  auto next = data.shape().begin();
  for (std::int64_t& each : sizes) {
    if (each == 0) each = *next++;
  }
  call.output(data.reshaped(std::move(sizes)));
}

void dropout(Call& call) {
  if (call.has_input(2) && call.integer(2) != 0) {
    throw Unsupported("Dropout in training mode is random");
  }
  const Value& data = call.input(0);
  call.output(data);
  if (!call.node.has_output(1)) return;
  Value mask = broadcast_to(Value::from(Tensor::from_integers(call.output_type(1), {}, Shape{1})),
                            data.shape());
  // Earlier versions do not say what the mask holds outside training.
  if (call.node.version < 12) mask.set_all_free();
  call.output(std::move(mask));
}

// Optional values are out of scope, but these two also take a tensor, or nothing.
void optional_get_element(Call& call) { call.output(call.input(0)); }

void optional_has_element(Call& call) {
  call.output(Value::of_integers(DType::Bool, {}, Shape{call.has_input(0) ? 1 : 0}));
}

}  // namespace

void add_shape_operators(Registry& registry) {
  registry.add("Shape", shape, Flow::Tracked);
  registry.add("Size", size, Flow::Tracked);
  registry.add("Reshape", reshape, Flow::Moves);
  registry.add("Flatten", flatten, Flow::Moves);
  registry.add("Squeeze", squeeze, Flow::Moves);
  registry.add("Unsqueeze", unsqueeze, Flow::Moves);
  registry.add("Dropout", dropout, Flow::Moves);
  registry.add("OptionalGetElement", optional_get_element, Flow::Moves);
  registry.add("OptionalHasElement", optional_has_element, Flow::Tracked);
}

}  // namespace lockstep::reference
