// f32 functions over whole vectors. Highway's hold only on a finite range, so each is wrapped
// to give what C's gives for NaN, infinities and zeros.

#include <algorithm>
#include <cmath>
#include <limits>

#include "executors/cpu/library_math.h"
#include "executors/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executors/cpu/vector_math.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, kUniformLanes>;
using Vector = hn::Vec<Tag>;

constexpr Tag kTag;
constexpr std::size_t kLanes = hn::MaxLanes(kTag);
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vector all(float value) { return hn::Set(kTag, value); }
// For functions that are x to first order, which also keeps the sign of a zero.
HWY_INLINE Vector keeping_tiny(Vector x, Vector y) {
  return hn::IfThenElse(hn::Abs(x) >= all(0x1p-25F), y, x);
}

// NaN passes through.
HWY_INLINE Vector clamped(Vector x, float lowest, float highest) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // These give their second operand if either is NaN.
  return hn::Min(all(highest), hn::Max(all(lowest), x));
#else
  return hn::IfThenElse(x > all(highest), all(highest),
                        hn::IfThenElse(x < all(lowest), all(lowest), x));
#endif
}

template <std::size_t N>
HWY_INLINE Vector polynomial(Vector x, const float (&highest_first)[N]) {
  Vector sum = all(highest_first[0]);
#pragma GCC unroll 8
  for (std::size_t i = 1; i < N; ++i) sum = hn::MulAdd(sum, x, all(highest_first[i]));
  return sum;
}

// Shorter than Highway's, and the whole cost of Softmax, Sigmoid and Gelu. NaN passes through.
HWY_INLINE Vector exp_of(Vector x) {
  constexpr float kNearZero[] = {0.00138144859F, 0.00836873148F, 0.041668389F, 0.166665211F,
                                 0.49999994F,    1.0F,           1.0F};
  // Adding this leaves the nearest integer in the low bits.
  constexpr float kRounder = 0x1.8p23F;

  x = clamped(x, -105, 89);
  const Vector shifted = hn::MulAdd(x, all(1.44269504F), all(kRounder));
  const Vector doublings = shifted - all(kRounder);
  const Vector rest =
      hn::MulAdd(doublings, all(2.12194440e-4F), hn::MulAdd(doublings, all(-0.693359375F), x));
  const Vector near_one = polynomial(rest, kNearZero);
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_scalef_ps(near_one.raw, doublings.raw)};
#else
  // In two steps, as one power of two could not reach the subnormals.
  const hn::RebindToSigned<Tag> bits;
  const auto count = hn::BitCast(bits, shifted) - hn::BitCast(bits, all(kRounder));
  const auto half = hn::ShiftRight<1>(count);
  const auto two_to = [&](auto power) HWY_ATTR {
    return hn::BitCast(kTag, hn::ShiftLeft<23>(power + hn::Set(bits, 127)));
  };
  return near_one * two_to(half) * two_to(count - half);
#endif
}

HWY_INLINE Vector expm1_of(Vector x) {
  return keeping_tiny(x, hn::Expm1(kTag, hn::Clamp(x, all(-20), all(89))));
}

// A minimax fit of tanh(x) / x - 1 in x^2 near zero, where the quotient would cancel.
HWY_INLINE Vector tanh_of(Vector x) {
  constexpr float kNear[] = {-0.00571703957F, 0.020650588F, -0.0537435003F, 0.133314908F,
                             -0.333332837F};
  const Vector size = hn::Abs(x);
  const Vector square = x * x;
  const Vector near = hn::MulAdd(size * square, polynomial(square, kNear), size);
  const Vector far = all(1) - all(2) / (exp_of(size + size) + all(1));
  return hn::CopySignToAbs(hn::IfThenElse(size < all(0.625F), near, far), x);
}

// `y` is right where 0 < argument < infinity.
HWY_INLINE Vector with_log_edges(Vector argument, Vector y) {
  y = hn::IfThenElse(argument < all(kInfinity), y, argument);
  y = hn::IfThenElse(argument == all(0), all(-kInfinity), y);
  return hn::IfThenElse(argument < all(0), all(std::numeric_limits<float>::quiet_NaN()), y);
}

HWY_INLINE Vector log_of(Vector x) { return with_log_edges(x, hn::Log(kTag, x)); }

HWY_INLINE Vector log1p_of(Vector x) {
  return keeping_tiny(x, with_log_edges(x + all(1), hn::Log1p(kTag, x)));
}

// Minimax fits: erf(x) / x - 1 in x^2 up to 1, and log(erfc(x)) in x - 1 from there to 4.
HWY_INLINE Vector erf_of(Vector x) {
  constexpr float kNear[] = {7.85389857e-05F, -0.000801020709F, 0.00518832961F, -0.0268538129F,
                             0.112835854F,    -0.37612626F,     0.128379166F};
  constexpr float kFar[] = {0.000185578872F, -0.00182618399F, 0.00989092514F, -0.0415007137F,
                            -0.84311831F,    -2.6389668F,     -1.84960556F};
  const Vector size = hn::Abs(x);
  const auto is_far = size >= all(1);
  const Vector near = hn::MulAdd(x, polynomial(x * x, kNear), x);
  const Vector far = all(1) - exp_of(polynomial(hn::Min(size, all(4)) - all(1), kFar));
  return hn::IfThenElse(is_far, hn::CopySignToAbs(far, x), near);
}

HWY_INLINE Vector within_unit(Vector x, Vector y) {
  return hn::IfThenElse(hn::Abs(x) <= all(1), y, all(std::numeric_limits<float>::quiet_NaN()));
}

HWY_INLINE Vector asin_of(Vector x) { return within_unit(x, keeping_tiny(x, hn::Asin(kTag, x))); }
HWY_INLINE Vector acos_of(Vector x) { return within_unit(x, hn::Acos(kTag, x)); }
HWY_INLINE Vector atan_of(Vector x) { return keeping_tiny(x, hn::Atan(kTag, x)); }

// exp(|x|) / 2, where exp(|x|) itself may overflow.
HWY_INLINE Vector half_of_huge_exp(Vector size) {
  return exp_of(size - all(16)) * all(0.5F * 8886110.52F);
}

HWY_INLINE Vector sinh_of(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector less_one = expm1_of(size);
  const Vector near = all(0.5F) * (less_one + less_one / (less_one + all(1)));
  return hn::CopySignToAbs(hn::IfThenElse(size < all(32), near, half_of_huge_exp(size)), x);
}

HWY_INLINE Vector cosh_of(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector power = exp_of(size);
  return hn::IfThenElse(size < all(32), hn::MulAdd(power, all(0.5F), all(0.5F) / power),
                        half_of_huge_exp(size));
}

// log1p(near), or log(2 size) where the square in `near` would overflow.
HWY_INLINE Vector log_of_hyperbola(Vector size, Vector near) {
  const auto is_near = size < all(0x1p30F);
  return log1p_of(hn::IfThenElse(is_near, near, size)) +
         hn::IfThenZeroElse(is_near, all(0.693147181F));
}

HWY_INLINE Vector asinh_of(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = size + x * x / (all(1) + hn::Sqrt(hn::MulAdd(x, x, all(1))));
  return hn::CopySignToAbs(log_of_hyperbola(size, near), x);
}

HWY_INLINE Vector acosh_of(Vector x) {
  const Vector excess = x - all(1);
  const Vector y =
      log_of_hyperbola(x, excess + hn::Sqrt(hn::MulAdd(excess, excess, excess + excess)));
  return hn::IfThenElse(x >= all(1), y, all(std::numeric_limits<float>::quiet_NaN()));
}

HWY_INLINE Vector atanh_of(Vector x) {
  const Vector size = hn::Abs(x);
  return within_unit(
      x, hn::CopySignToAbs(
             keeping_tiny(size, all(0.5F) * log1p_of((size + size) / (all(1) - size))), x));
}

template <float (*Exact)(float)>
HWY_NOINLINE Vector lane_by_lane(Vector x) {
  float lanes[kLanes];
  hn::StoreU(x, kTag, lanes);
  for (float& lane : lanes) lane = Exact(lane);
  return hn::LoadU(kTag, lanes);
}

// Beyond this, Highway's short reduction by multiples of pi loses too much.
HWY_INLINE bool are_small_angles(Vector x) { return hn::AllTrue(kTag, hn::Abs(x) < all(128)); }

HWY_INLINE Vector sin_of(Vector x) {
  const Vector y = keeping_tiny(x, hn::Sin(kTag, x));
  return are_small_angles(x) ? y
                             : hn::IfThenElse(hn::Abs(x) < all(128), y, lane_by_lane<std::sin>(x));
}

HWY_INLINE Vector cos_of(Vector x) {
  const Vector y = hn::Cos(kTag, x);
  return are_small_angles(x) ? y
                             : hn::IfThenElse(hn::Abs(x) < all(128), y, lane_by_lane<std::cos>(x));
}

HWY_INLINE Vector tan_of(Vector x) { return sin_of(x) / cos_of(x); }

template <Vector (*Function)(Vector)>
void each_vector(void* out, const Lanes* operands, std::size_t count) {
  const auto* in = static_cast<const float*>(operands[0].data);
  const std::size_t mask = operands[0].mask;
  auto* results = static_cast<float*>(out);
  if (count < kLanes) {
    float few[kLanes] = {};
    std::copy_n(in, count, few);
    hn::StoreU(Function(hn::LoadU(kTag, few)), kTag, few);
    std::copy_n(few, count, results);
    return;
  }
  // The last vector may overlap the one before, whose results may replace its operands.
  const Vector last = hn::LoadU(kTag, in + ((count - kLanes) & mask));
  for (std::size_t done = 0; done + kLanes < count; done += kLanes) {
    hn::StoreU(Function(hn::LoadU(kTag, in + (done & mask))), kTag, results + done);
  }
  hn::StoreU(Function(last), kTag, results + count - kLanes);
}

}  // namespace

MapFunction find_vector_function(plan::ScalarOp op) {
  switch (op) {
    case plan::ScalarOp::Exp:
      return each_vector<exp_of>;
    case plan::ScalarOp::Expm1:
      return each_vector<expm1_of>;
    case plan::ScalarOp::Log:
      return each_vector<log_of>;
    case plan::ScalarOp::Log1p:
      return each_vector<log1p_of>;
    case plan::ScalarOp::Sin:
      return each_vector<sin_of>;
    case plan::ScalarOp::Cos:
      return each_vector<cos_of>;
    case plan::ScalarOp::Asin:
      return each_vector<asin_of>;
    case plan::ScalarOp::Acos:
      return each_vector<acos_of>;
    case plan::ScalarOp::Atan:
      return each_vector<atan_of>;
    case plan::ScalarOp::Sinh:
      return each_vector<sinh_of>;
    case plan::ScalarOp::Cosh:
      return each_vector<cosh_of>;
    case plan::ScalarOp::Asinh:
      return each_vector<asinh_of>;
    case plan::ScalarOp::Acosh:
      return each_vector<acosh_of>;
    case plan::ScalarOp::Atanh:
      return each_vector<atanh_of>;
    case plan::ScalarOp::Tanh:
      return each_vector<tanh_of>;
    case plan::ScalarOp::Tan:
      return each_vector<tan_of>;
    case plan::ScalarOp::Erf:
      return each_vector<erf_of>;
    default:
      return nullptr;
  }
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(find_vector_function);

MapFunction f32_vector_function(plan::ScalarOp op) {
  return HWY_DYNAMIC_DISPATCH(find_vector_function)(op);
}

}  // namespace lockstep::cpu
#endif
