#include "executors/cpu/moves.h"

#include <algorithm>
#include <cstring>

#include "executors/cpu/element_types.h"
#include "executors/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executors/cpu/moves.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Index = std::int64_t;

// Runs step(tag, i) over whole vectors, the last of which may overlap the one before.
template <typename T, std::size_t Lanes = HWY_MAX_BYTES / sizeof(T), typename Step>
HWY_INLINE void cover(Index count, const Step& step) {
  const hn::CappedTag<T, Lanes> tag;
  constexpr Index kLanes = hn::MaxLanes(tag);
  if constexpr (kLanes > 1) {
    if (count < kLanes) return cover<T, (kLanes >= 8 ? kLanes / 2 : 1)>(count, step);
  }
  for (Index i = 0; i + kLanes < count; i += kLanes) step(tag, i);
  step(tag, count - kLanes);
}

template <typename T>
HWY_INLINE void copy_row(T* out, const T* in, Index count) {
  cover<T>(count,
           [=](auto tag, Index i) HWY_ATTR { hn::StoreU(hn::LoadU(tag, in + i), tag, out + i); });
}

template <typename T>
HWY_INLINE void fill_row(T* out, T value, Index count) {
  cover<T>(count,
           [=](auto tag, Index i) HWY_ATTR { hn::StoreU(hn::Set(tag, value), tag, out + i); });
}

#if HWY_TARGET != HWY_SCALAR
// Four rows at a time, so that each line of the source is read once however the cache maps it.
void transpose_words(std::uint32_t* out, const std::uint32_t* in, const Block& block) {
  const hn::FixedTag<std::uint32_t, 4> words;
  const hn::FixedTag<std::uint64_t, 2> pairs;
  const auto [rows, columns, row_step, step] = block;
  for (Index column = 0; column < columns; column += 4) {
    for (Index row = 0; row < rows; row += 4) {
      const std::uint32_t* from = in + row + column * step;
      const auto a = hn::LoadU(words, from);
      const auto b = hn::LoadU(words, from + step);
      const auto c = hn::LoadU(words, from + 2 * step);
      const auto d = hn::LoadU(words, from + 3 * step);
      const auto low_ab = hn::BitCast(pairs, hn::InterleaveLower(words, a, b));
      const auto low_cd = hn::BitCast(pairs, hn::InterleaveLower(words, c, d));
      const auto high_ab = hn::BitCast(pairs, hn::InterleaveUpper(words, a, b));
      const auto high_cd = hn::BitCast(pairs, hn::InterleaveUpper(words, c, d));
      std::uint32_t* to = out + row * columns + column;
      hn::StoreU(hn::BitCast(words, hn::InterleaveLower(pairs, low_ab, low_cd)), words, to);
      hn::StoreU(hn::BitCast(words, hn::InterleaveUpper(pairs, low_ab, low_cd)), words,
                 to + columns);
      hn::StoreU(hn::BitCast(words, hn::InterleaveLower(pairs, high_ab, high_cd)), words,
                 to + 2 * columns);
      hn::StoreU(hn::BitCast(words, hn::InterleaveUpper(pairs, high_ab, high_cd)), words,
                 to + 3 * columns);
    }
  }
}
#endif

template <Index Step, typename T>
HWY_INLINE void load_every(T* out, const T* in, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) out[i] = in[i * Step];
}

template <typename T>
void load(void* tile, const void* buffer, const Block& block) {
  T* out = static_cast<T*>(tile);
  const T* in = static_cast<const T*>(buffer);
  const auto [rows, columns, row_step, step] = block;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) == 4) {
    if (row_step == 1 && step > 2 && rows % 4 == 0 && columns % 4 == 0)
      return transpose_words(out, in, block);
  }
#endif
  for (Index row = 0; row < rows; ++row, out += columns) {
    const T* from = in + row * row_step;
    if (step == 1) {
      copy_row(out, from, columns);
    } else if (step == 0) {
      fill_row(out, *from, columns);
    } else if (step == 2) {
      load_every<2>(out, from, columns);
    } else {
#pragma GCC unroll 4
      for (Index i = 0; i < columns; ++i) out[i] = from[i * step];
    }
  }
}

template <typename T>
void store(void* buffer, const void* tile, const Block& block) {
  const T* in = static_cast<const T*>(tile);
  const auto [rows, columns, row_step, step] = block;
  for (Index row = 0; row < rows; ++row, in += columns) {
    T* to = static_cast<T*>(buffer) + row * row_step;
    if (step == 1) {
      copy_row(to, in, columns);
    } else {
      for (Index i = 0; i < columns; ++i) to[i * step] = in[i];
    }
  }
}

template <typename T>
void take(void* tile, const void* buffer, Index size, const Index* positions, Index count) {
  constexpr Index kGroup = 16;
  T* out = static_cast<T*>(tile);
  const T* in = static_cast<const T*>(buffer);
  Index done = 0;
  for (; done + kGroup <= count; done += kGroup) {
    // Whole rows are gathered more often than single elements.
    const auto first = static_cast<std::uint64_t>(positions[done]);
    std::uint64_t gaps = 0;
    std::uint64_t highest = 0;
#pragma omp simd reduction(| : gaps) reduction(max : highest)
    for (Index i = 0; i < kGroup; ++i) {
      const auto position = static_cast<std::uint64_t>(positions[done + i]);
      gaps |= position - first - static_cast<std::uint64_t>(i);
      highest = highest > position ? highest : position;
    }
    if (highest >= static_cast<std::uint64_t>(size)) {
      for (Index i = done; i < done + kGroup; ++i)
        out[i] = in[std::clamp<Index>(positions[i], 0, size - 1)];
    } else if (gaps == 0) {
      std::memcpy(out + done, in + first, kGroup * sizeof(T));
    } else {
#pragma GCC unroll 16
      for (Index i = 0; i < kGroup; ++i) out[done + i] = in[positions[done + i]];
    }
  }
  for (; done < count; ++done) out[done] = in[std::clamp<Index>(positions[done], 0, size - 1)];
}

void positions(Index* tile, Index first, const Block& block) {
  const Index columns = block.columns;
  const Index step = block.column_step;
  for (Index row = 0; row < block.rows; ++row, tile += columns, first += block.row_step) {
#pragma omp simd
    for (Index i = 0; i < columns; ++i) tile[i] = first + i * step;
  }
}

template <typename T>
constexpr Moves kMoves = {sizeof(T), load<T>, store<T>, take<T>, positions};

}  // namespace

const Moves* find_moves(std::size_t width) {
  return with_width(width, [](auto zero) { return &kMoves<decltype(zero)>; });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(find_moves);

const Moves& moves_for(std::size_t width) { return *HWY_DYNAMIC_DISPATCH(find_moves)(width); }

}  // namespace lockstep::cpu
#endif
