#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "conformance/virtual_gpu/ptx/address_space.h"
#include "conformance/virtual_gpu/ptx/module.h"

namespace lockstep::ptx {

struct Dim3 {
  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::uint32_t z = 1;
};

// Ways to make the machine silently wrong. Each is one bit of a DefectSet.
enum Defect : std::uint32_t {
  kTf32Products = 1U << 0,         // f32 mul and fma round their factors to TF32
  kF16Accumulation = 1U << 1,      // f32 add, fma and mma keep 11 significant bits of their sums
  kFlippedLowBit = 1U << 2,        // thread 0 of block 0 flips bit 0 of what it stores globally
  kSkippedLastBlock = 1U << 3,     // a grid of several blocks leaves out its last
  kTruncatedBf16 = 1U << 4,        // conversions to bf16 round toward zero
  kTruncatedF16 = 1U << 5,         // conversions to f16 round toward zero
  kWrongShuffleLane = 1U << 6,     // shfl by a distance of 1 reads its own lane; redux drops a lane
  kApproximateMath = 1U << 7,      // f32 div, sqrt, rcp and the .approx functions keep 12 bits
  kGridWrap = 1U << 8,             // block indices wrap at 16, as they might at 65,536
  kIndexTruncation = 1U << 9,      // loads wrap 64 KiB into an allocation, as they might at 4 GiB
  kNarrowInt64 = 1U << 10,         // 64-bit integer mul, div and rem keep 32 bits
  kSinglePrecisionF64 = 1U << 11,  // f64 arithmetic keeps 24 significant bits
  kRoundHalfAway = 1U << 12,       // rounding to an integer breaks ties away from zero
  kFlooredDivision = 1U << 13,     // signed div and rem round down, not toward zero
  kLostAtomicUpdate = 1U << 14,    // of a warp's atomic updates to one address, one survives
  kIgnoredNan = 1U << 15,          // no float comparison holds for NaN, and min and max drop it
  kSkippedBarrier = 1U << 16,      // warp 0 does not wait at a block's barriers
};
using DefectSet = std::uint32_t;

struct LaunchOptions {
  // Looks for unwritten reads, races and divergent barriers, counts bank conflicts and records
  // the ranges read and written. Bounds and alignment are checked regardless.
  bool checks = true;
  // Runs the last block first, which exposes code that relies on their order.
  bool reverse_blocks = false;
  DefectSet defects = 0;
  // A block that issues more warp-wide instructions than this is a runaway.
  std::int64_t block_instruction_limit = std::int64_t{1} << 29;
  // cudaGraphSetConditional. Returns false for a handle that this launch may not set.
  std::function<bool(std::uint64_t handle, std::uint32_t value)> set_conditional;
};

// The caller checks the device's limits; a block has 1 to 1,024 threads.
struct Launch {
  Dim3 grid;
  Dim3 block;
  std::size_t dynamic_shared_bytes = 0;
  std::span<const std::byte> parameters;  // Kernel::parameter_bytes of them
};

// Ends a launch. The message names the kernel, block, thread and PTX line.
struct Fault {
  enum class Kind {
    kIllegalAddress,
    kMisalignedAddress,
    kIllegalInstruction,  // a bad indirect call, barrier or conditional handle
    kStackOverflow,
    kAssert,
    kTrap,
    kRunaway,  // past the instruction limit, or deadlocked
  };

  Kind kind;
  std::string message;
};

struct Counters {
  std::int64_t bytes_loaded = 0;  // from global memory
  std::int64_t bytes_stored = 0;
  std::int64_t bytes_in_16_byte_accesses = 0;
  std::int64_t blocks_run = 0;
  std::int64_t thread_instructions = 0;
  std::int64_t bank_conflicts = 0;  // extra passes over shared memory
};

struct LaunchResult {
  std::optional<Fault> fault;
  // What hardware would let pass: at most one for each PTX line, worded like a fault.
  std::vector<std::string> findings;
  Counters counters;
  // The exact global bytes touched, sorted and disjoint. Atomic updates are in `updated` only.
  std::vector<ByteRange> read;
  std::vector<ByteRange> written;
  std::vector<ByteRange> updated;
  DefectSet defects_fired = 0;  // those that changed a value
  std::string printed;          // by printf
};

class Interpreter;

// Runs kernels to completion on the calling thread. Keep one: it reuses its buffers.
class Machine {
 public:
  explicit Machine(AddressSpace& memory);
  ~Machine();

  LaunchResult launch(const LoadedModule& module, const Kernel& kernel, const Launch& launch,
                      const LaunchOptions& options = {});

 private:
  std::unique_ptr<Interpreter> interpreter_;
};

}  // namespace lockstep::ptx
