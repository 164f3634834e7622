#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "executors/backend.h"

namespace lockstep {

struct CudaOptions {
  std::string driver_library = "libcuda.so.1";
  int ordinal = 0;
  // Compiled kernels are kept here. Empty means default_kernel_cache().
  std::string kernel_cache;
  // Hears of each file of that cache which is read or written.
  std::function<void(const std::string& path)> on_cache_entry;
};

// $LOCKSTEP_CACHE_DIR, or lockstep/kernels under $XDG_CACHE_HOME or ~/.cache. Without any of
// those it is empty, and nothing is kept on disk.
std::string default_kernel_cache();

// These throw BackendError, with the remedy, if the driver or NVRTC cannot be used.

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options = {});
// "13.0"
std::string nvrtc_version();
// In rising order, with 80 for sm_80.
std::vector<int> nvrtc_supported_sms();

}  // namespace lockstep
