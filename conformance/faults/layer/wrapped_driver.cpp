#include "conformance/faults/layer/wrapped_driver.h"

#include <dlfcn.h>

#include <stdexcept>
#include <tuple>

namespace lockstep::faults {

WrappedDriver::WrappedDriver(const std::string& library)
    : library_(dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (library_ == nullptr) {
    throw std::runtime_error(std::string("cannot load the driver: ") + dlerror());
  }
  for (const abi::Symbol& symbol : abi::all_symbols())
    functions_.push_back(find(symbol.name.data()));
}

void* WrappedDriver::find(const char* symbol) const { return dlsym(library_, symbol); }

CUresult WrappedDriver::invoke(void* function, const abi::Words& words) {
  if (function == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
  return std::apply(reinterpret_cast<CUresult (*)(Word, ...)>(function), words);
}

bool is_instantiation(Api api) {
  return api == Api::kGraphInstantiate || api == Api::kGraphInstantiateWithFlags ||
         api == Api::kGraphInstantiateWithParams;
}

bool is_kernel_launch(Api api) {
  return api == Api::kLaunchKernel || api == Api::kLaunchKernelEx ||
         api == Api::kLaunchCooperativeKernel;
}

CUstream stream_of(const Call& call) {
  switch (call.api()) {
    case Api::kLaunchKernel:
    case Api::kLaunchCooperativeKernel:
      return call.argument<CUstream>(8);
    case Api::kLaunchKernelEx:
      return call.argument<const CUlaunchConfig*>(0)->hStream;
    case Api::kMemcpyHtoDAsync:
    case Api::kMemcpyDtoHAsync:
      return call.argument<CUstream>(3);
    default:
      return nullptr;
  }
}

Transfer transfer_of(Api api) {
  if (api == Api::kMemcpyHtoD || api == Api::kMemcpyHtoDAsync) return Transfer::kUpload;
  if (api == Api::kMemcpyDtoH || api == Api::kMemcpyDtoHAsync) return Transfer::kDownload;
  return Transfer::kNone;
}

}  // namespace lockstep::faults
