#pragma once

#include <memory>

#include "executors/cuda/cuda_backend.h"
#include "executors/plan/engine.h"

namespace lockstep::cuda {

// Throws BackendError, with the remedy, if the driver or NVRTC cannot be used.
std::shared_ptr<const plan::Engine> make_engine(const CudaOptions& options);

}  // namespace lockstep::cuda
