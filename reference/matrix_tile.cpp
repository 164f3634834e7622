#include "reference/matrix_tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/matrix_tile.cpp"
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

}  // namespace lockstep::reference::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::reference {

HWY_EXPORT(accumulate_f64);
HWY_EXPORT(accumulate_f32);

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
