#pragma once

#include <bit>
#include <cstdint>

#include "conformance/virtual_gpu/ptx/lanes.h"

namespace lockstep::ptx {

enum class Rounding : std::uint8_t { kNearestEven, kZero, kDown, kUp, kNearestAway };

// How to round into an IEEE-like format. It fits in an Instruction's mode.
struct Narrowing {
  std::uint8_t exponent_bits;
  std::uint8_t fraction_bits;
  Rounding rounding = Rounding::kNearestEven;
  bool stay_finite = false;
};

inline constexpr Narrowing kToF16{5, 10};
inline constexpr Narrowing kToBf16{8, 7};
inline constexpr Narrowing kToTf32{8, 10};
inline constexpr Narrowing kToF32{8, 23};
inline constexpr Narrowing kToF64{11, 52};

constexpr Narrowing with_rounding(Narrowing format, Rounding rounding) {
  format.rounding = rounding;
  return format;
}

// The bits of magnitude * 2^exponent, rounded once.
U64 narrow(bool negative, U64 magnitude, int exponent, Narrowing to);
U64 narrow(double value, Narrowing to);

inline float flush_subnormal(float value) {
  const auto bits = std::bit_cast<U32>(value);
  return std::bit_cast<float>((bits & 0x7F800000) == 0 ? bits & 0x80000000 : bits);
}

// The four common conversions, without branches so that they vectorize.
inline float from_bf16(U32 bits) { return std::bit_cast<float>(bits << 16); }

inline float from_f16(U32 bits) {
  const U32 magnitude = bits & 0x7FFF;
  const U32 normal = (magnitude << 13) + (magnitude >= 0x7C00 ? 224U << 23 : 112U << 23);
  const auto small = std::bit_cast<U32>(static_cast<float>(static_cast<S32>(magnitude)) * 0x1p-24F);
  return std::bit_cast<float>((magnitude < 0x400 ? small : normal) | (bits & 0x8000) << 16);
}

inline U32 to_bf16(float value) {
  const auto bits = std::bit_cast<U32>(value);
  return value != value ? 0x7FFF : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

inline U32 to_f16(float value) {
  const auto bits = std::bit_cast<U32>(value);
  const U32 magnitude = bits & 0x7FFFFFFF;
  const U32 normal = (magnitude - (112U << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  // Floats next to one half are 2^-24 apart, as subnormal halves are, so the sum does the rounding.
  const U32 small = std::bit_cast<U32>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000;
  const U32 rounded = magnitude < 0x38800000 ? small : normal < 0x7C00 ? normal : 0x7C00;
  return magnitude > 0x7F800000 ? 0x7FFF : rounded | ((bits >> 16) & 0x8000);
}

}  // namespace lockstep::ptx
