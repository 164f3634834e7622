#include "executors/cuda/loaded_plan.h"

namespace lockstep::cuda {

KernelCall::KernelCall(const LoadedPlan& plan, const Launch& launch, const Addresses& addresses,
                       CUgraphConditionalHandle loop)
    : function_(plan.kernels[launch.kernel]), blocks_(launch.blocks), threads_(launch.threads) {
  for (const auto& [kind, value, is_written] : launch.arguments) {
    const auto number = static_cast<std::uint64_t>(value);
    arguments_.push_back(kind == Argument::Kind::Buffer    ? addresses[number]
                         : kind == Argument::Kind::Integer ? number
                                                           : loop);
  }
}

CUDA_KERNEL_NODE_PARAMS KernelCall::parameters() {
  pointers_.clear();
  for (std::uint64_t& argument : arguments_) pointers_.push_back(&argument);
  return {.func = function_,
          .gridDimX = blocks_,
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = threads_,
          .blockDimY = 1,
          .blockDimZ = 1,
          .kernelParams = pointers_.data()};
}

}  // namespace lockstep::cuda
