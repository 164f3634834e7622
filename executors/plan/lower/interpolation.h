#pragma once

#include "executors/plan/lower/array.h"

// Coordinates and weights are f64, so that rounding them moves no sample to another pixel.
namespace lockstep::plan::lower {

enum class Interpolation : std::uint8_t { Nearest, Linear, Cubic };

struct Filter {
  Interpolation kind = Interpolation::Linear;
  double cubic_coefficient = -0.75;
  // Above 1, widens the filter to antialias.
  double width = 1;
};

// The pixels along one axis that make each sample. Axis 0 of both numbers the taps.
struct Taps {
  Value pixel;  // whole numbers, perhaps outside the image
  Value weight;
};

Taps taps_around(Value coordinate, const Filter& filter);

// Combines the weighted pixels of every choice of one tap along each of the last axes of `image`.
// `leading` indexes its other axes. Pixels outside the image are zero.
Value interpolate(ScalarOp op, Value image, const Values& leading, const std::vector<Taps>& axes);

}  // namespace lockstep::plan::lower
