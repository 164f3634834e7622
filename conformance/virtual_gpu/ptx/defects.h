#pragma once

#include <array>
#include <cmath>
#include <limits>

#include "conformance/virtual_gpu/ptx/computation.h"
#include "conformance/virtual_gpu/ptx/launch_state.h"

namespace lockstep::ptx {

// Rounds a float's or a double's bits to this many significant ones, keeping its range.
template <class Float>
U64 keep_bits(U64 bits, int significant) {
  using Bits = detail::LaneBits<Float>;
  if (!std::isfinite(std::bit_cast<Float>(static_cast<Bits>(bits)))) return bits;
  const int lost = std::numeric_limits<Float>::digits - significant;
  return (bits + (U64{1} << (lost - 1))) >> lost << lost;
}

using SourceRegisters = std::array<const void*, 3>;

// Calls the instruction's function, and spoils the result with those of the launch's defects that
// can strike it. `result` must not be one of the sources.
void evaluate(LaunchState& state, const Instruction& instruction, void* result,
              SourceRegisters sources, LaneMask mask);

// The same on the instruction's own registers, leaving lanes outside `mask` as they are.
inline void compute_masked(LaunchState& state, const Warp& warp, const Instruction& instruction,
                           LaneMask mask) {
  Lanes<U64> result;
  evaluate(state, instruction, &result,
           {warp.at(instruction.a), warp.at(instruction.b), warp.at(instruction.c)}, mask);
  copy_lanes(warp.at(instruction.d), &result, instruction.storage, mask);
}

}  // namespace lockstep::ptx
