#include "program/shape.h"

#include <fmt/core.h>

#include <algorithm>

#include "program/errors.h"

namespace lockstep {

std::int64_t element_count(const Shape& shape) {
  // Even an empty tensor's strides must not overflow.
  std::int64_t product = 1;
  bool empty = false;
  for (std::int64_t size : shape) {
    if (size < 0) {
      throw InputError(fmt::format("the shape {} has a negative size", format_shape(shape)));
    }
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(product, size, &product)) {
      throw InputError(fmt::format("the shape {} is past the size limit", format_shape(shape)));
    }
  }
  return empty ? 0 : product;
}

Shape broadcast_shapes(const Shape& left, const Shape& right) {
  const Shape& shorter = left.size() < right.size() ? left : right;
  Shape result = left.size() < right.size() ? right : left;
  const std::size_t offset = result.size() - shorter.size();
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& size = result[offset + axis];
    if (size == 1) {
      size = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != size) {
      throw InputError(fmt::format("shapes {} and {} do not broadcast", format_shape(left),
                                   format_shape(right)));
    }
  }
  return result;
}

std::size_t normalize_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) {
    throw InputError(fmt::format("axis {} is out of range for rank {}", axis, rank));
  }
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

std::string format_shape(const Shape& shape) {
  std::string text = "[";
  for (std::int64_t size : shape)
    text.append(text.size() > 1 ? "," : "").append(std::to_string(size));
  return text + "]";
}

}  // namespace lockstep
