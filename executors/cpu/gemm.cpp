#include "executors/cpu/gemm.h"

#include <algorithm>
#include <numeric>
#include <type_traits>

#include "executors/cpu/moves.h"
#include "executors/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executors/cpu/gemm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Index = std::int64_t;

// A tile of 6 rows fills three quarters of the vector registers with sums.
constexpr Index kTileRows = 6;
constexpr Index kTileVectors = HWY_MAX_BYTES >= 64 ? 4 : 2;
// A block of the right operand stays in the second-level cache while every row passes over it.
constexpr Index kBlockDepth = 384;
constexpr Index kBlockRowBytes = 1024;
static_assert(kBlockDepth * kBlockRowBytes <= kGemmWorkspaceBytes);

template <typename T>
const T* at(const Matrix& matrix, Index row, Index column) {
  return static_cast<const T*>(matrix.data) + row * matrix.row_stride +
         column * matrix.column_stride;
}

template <typename T>
class Multiplier {
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  static constexpr Index kLanes = hn::MaxLanes(Tag());

 public:
  static constexpr Index kPanel = kTileVectors * kLanes;

  static void multiply(const GemmProblem& p) {
    const bool left_runs_along_k = p.left.column_stride == 1 || p.k == 1;
    const bool right_runs_along_k = p.right.row_stride == 1 || p.k == 1;
    if (p.packed_right == nullptr && left_runs_along_k && right_runs_along_k && p.k >= kLanes) {
      if (p.n <= 2) return by_dots(p, p.left, p.m, p.n, transposed(p.right), p.n, 1);
      if (p.m <= 2) return by_dots(p, transposed(p.right), p.n, 1, p.left, p.m, p.n);
    }
    if (p.n == 1 && p.m > 1) {
      return multiply(
          {1, p.m, p.k, transposed(p.right), transposed(p.left), nullptr, p.out, p.workspace});
    }
    constexpr Index kBlockWidth = kBlockRowBytes / sizeof(T);
    for (Index depth = 0; depth < p.k; depth += kBlockDepth) {
      for (Index column = 0; column < p.n; column += kBlockWidth) {
        multiply_block(p, depth, std::min(kBlockDepth, p.k - depth), column,
                       std::min(column + kBlockWidth, p.n));
      }
    }
  }

  static void pack(const GemmProblem& p) {
    for (Index column = 0; column < p.n; column += kPanel) {
      pack_panel(p, 0, p.k, column, static_cast<T*>(p.out) + column * p.k);
    }
  }

 private:
  struct Tile {
    const T* left;
    Index left_row_stride;
    Index left_column_stride;
    const T* right;
    Index right_row_stride;
    Index depth;
    T* out;
    Index out_row_stride;
    Index width;
    bool accumulates;
  };

  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
    if constexpr (std::is_floating_point_v<T>) {
      return hn::MulAdd(a, b, sum);
    } else {
      return hn::Add(hn::Mul(a, b), sum);
    }
  }

  static HWY_INLINE T sum_of_lanes(Vector vector) {
    if constexpr (std::is_floating_point_v<T>) {
      return hn::GetLane(hn::SumOfLanes(Tag(), vector));
    } else {
      // GCC's own reduction adds these as signed integers, which must not wrap.
      T lanes[kLanes];
      hn::StoreU(vector, Tag(), lanes);
      return std::accumulate(lanes, lanes + kLanes, T{0});
    }
  }

  static Matrix transposed(const Matrix& matrix) {
    return {matrix.data, matrix.column_stride, matrix.row_stride};
  }

  // Tiles read whole vectors, and stale subnormals past the last column would slow them.
  static Index packed_width(const GemmProblem& p, Index column) {
    return std::min(kPanel, (p.n - column + kLanes - 1) / kLanes * kLanes);
  }

  static void pack_panel(const GemmProblem& p, Index first, Index depth, Index column, T* panel) {
    const Index width = std::min(kPanel, p.n - column);
    moves_for(sizeof(T)).load(panel, at<T>(p.right, first, column),
                              {depth, width, p.right.row_stride, p.right.column_stride, 0,
                               packed_width(p, column) - width});
  }

  static void multiply_block(const GemmProblem& p, Index first, Index depth, Index begin,
                             Index end) {
    // With few rows, a panel is read too seldom to repay copying it.
    const bool reads_in_place =
        p.right.column_stride == 1 && (p.m <= 2 * kTileRows || p.n <= kPanel);
    const auto is_in_place = [&](Index column) {
      return p.packed_right == nullptr && reads_in_place &&
             (column + kPanel <= p.n || (p.n - column) % kLanes == 0);
    };
    T* workspace = static_cast<T*>(p.workspace);
    for (Index column = begin; column < end && p.packed_right == nullptr; column += kPanel) {
      if (!is_in_place(column))
        pack_panel(p, first, depth, column, workspace + (column - begin) * depth);
    }
    for (Index row = 0; row < p.m; row += kTileRows) {
      for (Index column = begin; column < end; column += kPanel) {
        const T* right = is_in_place(column) ? at<T>(p.right, first, column)
                         : p.packed_right == nullptr
                             ? workspace + (column - begin) * depth
                             : static_cast<const T*>(p.packed_right) + column * p.k +
                                   first * packed_width(p, column);
        multiply_rows(std::min(kTileRows, p.m - row),
                      {at<T>(p.left, row, first), p.left.row_stride, p.left.column_stride, right,
                       is_in_place(column) ? p.right.row_stride : packed_width(p, column), depth,
                       static_cast<T*>(p.out) + row * p.n + column, p.n,
                       std::min(kPanel, p.n - column), first > 0});
      }
    }
  }

  static void multiply_rows(Index rows, Tile tile) {
    if (rows == kTileRows) return multiply_columns<kTileRows>(tile);
    while (rows > 0) {
      const Index done = rows >= 4 ? 4 : rows >= 2 ? 2 : 1;
      (done == 4   ? multiply_columns<4>
       : done == 2 ? multiply_columns<2>
                   : multiply_columns<1>)(tile);
      tile.left += done * tile.left_row_stride;
      tile.out += done * tile.out_row_stride;
      rows -= done;
    }
  }

  template <Index Rows>
  static void multiply_columns(const Tile& tile) {
    switch ((tile.width + kLanes - 1) / kLanes) {
      case 1:
        return multiply_tile<Rows, 1>(tile);
      case 2:
        return multiply_tile<Rows, 2>(tile);
      case 3:
        return multiply_tile<Rows, std::min<Index>(3, kTileVectors)>(tile);
      default:
        return multiply_tile<Rows, kTileVectors>(tile);
    }
  }

  template <Index Rows, Index Vectors>
  static HWY_NOINLINE void multiply_tile(const Tile& tile) {
    const Tag tag;
    Vector sums[Rows * Vectors];
#pragma GCC unroll 24
    for (Vector& sum : sums) sum = hn::Zero(tag);
#pragma GCC unroll 24
    for (Index i = 0; i < Rows * Vectors; ++i) {
      __builtin_prefetch(tile.out + i / Vectors * tile.out_row_stride + i % Vectors * kLanes, 1);
    }
    const T* left = tile.left;
    const T* right = tile.right;
    for (Index step = 0; step < tile.depth; ++step) {
      // The next tile's rows, in turn. A network's weights come from main memory, and only once.
      if (Rows == kTileRows)
        __builtin_prefetch(left + (Rows + (step & 7)) * tile.left_row_stride, 0, 2);
#pragma GCC unroll 6
      for (Index row = 0; row < Rows; ++row) {
        const Vector factor = hn::Set(tag, left[row * tile.left_row_stride]);
#pragma GCC unroll 4
        for (Index v = 0; v < Vectors; ++v) {
          Vector& sum = sums[row * Vectors + v];
          sum = multiply_add(factor, hn::LoadU(tag, right + v * kLanes), sum);
        }
      }
      left += tile.left_column_stride;
      right += tile.right_row_stride;
    }
#pragma GCC unroll 24
    for (Index i = 0; i < Rows * Vectors; ++i) {
      const Index column = i % Vectors * kLanes;
      T* out = tile.out + i / Vectors * tile.out_row_stride + column;
      if (i % Vectors < Vectors - 1 || column + kLanes <= tile.width) {
        hn::StoreU(tile.accumulates ? hn::Add(sums[i], hn::LoadU(tag, out)) : sums[i], tag, out);
      } else {
        store_part(sums[i], out, tile.width - column, tile.accumulates);
      }
    }
  }

  static HWY_INLINE void store_part(Vector sums, T* out, Index count, bool accumulates) {
#if HWY_MEM_OPS_MIGHT_FAULT
    T lanes[kLanes];
    hn::StoreU(sums, Tag(), lanes);
    for (Index i = 0; i < count; ++i) out[i] = accumulates ? out[i] + lanes[i] : lanes[i];
#else
    const auto wanted = hn::FirstN(Tag(), static_cast<std::size_t>(count));
    if (accumulates) sums = hn::Add(sums, hn::MaskedLoad(wanted, Tag(), out));
    hn::BlendedStore(sums, wanted, Tag(), out);
#endif
  }

  // Each row of `many` with each row of `few`, where both run along k.
  static void by_dots(const GemmProblem& p, const Matrix& many, Index many_count, Index many_step,
                      const Matrix& few, Index few_count, Index few_step) {
    for (Index i = 0; i < many_count;) {
      const Index rows = many_count - i >= 8 ? 8 : 1;
      for (Index j = 0; j < few_count; ++j) {
        (rows == 8 ? dots<8> : dots<1>)(at<T>(many, i, 0), many.row_stride, at<T>(few, j, 0), p.k,
                                        static_cast<T*>(p.out) + i * many_step + j * few_step,
                                        many_step);
      }
      i += rows;
    }
  }

  template <Index Rows>
  static void dots(const T* rows, Index stride, const T* vector, Index length, T* out,
                   Index out_step) {
    const Tag tag;
    Vector sums[Rows];
#pragma GCC unroll 8
    for (Vector& sum : sums) sum = hn::Zero(tag);
    Index done = 0;
    for (; done + kLanes <= length; done += kLanes) {
      const Vector factors = hn::LoadU(tag, vector + done);
#pragma GCC unroll 8
      for (Index row = 0; row < Rows; ++row) {
        sums[row] = multiply_add(hn::LoadU(tag, rows + row * stride + done), factors, sums[row]);
      }
    }
#pragma GCC unroll 8
    for (Index row = 0; row < Rows; ++row) {
      T total = sum_of_lanes(sums[row]);
      for (Index i = done; i < length; ++i) total += rows[row * stride + i] * vector[i];
      out[row * out_step] = total;
    }
  }
};

// Few machines multiply these in vectors, so tiles would gain little.
void multiply_long_integers(const GemmProblem& p) {
  using T = std::uint64_t;
  for (Index row = 0; row < p.m; ++row) {
    T* out = static_cast<T*>(p.out) + row * p.n;
    std::fill_n(out, p.n, T{0});
    for (Index step = 0; step < p.k; ++step) {
      const T factor = *at<T>(p.left, row, step);
      const T* right = at<T>(p.right, step, 0);
      for (Index i = 0; i < p.n; ++i) out[i] += factor * right[i * p.right.column_stride];
    }
  }
}

template <typename T>
Gemm tiled_gemm() {
  return {Multiplier<T>::multiply, Multiplier<T>::pack, Multiplier<T>::kPanel};
}

}  // namespace

Gemm find_gemm(DType dtype) {
  if (is_float(dtype)) return dtype == DType::F64 ? tiled_gemm<double>() : tiled_gemm<float>();
  return size_of(dtype) == 4 ? tiled_gemm<std::uint32_t>() : Gemm{multiply_long_integers};
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

HWY_EXPORT(find_gemm);

Gemm gemm_for(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_gemm)(dtype); }

}  // namespace lockstep::cpu
#endif
