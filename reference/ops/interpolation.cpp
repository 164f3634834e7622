#include "reference/ops/interpolation.h"

#include <cmath>

namespace lockstep::reference {
namespace {

double weight_at(const Filter& filter, double distance) {
  const double d = std::abs(distance) / filter.stretch;
  if (!filter.is_cubic) return std::max(1 - d, 0.0);
  const double a = filter.cubic_coefficient;
  if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
  return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

}  // namespace

Taps filter_taps(const Filter& filter, const Estimate& coordinate) {
  if (!(std::abs(coordinate.value) < 0x1p60 && coordinate.error < 0.5)) {
    return {{0, unbounded(coordinate)}};
  }
  // A cubic's terms cancel, and a + t * (b - a) rounds at the size of the elements.
  const bool is_on_element =
      coordinate.error == 0 && coordinate.value == std::floor(coordinate.value);
  const double roundings = is_on_element && filter.stretch == 1 ? 0 : filter.is_cubic ? 12 : 1;
  const double reach = (filter.is_cubic ? 2 : 1) * filter.stretch;
  const auto first =
      static_cast<std::int64_t>(std::floor(coordinate.value - coordinate.error - reach));
  const auto last =
      static_cast<std::int64_t>(std::floor(coordinate.value + coordinate.error + reach));
  Taps taps;
  for (std::int64_t index = first + 1; index <= last; ++index) {
    const auto weight = [&](double x) { return weight_at(filter, x - static_cast<double>(index)); };
    taps.push_back({index, apply(weight, coordinate, {.absolute = roundings})});
  }
  for (int step = 1; step <= filter.margin; ++step)
    taps.insert(taps.end(), {{first + 1 - step, 0}, {last + step, 0}});
  return taps;
}

Taps within(Taps taps, std::int64_t size, Border border) {
  for (Tap& tap : taps) tap.index = index_within(tap.index, size, border);
  std::erase_if(taps, [](const Tap& tap) { return tap.index == kOutside; });
  return taps;
}

Taps plane_taps(const Value& image, const std::vector<Taps>& axes, const Arithmetic& arithmetic) {
  Taps product = {{0, Estimate(1, arithmetic)}};
  std::size_t axis = image.rank() - axes.size();
  for (const Taps& taps : axes) {
    const std::int64_t size = image.shape()[axis++];
    Taps next;
    next.reserve(scratch_count({std::ssize(product), std::ssize(taps)}));
    for (const Tap& outer : product) {
      for (const Tap& tap : taps) {
        next.push_back({outer.index * size + tap.index,
                        outer.weight * (arithmetic.wants_error ? tap.weight : tap.weight.value)});
      }
    }
    product = std::move(next);
  }
  return product;
}

Estimate sample(const double* plane, const Taps& taps, const Arithmetic& arithmetic) {
  Total total(arithmetic);
  for (const Tap& tap : taps) total.add(weighted(tap.weight, plane[tap.index]));
  return total.result();
}

const double* plane_of(const Value& image, std::int64_t plane) {
  const std::int64_t size =
      image.size() == 0 ? 0 : image.size() / (image.shape()[0] * image.shape()[1]);
  return image.reals().data() + plane * size;
}

}  // namespace lockstep::reference
