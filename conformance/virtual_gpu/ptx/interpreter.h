#pragma once

#include <array>
#include <vector>

#include "conformance/virtual_gpu/ptx/calls.h"
#include "conformance/virtual_gpu/ptx/launch_state.h"
#include "conformance/virtual_gpu/ptx/memory_unit.h"
#include "conformance/virtual_gpu/ptx/synchronization.h"

namespace lockstep::ptx {

// Runs blocks one after another, and a block's warps in turn until each has to wait. Of a warp's
// paths the earliest runs first, so that those which split at a branch meet again after it.
class Interpreter {
 public:
  explicit Interpreter(AddressSpace& memory) : memory_(memory), calls_(memory_) {}

  void run(LaunchState& state);

 private:
  // machine.cpp: the grid and its blocks.
  void prepare(const LaunchState& state);
  void run_grid(LaunchState& state);
  void run_block(LaunchState& state);
  void start_warp(const LaunchState& state, Warp& warp);
  [[noreturn]] void fail_runaway(const LaunchState& state, bool deadlocked) const;

  // interpreter.cpp: a warp and its instructions. run_warp is false if it ran out of time.
  bool run_warp(LaunchState& state, Warp& warp);
  void run_path(LaunchState& state, Warp& warp, Path path, U32 rejoin);
  bool step(LaunchState& state, Warp& warp, const Instruction& instruction, Path path);
  void read_special(const LaunchState& state, const Warp& warp, const Instruction& instruction,
                    LaneMask mask) const;

  MemoryUnit memory_;
  CallUnit calls_;
  Barriers barriers_;
  std::array<Warp, kMaxWarps> warps_;
  U32 warp_count_ = 0;

  // Registers and stacks. A warp that has finished hands its own to the next, still in cache.
  ZeroedArray<std::byte> storage_;
  std::size_t storage_bytes_ = 0;
  std::size_t function_bank_bytes_ = 0;
  std::vector<std::byte*> spare_storage_;

  std::array<U32, 3> block_size_{};
  std::array<std::array<Lanes<U32>, kMaxWarps>, 3> thread_indices_{};

  // In warp-wide instructions.
  S64 clock_ = 0;
  S64 slice_end_ = 0;
};

}  // namespace lockstep::ptx
