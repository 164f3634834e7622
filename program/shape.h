#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

using Shape = std::vector<std::int64_t>;

// These throw InputError with the cause alone. Whoever knows the node adds its place.

// Refuses negative sizes and counts that overflow.
std::int64_t element_count(const Shape& shape);
Shape broadcast_shapes(const Shape& left, const Shape& right);
// Maps [-rank, rank) to [0, rank).
std::size_t normalize_axis(std::int64_t axis, std::size_t rank);

Shape row_major_strides(const Shape& shape);
// "[2,3]"
std::string format_shape(const Shape& shape);

}  // namespace lockstep
