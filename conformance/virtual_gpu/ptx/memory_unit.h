#pragma once

#include <array>
#include <string>
#include <vector>

#include "conformance/virtual_gpu/ptx/access.h"
#include "conformance/virtual_gpu/ptx/region.h"
#include "conformance/virtual_gpu/ptx/shared_memory.h"

namespace lockstep::ptx {

// Takes loads, stores and atomics to their state space, checking bounds and alignment on the way.
class MemoryUnit {
 public:
  explicit MemoryUnit(AddressSpace& global) : global_(global) {}

  AddressSpace& global() { return global_; }
  SharedMemory& shared() { return shared_; }

  void execute(LaunchState& state, Warp& warp, const Instruction& instruction, LaneMask mask);
  // For built-in functions: `size` bytes at a generic address, as one thread sees them, or null.
  const std::byte* peek(const LaunchState& state, const Warp& warp, int lane, Address address,
                        std::size_t size);

  // Releases an allocation in the middle of a launch.
  bool release(Address base);
  // Adds the footprint to the result, and forgets every region.
  void end_launch(LaunchResult& result);

 private:
  void access_generic(LaunchState& state, Access& access, LaneMask mask);
  void access_global(LaunchState& state, Access& access, LaneMask mask);
  void access_window(LaunchState& state, Access& access, Space space, const U32* addresses);
  Region& find_region(const LaunchState& state, const Access& access, int lane, Address address);
  void track(LaunchState& state, const Access& access, Region& region, Address origin);
  void check_written(LaunchState& state, const Access& access, const Region& region, Address origin,
                     bool dense) const;

  AddressSpace& global_;
  SharedMemory shared_;
  std::array<Region*, 64> recent_{};  // by address
  std::vector<Region*> touched_;
};

}  // namespace lockstep::ptx
