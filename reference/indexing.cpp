#include "reference/indexing.h"

#include <algorithm>
#include <numeric>

#include "reference/operator.h"

namespace lockstep::reference {

std::vector<StridedAxis> merged_axes(const Shape& shape, const Shape& strides) {
  std::vector<StridedAxis> axes;
  axes.reserve(shape.size() + 2);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!axes.empty() && axes.back().stride == shape[axis] * strides[axis]) {
      axes.back() = {axes.back().size * shape[axis], strides[axis]};
    } else {
      axes.push_back({shape[axis], strides[axis]});
    }
  }
  while (axes.size() < 2) axes.insert(axes.begin(), {1, 1});
  return axes;
}

Shape index_of(std::int64_t flat, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; flat /= shape[axis]) {
    index[axis] = flat % shape[axis];
  }
  return index;
}

std::int64_t count_between(const Shape& shape, std::size_t begin, std::size_t end) {
  return element_count(Shape(shape.begin() + begin, shape.begin() + end));
}

Lanes::Lanes(const Shape& shape, std::size_t begin, std::size_t end)
    : outer(count_between(shape, 0, begin)),
      length(count_between(shape, begin, end)),
      inner(count_between(shape, end, shape.size())) {}

Value strided(const Value& source, const Shape& shape, const Shape& strides, std::int64_t offset) {
  Value result = Value::uninitialized(source.dtype(), shape);
  if (result.size() == 0) return result;
  const std::vector<StridedAxis> axes = merged_axes(shape, strides);
  for_each_move(axes, 0, offset,
                [y = result.integers(), x = source.integers()](std::int64_t to, std::int64_t from) {
                  y[to] = x[from];
                });
  if (!source.has_free()) return result;
  for_each_move(axes, 0, offset, [&](std::int64_t to, std::int64_t from) {
    result.set_free(to, source.is_free(from));
  });
  return result;
}

Value broadcast_to(const Value& source, const Shape& shape) {
  if (source.shape() == shape) return source;
  if (broadcast_shapes(source.shape(), shape) != shape) {
    throw InputError(fmt::format("shape {} does not broadcast to {}", format_shape(source.shape()),
                                 format_shape(shape)));
  }
  if (source.size() == element_count(shape)) return source.reshaped(shape);
  Shape strides = row_major_strides(source.shape());
  for (std::size_t axis = 0; axis < source.rank(); ++axis) {
    if (source.shape()[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), shape.size() - source.rank(), 0);
  return strided(source, shape, strides);
}

Value transposed(const Value& source, const std::vector<std::int64_t>& order) {
  Shape axes(source.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (order == axes) return source;
  require(std::is_permutation(order.begin(), order.end(), axes.begin(), axes.end()),
          "{} is not an order of the axes of shape {}", format_shape(order),
          format_shape(source.shape()));
  const Shape source_strides = row_major_strides(source.shape());
  Shape shape;
  Shape strides;
  for (const std::int64_t axis : order) {
    shape.push_back(source.shape()[axis]);
    strides.push_back(source_strides[axis]);
  }
  return strided(source, shape, strides);
}

Value concatenated(std::span<const Value> parts, std::size_t axis) {
  require(!parts.empty() && axis < parts[0].rank(), "there is no axis {} to join along", axis);
  Shape shape = parts[0].shape();
  std::int64_t length = 0;
  for (const Value& part : parts) {
    if (part.rank() == shape.size()) shape[axis] = part.shape()[axis];
    if (part.shape() != shape || __builtin_add_overflow(length, shape[axis], &length)) {
      throw InputError(fmt::format("cannot join shapes {} and {} along axis {}",
                                   format_shape(parts[0].shape()), format_shape(part.shape()),
                                   axis));
    }
  }
  shape[axis] = length;
  Value result = Value::uninitialized(parts[0].dtype(), shape);
  if (result.size() == 0) return result;
  const Lanes lanes(shape, axis);
  std::int64_t position = 0;
  for (std::int64_t outer = 0; outer < lanes.outer; ++outer) {
    for (const Value& part : parts) {
      const std::int64_t count = part.shape()[axis] * lanes.inner;
      result.copy(position, part, outer * count, count);
      position += count;
    }
  }
  return result;
}

}  // namespace lockstep::reference
