#include "reference/ops/support.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "program/size_limits.h"

namespace lockstep::reference {

void require_rank(const Value& value, std::size_t rank, std::string_view what) {
  if (value.rank() == rank) return;
  throw InputError(
      fmt::format("{} must have rank {}, not shape {}", what, rank, format_shape(value.shape())));
}

void require_least_rank(const Value& value, std::size_t rank, std::string_view what) {
  if (value.rank() >= rank) return;
  throw InputError(fmt::format("{} must have rank {} or more, not shape {}", what, rank,
                               format_shape(value.shape())));
}

void require_shape(const Value& value, const Shape& shape, std::string_view what) {
  if (value.shape() == shape) return;
  throw InputError(fmt::format("{} must have shape {}, not {}", what, format_shape(shape),
                               format_shape(value.shape())));
}

void require_count(std::size_t count, std::size_t expected, std::string_view what) {
  require(count == expected, "{} must hold {} values, not {}", what, expected, count);
}

Value input_or_zeros(const Call& call, std::size_t index, const Shape& shape,
                     std::string_view what) {
  if (!call.has_input(index)) return {call.input(0).dtype(), shape};
  require_shape(call.input(index), shape, what);
  return call.input(index);
}

std::size_t position_among(const Node& node, std::string_view attribute,
                           std::initializer_list<std::string_view> names) {
  const std::string given = node.text(attribute);
  const auto* found = std::find(names.begin(), names.end(), given);
  if (found != names.end()) return found - names.begin();
  throw InputError(fmt::format("{} cannot be '{}'{}", attribute, given, suggestion(given, names)));
}

std::vector<std::size_t> distinct_axes(const std::vector<std::int64_t>& axes, std::size_t rank) {
  std::vector<std::size_t> normalized;
  std::vector<bool> seen(rank);
  for (const std::int64_t given : axes) {
    const std::size_t axis = normalize_axis(given, rank);
    require(!seen[axis], "axis {} is named twice", axis);
    seen[axis] = true;
    normalized.push_back(axis);
  }
  return normalized;
}

std::vector<std::int64_t> first_integers(std::size_t count) {
  std::vector<std::int64_t> integers(count);
  std::iota(integers.begin(), integers.end(), 0);
  return integers;
}

std::int64_t checked_add(std::int64_t left, std::int64_t right) {
  std::int64_t sum = 0;
  require(!__builtin_add_overflow(left, right, &sum), "the size {} + {} overflows", left, right);
  return sum;
}

std::int64_t checked_multiply(std::int64_t left, std::int64_t right) {
  std::int64_t product = 0;
  require(!__builtin_mul_overflow(left, right, &product), "the size {} * {} overflows", left,
          right);
  return product;
}

std::int64_t checked_size(double size) {
  require(size >= 0 && size < 0x1p62, "{} is not a possible size", size);
  return static_cast<std::int64_t>(size);
}

std::size_t scratch_count(const Shape& shape) {
  return static_cast<std::size_t>(checked_byte_size(DType::F64, shape)) / sizeof(double);
}

Shape axes_between(const Shape& shape, std::size_t begin, std::size_t end) {
  return {shape.data() + begin, shape.data() + end};
}

Shape axes_from(const Shape& shape, std::size_t begin) {
  return axes_between(shape, begin, shape.size());
}

Shape joined(std::initializer_list<Shape> parts) {
  Shape shape;
  for (const Shape& part : parts) shape.insert(shape.end(), part.begin(), part.end());
  return shape;
}

std::int64_t index_within(std::int64_t index, std::int64_t size, Border border) {
  if (index >= 0 && index < size) return index;
  if (border == Border::Constant) return kOutside;
  require(size > 0, "an empty axis has no elements to extend");
  if (border == Border::Edge || size == 1) return index < 0 ? 0 : size - 1;
  if (border == Border::Wrap) return floor_modulo(index, size);
  const bool repeats_end = border == Border::Mirror;
  const std::int64_t period = repeats_end ? 2 * size : 2 * size - 2;
  const std::int64_t phase = floor_modulo(index, period);
  return phase < size ? phase : period - phase - (repeats_end ? 1 : 0);
}

void remap(const Value& source, const std::vector<Shape>& sources, const Value& fill,
           Value& result) {
  if (sources.empty()) return result.copy(0, source, 0);
  const Shape strides = row_major_strides(source.shape());
  const Shape& columns = sources.back();
  const auto width = std::ssize(columns);
  Shape filled_columns = first_integers(width);
  std::erase_if(filled_columns, [&](std::int64_t i) { return columns[i] != kOutside; });
  for_each_index(axes_between(result.shape(), 0, result.rank() - 1), [&](const Shape& index,
                                                                         std::int64_t row) {
    bool is_outside = source.size() == 0;
    std::int64_t start = 0;
    for (std::size_t axis = 0; axis < index.size(); ++axis) {
      is_outside = is_outside || sources[axis][index[axis]] == kOutside;
      start += sources[axis][index[axis]] * strides[axis];
    }
    if (is_outside)
      return result.copy_each(row * width, fill, width, [](std::int64_t) { return 0; });
    result.copy_each(row * width, source, width, [start, along = columns.data()](std::int64_t i) {
      return start + std::max<std::int64_t>(along[i], 0);
    });
    for (const std::int64_t i : filled_columns) result.copy(row * width + i, fill, 0);
  });
}

double round_either_way(Call& call, double value, double error) {
  return either_side(call, value, error, [](double x) { return std::nearbyint(x); });
}

double floor_either_way(Call& call, double value, double error) {
  return either_side(call, value, error, [](double x) { return std::floor(x); });
}

std::int64_t saturate(DType type, double whole) {
  if (!(whole > static_cast<double>(lowest_of(type)))) return lowest_of(type);
  if (type == DType::U64 && whole < 0x1p64) {
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(whole));
  }
  if (whole >= static_cast<double>(highest_of(type))) return highest_of(type);
  return static_cast<std::int64_t>(whole);
}

}  // namespace lockstep::reference
