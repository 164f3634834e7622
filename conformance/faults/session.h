#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "conformance/faults/device.h"

namespace lockstep::faults {

struct Injection {
  std::string fault;  // empty for none
  // For a fault that strikes one call: which of the eligible calls, from 0.
  int at_call = 0;
  std::vector<std::string> defects;
};

// Exact counts since the session began. Those from `bytes_loaded` on need a virtual GPU.
struct Counters {
  std::int64_t module_loads = 0;
  std::int64_t instantiations = 0;
  std::int64_t graph_launches = 0;
  std::int64_t stream_kernel_launches = 0;
  std::int64_t host_synchronizations = 0;
  std::int64_t allocations = 0;
  std::int64_t peak_device_bytes = 0;
  std::int64_t bytes_to_device = 0;
  std::int64_t bytes_to_host = 0;
  std::int64_t bytes_loaded = 0;  // from global memory, by kernels
  std::int64_t bytes_stored = 0;
  std::int64_t bytes_in_16_byte_accesses = 0;
  // The same, but each launch counts a byte once as read and once as written. 0 under a defect.
  std::int64_t distinct_bytes_moved = 0;
  std::int64_t kernels_run = 0;  // every trip of a conditional node counts
  std::int64_t blocks_run = 0;
  std::int64_t thread_instructions = 0;
  std::int64_t bank_conflicts = 0;
};

// What was seen at the driver API, whatever the client says of itself.
struct Observations {
  Counters counters;
  std::set<std::string> routes;  // `cuda-graph`, `stream`, `conditional-node`
  // A running hash of the names of the calls made, without their arguments.
  std::uint64_t call_digest = 0;
  // These three restart with each injection.
  bool fault_fired = false;
  int eligible_calls = 0;  // that the injected fault could have struck
  std::set<std::string> defects_fired;
  std::vector<std::string> live_resources;  // memory and handles not yet released
  std::vector<std::string> findings;        // of the virtual GPU's sanitizer
  std::vector<std::string> notes;           // why the virtual GPU refused calls
};

class Layer;

// One device behind the fault layer, in this process. One session lives at a time, and each
// starts from a clean virtual device. Throws std::runtime_error if the device cannot be opened.
class Session {
 public:
  explicit Session(const Device& device, const Injection& injection = {});
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // The library to open in place of libcuda.so.1. The session's device is its ordinal 0.
  const std::filesystem::path& driver_library() const;
  int sm() const;

  Observations observe() const;
  // Replaces the injection, keeping the client's handles and the counters.
  void inject(const Injection& injection);

  // Device memory in the primary context, to bind as a client's inputs and outputs. It lasts as
  // long as the session, is not observed, and meets no fault. Both throw std::runtime_error.
  std::uint64_t upload(std::span<const std::byte> bytes);
  void download(std::uint64_t address, std::span<std::byte> bytes);

  // A real driver holds a sticky error, so this process can run no further session.
  bool process_is_spent() const;

 private:
  Layer& layer_;
  int sm_ = 0;
};

}  // namespace lockstep::faults
