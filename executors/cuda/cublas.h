#pragma once

#include "executors/cuda/gemm.h"
#include "executors/cuda/loaded_plan.h"

namespace lockstep::cuda {

// A cuBLAS handle, for one thread at a time. Everything here needs the context to be current.
class Cublas {
 public:
  // cuBLAS opens the system's driver by itself, so it can only work in a context of that driver.
  static bool shares_context(const Device& device);
  static bool initializes();

  Cublas();
  ~Cublas();
  Cublas(const Cublas&) = delete;
  Cublas& operator=(const Cublas&) = delete;

  void enqueue(const Gemm& gemm, const Schedule& schedule, const Addresses& addresses,
               CUstream stream) const;

 private:
  void* handle_ = nullptr;
};

}  // namespace lockstep::cuda
