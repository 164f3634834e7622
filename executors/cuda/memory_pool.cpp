#include "executors/cuda/memory_pool.h"

#include <algorithm>

#include "executors/cuda/digest.h"

namespace lockstep::cuda {
namespace {

constexpr std::size_t kMostSpareBuffers = 64;
constexpr std::size_t kMostSpareBytes = std::size_t{256} << 20;

}  // namespace

SharedBuffer MemoryPool::constant(const Tensor& tensor) {
  const std::string key = digest_of(tensor.bytes(), tensor.byte_size());
  const std::scoped_lock lock(mutex_);
  if (constants_.size() > 2 * constants_after_sweep_) {
    std::erase_if(constants_, [](const auto& entry) { return entry.second.expired(); });
    constants_after_sweep_ = constants_.size();
  }
  if (SharedBuffer uploaded = constants_[key].lock()) return uploaded;

  SharedBuffer buffer(new DeviceBuffer(allocate(*device_, tensor.byte_size())),
                      [device = device_](const DeviceBuffer* released) { delete released; });
  copy_to_device(*device_, buffer->get(), tensor.bytes(), tensor.byte_size());
  constants_[key] = buffer;
  return buffer;
}

SharedBuffer MemoryPool::result(std::size_t bytes) {
  DeviceBuffer buffer;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(spare_, bytes, &decltype(spare_)::value_type::first);
    if (found != spare_.end()) {
      buffer = std::move(found->second);
      spare_.erase(found);
      spare_bytes_ -= bytes;
    }
  }
  if (!buffer) buffer = allocate(*device_, bytes);
  return {new DeviceBuffer(std::move(buffer)),
          [pool = shared_from_this(), bytes](DeviceBuffer* released) {
            pool->take_back(bytes, std::move(*std::unique_ptr<DeviceBuffer>(released)));
          }};
}

void MemoryPool::take_back(std::size_t bytes, DeviceBuffer buffer) {
  const std::scoped_lock lock(mutex_);
  spare_.emplace_front(bytes, std::move(buffer));
  spare_bytes_ += bytes;
  while (spare_.size() > kMostSpareBuffers || spare_bytes_ > kMostSpareBytes) {
    spare_bytes_ -= spare_.back().first;
    spare_.pop_back();
  }
}

}  // namespace lockstep::cuda
