#pragma once

#include <cstddef>
#include <string>
#include <utility>

#include "executors/cuda/driver.h"

namespace lockstep::cuda {

// One GPU and its primary context, in which a caller's own memory lies too.
class Device {
 public:
  Device(const std::string& driver_library, int ordinal);
  ~Device();

  const Driver& driver() const { return driver_; }
  CUcontext context() const { return context_; }
  int sm() const { return sm_; }
  // 12040 for 12.4.
  int driver_version() const { return driver_version_; }

 private:
  Driver driver_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  int sm_ = 0;
  int driver_version_ = 0;
};

// Makes the device's context current for a scope. If that fails, so does the next call, which is
// where it is reported.
class CurrentContext {
 public:
  explicit CurrentContext(const Device& device)
      : driver_(device.driver()),
        is_pushed_(driver_.ctx_push_current.unchecked(device.context()) == CUDA_SUCCESS) {}
  ~CurrentContext() {
    CUcontext popped = nullptr;
    if (is_pushed_) driver_.ctx_pop_current.unchecked(&popped);
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;

 private:
  const Driver& driver_;
  bool is_pushed_;
};

// Owns a handle, which the device must outlive. Any thread may release it.
template <typename Handle, auto Driver::*kRelease>
class Owned {
 public:
  Owned() = default;
  // `create(&handle)` makes it or throws.
  template <typename Create>
  Owned(const Device& device, const Create& create) : device_(&device) {
    create(&handle_);
  }
  Owned(Owned&& other) noexcept
      : device_(other.device_), handle_(std::exchange(other.handle_, Handle{})) {}
  Owned& operator=(Owned other) noexcept {
    std::swap(device_, other.device_);
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (!*this) return;
    const CurrentContext current(*device_);
    (device_->driver().*kRelease).unchecked(handle_);
  }

  explicit operator bool() const { return handle_ != Handle{}; }
  Handle get() const { return handle_; }

 private:
  const Device* device_ = nullptr;
  Handle handle_{};
};

using DeviceBuffer = Owned<CUdeviceptr, &Driver::mem_free>;
using PinnedBuffer = Owned<void*, &Driver::mem_free_host>;
using Module = Owned<CUmodule, &Driver::module_unload>;
using Stream = Owned<CUstream, &Driver::stream_destroy>;
using Event = Owned<CUevent, &Driver::event_destroy>;
using Graph = Owned<CUgraph, &Driver::graph_destroy>;
using GraphExec = Owned<CUgraphExec, &Driver::graph_exec_destroy>;

// These need the context to be current.

// Nothing for zero bytes, which the driver refuses.
DeviceBuffer allocate(const Device& device, std::size_t bytes);
// Such a stream waits for the default stream, where a caller may have filled its bindings.
Stream make_stream(const Device& device, unsigned flags = CU_STREAM_DEFAULT);
// Complete on return.
void copy_to_device(const Device& device, CUdeviceptr to, const void* from, std::size_t bytes);

}  // namespace lockstep::cuda
