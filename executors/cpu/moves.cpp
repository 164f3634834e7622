#include "executors/cpu/moves.h"

#include <algorithm>
#include <cstring>

#include "executors/cpu/element_types.h"
#include "executors/cpu/scalar_math.h"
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

// Runs step(tag, row, column) over whole vectors. A row's last may overlap the one before.
template <typename T, std::size_t Lanes = HWY_MAX_BYTES / sizeof(T), typename Step>
HWY_INLINE void cover(Index rows, Index columns, const Step& step) {
  const hn::CappedTag<T, Lanes> tag;
  constexpr Index kLanes = hn::MaxLanes(tag);
  if constexpr (kLanes > 1) {
    if (columns < kLanes) return cover<T, kLanes / 2>(rows, columns, step);
  }
  for (Index row = 0; row < rows && columns > 0; ++row) {
    for (Index i = 0; i + kLanes < columns; i += kLanes) step(tag, row, i);
    step(tag, row, columns - kLanes);
  }
}

template <typename T>
HWY_NOINLINE void copy_rows(T* out, Index out_step, const T* in, Index in_step, Index rows,
                            Index columns) {
  // The library aligns its stores, which pays in long rows.
  if (const auto bytes = static_cast<std::size_t>(columns) * sizeof(T); bytes >= 2048) {
    for (Index row = 0; row < rows; ++row)
      std::memcpy(out + row * out_step, in + row * in_step, bytes);
    return;
  }
  cover<T>(rows, columns, [=](auto tag, Index row, Index i) HWY_ATTR {
    hn::StoreU(hn::LoadU(tag, in + row * in_step + i), tag, out + row * out_step + i);
  });
}

template <typename T>
HWY_NOINLINE void fill_rows(T* out, Index out_step, const T* __restrict values, Index value_step,
                            Index rows, Index columns) {
  cover<T>(rows, columns, [=](auto tag, Index row, Index i) HWY_ATTR {
    hn::StoreU(hn::Set(tag, values[row * value_step]), tag, out + row * out_step + i);
  });
}

#if HWY_TARGET != HWY_SCALAR
// Each 16 bytes of the vector come from `step` words after the 16 before.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const std::uint32_t* from, Index step) {
  constexpr Index kBlocks = hn::MaxLanes(Tag()) / 4;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_blocks(half, from + kBlocks / 2 * step, step),
                       load_blocks(half, from, step));
  }
}

// Squares of 4 by 4, side by side in a vector. Those at the far edges overlap the ones before.
template <std::size_t Lanes = HWY_MAX_BYTES / 4>
void transpose_words(std::uint32_t* out, Index pitch, const std::uint32_t* in, const Block& block) {
  const hn::CappedTag<std::uint32_t, Lanes> words;
  const hn::Repartition<std::uint64_t, decltype(words)> pairs;
  constexpr Index kLanes = hn::MaxLanes(words);
  const auto [rows, columns, row_step, step, before, after] = block;
  if constexpr (kLanes > 4) {
    if (columns < kLanes) return transpose_words<kLanes / 2>(out, pitch, in, block);
  }
  for (Index next_column = 0; next_column < columns; next_column += kLanes) {
    const Index column = std::min(next_column, columns - kLanes);
    for (Index next_row = 0; next_row < rows; next_row += 4) {
      const Index row = std::min(next_row, rows - 4);
      const std::uint32_t* from = in + row + column * step;
      const auto a = load_blocks(words, from, 4 * step);
      const auto b = load_blocks(words, from + step, 4 * step);
      const auto c = load_blocks(words, from + 2 * step, 4 * step);
      const auto d = load_blocks(words, from + 3 * step, 4 * step);
      const auto low_ab = hn::BitCast(pairs, hn::InterleaveLower(words, a, b));
      const auto low_cd = hn::BitCast(pairs, hn::InterleaveLower(words, c, d));
      const auto high_ab = hn::BitCast(pairs, hn::InterleaveUpper(words, a, b));
      const auto high_cd = hn::BitCast(pairs, hn::InterleaveUpper(words, c, d));
      std::uint32_t* to = out + row * pitch + column;
      hn::StoreU(hn::BitCast(words, hn::InterleaveLower(pairs, low_ab, low_cd)), words, to);
      hn::StoreU(hn::BitCast(words, hn::InterleaveUpper(pairs, low_ab, low_cd)), words, to + pitch);
      hn::StoreU(hn::BitCast(words, hn::InterleaveLower(pairs, high_ab, high_cd)), words,
                 to + 2 * pitch);
      hn::StoreU(hn::BitCast(words, hn::InterleaveUpper(pairs, high_ab, high_cd)), words,
                 to + 3 * pitch);
    }
  }
}
#endif

template <Index Step, typename T>
HWY_INLINE void load_every(T* out, const T* in, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) out[i] = in[i * Step];
}

// A short row is repeated until it fills whole vectors, and those are copied.
template <typename T>
void repeat_row(T* out, const T* in, Index rows, Index columns) {
  const Index group = std::min<Index>(rows, 16);
  const Index length = group * columns;
  copy_rows(out, columns, in, 0, group, columns);
  copy_rows(out + length, length, out, 0, rows / group - 1, length);
  copy_rows(out + rows / group * length, 0, out, 0, 1, rows % group * columns);
}

template <typename T>
void load_rows(T* out, Index pitch, const T* in, const Block& block) {
  const auto [rows, columns, row_step, step, before, after] = block;
  if (step == 0) return fill_rows(out, pitch, in, row_step, rows, columns);
  // Where rows lie as far apart in both, what is between them can come too.
  if (step == 1 && row_step == pitch)
    return copy_rows(out, 0, in, 0, 1, (rows - 1) * pitch + columns);
  if (step == 1 && row_step == 0 && pitch == columns && columns < 8)
    return repeat_row(out, in, rows, columns);
  if (step == 1) return copy_rows(out, pitch, in, row_step, rows, columns);
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) == 4) {
    if (row_step == 1 && rows >= 4 && columns >= 4) return transpose_words(out, pitch, in, block);
  }
#endif
  for (Index row = 0; row < rows; ++row, out += pitch, in += row_step) {
    if (step == 2) {
      load_every<2>(out, in, columns);
    } else if (step == -1) {
      load_every<-1>(out, in, columns);
    } else {
#pragma GCC unroll 4
      for (Index i = 0; i < columns; ++i) out[i] = in[i * step];
    }
  }
}

template <typename T>
void load(void* tile, const void* buffer, const Block& block) {
  T* out = static_cast<T*>(tile);
  const Index pitch = block.before + block.columns + block.after;
  if (block.columns > 0) load_rows(out + block.before, pitch, static_cast<const T*>(buffer), block);
  const T zero = 0;
  if (block.before > 0) fill_rows(out, pitch, &zero, 0, block.rows, block.before);
  if (block.after > 0)
    fill_rows(out + pitch - block.after, pitch, &zero, 0, block.rows, block.after);
}

template <typename T>
void store(void* buffer, const void* tile, const Block& block) {
  const T* in = static_cast<const T*>(tile);
  T* out = static_cast<T*>(buffer);
  const auto [rows, columns, row_step, step, before, after] = block;
  if (step == 1) return copy_rows(out, row_step, in, columns, rows, columns);
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) == 4) {
    if (row_step == 1 && rows >= 4 && columns >= 4)
      return transpose_words(out, step, in, {columns, rows, 1, columns});
  }
#endif
  for (Index row = 0; row < rows; ++row, in += columns, out += row_step) {
    for (Index i = 0; i < columns; ++i) out[i * step] = in[i];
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

template <typename T>
void take_runs(void* tile, const void* buffer, Index size, const Index* starts, Index skipped,
               Index rows, Index length) {
  T* out = static_cast<T*>(tile);
  const T* in = static_cast<const T*>(buffer);
  for (Index row = 0; row < rows; ++row, out += length) {
    const Index start = Sum()(starts[row], skipped);
    if (start >= 0 && start <= size - length) {
      copy_rows(out, 0, in + start, 0, 1, length);
      continue;
    }
    for (Index i = 0; i < length; ++i) out[i] = in[std::clamp<Index>(Sum()(start, i), 0, size - 1)];
  }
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
constexpr Moves kMoves = {sizeof(T), load<T>, store<T>, take<T>, take_runs<T>, positions};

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
