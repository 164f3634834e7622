#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::faults {

// A device as users name it: `virtual:sm_80`, `gpu:0` or `gpu:0:sm_80`.
struct Device {
  bool is_virtual = true;
  int ordinal = 0;
  // 80 for sm_80. Empty for a real GPU that reports its own.
  std::optional<int> sm;

  std::string name() const;
  bool operator==(const Device&) const = default;
};

std::optional<Device> parse_device(std::string_view name);

// The seven that `check` runs by default.
std::vector<Device> default_virtual_devices();

struct RealGpu {
  Device device;
  int sm = 0;
  std::string model;
  int driver_version = 0;
};

// Empty without a driver. Asks a child process, as a process that called cuInit cannot fork
// workers.
std::vector<RealGpu> real_gpus();

}  // namespace lockstep::faults
