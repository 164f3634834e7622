#include "conformance/virtual_gpu/ptx/float_format.h"

#include <algorithm>
#include <cmath>

namespace lockstep::ptx {
namespace {

U64 infinity_bits(Narrowing format) {
  return ((U64{1} << format.exponent_bits) - 1) << format.fraction_bits;
}

U64 sign_bit(Narrowing format) { return U64{1} << (format.exponent_bits + format.fraction_bits); }

bool rounds_toward_zero(Rounding rounding, bool negative) {
  return rounding == Rounding::kZero || rounding == (negative ? Rounding::kUp : Rounding::kDown);
}

// magnitude / 2^shift, rounded to an integer.
U64 shift_and_round(U64 magnitude, int shift, Rounding rounding, bool negative) {
  if (shift <= 0) return magnitude << -shift;
  const __uint128_t unit = __uint128_t{1} << std::min(shift, 66);
  const U64 kept = shift < 64 ? magnitude >> shift : 0;
  const __uint128_t lost = magnitude & (unit - 1);
  if (lost == 0 || rounds_toward_zero(rounding, negative)) return kept;
  if (rounding == Rounding::kUp || rounding == Rounding::kDown) return kept + 1;
  if (2 * lost != unit) return 2 * lost > unit ? kept + 1 : kept;
  return rounding == Rounding::kNearestAway ? kept + 1 : kept + (kept & 1);
}

}  // namespace

U64 narrow(bool negative, U64 magnitude, int exponent, Narrowing to) {
  const U64 sign = negative ? sign_bit(to) : 0;
  if (magnitude == 0) return sign;
  const int least_exponent = 2 - (1 << (to.exponent_bits - 1));
  const int leading = std::max(exponent + 63 - std::countl_zero(magnitude), least_exponent);
  const U64 significand =
      shift_and_round(magnitude, leading - to.fraction_bits - exponent, to.rounding, negative);
  // The significand's leading bit, and any carry out of it, add to the exponent field.
  const U64 bits = (static_cast<U64>(leading - least_exponent) << to.fraction_bits) + significand;
  if (bits < infinity_bits(to)) return sign | bits;
  const bool finite = to.stay_finite || rounds_toward_zero(to.rounding, negative);
  return sign | (infinity_bits(to) - (finite ? 1 : 0));
}

U64 narrow(double value, Narrowing to) {
  const bool negative = std::signbit(value);
  if (std::isnan(value)) return sign_bit(to) - 1;
  if (std::isinf(value)) {
    return (negative ? sign_bit(to) : 0) | (infinity_bits(to) - (to.stay_finite ? 1 : 0));
  }
  int exponent = 0;
  const double fraction = std::frexp(std::abs(value), &exponent);
  return narrow(negative, static_cast<U64>(fraction * 0x1p53), exponent - 53, to);
}

}  // namespace lockstep::ptx
