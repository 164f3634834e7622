// Fragments are laid out as in the PTX manual's "Matrix Fragments for mma.m16n8k*": the four lanes
// of a group share a row of A and C, or a column of B.

#include "conformance/virtual_gpu/ptx/matrix.h"

#include "conformance/virtual_gpu/ptx/defects.h"
#include "conformance/virtual_gpu/ptx/float_format.h"

namespace lockstep::ptx {
namespace {

constexpr U32 kRows = 16;
constexpr U32 kColumns = 8;
constexpr U32 kMaxDepth = 16;

using Sums = std::array<std::array<float, kColumns>, kRows>;

struct Matrices {
  std::array<std::array<double, kMaxDepth>, kRows> a;
  std::array<std::array<double, kColumns>, kMaxDepth> b;
  Sums c;
};

void unpack_factors(const U32* words, MatrixShape::Factor factor, U32 half, double* values) {
  const auto unpack = [&](auto widen) {
    for (int lane = 0; lane < kWarpSize; ++lane) values[lane] = widen(words[lane] >> (16 * half));
  };
  if (factor == MatrixShape::kF16) return unpack([](U32 bits) { return from_f16(bits); });
  if (factor == MatrixShape::kBf16) return unpack([](U32 bits) { return from_bf16(bits); });
  unpack([](U32 bits) { return std::bit_cast<float>(bits & 0xFFFFE000); });
}

// Calls visit(group, k, value) for the factors in the register that holds slice `slice` of the
// depth.
template <class F>
void for_each_factor(const U32* words, MatrixShape shape, U32 slice, F visit) {
  const U32 packed = shape.factors_per_register();
  Lanes<double> values;
  for (U32 half = 0; half < packed; ++half) {
    tuned<unpack_factors>()(words, shape.factor, half, values.data());
    for (U32 lane = 0; lane < kWarpSize; ++lane) {
      visit(lane / 4, (4 * slice + lane % 4) * packed + half, values[lane]);
    }
  }
}

float& sum_of(Sums& sums, U32 lane, U32 element) {
  return sums[lane / 4 + element / 2 * 8][lane % 4 * 2 + element % 2];
}

// The products are exact, and each sum is rounded once. Hardware is only bound to be near this.
void multiply(Matrices& m, U32 depth) {
  for (U32 row = 0; row < kRows; ++row) {
    std::array<double, kColumns> sums;
    for (U32 column = 0; column < kColumns; ++column) sums[column] = m.c[row][column];
    for (U32 k = 0; k < depth; ++k) {
      for (U32 column = 0; column < kColumns; ++column)
        sums[column] += m.a[row][k] * m.b[k][column];
    }
    for (U32 column = 0; column < kColumns; ++column) {
      m.c[row][column] = static_cast<float>(sums[column]);
    }
  }
}

void lose_precision(LaunchState& state, Sums& sums) {
  for (auto& row : sums) {
    for (float& sum : row) {
      const U32 exact = std::bit_cast<U32>(sum);
      const auto rounded = static_cast<U32>(keep_bits<float>(exact, 11));
      if (rounded != exact) state.result.defects_fired |= kF16Accumulation;
      sum = std::bit_cast<float>(rounded);
    }
  }
}

}  // namespace

void multiply_matrices(LaunchState& state, const Warp& warp, const Instruction& instruction,
                       LaneMask mask) {
  if (mask != kAllLanes) {
    state.fail(Fault::Kind::kIllegalInstruction, {warp.thread(first_lane(mask)), instruction},
               "mma needs all 32 lanes of the warp at the same instruction");
  }
  const auto shape = std::bit_cast<MatrixShape>(instruction.mode);
  const auto [sum_count, a_count, b_count, unused] = shape.register_counts();
  const Operand* d = &state.program.operands[instruction.list];
  const Operand* a = d + sum_count;
  const Operand* b = a + a_count;
  const Operand* c = b + b_count;
  Matrices m;
  for (U32 i = 0; i < a_count; ++i) {
    for_each_factor(warp.lanes<U32>(a[i]), shape, i / 2,
                    [&](U32 group, U32 k, double value) { m.a[group + i % 2 * 8][k] = value; });
  }
  for (U32 i = 0; i < b_count; ++i) {
    for_each_factor(warp.lanes<U32>(b[i]), shape, i,
                    [&](U32 group, U32 k, double value) { m.b[k][group] = value; });
  }
  for (U32 element = 0; element < 4; ++element) {
    const U32* words = warp.lanes<U32>(c[shape.half_sums ? element / 2 : element]);
    for (U32 lane = 0; lane < kWarpSize; ++lane) {
      sum_of(m.c, lane, element) = shape.half_sums ? from_f16(words[lane] >> (element % 2 * 16))
                                                   : std::bit_cast<float>(words[lane]);
    }
  }
  tuned<multiply>()(m, shape.depth);
  if (state.has(kF16Accumulation)) lose_precision(state, m.c);
  for (U32 i = 0; i < sum_count; ++i) {
    U32* words = warp.lanes<U32>(d[i]);
    for (U32 lane = 0; lane < kWarpSize; ++lane) {
      words[lane] = shape.half_sums ? to_f16(sum_of(m.c, lane, 2 * i)) |
                                          to_f16(sum_of(m.c, lane, 2 * i + 1)) << 16
                                    : detail::to_lane(sum_of(m.c, lane, i));
    }
  }
}

}  // namespace lockstep::ptx
