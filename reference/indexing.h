#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "reference/value.h"

// Index loops and moves. Every move carries free elements along exactly.
namespace lockstep::reference {

// Steps `index` through `shape` in row-major order. False once it wraps around to zeros.
inline bool advance(Shape& index, const Shape& shape) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

// Calls visit(index, flat position) for each element.
template <typename Visit>
void for_each_index(const Shape& shape, Visit&& visit) {
  const std::int64_t count = element_count(shape);
  Shape index(shape.size(), 0);
  for (std::int64_t flat = 0; flat < count; ++flat, advance(index, shape)) {
    visit(static_cast<const Shape&>(index), flat);
  }
}

inline std::int64_t offset_of(const Shape& index, const Shape& strides) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

Shape index_of(std::int64_t flat, const Shape& shape);
// The product of the sizes of axes [begin, end).
std::int64_t count_between(const Shape& shape, std::size_t begin, std::size_t end);

// A shape seen as [outer, length, inner]: the lines of elements along some adjacent axes.
struct Lanes {
  // Along one axis, or along axes [begin, end) taken together.
  Lanes(const Shape& shape, std::size_t axis) : Lanes(shape, axis, axis + 1) {}
  Lanes(const Shape& shape, std::size_t begin, std::size_t end);

  std::int64_t count() const { return outer * inner; }
  // The flat position of a lane's first element. The next is `inner` further on.
  std::int64_t start(std::int64_t lane) const {
    return lane / inner * length * inner + lane % inner;
  }

  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
};

struct StridedAxis {
  std::int64_t size;
  std::int64_t stride;
};
// Without axes of one element, and with neighbours that step evenly made one. At least two remain.
std::vector<StridedAxis> merged_axes(const Shape& shape, const Shape& strides);

// Calls move(to, from) for each element of merged axes, in no fixed order. `to` counts in row-major
// order and `from` by the strides. Returns the next `to`.
template <typename Move>
std::int64_t for_each_move(std::span<const StridedAxis> axes, std::int64_t to, std::int64_t from,
                           Move move) {
  if (axes.size() > 2) {
    for (std::int64_t i = 0; i < axes[0].size; ++i) {
      to = for_each_move(axes.subspan(1), to, from + i * axes[0].stride, move);
    }
    return to;
  }
  const StridedAxis rows = axes[0];
  const StridedAxis columns = axes[1];
  // A transposition goes down strips one cache line wide, and so reads few lines at a time.
  constexpr std::int64_t kLine = 8;
  const std::int64_t strip = std::abs(columns.stride) < kLine ? columns.size : kLine;
  for (std::int64_t first = 0; first < columns.size; first += strip) {
    const std::int64_t end = std::min(first + strip, columns.size);
    for (std::int64_t row = 0; row < rows.size; ++row) {
      const std::int64_t row_to = to + row * columns.size;
      const std::int64_t row_from = from + row * rows.stride;
      if (columns.stride == 0) {
        for (std::int64_t i = first; i < end; ++i) move(row_to + i, row_from);
      } else {
        for (std::int64_t i = first; i < end; ++i) move(row_to + i, row_from + i * columns.stride);
      }
    }
  }
  return to + rows.size * columns.size;
}

// result[index] = source[offset + index . strides]. Strides may be zero or negative, and the
// caller keeps them in bounds.
Value strided(const Value& source, const Shape& shape, const Shape& strides,
              std::int64_t offset = 0);
// Shares the elements if nothing repeats. Throws InputError unless `source` broadcasts to `shape`.
Value broadcast_to(const Value& source, const Shape& shape);
// Result axis i is source axis order[i]. Throws InputError unless `order` is a permutation.
Value transposed(const Value& source, const std::vector<std::int64_t>& order);
// Throws InputError unless the parts agree on every other axis.
Value concatenated(std::span<const Value> parts, std::size_t axis);

// result[index] = source[position(index)], where a position is flat.
template <typename Position>
Value take(const Value& source, const Shape& shape, Position&& position) {
  Value result = Value::uninitialized(source.dtype(), shape);
  for_each_index(shape, [&](const Shape& index, std::int64_t flat) {
    result.copy(flat, source, position(index));
  });
  return result;
}

}  // namespace lockstep::reference
