#pragma once

#include <array>
#include <span>

#include "conformance/virtual_gpu/ptx/launch_state.h"
#include "conformance/virtual_gpu/ptx/shared_memory.h"

namespace lockstep::ptx {

// Carries out a shuffle, vote or the like if all its members are in `mask`.
bool try_collective(LaunchState& state, SharedMemory& shared, Warp& warp,
                    const Instruction& instruction, LaneMask mask);
// Carries out those that the warp's paths wait at, and whose members have now all arrived or
// exited.
void resolve_collectives(LaunchState& state, SharedMemory& shared, Warp& warp);

// The barriers of a block. A thread that has exited counts as having arrived.
class Barriers {
 public:
  static constexpr U32 kCount = 16;

  void clear() { in_use_ = 0; }
  // Notes the arrival, and puts the path back among the warp's.
  void arrive(LaunchState& state, Warp& warp, Path path);
  // Opens every barrier that is complete. False if there is none.
  bool release(LaunchState& state, std::span<Warp> warps);

 private:
  struct Barrier {
    std::array<LaneMask, kMaxWarps> arrived{};
    U32 expected_threads = 0;  // 0 for all
    U32 votes = 0;
    const Instruction* first_instruction = nullptr;
    U32 first_thread = 0;
  };

  static bool is_complete(const Barrier& barrier, std::span<const Warp> warps);

  std::array<Barrier, kCount> barriers_;
  U32 in_use_ = 0;
};

}  // namespace lockstep::ptx
