#include "executors/plan/passes/use.h"

namespace lockstep::plan {
namespace {

Access unit_access(const Shape& shape, std::size_t axis) {
  Access access{0, Shape(shape.size(), 0)};
  access.strides[axis] = shape[axis] == 1 ? 0 : 1;
  return access;
}

// `inner`, a map of the value's points, as a map of the domain's.
std::optional<Access> follow(const Shape& domain, const Use& use, const Shape& shape,
                             const Access& inner) {
  if (use.coordinates.empty()) return compose(domain, use.position, shape, inner);
  Access result{inner.offset, Shape(domain.size(), 0)};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    result.offset += use.coordinates[axis].offset * inner.strides[axis];
    for (std::size_t i = 0; i < domain.size(); ++i) {
      result.strides[i] += use.coordinates[axis].strides[i] * inner.strides[axis];
    }
  }
  return result;
}

}  // namespace

void Use::extend_to(std::size_t rank) {
  position.strides.resize(rank);
  for (Access& coordinate : coordinates) coordinate.strides.resize(rank);
  for (Bound& bound : bounds) bound.coordinate.strides.resize(rank);
}

Use identity_use(const Shape& shape) { return {row_major(shape)}; }

std::optional<Use> use_through_view(const Shape& domain, const Use& use, const Primitive& view) {
  auto position = follow(domain, use, view.shape, view.access);
  if (!position) return std::nullopt;
  return Use{std::move(*position), {}, use.bounds, use.along_row};
}

std::optional<PaddedUse> use_through_pad(const Shape& domain, const Use& use, const Primitive& pad,
                                         const Shape& operand_shape) {
  Access shifted = row_major(operand_shape);
  for (std::size_t axis = 0; axis < pad.shape.size(); ++axis) {
    shifted.offset -= pad.before[axis] * shifted.strides[axis];
  }
  auto position = follow(domain, use, pad.shape, shifted);
  if (!position) return std::nullopt;

  Use operand{std::move(*position), {}, use.bounds, use.along_row};
  std::vector<Bound> inside;
  for (std::size_t axis = 0; axis < pad.shape.size(); ++axis) {
    const std::int64_t extent = operand_shape[axis];
    auto coordinate = follow(domain, use, pad.shape, unit_access(pad.shape, axis));
    if (!coordinate && extent != pad.shape[axis]) return std::nullopt;
    if (!coordinate) continue;
    coordinate->offset -= pad.before[axis];
    const Interval range = range_of(*coordinate, domain);
    if (range.highest < 0 || range.lowest >= extent) return PaddedUse{};
    if (extent != pad.shape[axis] && (range.lowest < 0 || range.highest >= extent)) {
      inside.push_back({*coordinate, extent});
    }
    operand.coordinates.push_back(std::move(*coordinate));
  }
  if (operand.coordinates.size() != pad.shape.size()) operand.coordinates.clear();
  operand.bounds.insert(operand.bounds.end(), inside.begin(), inside.end());
  return PaddedUse{std::move(operand), std::move(inside)};
}

Use use_through_reduce(const Shape& domain, const Use& use, const std::vector<bool>& row_axes) {
  Access position = use.position;
  std::int64_t length = 1;
  for (std::size_t axis = domain.size(); axis-- > 0;) {
    if (!row_axes[axis]) continue;
    position.strides[axis] = length;
    length *= domain[axis];
  }
  position.offset *= length;
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (!row_axes[axis]) position.strides[axis] *= length;
  }
  return {.position = std::move(position), .along_row = true};
}

}  // namespace lockstep::plan
