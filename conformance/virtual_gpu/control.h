#pragma once

// How the fault layer sets up and questions the virtual GPU, beside the driver API.

#include <cstdint>
#include <functional>
#include <string>

namespace lockstep::virtual_gpu {

// Ways to run graphs silently wrong. Each is one bit.
enum GraphDefect : std::uint32_t {
  kExtraTrip = 1U << 0,
  kMissingTrip = 1U << 1,
  kInnerLoopNotRearmed = 1U << 2,
  kStaleCondition = 1U << 3,
  kZeroTripLoopRuns = 1U << 4,
  kEarlyFree = 1U << 5,
};

struct Defects {
  std::uint32_t graph = 0;    // GraphDefect bits
  std::uint32_t machine = 0;  // ptx::Defect bits
};

enum class Message {
  kFinding,  // a bug in the client that hardware might let pass
  kNote,     // why a call was refused
};

struct Settings {
  int sm = 90;
  std::uint64_t seed = 0;  // of the order in which independent work runs
  // Whether to look for races, unwritten reads and the like. Bad addresses always fault.
  bool checks = true;
  Defects defects;
  // Called with the driver's lock held. Messages go to stderr if it is empty.
  std::function<void(Message, const std::string&)> listener;
};

struct Statistics {
  std::int64_t graph_bytes_to_device = 0;  // by memcpy nodes
  std::int64_t graph_bytes_to_host = 0;
  std::int64_t bytes_loaded = 0;
  std::int64_t bytes_stored = 0;
  std::int64_t bytes_in_16_byte_accesses = 0;
  std::int64_t distinct_bytes_moved = 0;
  std::int64_t kernels_run = 0;
  std::int64_t blocks_run = 0;
  std::int64_t thread_instructions = 0;
  std::int64_t bank_conflicts = 0;
  Defects fired;
};

class Control {
 public:
  // Drops all work, memory and handles, leaving a driver that awaits cuInit.
  virtual void reset(Settings settings) = 0;
  virtual void set_defects(Defects defects, bool checks) = 0;
  virtual Statistics statistics() = 0;

 protected:
  ~Control() = default;
};

}  // namespace lockstep::virtual_gpu

extern "C" lockstep::virtual_gpu::Control* lockstep_virtual_gpu_control();
