#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace lockstep {
namespace half {

inline constexpr int kDoubleMantissa = 52;
inline constexpr int kDoubleBias = 1023;
inline constexpr std::uint64_t kDoubleMantissaMask = (std::uint64_t{1} << kDoubleMantissa) - 1;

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
    const auto wide_exponent = static_cast<std::int64_t>(bits >> kDoubleMantissa & 0x7ff);
    const std::uint64_t mantissa = bits & kDoubleMantissaMask;
    const std::int64_t exponent = wide_exponent - kDoubleBias + kBias;
    // Past the significand's width, every shift leaves 0.
    const std::int64_t shift = std::clamp<std::int64_t>(kDropped + 1 - exponent, kDropped, 63);
    const std::uint64_t significand = mantissa | (kDoubleMantissaMask + 1);
    const std::uint64_t kept = significand >> shift;
    const std::uint64_t dropped = significand << (64 - shift);
    const std::uint64_t rounded = dropped + (kept & 1) > std::uint64_t{1} << 63 ? kept + 1 : kept;
    // The leading one, and any carry out of the mantissa, add to the exponent.
    const auto base = static_cast<std::uint64_t>(std::max<std::int64_t>(exponent - 1, 0))
                      << kMantissa;
    const std::uint64_t nan = kInfinity | 1U << (kMantissa - 1) | mantissa >> kDropped;
    return wide_exponent == 0x7ff && mantissa != 0 ? nan : std::min(base + rounded, kInfinity);
  }
};

}  // namespace half

// For files and the reference. Executors have their own conversions.
inline double f16_to_double(std::uint16_t bits) { return half::Format<10>::widen(bits); }
inline double bf16_to_double(std::uint16_t bits) { return half::Format<7>::widen(bits); }
// One rounding, to nearest even.
inline std::uint16_t double_to_f16(double value) { return half::Format<10>::narrow(value); }
inline std::uint16_t double_to_bf16(double value) { return half::Format<7>::narrow(value); }

}  // namespace lockstep
