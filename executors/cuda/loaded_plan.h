#pragma once

#include <memory>
#include <string>
#include <vector>

#include "executors/cuda/device.h"
#include "executors/cuda/memory_pool.h"
#include "executors/cuda/schedule.h"

namespace lockstep::cuda {

struct ConditionalKernels {
  Module module;
  CUfunction loop = nullptr;
  CUfunction branch = nullptr;
};

// What every run of a plan shares and none changes.
struct LoadedPlan {
  std::shared_ptr<const Device> device;
  std::shared_ptr<MemoryPool> pool;
  Schedule schedule;
  Module module;
  // By Launch::kernel.
  std::vector<CUfunction> kernels;
  // By buffer, and null for all but constants.
  std::vector<SharedBuffer> constants;
  // Null where the host decides control flow, or there is none.
  std::shared_ptr<const ConditionalKernels> conditionals;
  // Why the host decides it, if it does.
  std::string notice;
  bool as_graph = true;
  bool overlaps = true;
};

// By buffer.
using Addresses = std::vector<CUdeviceptr>;

// A launch as the driver takes it. Every parameter of every kernel has 64 bits.
class KernelCall {
 public:
  KernelCall(CUfunction function, std::vector<std::uint64_t> arguments)
      : function_(function), arguments_(std::move(arguments)) {}
  KernelCall(const LoadedPlan& plan, const Launch& launch, const Addresses& addresses,
             CUgraphConditionalHandle loop = 0);

  // Points into this object.
  CUDA_KERNEL_NODE_PARAMS parameters();

 private:
  CUfunction function_;
  unsigned blocks_ = 1;
  unsigned threads_ = 1;
  std::vector<std::uint64_t> arguments_;
  std::vector<void*> pointers_;
};

}  // namespace lockstep::cuda
