#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "conformance/virtual_gpu/ptx/lanes.h"

// Turns a lambda that says what an instruction does to one thread into a function over a warp.

namespace lockstep::ptx {

struct Computation {
  LaneFunction function = nullptr;
  Storage result = Storage::k32;
};

// Parameter types that follow the registers: the instruction's mode, and the lane's number.
struct Mode {
  U32 value;
};
struct LaneId {
  U32 value;
};

// Every f32 operation of a GPU gives this NaN, whatever NaN it was given.
inline constexpr U32 kCanonicalNan = 0x7FFFFFFF;

namespace detail {

template <class T>
using LaneBits = std::conditional_t<sizeof(T) == 8, U64, U32>;

template <class T>
struct Reader {
  Reader(const void* source, U32 /*mode*/) : lanes(static_cast<const LaneBits<T>*>(source)) {}
  T operator[](int lane) const { return __builtin_bit_cast(T, lanes[lane]); }
  const LaneBits<T>* lanes;
};

template <>
struct Reader<bool> {
  Reader(const void* source, U32 /*mode*/) : bits(*static_cast<const LaneMask*>(source)) {}
  bool operator[](int lane) const { return (bits & kLaneBit[lane]) != 0; }
  LaneMask bits;
};

template <>
struct Reader<Mode> {
  Reader(const void* /*source*/, U32 mode) : value(mode) {}
  Mode operator[](int /*lane*/) const { return {value}; }
  U32 value;
};

template <>
struct Reader<LaneId> {
  Reader(const void* /*source*/, U32 /*mode*/) {}
  LaneId operator[](int lane) const { return {static_cast<U32>(lane)}; }
};

template <class T>
LaneBits<T> to_lane(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::isnan(value) ? kCanonicalNan : __builtin_bit_cast(U32, value);
  } else {
    return __builtin_bit_cast(LaneBits<T>, value);
  }
}

template <class F, class... T>
void all_lanes(void* d, const Reader<T>... sources) {
  using Result = std::invoke_result_t<F, T...>;
  constexpr F f{};
  if constexpr (std::is_same_v<Result, bool>) {
    LaneMask bits = 0;
    for (int lane = 0; lane < kWarpSize; ++lane) {
      bits |= kLaneBit[lane] & (f(sources[lane]...) ? kAllLanes : 0);
    }
    *static_cast<LaneMask*>(d) = bits;
  } else {
    auto* results = static_cast<LaneBits<Result>*>(d);
#pragma omp simd
    for (int lane = 0; lane < kWarpSize; ++lane) results[lane] = to_lane(f(sources[lane]...));
  }
}

template <class F, class... T>
void active_lanes(void* d, LaneMask mask, const Reader<T>... sources) {
  using Result = std::invoke_result_t<F, T...>;
  if constexpr (std::is_same_v<Result, bool>) {
    LaneMask bits = 0;
    for_each_lane(mask, [&](int lane) { bits |= F{}(sources[lane]...) ? kLaneBit[lane] : 0; });
    *static_cast<LaneMask*>(d) = bits;
  } else {
    auto* results = static_cast<LaneBits<Result>*>(d);
    for_each_lane(mask, [&](int lane) { results[lane] = to_lane(F{}(sources[lane]...)); });
  }
}

template <class F, class Indices, class... T>
struct Adapter;

template <class F, std::size_t... I, class... T>
struct Adapter<F, std::index_sequence<I...>, T...> {
  using Result = std::invoke_result_t<F, T...>;
  static constexpr Storage kResult = std::is_same_v<Result, bool> ? Storage::kPredicate
                                     : sizeof(Result) == 8        ? Storage::k64
                                                                  : Storage::k32;

  static void all(void* d, const void* a, const void* b, const void* c, LaneMask, U32 mode) {
    all_lanes<F, T...>(d, Reader<T>(I == 0 ? a : I == 1 ? b : c, mode)...);
  }
  static void active(void* d, const void* a, const void* b, const void* c, LaneMask mask,
                     U32 mode) {
    active_lanes<F, T...>(d, mask, Reader<T>(I == 0 ? a : I == 1 ? b : c, mode)...);
  }
};

}  // namespace detail

// For common, branch-free operations. It runs on idle lanes too, so any bits must be safe input.
template <class... T, class F>
Computation vectorized(F /*f*/) {
  using Adapter = detail::Adapter<F, std::index_sequence_for<T...>, T...>;
  return {tuned<&Adapter::all>(), Adapter::kResult};
}

// For the rest: one active lane at a time.
template <class... T, class F>
Computation per_lane(F /*f*/) {
  using Adapter = detail::Adapter<F, std::index_sequence_for<T...>, T...>;
  return {&Adapter::active, Adapter::kResult};
}

}  // namespace lockstep::ptx
