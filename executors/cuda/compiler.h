#pragma once

#include <atomic>
#include <string>

#include "executors/cuda/cuda_backend.h"
#include "executors/cuda/device.h"
#include "executors/cuda/kernel_cache.h"
#include "executors/cuda/nvrtc.h"

namespace lockstep::cuda {

// Turns CUDA C++ into modules on one device. Thread-safe.
class Compiler {
 public:
  Compiler(const Device& device, const CudaOptions& options);

  // The SM that code is compiled for.
  int sm() const { return sm_; }
  std::string image(const Source& source, ImageKind kind);
  // Needs the context to be current.
  Module load(const Source& source);

 private:
  const Device& device_;
  const Nvrtc& nvrtc_;
  int sm_;
  KernelCache cache_;
  // PTX until the driver turns out to be older than NVRTC.
  std::atomic<ImageKind> kind_ = ImageKind::Ptx;
};

CUfunction find_kernel(const Device& device, const Module& module, const char* name);

}  // namespace lockstep::cuda
