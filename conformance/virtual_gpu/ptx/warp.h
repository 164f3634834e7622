#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "conformance/virtual_gpu/ptx/program.h"

namespace lockstep::ptx {

inline constexpr U32 kMaxWarps = 32;

// Lanes of a warp that are at the same instruction.
struct Path {
  enum State : std::uint8_t { kRunnable, kAtCollective, kAtBarrier };

  U32 pc = 0;
  LaneMask mask = 0;
  U32 depth = 0;  // of calls
  State state = kRunnable;
  std::uint8_t barrier = 0;
  bool yielded = false;  // it has used up a time slice, so the others go first
};

struct CallFrame {
  U32 call_pc = 0;
  U32 function = 0;
  U32 caller_frame = 0;
  std::vector<U64> saved_registers;  // of an earlier call to the same function, still under way
};

struct Warp {
  U32 index = 0;
  LaneMask alive = 0;
  std::vector<Path> paths;
  std::array<std::byte*, 3> banks{};  // null until the warp first runs
  std::byte* local = nullptr;         // one stack after another
  std::array<std::vector<CallFrame>, kWarpSize> calls;
  bool used_calls = false;  // so that `calls` may hold the frames of threads that exited early

  void* at(Operand operand) const { return banks[operand & kBankMask] + (operand & ~kBankMask); }
  template <class T>
  T* lanes(Operand operand) const {
    return static_cast<T*>(at(operand));
  }
  U32 thread(int lane) const { return index * kWarpSize + lane; }

  // Joins the lanes to any others that wait in the same way at the same place.
  void add(Path path) {
    for (Path& other : paths) {
      if (other.pc == path.pc && other.depth == path.depth && other.state == path.state &&
          other.barrier == path.barrier) {
        other.mask |= path.mask;
        other.yielded = other.yielded && path.yielded;
        return;
      }
    }
    paths.push_back(path);
  }
};

}  // namespace lockstep::ptx
