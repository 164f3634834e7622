#pragma once

#include <cstdint>

// Plain loops, which the compiler turns into the widest vectors that the host has. It reorders no
// arithmetic, so the width changes no result. A loop stays scalar unless its lambda captures by
// value and calls only inline functions. A captured flag can keep it so too, where a captured
// number does not: NaN serves as the number that nothing equals.
namespace lockstep::reference {

// Shorter loops gain nothing.
inline constexpr std::int64_t kLeastVectorized = 16;

#ifdef __x86_64__
template <typename Work>
[[gnu::target("avx512dq,avx512vl,avx512bw,fma"), gnu::flatten]] auto with_avx512(Work work) {
  return work();
}
template <typename Work>
[[gnu::target("avx2,fma"), gnu::flatten]] auto with_avx2(Work work) {
  return work();
}
#endif

// Returns work(), which loops over about `count` elements.
template <typename Work>
auto vectorized([[maybe_unused]] std::int64_t count, Work work) {
#ifdef __x86_64__
  if (count >= kLeastVectorized && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512bw")) return with_avx512(work);
    if (__builtin_cpu_supports("avx2")) return with_avx2(work);
  }
#endif
  return work();
}

// Calls visit(i) for each i in [0, count). No call may read what another writes.
template <typename Visit>
void for_each_element(std::int64_t count, Visit visit) {
  vectorized(count, [=] {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) visit(i);
  });
}

// Whether test(i) holds for any i in [0, count).
template <typename Test>
bool any_element(std::int64_t count, Test test) {
  return vectorized(count, [=] {
    std::int64_t found = 0;
    for (std::int64_t i = 0; i < count; ++i) found += test(i) ? 1 : 0;
    return found != 0;
  });
}

}  // namespace lockstep::reference
