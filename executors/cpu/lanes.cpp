#include "executors/cpu/lanes.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "executors/cpu/element_types.h"
#include "executors/cpu/library_math.h"
#include "executors/cpu/scalar_math.h"
#include "executors/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executors/cpu/lanes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

using plan::ScalarOp;

constexpr std::size_t kBlock = 16;

template <std::size_t N>
using Width = std::integral_constant<std::size_t, N>;

template <typename T>
LOCKSTEP_INLINE const T* block_at(const Lanes& lanes, std::size_t start) {
  return static_cast<const T*>(lanes.data) + (start & lanes.mask);
}

template <typename Op, typename... In, std::size_t... I>
LOCKSTEP_INLINE void apply(void* out, const Lanes* operands, std::size_t count,
                           std::index_sequence<I...>) {
  using Out = decltype(Op()(In()...));
  const Lanes lanes[] = {{operands[I].data, operands[I].mask}...};
  auto* results = static_cast<Out*>(out);
  if (count < kBlock) {
#pragma omp simd if (false)
    for (std::size_t i = 0; i < count; ++i) results[i] = Op()(block_at<In>(lanes[I], 0)[i]...);
    return;
  }
  const auto compute = [&](auto width, std::size_t start, Out* to) __attribute__((always_inline)) {
#pragma omp simd
    for (std::size_t i = 0; i < width.value; ++i) to[i] = Op()(block_at<In>(lanes[I], start)[i]...);
  };
  // A last block that overlaps the one before comes first, as results may replace its operands.
  Out last[kBlock];
  if (count % kBlock != 0) compute(Width<kBlock>(), count - kBlock, last);
  // A block must fill a vector with its narrowest type, or the compiler takes shorter vectors.
  constexpr std::size_t kWidest =
      std::min<std::size_t>(HWY_MAX_BYTES, kUniformLanes) / std::min({sizeof(Out), sizeof(In)...});
  std::size_t start = 0;
  if constexpr (kWidest > kBlock) {
    for (; start + kWidest <= count; start += kWidest)
      compute(Width<kWidest>(), start, results + start);
  }
  for (; start + kBlock <= count; start += kBlock) compute(Width<kBlock>(), start, results + start);
  if (count % kBlock != 0) std::memcpy(results + count - kBlock, last, sizeof(last));
}

template <typename Op, typename... In>
void loop(void* out, const Lanes* operands, std::size_t count) {
  apply<Op, In...>(out, operands, count, std::index_sequence_for<In...>());
}

template <typename T, typename Op>
MapFunction unary(Op) {
  return loop<Op, T>;
}

template <typename T, typename Op>
MapFunction binary(Op) {
  return loop<Op, T, T>;
}

// Operations that do not care about sign, so that one loop serves two or three types.
template <typename T>
MapFunction on_bits(ScalarOp op) {
  constexpr T kWidth = 8 * sizeof(T);
  switch (op) {
    case ScalarOp::Bitcast:
      return unary<T>([](T x) { return x; });
    case ScalarOp::Not:
      return unary<T>([](T x) -> T { return ~x; });
    case ScalarOp::And:
      return binary<T>([](T a, T b) -> T { return a & b; });
    case ScalarOp::Or:
      return binary<T>([](T a, T b) -> T { return a | b; });
    case ScalarOp::Xor:
      return binary<T>([](T a, T b) -> T { return a ^ b; });
    case ScalarOp::ShiftLeft:
      return binary<T>([](T a, T b) -> T { return b < kWidth ? a << b : 0; });
    case ScalarOp::ShiftRight:
      return binary<T>([](T a, T b) -> T { return b < kWidth ? a >> b : 0; });
    case ScalarOp::Select: {
      const auto select = [](std::uint8_t holds, T a, T b) { return holds != 0 ? a : b; };
      return loop<decltype(select), std::uint8_t, T, T>;
    }
    default:
      return nullptr;
  }
}

template <typename T>
MapFunction on_ring(ScalarOp op) {
  switch (op) {
    case ScalarOp::Neg:
      return unary<T>([](T x) { return negated(x); });
    case ScalarOp::Add:
      return binary<T>(Sum());
    case ScalarOp::Mul:
      return binary<T>(Product());
    case ScalarOp::Sub:
      return binary<T>([](T a, T b) { return static_cast<T>(a - b); });
    case ScalarOp::Equal:
      return binary<T>([](T a, T b) -> std::uint8_t { return a == b; });
    default:
      return nullptr;
  }
}

template <typename T>
MapFunction on_order(ScalarOp op) {
  switch (op) {
    case ScalarOp::Max:
      return binary<T>(Larger());
    case ScalarOp::Min:
      return binary<T>(Smaller());
    case ScalarOp::Less:
      return binary<T>([](T a, T b) -> std::uint8_t { return a < b; });
    case ScalarOp::LessEqual:
      return binary<T>([](T a, T b) -> std::uint8_t { return a <= b; });
    default:
      return nullptr;
  }
}

template <std::integral T>
MapFunction on_numbers(ScalarOp op) {
  switch (op) {
    case ScalarOp::Abs:
      return unary<T>([](T x) { return std::cmp_less(x, 0) ? negated(x) : x; });
    case ScalarOp::Div:
      return binary<T>([](T a, T b) { return quotient(a, b); });
    case ScalarOp::Rem:
      return binary<T>([](T a, T b) { return remainder_of(a, b); });
    default:
      return on_ring<std::make_unsigned_t<T>>(op);
  }
}

template <std::floating_point T>
MapFunction on_numbers(ScalarOp op) {
  switch (op) {
    case ScalarOp::Abs:
      return unary<T>([](T x) { return std::fabs(x); });
    case ScalarOp::Floor:
      return unary<T>([](T x) { return std::floor(x); });
    case ScalarOp::Ceil:
      return unary<T>([](T x) { return std::ceil(x); });
    case ScalarOp::Round:
      return unary<T>([](T x) { return std::nearbyint(x); });
    case ScalarOp::Sqrt:
      return unary<T>([](T x) { return std::sqrt(x); });
    case ScalarOp::Div:
      return binary<T>([](T a, T b) { return a / b; });
    default:
      return on_ring<T>(op);
  }
}

template <typename Op>
struct Swapped {
  LOCKSTEP_INLINE float operator()(float a, float b) const { return Op()(b, a); }
};

template <typename Visit>
MapFunction with_arithmetic(ScalarOp op, const Visit& visit) {
  switch (op) {
    case ScalarOp::Add:
      return visit(Sum());
    case ScalarOp::Sub:
      return visit(std::minus<>());
    case ScalarOp::Mul:
      return visit(Product());
    case ScalarOp::Div:
      return visit(std::divides<>());
    case ScalarOp::Max:
      return visit(Larger());
    case ScalarOp::Min:
      return visit(Smaller());
    default:
      return nullptr;
  }
}

template <typename From, typename To>
MapFunction conversion() {
  if constexpr (std::floating_point<From> && std::integral<To>) {
    return unary<From>([](From x) { return truncated<To>(x); });
  } else if constexpr (std::integral<To> && std::is_signed_v<To>) {
    return conversion<From, std::make_unsigned_t<To>>();
  } else {
    return unary<From>([](From x) { return static_cast<To>(x); });
  }
}

template <typename T, typename Op>
void reduce_rows(void* out, const void* in, std::size_t rows, std::size_t length) {
  // Enough partial results to keep the vector units busy.
  constexpr std::size_t kWide = 4 * kBlock;
  const T* row = static_cast<const T*>(in);
  for (std::size_t r = 0; r < rows; ++r, row += length) {
    T partial[kWide];
    const auto fold = [&](auto width, const T* from) __attribute__((always_inline)) {
#pragma omp simd
      for (std::size_t i = 0; i < width; ++i) partial[i] = Op()(partial[i], from[i]);
    };
    std::size_t done = 1;
    partial[0] = row[0];
    if (length >= kWide) {
      std::copy_n(row, kWide, partial);
      for (done = kWide; done + kWide <= length; done += kWide) fold(Width<kWide>(), row + done);
      fold(Width<32>(), partial + 32);
      fold(Width<16>(), partial + 16);
    } else if (length >= kBlock) {
      std::copy_n(row, done = kBlock, partial);
    }
    if (length >= kBlock) {
      for (; done + kBlock <= length; done += kBlock) fold(Width<16>(), row + done);
      fold(Width<8>(), partial + 8);
      fold(Width<4>(), partial + 4);
      fold(Width<2>(), partial + 2);
      fold(Width<1>(), partial + 1);
    }
    T total = partial[0];
    for (; done < length; ++done) total = Op()(total, row[done]);
    static_cast<T*>(out)[r] = total;
  }
}

#if HWY_TARGET != HWY_SCALAR
// The compiler leaves the partial results of reduce_rows in memory.
template <typename T, ScalarOp Op, typename Scalar>
void reduce_float_rows(void* out, const void* in, std::size_t rows, std::size_t length) {
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<T> tag;
  constexpr std::size_t kLanes = hn::MaxLanes(tag);
  if (length < kLanes) return reduce_rows<T, Scalar>(out, in, rows, length);
  const auto combine = [](auto a, auto b) HWY_ATTR {
    return Op == ScalarOp::Add   ? hn::Add(a, b)
           : Op == ScalarOp::Max ? hn::Max(a, b)
                                 : hn::Min(a, b);
  };
  const T* row = static_cast<const T*>(in);
  for (std::size_t r = 0; r < rows; ++r, row += length) {
    auto saw_nan = hn::FirstN(tag, 0);
    std::size_t done = 0;
    const auto next = [&]() HWY_ATTR {
      const auto vector = hn::LoadU(tag, row + done);
      if (Op != ScalarOp::Add) saw_nan = hn::Or(saw_nan, hn::IsNaN(vector));
      done += kLanes;
      return vector;
    };
    auto a = next();
    if (length >= 4 * kLanes) {
      auto b = next();
      auto c = next();
      auto d = next();
      while (done + 4 * kLanes <= length) {
        a = combine(a, next());
        b = combine(b, next());
        c = combine(c, next());
        d = combine(d, next());
      }
      a = combine(combine(a, b), combine(c, d));
    }
    while (done + kLanes <= length) a = combine(a, next());
    if (done < length) {
      const auto seen = hn::FirstN(tag, done + kLanes - length);
      done = length - kLanes;
      a = hn::IfThenElse(seen, a, combine(a, next()));
    }
    const T total = hn::GetLane(Op == ScalarOp::Add   ? hn::SumOfLanes(tag, a)
                                : Op == ScalarOp::Max ? hn::MaxOfLanes(tag, a)
                                                      : hn::MinOfLanes(tag, a));
    static_cast<T*>(out)[r] =
        hn::AllFalse(tag, saw_nan) ? total : std::numeric_limits<T>::quiet_NaN();
  }
}
#endif

}  // namespace

MapFunction find_map(ScalarOp op, DType dtype) {
  if (op == ScalarOp::Not && dtype == DType::Bool) {
    return unary<std::uint8_t>([](std::uint8_t x) -> std::uint8_t { return x ^ 1; });
  }
  const auto bits =
      with_width(size_of(dtype), [&](auto zero) { return on_bits<decltype(zero)>(op); });
  if (bits != nullptr) return bits;
  return with_number_type(dtype, [&](auto zero) {
    const MapFunction ordering = on_order<decltype(zero)>(op);
    return ordering != nullptr ? ordering : on_numbers<decltype(zero)>(op);
  });
}

MapFunction find_pair(ScalarOp first, ScalarOp second, std::size_t side) {
  return with_arithmetic(first, [&](auto inner) {
    const auto around = [](auto outer) -> MapFunction {
      const auto both = [](float a, float b, float c) {
        return decltype(outer)()(decltype(inner)()(a, b), c);
      };
      return loop<decltype(both), float, float, float>;
    };
    if (side == 0 || second == ScalarOp::Add || second == ScalarOp::Mul)
      return with_arithmetic(second, around);
    return second == ScalarOp::Sub   ? around(Swapped<std::minus<>>())
           : second == ScalarOp::Div ? around(Swapped<std::divides<>>())
                                     : nullptr;
  });
}

MapFunction find_cast(DType from, DType to) {
  if (from == DType::F16) return unary<std::uint16_t>([](std::uint16_t x) { return widen_f16(x); });
  if (from == DType::BF16)
    return unary<std::uint16_t>([](std::uint16_t x) { return widen_bf16(x); });
  if (to == DType::F16) return unary<float>([](float x) { return narrow_f16(x); });
  if (to == DType::BF16) return unary<float>([](float x) { return narrow_bf16(x); });
  return with_number_type(from, [&](auto source) {
    using From = decltype(source);
    if (to == DType::Bool) return unary<From>([](From x) -> std::uint8_t { return x != 0; });
    return with_number_type(to, [](auto target) { return conversion<From, decltype(target)>(); });
  });
}

ReduceFunction find_reduce(ScalarOp op, DType dtype) {
  return with_number_type(dtype, [&](auto zero) -> ReduceFunction {
    using T = decltype(zero);
#if HWY_TARGET != HWY_SCALAR
    if constexpr (std::floating_point<T>) {
      if (op == ScalarOp::Add) return reduce_float_rows<T, ScalarOp::Add, Sum>;
      if (op == ScalarOp::Max) return reduce_float_rows<T, ScalarOp::Max, Larger>;
      if (op == ScalarOp::Min) return reduce_float_rows<T, ScalarOp::Min, Smaller>;
    }
#endif
    if (op == ScalarOp::Max) return reduce_rows<T, Larger>;
    if (op == ScalarOp::Min) return reduce_rows<T, Smaller>;
    return op == ScalarOp::Add ? reduce_rows<T, Sum> : reduce_rows<T, Product>;
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(find_map);
HWY_EXPORT(find_pair);
HWY_EXPORT(find_cast);
HWY_EXPORT(find_reduce);

MapFunction map_function(plan::ScalarOp op, DType operand) {
  const MapFunction function = HWY_DYNAMIC_DISPATCH(find_map)(op, operand);
  return function != nullptr ? function : math_function(op, operand);
}

MapFunction f32_pair_function(plan::ScalarOp first, plan::ScalarOp second, std::size_t side) {
  return HWY_DYNAMIC_DISPATCH(find_pair)(first, second, side);
}

MapFunction cast_function(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(find_cast)(from, to);
}

ReduceFunction reduce_function(plan::ScalarOp op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_reduce)(op, dtype);
}

}  // namespace lockstep::cpu
#endif
