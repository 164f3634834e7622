#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "conformance/virtual_gpu/ptx/launch_state.h"

namespace lockstep::ptx {

// An mma.sync: D (16 x 8) = A (16 x depth) * B (depth x 8) + C. It fits in an Instruction's mode.
struct MatrixShape {
  enum Factor : std::uint8_t { kF16, kBf16, kTf32 };

  std::uint16_t depth;
  Factor factor;
  bool half_sums;

  U32 factors_per_register() const { return factor == kTf32 ? 1 : 2; }
  // Of D, A, B and C.
  std::array<std::size_t, 4> register_counts() const {
    const std::size_t b = depth / 4 / factors_per_register();
    const std::size_t sums = half_sums ? 2 : 4;
    return {sums, 2 * b, b, sums};
  }
};

void multiply_matrices(LaunchState& state, const Warp& warp, const Instruction& instruction,
                       LaneMask mask);

}  // namespace lockstep::ptx
