#pragma once

#include <array>
#include <unordered_map>

#include "conformance/virtual_gpu/ptx/launch_state.h"
#include "conformance/virtual_gpu/ptx/memory_unit.h"

namespace lockstep::ptx {

// Calls and returns, one thread at a time. Both put the path's lanes back among the warp's paths.
class CallUnit {
 public:
  explicit CallUnit(MemoryUnit& memory) : memory_(memory) {}

  void begin_launch() { setters_.clear(); }
  void call(LaunchState& state, Warp& warp, Path path);
  static void leave(const LaunchState& state, Warp& warp, Path path);

 private:
  struct Caller;
  struct Setter {
    std::array<U32, 3> block;
    U32 thread;
  };

  U64 call_builtin(const Caller& caller, Builtin builtin);
  void free_block(const Caller& caller);
  void set_conditional(const Caller& caller);

  MemoryUnit& memory_;
  std::unordered_map<U64, Setter> setters_;  // by conditional handle
  std::unordered_map<Address, std::size_t> heap_;
  std::size_t heap_bytes_ = 0;
};

}  // namespace lockstep::ptx
