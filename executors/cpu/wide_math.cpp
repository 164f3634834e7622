// Functions that are computed in vectors of f64. Highway's hold only for usual operands, and the
// C library takes the others, one by one.

#include <algorithm>
#include <cmath>

#include "executors/cpu/library_math.h"
#include "executors/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executors/cpu/wide_math.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using plan::ScalarOp;
using Tag = hn::CappedTag<double, kUniformLanes>;
using Vector = hn::Vec<Tag>;

constexpr Tag kTag;
constexpr std::size_t kLanes = hn::MaxLanes(kTag);

HWY_INLINE Vector all(double value) { return hn::Set(kTag, value); }

// Each function gives NaN where it leaves the result to the library.
HWY_INLINE Vector only_where(hn::Mask<Tag> is_usual, Vector y) {
  return hn::IfThenElse(is_usual, y, hn::NaN(kTag));
}

HWY_INLINE Vector exp_of(Vector x, Vector) {
  return only_where(hn::Abs(x) < all(700), hn::Exp(kTag, x));
}

HWY_INLINE Vector tanh_of(Vector x, Vector) {
  return only_where(hn::Abs(x) > all(1e-100), hn::Tanh(kTag, x));
}

// For f32, beside which exp(y log |x|) has bits to spare.
HWY_INLINE Vector power_of(Vector x, Vector y) {
  const Vector logarithm = y * hn::Log(kTag, hn::Abs(x));
  const auto is_real = hn::Or(x > all(0), hn::And(x < all(0), hn::Round(y) == y));
  const Vector size = hn::Exp(kTag, logarithm);
  const Vector half = y * all(0.5);
  return only_where(hn::And(hn::And(hn::IsFinite(x), is_real), hn::Abs(logarithm) < all(80)),
                    hn::IfThenElse(hn::Round(half) == half, size, hn::CopySignToAbs(size, x)));
}

template <typename T, ScalarOp Op, Vector (*Function)(Vector, Vector)>
void each_vector(void* out, const Lanes* operands, std::size_t count) {
  constexpr std::size_t kBlock = kUniformLanes;
  const MapFunction exact = scalar_math_function(Op, sizeof(T) == 4 ? DType::F32 : DType::F64);
  for (std::size_t start = 0; start < count; start += kBlock) {
    const std::size_t length = std::min(kBlock, count - start);
    const auto block_of = [&](const Lanes& lanes) {
      return static_cast<const T*>(lanes.data) + (start & lanes.mask);
    };
    const T* first = block_of(operands[0]);
    const T* second = block_of(operands[arity(Op) - 1]);
    alignas(64) double x[kBlock] = {};
    alignas(64) double y[kBlock] = {};
    std::copy_n(first, length, x);
    std::copy_n(second, length, y);
    auto is_left = hn::FirstN(kTag, 0);
    for (std::size_t i = 0; i < length; i += kLanes) {
      const Vector results = Function(hn::Load(kTag, x + i), hn::Load(kTag, y + i));
      is_left = hn::Or(is_left, hn::IsNaN(results));
      hn::Store(results, kTag, x + i);
    }
    for (std::size_t i = 0; !hn::AllFalse(kTag, is_left) && i < length; ++i) {
      if (!std::isnan(x[i])) continue;
      const Lanes one[] = {{first + i}, {second + i}};
      T result = 0;
      exact(&result, one, 1);
      x[i] = result;
    }
    std::copy_n(x, length, static_cast<T*>(out) + start);
  }
}

}  // namespace

MapFunction find_wide_function(ScalarOp op, DType dtype) {
  if (dtype == DType::F32 && op == ScalarOp::Pow)
    return each_vector<float, ScalarOp::Pow, power_of>;
  if (dtype == DType::F64 && op == ScalarOp::Exp) return each_vector<double, ScalarOp::Exp, exp_of>;
  if (dtype == DType::F64 && op == ScalarOp::Tanh)
    return each_vector<double, ScalarOp::Tanh, tanh_of>;
  return nullptr;
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(find_wide_function);

MapFunction wide_vector_function(plan::ScalarOp op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_wide_function)(op, dtype);
}

}  // namespace lockstep::cpu
#endif
