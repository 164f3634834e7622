#pragma once

#include <cstdint>
#include <vector>

#include "reference/ops/estimate.h"
#include "reference/ops/support.h"

// Reading an image between its elements.
namespace lockstep::reference {

struct Tap {
  std::int64_t index;
  Estimate weight;
};
using Taps = std::vector<Tap>;

struct Filter {
  bool is_cubic = false;
  double cubic_coefficient = -0.75;
  double stretch = 1;  // above 1 to antialias
  int margin = 0;      // elements past each end that may be read, with no weight
};

// Coordinates and weights of f16 and bf16 images are worked out in f32.
inline Arithmetic working_arithmetic(Arithmetic arithmetic) {
  arithmetic.type = arithmetic.working_type();
  return arithmetic;
}

// The weights around a coordinate, on an endless axis. A coordinate that is not finite, or not
// known to half an element, gives weights of unbounded error.
Taps filter_taps(const Filter& filter, const Estimate& coordinate);
// Moves the taps into [0, size), or drops those that a constant border makes zero.
Taps within(Taps taps, std::int64_t size, Border border);

// Whether a sample that reads this element may overflow, or meets what is not finite.
inline bool is_hazardous(double element, DType type) {
  return !(std::abs(element) <= format_of(Arithmetic{type}.working_type()).largest / 16);
}

// One term of a sample. An element with no weight may or may not be read, and a + t * (b - a) turns
// an infinity into NaN, so such terms are unbounded. So are those near the end of the range, since
// the axes may be taken in any order.
inline Estimate weighted(const Estimate& weight, const Estimate& element) {
  if (std::isinf(element.value) ||
      (std::isnan(element.value) && std::abs(weight.value) <= 4 * weight.error))
    return unbounded(weight);
  Estimate term = weight * element;
  if (term.type && std::isfinite(element.value) && is_hazardous(element.value, *term.type))
    term.error = kInfinity;
  return term;
}

// The taps of a sample from any plane of `image`, whose last axes have the taps given.
Taps plane_taps(const Value& image, const std::vector<Taps>& axes, const Arithmetic& arithmetic);
Estimate sample(const double* plane, const Taps& taps, const Arithmetic& arithmetic);
// The elements of one channel of one image, counted through the batch.
const double* plane_of(const Value& image, std::int64_t plane);

}  // namespace lockstep::reference
