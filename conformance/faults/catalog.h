#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace lockstep::faults {

// A loud failure that a backend must react to.
struct Fault {
  std::string_view name;
  std::string_view summary;
  // Strikes one call of many, so a check injects it at each call in turn.
  bool strikes_one_call = false;
  // CUDA allows no further work in the process afterwards.
  bool sticky = false;
};

// What the fault layer can do to calls on their way to either driver. Each is one bit.
enum CallDefect : std::uint32_t {
  kDroppedEdge = 1U << 0,
  kStaleInput = 1U << 1,
  kStaleScalar = 1U << 2,
  kStaleOutput = 1U << 3,
  kStalePointer = 1U << 4,
  kStaleShape = 1U << 5,
  kShortCopy = 1U << 6,
  kWarmUpRun = 1U << 7,
  kWorkLeftOut = 1U << 8,
  kSkippedMemset = 1U << 9,
  kEarlySynchronize = 1U << 10,
  kHostLoopStops = 1U << 11,
  kIgnoredWait = 1U << 12,
};

// How a defect is brought about.
struct Mechanism {
  std::uint32_t calls = 0;    // CallDefect bits
  std::uint32_t graph = 0;    // virtual_gpu::GraphDefect bits
  std::uint32_t machine = 0;  // ptx::Defect bits
  // In the PTX of each module, the first group of each match of this POSIX pattern is replaced.
  const char* ptx_pattern = nullptr;
  std::string_view ptx_replacement;
  int min_sm = 0;
  int max_sm = 9999;
};

// A silent wrong behaviour that the suite must notice.
struct Defect {
  std::string_view name;
  std::string_view summary;
  bool needs_virtual_gpu = false;
  Mechanism mechanism;
};

std::span<const Fault> all_faults();
std::span<const Defect> all_defects();

// Each throws std::invalid_argument for an unknown name.
const Fault& fault_named(std::string_view name);
const Defect& defect_named(std::string_view name);

}  // namespace lockstep::faults
