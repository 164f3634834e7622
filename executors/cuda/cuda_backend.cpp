#include "executors/cuda/cuda_backend.h"

#include <cstdlib>

#include "executors/cpu/cpu_engine.h"
#include "executors/cuda/cuda_engine.h"
#include "executors/cuda/nvrtc.h"

namespace lockstep {

std::string default_kernel_cache() {
  for (const auto& [variable, below] : {std::pair{"LOCKSTEP_CACHE_DIR", ""},
                                        {"XDG_CACHE_HOME", "/lockstep/kernels"},
                                        {"HOME", "/.cache/lockstep/kernels"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return std::string(folder) + below;
  }
  return "";
}

std::unique_ptr<Backend> make_cuda_backend(const CudaOptions& options) {
  return plan::make_planned_backend(cuda::make_engine(options), cpu::make_engine());
}

std::string nvrtc_version() { return cuda::Nvrtc::get().version(); }

std::vector<int> nvrtc_supported_sms() { return cuda::Nvrtc::get().supported_sms(); }

}  // namespace lockstep
