#pragma once

#include <functional>
#include <memory>
#include <string>

#include "executors/backend.h"

namespace lockstep {

struct CudaOptions {
  std::string driver_library = "libcuda.so.1";
  int ordinal = 0;
  // Compiled kernels are kept here. Empty means default_kernel_cache().
  std::string kernel_cache;
  std::function<void(const std::string&)> on_cache_entry;
};

// $LOCKSTEP_CACHE_DIR, or lockstep/kernels under $XDG_CACHE_HOME or ~/.cache.
std::string default_kernel_cache();

// Throws BackendError, with the remedy, if the driver or NVRTC cannot be used.
std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options = {});

}  // namespace lockstep
