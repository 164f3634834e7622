#pragma once

#include <cstdint>
#include <optional>

#include "executors/plan/plan.h"

namespace lockstep::cuda {

struct GemmOperand {
  plan::BufferId buffer = -1;
  std::int64_t offset = 0;
  bool transposed = false;
  int leading_dimension = 0;
  std::int64_t batch_stride = 0;
};

// A strided batch of products c = op(a) op(b) in BLAS's column-major terms. `c` is dense, and of
// the type that the operands accumulate in.
struct Gemm {
  DType dtype = DType::F32;
  int m = 0;
  int n = 0;
  int k = 0;
  int batches = 1;
  GemmOperand a;
  GemmOperand b;
  plan::BufferId c = -1;
  bool tf32 = false;
};

// The call that leaves the row-major product in `c`, if BLAS can express the type and strides.
std::optional<Gemm> as_gemm(const plan::MatMul& product, DType dtype);

}  // namespace lockstep::cuda
