#include "executors/cuda/driver.h"

#include <fmt/core.h>

#include "executors/cuda/shared_library.h"
#include "program/errors.h"

namespace lockstep::cuda {
namespace {

constexpr std::string_view kWithoutDriver =
    "Install an NVIDIA driver for CUDA 12 or later, or use a virtual device such as "
    "virtual:sm_90, or the cpu backend.";

std::string_view remedy_for(CUresult result) {
  switch (result) {
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
      return kWithoutDriver;
    case CUDA_ERROR_OUT_OF_MEMORY:
      return "The device is out of memory: free some, use smaller inputs, or use the cpu backend.";
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_LAUNCH_FAILED:
      return "The device is lost to this process: start a new one to use it again.";
    default:
      return "";
  }
}

}  // namespace

Driver::Driver(const std::string& library) {
  const SharedLibrary opened({library.c_str()});
  if (!opened) {
    throw BackendError(
        fmt::format("cuda: cannot open the CUDA driver: {}. {}", opened.error(), kWithoutDriver));
  }
#define LOCKSTEP_FIND(member, name, Pointer) opened.find(name, (member).unchecked);
  LOCKSTEP_CUDA_CONDITIONAL_SYMBOLS(LOCKSTEP_FIND)
#undef LOCKSTEP_FIND
  const auto require = [&](auto& function) {
    if (opened.find(function.symbol, function.unchecked)) return;
    throw BackendError(fmt::format("cuda: the CUDA driver {} is too old: it lacks {}. {}", library,
                                   function.symbol, kWithoutDriver));
  };
#define LOCKSTEP_REQUIRE(member, name, Pointer) require(member);
  LOCKSTEP_CUDA_CORE_SYMBOLS(LOCKSTEP_REQUIRE)
#undef LOCKSTEP_REQUIRE
}

void Driver::fail(std::string_view symbol, CUresult result, std::string_view detail) const {
  const char* name = nullptr;
  const char* description = nullptr;
  get_error_name.unchecked(result, &name);
  get_error_string.unchecked(result, &description);
  std::string message = fmt::format(
      "cuda: the driver's {} failed with {} ({}).", symbol.substr(0, symbol.find('_')),
      name != nullptr ? name : std::to_string(result), description != nullptr ? description : "?");
  for (const std::string_view more : {detail, remedy_for(result)}) {
    if (!more.empty()) message += fmt::format(" {}", more);
  }
  throw BackendError(message);
}

}  // namespace lockstep::cuda
