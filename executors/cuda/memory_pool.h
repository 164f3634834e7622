#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "executors/cuda/device.h"
#include "program/tensor.h"

namespace lockstep::cuda {

using SharedBuffer = std::shared_ptr<DeviceBuffer>;

// Device memory that outlives a run. What it hands out keeps the pool and the device alive.
// Thread-safe, and needs the context to be current.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  explicit MemoryPool(std::shared_ptr<const Device> device) : device_(std::move(device)) {}

  // Equal contents are uploaded once, for as long as any plan holds them.
  SharedBuffer constant(const Tensor& tensor);
  // Comes back to the pool when released, because cuMemFree waits for the whole device.
  SharedBuffer result(std::size_t bytes);

 private:
  void take_back(std::size_t bytes, DeviceBuffer buffer);

  std::shared_ptr<const Device> device_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<DeviceBuffer>> constants_;
  std::size_t constants_after_sweep_ = 0;
  // Sizes and buffers, the most recently released first.
  std::list<std::pair<std::size_t, DeviceBuffer>> spare_;
  std::size_t spare_bytes_ = 0;
};

}  // namespace lockstep::cuda
