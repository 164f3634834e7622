#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace lockstep::ptx {

using U32 = std::uint32_t;
using S32 = std::int32_t;
using U64 = std::uint64_t;
using S64 = std::int64_t;

inline constexpr int kWarpSize = 32;
using LaneMask = U32;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

template <class T>
struct alignas(64) Lanes : std::array<T, kWarpSize> {};

// A table, because a load vectorizes on every host and a variable shift does not.
inline constexpr Lanes<U32> kLaneBit = [] {
  Lanes<U32> bits{};
  for (int lane = 0; lane < kWarpSize; ++lane) bits[lane] = U32{1} << lane;
  return bits;
}();

inline int first_lane(LaneMask mask) { return std::countr_zero(mask); }

inline int lane_count(LaneMask mask) { return mask == kAllLanes ? kWarpSize : std::popcount(mask); }

template <class F>
void for_each_lane(LaneMask mask, F&& visit) {
  for (; mask != 0; mask &= mask - 1) visit(first_lane(mask));
}

// How a warp holds a register: a LaneMask, Lanes<U32> or Lanes<U64>. The bits of a 32-bit lane
// above the register's declared size are arbitrary.
enum class Storage : std::uint8_t { kPredicate, k32, k64 };

constexpr U32 storage_bytes(Storage storage) {
  if (storage == Storage::kPredicate) return sizeof(LaneMask);
  return storage == Storage::k32 ? sizeof(Lanes<U32>) : sizeof(Lanes<U64>);
}

U64 read_lane(const void* source, Storage storage, int lane);
void write_lane(void* target, Storage storage, int lane, U64 value);
void copy_lanes(void* target, const void* source, Storage storage, LaneMask mask);

// Computes register d from registers a, b and c. It may also write lanes outside `mask`.
using LaneFunction = void (*)(void* d, const void* a, const void* b, const void* c, LaneMask mask,
                              U32 mode);

// tuned<f>() is f, compiled for the host's vector units. The target_clones attribute would do the
// same, but Clang refuses it on templates and its resolvers crash under ThreadSanitizer.
#ifdef __x86_64__
inline const bool kHostHasAvx2 =
    (__builtin_cpu_init(), __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"));

template <auto function, class Result, class... Arguments>
[[gnu::target("avx2,fma,popcnt"), gnu::flatten]] Result with_avx2(Arguments... arguments) {
  return function(arguments...);
}

template <auto function>
decltype(function) tuned() {
  const decltype(function) fast = with_avx2<function>;
  return kHostHasAvx2 ? fast : function;
}
#else
template <auto function>
decltype(function) tuned() {
  return function;
}
#endif

}  // namespace lockstep::ptx
