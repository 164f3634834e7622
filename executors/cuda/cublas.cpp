#include "executors/cuda/cublas.h"

#include <fmt/core.h>

#include "executors/cuda/shared_library.h"
#include "program/errors.h"

namespace lockstep::cuda {
namespace {

// From cublas_api.h and library_types.h, which a build does not need to have.
constexpr int kDefaultAlgorithm = -1;
constexpr int kComputeF32 = 68;
constexpr int kComputeF64 = 70;
constexpr int kComputeTf32 = 77;

int data_type(DType dtype) {
  return dtype == DType::F32 ? 0 : dtype == DType::F64 ? 1 : dtype == DType::F16 ? 2 : 14;
}

struct Functions {
  Functions() {
    const SharedLibrary library({"libcublas.so.13", "libcublas.so.12"});
    is_complete = library.find("cublasCreate_v2", create) &&
                  library.find("cublasDestroy_v2", destroy) &&
                  library.find("cublasSetStream_v2", set_stream) &&
                  library.find("cublasSetWorkspace_v2", set_workspace) &&
                  library.find("cublasGemmStridedBatchedEx", gemm) &&
                  library.find("cublasGetStatusString", describe);
  }

  void check(std::string_view call, int status) const {
    if (status == 0) return;
    throw BackendError(fmt::format(
        "cuda: {} failed: {}. Set cublas=false to use generated kernels.", call, describe(status)));
  }

  int (*create)(void** handle) = nullptr;
  int (*destroy)(void* handle) = nullptr;
  int (*set_stream)(void* handle, CUstream stream) = nullptr;
  int (*set_workspace)(void* handle, CUdeviceptr workspace, std::size_t bytes) = nullptr;
  int (*gemm)(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
              const void* alpha, CUdeviceptr a, int a_type, int lda, long long a_stride,
              CUdeviceptr b, int b_type, int ldb, long long b_stride, const void* beta,
              CUdeviceptr c, int c_type, int ldc, long long c_stride, int batches, int compute_type,
              int algorithm) = nullptr;
  const char* (*describe)(int status) = nullptr;
  bool is_complete = false;
};

const Functions& api() {
  static const Functions functions;
  return functions;
}

}  // namespace

bool Cublas::shares_context(const Device& device) {
  PFN_cuCtxGetCurrent_v4000 get_current = nullptr;
  CUcontext current = nullptr;
  return SharedLibrary({"libcuda.so.1"}, RTLD_NOLOAD).find("cuCtxGetCurrent", get_current) &&
         get_current(&current) == CUDA_SUCCESS && current == device.context();
}

bool Cublas::initializes() {
  void* handle = nullptr;
  return api().is_complete && api().create(&handle) == 0 && api().destroy(handle) == 0;
}

Cublas::Cublas() { api().check("cublasCreate", api().create(&handle_)); }

Cublas::~Cublas() { api().destroy(handle_); }

void Cublas::enqueue(const Gemm& gemm, const Schedule& schedule, const Addresses& addresses,
                     CUstream stream) const {
  // Setting the stream resets the workspace, without which cuBLAS would allocate under capture.
  api().check("cublasSetStream", api().set_stream(handle_, stream));
  api().check("cublasSetWorkspace",
              api().set_workspace(handle_, addresses[schedule.gemm_workspace],
                                  schedule.buffers[schedule.gemm_workspace].byte_size()));

  static constexpr float kOneF32 = 1;
  static constexpr double kOneF64 = 1;
  static constexpr double kZeroInEitherType = 0;
  const bool is_f64 = gemm.dtype == DType::F64;
  const auto start = [&](const GemmOperand& operand) {
    return addresses[operand.buffer] +
           static_cast<CUdeviceptr>(operand.offset) * size_of(gemm.dtype);
  };
  const int type = data_type(gemm.dtype);
  api().check("cublasGemmStridedBatchedEx",
              api().gemm(handle_, gemm.a.transposed, gemm.b.transposed, gemm.m, gemm.n, gemm.k,
                         is_f64 ? static_cast<const void*>(&kOneF64) : &kOneF32, start(gemm.a),
                         type, gemm.a.leading_dimension, gemm.a.batch_stride, start(gemm.b), type,
                         gemm.b.leading_dimension, gemm.b.batch_stride, &kZeroInEitherType,
                         addresses[gemm.c], data_type(is_f64 ? DType::F64 : DType::F32), gemm.m,
                         static_cast<long long>(gemm.m) * gemm.n, gemm.batches,
                         is_f64      ? kComputeF64
                         : gemm.tf32 ? kComputeTf32
                                     : kComputeF32,
                         kDefaultAlgorithm));
}

}  // namespace lockstep::cuda
