#include "executors/plan/access.h"

namespace lockstep::plan {
namespace {

// One digit of a row-major position, after axes that `inner` crosses evenly are merged.
struct Digit {
  std::int64_t size;
  std::int64_t stride;
};

// The last axis comes first.
std::vector<Digit> digits_of(const Shape& shape, const Access& inner) {
  std::vector<Digit> digits;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!digits.empty() && inner.strides[axis] == digits.back().size * digits.back().stride) {
      digits.back().size *= shape[axis];
    } else {
      digits.push_back({shape[axis], inner.strides[axis]});
    }
  }
  return digits;
}

}  // namespace

Access row_major(const Shape& domain) {
  Access access{0, Shape(domain.size(), 0)};
  std::int64_t stride = 1;
  for (std::size_t axis = domain.size(); axis-- > 0;) {
    if (domain[axis] != 1) access.strides[axis] = stride;
    stride *= domain[axis];
  }
  return access;
}

Interval range_of(const Access& access, const Shape& domain) {
  Interval range{access.offset, access.offset};
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    const std::int64_t reach = access.strides[axis] * (domain[axis] - 1);
    (reach < 0 ? range.lowest : range.highest) += reach;
  }
  return range;
}

// Peels one digit at a time off `outer`. That is affine as long as no digit ever carries.
std::optional<Access> compose(const Shape& domain, const Access& outer, const Shape& shape,
                              const Access& inner) {
  const std::vector<Digit> digits = digits_of(shape, inner);
  Access result{inner.offset, Shape(domain.size(), 0)};
  Access rest = outer;
  Access digit = outer;
  for (std::size_t i = 0; i < digits.size(); ++i) {
    const auto [size, stride] = digits[i];
    if (i + 1 == digits.size()) {
      digit = rest;
    } else {
      digit.offset = (rest.offset % size + size) % size;
      rest.offset = (rest.offset - digit.offset) / size;
      for (std::size_t axis = 0; axis < domain.size(); ++axis) {
        digit.strides[axis] = rest.strides[axis] % size;
        rest.strides[axis] /= size;
      }
      const Interval range = range_of(digit, domain);
      if (range.lowest < 0 || range.highest >= size) return std::nullopt;
    }
    result.offset += digit.offset * stride;
    for (std::size_t axis = 0; axis < domain.size(); ++axis) {
      result.strides[axis] += digit.strides[axis] * stride;
    }
  }
  return result;
}

}  // namespace lockstep::plan
