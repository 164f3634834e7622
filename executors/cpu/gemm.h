#pragma once

#include <cstddef>
#include <cstdint>

#include "program/dtype.h"

namespace lockstep::cpu {

struct Matrix {
  const void* data = nullptr;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
};

// out[m, n], dense, = left[m, k] by right[k, n].
struct GemmProblem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Matrix left;
  Matrix right;
  // From Gemm::pack, for a right operand that never changes.
  const void* packed_right = nullptr;
  void* out = nullptr;
  void* workspace = nullptr;
};

inline constexpr std::size_t kGemmWorkspaceBytes = 512 << 10;

struct Gemm {
  void (*multiply)(const GemmProblem& problem) = nullptr;
  // Lays the right operand out in `out`, as k rows of n rounded up to a multiple of `panel_width`.
  // Null where that gains nothing.
  void (*pack)(const GemmProblem& problem) = nullptr;
  std::int64_t panel_width = 1;
};

// For f32, f64 and the 32- and 64-bit integers.
Gemm gemm_for(DType dtype);

}  // namespace lockstep::cpu
