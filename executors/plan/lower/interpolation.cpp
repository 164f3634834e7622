#include "executors/plan/lower/interpolation.h"

#include <cmath>

namespace lockstep::plan::lower {
namespace {

// Keys' cubic convolution kernel, factored so that it is exactly zero at 1 and at 2.
Value cubic_weight(Value distance, double a) {
  const Value near = (distance - 1) * (((a + 2) * distance - 1) * distance - 1);
  const Value far = a * (distance - 1) * square(distance - 2);
  return where(distance <= 1, near, where(distance >= 2, 0, far));
}

}  // namespace

Taps taps_around(Value coordinate, const Filter& filter) {
  Builder& builder = coordinate.builder();
  const Value center = unsqueeze(coordinate, 0);
  if (filter.kind == Interpolation::Nearest) {
    return {round(center), filled(builder, DType::F64, Shape(center.rank(), 1), 1)};
  }
  const bool cubic = filter.kind == Interpolation::Cubic;
  const auto radius = static_cast<std::int64_t>(std::ceil((cubic ? 2 : 1) * filter.width));
  const Value step = cast(along(builder.iota(2 * radius), 0, center.rank()), DType::F64);
  const Value pixel = floor(center) + (step - (radius - 1));
  const Value distance = abs(pixel - center) / filter.width;
  return {pixel,
          cubic ? cubic_weight(distance, filter.cubic_coefficient) : maximum(1 - distance, 0)};
}

Value interpolate(ScalarOp op, Value image, const Values& leading, const std::vector<Taps>& axes) {
  const std::size_t rank = axes.size();
  Values arrays;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const auto on_own_axis = [&](Value taps) {
      const Shape& shape = taps.shape();
      return reshape(taps, joined(along(taps.builder().iota(shape[0]), axis, rank).shape(),
                                  subshape(shape, 1)));
    };
    const Value pixel = on_own_axis(axes[axis].pixel);
    const Value valid = inside(pixel, image.shape()[leading.size() + axis]);
    arrays.insert(arrays.end(), {cast(where(valid, pixel, 0), DType::I64), valid,
                                 on_own_axis(cast(axes[axis].weight, image.dtype()))});
  }
  return fold_taps(op, rank, arrays, [&](const Values& tap) {
    Values coordinates = leading;
    Value valid = tap[1];
    Value weight = tap[2];
    for (std::size_t axis = 0; axis < rank; ++axis) {
      coordinates.push_back(tap[3 * axis]);
      if (axis == 0) continue;
      valid = valid & tap[3 * axis + 1];
      weight = weight * tap[3 * axis + 2];
    }
    return where(valid, take_at(image, coordinates) * weight, 0);
  });
}

}  // namespace lockstep::plan::lower
