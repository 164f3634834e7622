#include "conformance/faults/device.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <cstdio>

#include "conformance/faults/libraries.h"
#include "executors/cuda/driver_symbols.h"

namespace lockstep::faults {
namespace {

// Takes `prefix` and a number off the front of `text`.
std::optional<int> take_number(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return std::nullopt;
  std::uint16_t number = 0;
  const auto [end, error] = std::from_chars(text.begin() + prefix.size(), text.end(), number);
  if (error != std::errc()) return std::nullopt;
  text = {end, text.end()};
  return number;
}

struct Description {
  int ordinal;
  int major;
  int minor;
  int driver_version;
  char model[256];
};

void describe_gpus(void* library, int output) {
#define LOCKSTEP_RESOLVE(member, symbol, Type) \
  [[maybe_unused]] const auto member = reinterpret_cast<Type>(dlsym(library, symbol));
  LOCKSTEP_CUDA_CORE_SYMBOLS(LOCKSTEP_RESOLVE)
#undef LOCKSTEP_RESOLVE
  int count = 0;
  if (init == nullptr || init(0) != CUDA_SUCCESS || device_get_count(&count) != CUDA_SUCCESS)
    return;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    Description gpu{ordinal};
    CUdevice device = 0;
    if (device_get(&device, ordinal) != CUDA_SUCCESS) continue;
    device_get_attribute(&gpu.major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    device_get_attribute(&gpu.minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    device_get_name(gpu.model, sizeof gpu.model - 1, device);
    driver_get_version(&gpu.driver_version);
    if (write(output, &gpu, sizeof gpu) < 0) return;
  }
}

std::vector<RealGpu> ask_child_for_gpus() {
  const auto library = real_driver_library();
  int ends[2];
  if (!library || pipe2(ends, O_CLOEXEC) != 0) return {};
  void* driver = dlopen(library->c_str(), RTLD_LAZY | RTLD_LOCAL);
  const pid_t child = fork();
  if (child == 0) {
    describe_gpus(driver, ends[1]);
    _exit(0);
  }
  close(ends[1]);
  std::vector<RealGpu> gpus;
  for (Description gpu; TEMP_FAILURE_RETRY(read(ends[0], &gpu, sizeof gpu)) == sizeof gpu;) {
    gpus.push_back(
        {{false, gpu.ordinal}, gpu.major * 10 + gpu.minor, gpu.model, gpu.driver_version});
  }
  close(ends[0]);
  if (child > 0) waitpid(child, nullptr, 0);
  return gpus;
}

}  // namespace

std::string Device::name() const {
  const std::string kind = is_virtual ? "virtual" : fmt::format("gpu:{}", ordinal);
  return sm ? fmt::format("{}:sm_{}", kind, *sm) : kind;
}

std::optional<Device> parse_device(std::string_view name) {
  std::string_view rest = name;
  Device device;
  if (const auto ordinal = take_number(rest, "gpu:")) {
    device = {false, *ordinal, take_number(rest, ":sm_")};
  } else {
    device.sm = take_number(rest, "virtual:sm_");
    if (!device.sm) return std::nullopt;
  }
  const bool sm_is_plausible = !device.sm || (*device.sm >= 50 && *device.sm <= 999);
  if (!sm_is_plausible || device.name() != name) return std::nullopt;
  return device;
}

std::vector<Device> default_virtual_devices() {
  std::vector<Device> devices;
  for (const int sm : {75, 80, 86, 89, 90, 100, 120}) devices.push_back({.sm = sm});
  return devices;
}

std::vector<RealGpu> real_gpus() {
  // Asked once: after this process calls cuInit, a child of it no longer can.
  static const std::vector<RealGpu> gpus = ask_child_for_gpus();
  return gpus;
}

}  // namespace lockstep::faults
