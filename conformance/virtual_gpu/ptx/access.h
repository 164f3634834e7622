#pragma once

#include <cstddef>

#include "conformance/virtual_gpu/ptx/launch_state.h"

namespace lockstep::ptx {

// Some lanes of a load, store or atomic, all in bounds in one piece of host memory.
struct Access {
  const Instruction& instruction;
  Warp& warp;
  LaneMask mask = 0;
  std::byte* memory = nullptr;
  Lanes<U32> offsets;  // of idle lanes too, which repeat the first active lane's

  Access(const Instruction& what, Warp& who) : instruction(what), warp(who) {}

  U32 bytes() const {
    return instruction.size * (instruction.op == Op::kAtomic ? 1 : instruction.count);
  }
  Culprit culprit(int lane) const { return {warp.thread(lane), instruction}; }
  const char* verb() const {
    return instruction.op == Op::kLoad ? "read" : instruction.op == Op::kStore ? "write" : "update";
  }
};

// Moves the data between registers and memory for the lanes in `mask`.
void transfer(LaunchState& state, const Access& access, LaneMask mask);

}  // namespace lockstep::ptx
