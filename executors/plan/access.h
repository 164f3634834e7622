#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "program/shape.h"

namespace lockstep::plan {

// An affine map from the points of a domain to integers: offset + sum of point[d] * strides[d].
// Strides may be zero or negative, and are zero along every axis of size 1.
struct Access {
  std::int64_t offset = 0;
  Shape strides;

  bool operator==(const Access&) const = default;
};

// Holds at the points where 0 <= coordinate < extent.
struct Bound {
  Access coordinate;
  std::int64_t extent = 0;

  bool operator==(const Bound&) const = default;
};

// Numbers the domain's points in row-major order.
Access row_major(const Shape& domain);

struct Interval {
  std::int64_t lowest;
  std::int64_t highest;
};
Interval range_of(const Access& access, const Shape& domain);

// `outer` picks row-major positions in `shape`, and `inner` maps the points of `shape` onwards.
// Gives inner after outer, over `domain`, where that is affine.
std::optional<Access> compose(const Shape& domain, const Access& outer, const Shape& shape,
                              const Access& inner);

}  // namespace lockstep::plan
