#include "reference/vector_loops.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/vector_loops.cpp"
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::reference::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
void accumulate(const T* a, const T* b, std::int64_t depth, T* tile, std::int64_t stride) {
  const hn::CappedTag<T, kTileColumns<T> / 2> tag;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(tag));
  for (std::int64_t column = 0; column < kTileColumns<T>; column += 2 * lanes) {
    // The loops over rows are unrolled so that these stay in registers.
    hn::Vec<decltype(tag)> left[kTileRows];
    hn::Vec<decltype(tag)> right[kTileRows];
    HWY_UNROLL(6)
    for (std::int64_t row = 0; row < kTileRows; ++row) {
      left[row] = hn::LoadU(tag, tile + row * stride + column);
      right[row] = hn::LoadU(tag, tile + row * stride + column + lanes);
    }
    for (std::int64_t k = 0; k < depth; ++k) {
      const auto b_left = hn::LoadU(tag, b + k * kTileColumns<T> + column);
      const auto b_right = hn::LoadU(tag, b + k * kTileColumns<T> + column + lanes);
      HWY_UNROLL(6)
      for (std::int64_t row = 0; row < kTileRows; ++row) {
        const auto factor = hn::Set(tag, a[k * kTileRows + row]);
        left[row] = hn::MulAdd(factor, b_left, left[row]);
        right[row] = hn::MulAdd(factor, b_right, right[row]);
      }
    }
    HWY_UNROLL(6)
    for (std::int64_t row = 0; row < kTileRows; ++row) {
      hn::StoreU(left[row], tag, tile + row * stride + column);
      hn::StoreU(right[row], tag, tile + row * stride + column + lanes);
    }
  }
}

void accumulate_f64(const double* a, const double* b, std::int64_t depth, double* tile,
                    std::int64_t stride) {
  accumulate(a, b, depth, tile, stride);
}

void accumulate_f32(const float* a, const float* b, std::int64_t depth, float* tile,
                    std::int64_t stride) {
  accumulate(a, b, depth, tile, stride);
}

using Doubles = hn::ScalableTag<double>;

// exp(x) = 2^n * exp(r) with |r| <= ln(2) / 2, for results in the normal range.
HWY_INLINE hn::Vec<Doubles> exponential(hn::Vec<Doubles> x) {
  constexpr double kLn2High = 0x1.62e42fee00000p-1;  // short, so that n times it is exact
  constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
  // Adding this rounds to a whole number, and leaves it as a biased exponent in the lowest bits.
  constexpr double kRounder = 0x1.8p52 + 1023;
  constexpr int kDegree = 13;
  const Doubles tag;
  const auto biased = hn::MulAdd(x, hn::Set(tag, std::numbers::log2e), hn::Set(tag, kRounder));
  const auto n = hn::Sub(biased, hn::Set(tag, kRounder));
  const auto r =
      hn::NegMulAdd(n, hn::Set(tag, kLn2Low), hn::NegMulAdd(n, hn::Set(tag, kLn2High), x));
  auto series = hn::Zero(tag);
  double factorial = 6'227'020'800;  // of kDegree
  HWY_UNROLL(14)
  for (int power = kDegree; power >= 0; --power) {
    series = hn::MulAdd(series, r, hn::Set(tag, 1 / factorial));
    factorial /= std::max(power, 1);
  }
  const auto bits = hn::BitCast(hn::RebindToUnsigned<Doubles>(), biased);
  return hn::Mul(series, hn::BitCast(tag, hn::ShiftLeft<52>(bits)));
}

void exponentials(std::span<const double> x, double shift, double* y) {
  constexpr double kLowestNormal = -700;
  const Doubles tag;
  const std::size_t lanes = hn::Lanes(tag);
  for (std::size_t i = 0; i < x.size(); i += lanes) {
    if (i + lanes <= x.size()) {
      const auto shifted = hn::Sub(hn::LoadU(tag, &x[i]), hn::Set(tag, shift));
      if (hn::AllTrue(tag, hn::Gt(shifted, hn::Set(tag, kLowestNormal)))) {
        hn::StoreU(exponential(shifted), tag, y + i);
        continue;
      }
    }
    for (std::size_t j = i; j < std::min(i + lanes, x.size()); ++j) y[j] = std::exp(x[j] - shift);
  }
}

}  // namespace lockstep::reference::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::reference {

HWY_EXPORT(accumulate_f64);
HWY_EXPORT(accumulate_f32);
HWY_EXPORT(exponentials);

void shifted_exponentials(std::span<const double> x, double shift, double* y) {
  HWY_DYNAMIC_DISPATCH(exponentials)(x, shift, y);
}

void accumulate_tile(const double* a, const double* b, std::int64_t depth, double* tile,
                     std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(accumulate_f64)(a, b, depth, tile, stride);
}

void accumulate_tile(const float* a, const float* b, std::int64_t depth, float* tile,
                     std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(accumulate_f32)(a, b, depth, tile, stride);
}

}  // namespace lockstep::reference
#endif
