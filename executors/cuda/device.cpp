#include "executors/cuda/device.h"

#include <fmt/core.h>

#include "program/errors.h"

namespace lockstep::cuda {

Device::Device(const std::string& driver_library, int ordinal) : driver_(driver_library) {
  driver_.init(0);
  driver_.driver_get_version(&driver_version_);
  int count = 0;
  driver_.device_get_count(&count);
  if (ordinal < 0 || ordinal >= count) {
    throw BackendError(fmt::format("cuda: there is no GPU {}: the driver has {}", ordinal, count));
  }
  driver_.device_get(&device_, ordinal);
  int major = 0;
  int minor = 0;
  driver_.device_get_attribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device_);
  driver_.device_get_attribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device_);
  sm_ = 10 * major + minor;
  driver_.device_primary_ctx_retain(&context_, device_);
}

Device::~Device() { driver_.device_primary_ctx_release.unchecked(device_); }

DeviceBuffer allocate(const Device& device, std::size_t bytes) {
  if (bytes == 0) return {};
  return {device, [&](CUdeviceptr* address) {
            const auto& mem_alloc = device.driver().mem_alloc;
            mem_alloc.check(mem_alloc.unchecked(address, bytes),
                            fmt::format("It was asked for {} bytes.", bytes));
          }};
}

Stream make_stream(const Device& device, unsigned flags) {
  return {device, [&](CUstream* stream) { device.driver().stream_create(stream, flags); }};
}

void copy_to_device(const Device& device, CUdeviceptr to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  // From pageable memory, a copy returns once it is staged, which may be before it arrives.
  device.driver().memcpy_htod_async(to, from, bytes, nullptr);
  device.driver().stream_synchronize(nullptr);
}

}  // namespace lockstep::cuda
