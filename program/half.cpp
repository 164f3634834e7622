#include "program/half.h"

#include <algorithm>
#include <bit>

namespace lockstep {
namespace {

constexpr int kDoubleMantissa = 52;
constexpr int kDoubleBias = 1023;
constexpr std::uint64_t kDoubleMantissaMask = (std::uint64_t{1} << kDoubleMantissa) - 1;

// A 16-bit IEEE format with this many stored mantissa bits.
template <int kMantissa>
struct Format {
  static constexpr int kTopExponent = (1 << (15 - kMantissa)) - 1;
  static constexpr int kBias = kTopExponent / 2;
  static constexpr int kDropped = kDoubleMantissa - kMantissa;
  static constexpr std::uint64_t kInfinity = std::uint64_t{kTopExponent} << kMantissa;
  static constexpr double kSmallest =
      std::bit_cast<double>(std::uint64_t{kDoubleBias + 1 - kBias - kMantissa} << kDoubleMantissa);

  static double widen(std::uint16_t bits) {
    const std::uint64_t sign = static_cast<std::uint64_t>(bits >> 15) << 63;
    const int exponent = (bits >> kMantissa) & kTopExponent;
    const std::uint64_t mantissa = bits & ((1U << kMantissa) - 1);
    if (exponent == 0) {
      const double magnitude = static_cast<double>(mantissa) * kSmallest;
      return sign != 0 ? -magnitude : magnitude;
    }
    const std::uint64_t wide = exponent == kTopExponent ? 0x7ff : exponent - kBias + kDoubleBias;
    return std::bit_cast<double>(sign | wide << kDoubleMantissa | mantissa << kDropped);
  }

  static std::uint16_t narrow(double value) {
    const auto bits = std::bit_cast<std::uint64_t>(value);
    return static_cast<std::uint16_t>((bits >> 63) << 15 | narrow_magnitude(bits));
  }

  static std::uint64_t narrow_magnitude(std::uint64_t bits) {
    const int wide_exponent = static_cast<int>(bits >> kDoubleMantissa) & 0x7ff;
    const std::uint64_t mantissa = bits & kDoubleMantissaMask;
    if (wide_exponent == 0x7ff && mantissa != 0) {
      return kInfinity | 1U << (kMantissa - 1) | mantissa >> kDropped;
    }
    const int exponent = wide_exponent - kDoubleBias + kBias;
    const int shift = kDropped + std::max(1 - exponent, 0);
    if (shift > kDoubleMantissa + 1) return 0;
    const std::uint64_t significand = mantissa | (kDoubleMantissaMask + 1);
    const std::uint64_t odd = (significand >> shift) & 1;
    const std::uint64_t rounded =
        (significand + (std::uint64_t{1} << (shift - 1)) - 1 + odd) >> shift;
    // The leading one, and any carry out of the mantissa, add to the exponent.
    const auto base = static_cast<std::uint64_t>(std::max(exponent - 1, 0)) << kMantissa;
    return std::min(base + rounded, kInfinity);
  }
};

}  // namespace

double f16_to_double(std::uint16_t bits) { return Format<10>::widen(bits); }
double bf16_to_double(std::uint16_t bits) { return Format<7>::widen(bits); }
std::uint16_t double_to_f16(double value) { return Format<10>::narrow(value); }
std::uint16_t double_to_bf16(double value) { return Format<7>::narrow(value); }

}  // namespace lockstep
