#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

// The scalar operations that C++ lacks or leaves undefined, written so that loops over them
// vectorize.
#define LOCKSTEP_INLINE [[gnu::always_inline]] inline

namespace lockstep::cpu {

// The type in which T wraps, without being promoted to a signed int.
template <typename T>
struct Wrapping {
  using Type = std::conditional_t<(sizeof(T) < 8), std::uint32_t, std::uint64_t>;
};
template <std::floating_point T>
struct Wrapping<T> {
  using Type = T;
};
template <typename T>
using Wrapped = typename Wrapping<T>::Type;

template <typename T>
LOCKSTEP_INLINE T negated(T x) {
  return static_cast<T>(-static_cast<Wrapped<T>>(x));
}

struct Sum {
  template <typename T>
  LOCKSTEP_INLINE T operator()(T a, T b) const {
    return static_cast<T>(static_cast<Wrapped<T>>(a) + static_cast<Wrapped<T>>(b));
  }
};

struct Product {
  template <typename T>
  LOCKSTEP_INLINE T operator()(T a, T b) const {
    return static_cast<T>(static_cast<Wrapped<T>>(a) * static_cast<Wrapped<T>>(b));
  }
};

// All ones if `holds`. Nested choices would become slow chains of vector masks.
template <std::floating_point T>
LOCKSTEP_INLINE auto mask_if(bool holds) {
  return -static_cast<std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>(holds);
}

// `value`, or NaN if `other` is.
template <typename T>
LOCKSTEP_INLINE T keeping_nan(T value, T other) {
  if constexpr (std::floating_point<T>) {
    const auto mask = mask_if<T>(std::isnan(other));
    return std::bit_cast<T>(std::bit_cast<decltype(mask)>(value) | mask);
  }
  return value;
}

struct Larger {
  template <typename T>
  LOCKSTEP_INLINE T operator()(T a, T b) const {
    return keeping_nan(a > b ? a : b, a);
  }
};

struct Smaller {
  template <typename T>
  LOCKSTEP_INLINE T operator()(T a, T b) const {
    return keeping_nan(a < b ? a : b, a);
  }
};

template <std::integral T>
LOCKSTEP_INLINE bool is_minus_one(T x) {
  return std::is_signed_v<T> && x == static_cast<T>(-1);
}

template <std::integral T>
LOCKSTEP_INLINE T quotient(T a, T b) {
  if constexpr (sizeof(T) < 8) {
    // Vectors divide only floats. f64 is near enough never to round up to the next whole number.
    const auto whole =
        static_cast<std::int64_t>(static_cast<double>(a) / static_cast<double>(b | (b == 0)));
    return static_cast<T>(whole * (b != 0));
  }
  return b == 0 ? T{0} : is_minus_one(b) ? negated(a) : static_cast<T>(a / b);
}

template <std::integral T>
LOCKSTEP_INLINE T remainder_of(T a, T b) {
  return b == 0 ? T{0} : Sum()(a, negated(Product()(quotient(a, b), b)));
}

template <std::integral T>
T power(T base, T exponent) {
  if (std::cmp_less(exponent, 0) && base != 1 && !is_minus_one(base)) return 0;
  T result = 1;
  for (auto bits = static_cast<std::make_unsigned_t<T>>(exponent); bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) result = Product()(result, base);
    base = Product()(base, base);
  }
  return result;
}

// Saturates, and takes NaN to zero. Narrow types wrap from 32 bits, which is far quicker.
template <std::integral To, std::floating_point From>
LOCKSTEP_INLINE To truncated(From x) {
  using Limits = std::numeric_limits<To>;
  if constexpr (sizeof(To) < 4) {
    const auto mask = mask_if<From>(std::fabs(x) < 0x1p31F);
    return static_cast<To>(
        static_cast<std::int32_t>(std::bit_cast<From>(std::bit_cast<decltype(mask)>(x) & mask)));
  }
  constexpr From kPastLargest = static_cast<From>((Limits::max() >> 1) + 1) * 2;
  const bool fits = (x >= static_cast<From>(Limits::min())) & (x < kPastLargest);
  const To beyond = x > 0 ? Limits::max() : x < 0 ? Limits::min() : To{0};
  return fits ? static_cast<To>(fits ? x : From{0}) : beyond;
}

LOCKSTEP_INLINE float widen_bf16(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16);
}

LOCKSTEP_INLINE std::uint16_t narrow_bf16(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const std::uint32_t rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
  return static_cast<std::uint16_t>(std::isnan(x) ? 0x7FC0 : rounded);
}

LOCKSTEP_INLINE float widen_f16(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7FFFU;
  const std::uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7C00 ? 224U : 112U) << 23);
  const float subnormal = static_cast<float>(static_cast<std::int32_t>(magnitude)) * 0x1p-24F;
  const std::uint32_t wide = magnitude < 0x400 ? std::bit_cast<std::uint32_t>(subnormal) : normal;
  return std::bit_cast<float>(wide | ((bits & 0x8000U) << 16));
}

LOCKSTEP_INLINE std::uint16_t narrow_f16(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x);
  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  const std::uint32_t normal = (magnitude - (112U << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  // Next to 0.5, floats are as far apart as f16's subnormals, so the addition rounds.
  const std::uint32_t subnormal = std::bit_cast<std::uint32_t>(std::fabs(x) + 0.5F) - 0x3F000000U;
  const std::uint32_t is_subnormal = -static_cast<std::uint32_t>(magnitude < (113U << 23));
  const std::uint32_t is_nan = -static_cast<std::uint32_t>(magnitude > 0x7F800000U);
  const std::uint32_t narrow = (subnormal & is_subnormal) |
                               ((normal < 0x7C00U ? normal : 0x7C00U) & ~is_subnormal) |
                               (is_nan & 0x200U);
  return static_cast<std::uint16_t>(narrow | ((bits >> 16) & 0x8000U));
}

LOCKSTEP_INLINE float narrow_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  if (static_cast<double>(nearest) == x || std::isnan(x)) return nearest;
  const bool overshoots = std::fabs(static_cast<double>(nearest)) > std::fabs(x);
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - (overshoots ? 1 : 0)) | 1);
}

}  // namespace lockstep::cpu
