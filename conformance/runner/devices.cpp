#include "conformance/runner/devices.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "conformance/faults/device.h"
#include "executors/cuda/cuda_backend.h"
#include "program/errors.h"
#include "program/tensor_type.h"
#include "reports/text.h"

namespace lockstep::runner {
namespace {

using reports::DeviceInfo;
using reports::DeviceKind;

const std::vector<int>& supported_sms() {
  try {
    static const std::vector<int> sms = nvrtc_supported_sms();
    return sms;
  } catch (const BackendError& error) {
    throw InputError(
        fmt::format("cuda: {}\nWithout it, use --backend reference --backend cpu.", error.what()));
  }
}

bool compiles_for(int sm) {
  return std::binary_search(supported_sms().begin(), supported_sms().end(), sm);
}

DeviceInfo virtual_device(int sm) {
  return {.name = faults::Device{.sm = sm}.name(), .kind = DeviceKind::Virtual, .sm = sm};
}

// Any library can be named libcuda.so.1. NVIDIA's reaches its GPU through one of these files: on
// Linux, under WSL and on Jetson.
DeviceKind kind_of(const faults::RealGpu& gpu) {
  constexpr std::array kDeviceFiles = {"/dev/nvidiactl", "/dev/dxg", "/dev/nvmap"};
  const auto exists = [](const char* path) { return access(path, F_OK) == 0; };
  const bool is_real = std::any_of(kDeviceFiles.begin(), kDeviceFiles.end(), exists) &&
                       !gpu.model.starts_with("Lockstep");
  return is_real ? DeviceKind::Hardware : DeviceKind::Imitated;
}

const std::vector<DeviceInfo>& real_devices() {
  static const std::vector<DeviceInfo> devices = [] {
    std::vector<DeviceInfo> found;
    for (const faults::RealGpu& gpu : faults::real_gpus()) {
      found.push_back({gpu.device.name(), kind_of(gpu), gpu.sm, gpu.model, gpu.driver_version});
    }
    return found;
  }();
  return devices;
}

std::vector<DeviceInfo> with_real_devices(const std::vector<int>& virtual_sms) {
  std::vector<DeviceInfo> devices;
  for (const int sm : virtual_sms) {
    if (compiles_for(sm)) devices.push_back(virtual_device(sm));
  }
  devices.insert(devices.end(), real_devices().begin(), real_devices().end());
  return devices;
}

DeviceInfo real_device(const faults::Device& device) {
  if (device.ordinal >= std::ssize(real_devices())) {
    throw InputError(fmt::format(
        "--device: there is no {}: found {}. A virtual device, such as virtual:sm_90, needs none",
        device.name(), reports::counted(std::ssize(real_devices()), "real GPU")));
  }
  DeviceInfo info = real_devices()[device.ordinal];
  if (!device.sm) return info;
  if (*device.sm > info.sm) {
    throw InputError(
        fmt::format("--device: {} is sm_{}, and can report only a lower SM", info.name, info.sm));
  }
  info.name = device.name();
  if (info.kind == DeviceKind::Hardware) info.kind = DeviceKind::Lowered;
  info.sm = *device.sm;
  return info;
}

template <typename Entry>
const Entry& find_named(std::span<const Entry> entries, const std::string& name,
                        std::string_view kind) {
  std::vector<std::string> names;
  for (const Entry& entry : entries) {
    if (entry.name == name) return entry;
    names.emplace_back(entry.name);
  }
  throw InputError(fmt::format("--{0}: unknown {0} '{1}'{2}; see `lockstep list {0}s`", kind, name,
                               suggest_among(name, names)));
}

}  // namespace

std::vector<DeviceInfo> default_devices() {
  std::vector<int> sms;
  for (const faults::Device& device : faults::default_virtual_devices()) sms.push_back(*device.sm);
  return with_real_devices(sms);
}

std::vector<DeviceInfo> all_devices() { return with_real_devices(supported_sms()); }

DeviceInfo default_device() {
  return real_devices().empty() ? find_device("virtual:sm_90") : real_devices().front();
}

DeviceInfo find_device(const std::string& name) {
  const std::optional<faults::Device> device = faults::parse_device(name);
  if (!device) {
    std::vector<std::string> names = {"gpu:0"};
    for (const faults::Device& known : faults::default_virtual_devices())
      names.push_back(known.name());
    const std::string near =
        suggest_among(name.starts_with("sm") ? "virtual:" + name : name, names);
    throw InputError(fmt::format(
        "--device: unknown device '{}'{}; a device is virtual:sm_80, gpu:0 or gpu:0:sm_80", name,
        near));
  }
  if (device->sm && !compiles_for(*device->sm)) {
    throw InputError(
        fmt::format("--device: {}: NVRTC {} cannot compile for sm_{}; see `lockstep list devices`",
                    name, nvrtc_version(), *device->sm));
  }
  return device->is_virtual ? virtual_device(*device->sm) : real_device(*device);
}

const faults::Fault& find_fault(const std::string& name) {
  return find_named(faults::all_faults(), name, "fault");
}

const faults::Defect& find_defect(const std::string& name) {
  return find_named(faults::all_defects(), name, "defect");
}

}  // namespace lockstep::runner
