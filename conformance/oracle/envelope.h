#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "reference/value.h"

namespace lockstep::oracle {

// How well a result agrees with the reference, from best to worst.
enum class Fit : std::uint8_t {
  Within,
  // Outside what was seen, but the element is too ill-conditioned for that to prove anything.
  Plausible,
  Outside,
};

// What accepting an element tells.
enum class Worth : std::uint8_t {
  Checked,
  // One of two outcomes that are far apart.
  Ambiguous,
  // Its spread is comparable with the values.
  Vague,
  // Noise makes it undefined, or sends it to infinity.
  Unbounded,
  // The specification leaves it undefined.
  Free,
};

// Outcomes that an interval cannot describe.
enum Special : std::uint8_t {
  kNotANumber = 1,
  kPlusInfinity = 2,
  kMinusInfinity = 4,
  kPlusZero = 8,
  kMinusZero = 16,
};
// 0 for any other number.
inline std::uint8_t special_of(double number) {
  if (number == 0) return std::signbit(number) ? kMinusZero : kPlusZero;
  if (std::isfinite(number)) return 0;
  if (std::isnan(number)) return kNotANumber;
  return number < 0 ? kMinusInfinity : kPlusInfinity;
}

// An integer of `other` less that of `value`, which is exact when it is small.
double offset_of(const reference::Value& other, const reference::Value& value, std::int64_t index);
// Where an element of `other` lies, on the line along which that of `value` is judged. For floats
// that is the number itself, and for integers its offset.
inline double position_of(const reference::Value& other, const reference::Value& value,
                          std::int64_t index) {
  return value.is_float() ? other.reals()[index] : offset_of(other, value, index);
}

// The results accepted for one element.
struct Bounds {
  Fit fit(double position) const;

  double low = 0;  // above `high` if no finite result is accepted
  double high = 0;
  std::uint8_t specials = 0;
  bool only_ends = false;  // nothing between `low` and `high` is accepted
  Worth worth = Worth::Checked;
};

// How many elements are of each worth.
struct Census {
  void count(Worth worth);

  std::int64_t checked = 0;
  std::int64_t ambiguous = 0;
  std::int64_t ill_conditioned = 0;
  std::int64_t free = 0;
};

// The results accepted for one output.
struct Envelope {
  // Whether noise can give the output this other shape.
  bool can_reach(const Shape& shape) const;

  std::vector<Bounds> elements;
  std::vector<double> spreads;  // of each element, at the last stage alone
  Census census;
  // Most elements are so ill-conditioned that later stages will find the same.
  bool is_hopeless = false;
  // Noise leaves it no shape at all, as when a node's operands no longer fit.
  bool may_be_undefined = false;
  // Noise changes the shape, between these two if the rank stays.
  bool shape_varies = false;
  bool rank_varies = false;
  Shape least_shape;
  Shape greatest_shape;
};

}  // namespace lockstep::oracle
