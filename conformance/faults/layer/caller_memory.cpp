#include "conformance/faults/layer/caller_memory.h"

#include <algorithm>
#include <stdexcept>

#include "conformance/virtual_gpu/abi/symbols.h"

namespace lockstep::faults {

template <class Work>
void CallerMemory::in_context(Work work) {
  if (context_ == nullptr) {
    driver_.call("cuInit", 0);
    driver_.call("cuDeviceGet", &device_, ordinal_);
    driver_.call("cuDevicePrimaryCtxRetain", &context_, device_);
  }
  CUresult result = driver_.call("cuCtxPushCurrent_v2", context_);
  if (result == CUDA_SUCCESS) {
    result = work();
    CUcontext popped = nullptr;
    driver_.call("cuCtxPopCurrent_v2", &popped);
  }
  if (result == CUDA_SUCCESS) return;
  const char* name = abi::result_name(result);
  throw std::runtime_error(std::string("cannot use the caller's device memory: ") +
                           (name != nullptr ? name : "unknown error"));
}

CallerMemory::~CallerMemory() {
  if (context_ == nullptr) return;
  driver_.call("cuCtxPushCurrent_v2", context_);
  for (const CUdeviceptr address : allocations_) driver_.call("cuMemFree_v2", address);
  driver_.call("cuCtxPopCurrent_v2", &context_);
  driver_.call("cuDevicePrimaryCtxRelease_v2", device_);
}

CUdeviceptr CallerMemory::upload(std::span<const std::byte> bytes) {
  CUdeviceptr address = 0;
  in_context([&] {
    CUresult result =
        driver_.call("cuMemAlloc_v2", &address, std::max<std::size_t>(bytes.size(), 1));
    if (result != CUDA_SUCCESS) return result;
    allocations_.push_back(address);
    result = driver_.call("cuMemcpyHtoD_v2", address, bytes.data(), bytes.size());
    return result != CUDA_SUCCESS ? result : driver_.call("cuStreamSynchronize", Word{0});
  });
  return address;
}

void CallerMemory::download(CUdeviceptr address, std::span<std::byte> bytes) {
  in_context([&] { return driver_.call("cuMemcpyDtoH_v2", bytes.data(), address, bytes.size()); });
}

}  // namespace lockstep::faults
