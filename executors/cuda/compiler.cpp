#include "executors/cuda/compiler.h"

#include <fmt/core.h>

#include <array>

namespace lockstep::cuda {
namespace {

constexpr std::size_t kLogBytes = 4096;

CUresult try_load(const Driver& driver, const std::string& image, CUmodule* module,
                  std::string& log) {
  log.assign(kLogBytes + 1, '\0');
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(kLogBytes)};
  const CUresult result = driver.module_load_data_ex.unchecked(
      module, image.c_str(), options.size(), options.data(), values.data());
  log.resize(log.find('\0'));
  return result;
}

}  // namespace

Compiler::Compiler(const Device& device, const CudaOptions& options)
    : device_(device),
      nvrtc_(Nvrtc::get()),
      sm_(nvrtc_.target_for(device.sm())),
      cache_(options.kernel_cache.empty() ? default_kernel_cache() : options.kernel_cache,
             options.on_cache_entry, {}) {}

std::string Compiler::image(const Source& source, ImageKind kind) {
  std::string recipe = nvrtc_.version();
  for (const std::string& option : nvrtc_.options(sm_, kind, source.effort)) recipe += " " + option;
  return cache_.get(recipe + "\n" + source.text, [&] { return nvrtc_.compile(source, sm_, kind); });
}

Module Compiler::load(const Source& source) {
  return {device_, [&](CUmodule* module) {
            const Driver& driver = device_.driver();
            const ImageKind kind = kind_;
            std::string log;
            CUresult result = try_load(driver, image(source, kind), module, log);
            // A driver runs machine code from any toolkit of its major version, but no newer PTX.
            if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION && kind == ImageKind::Ptx) {
              result = try_load(driver, image(source, ImageKind::Cubin), module, log);
              if (result == CUDA_SUCCESS) kind_ = ImageKind::Cubin;
              log += fmt::format(
                  " The driver is older than NVRTC {}: update it, or use the NVRTC "
                  "of the driver's CUDA version.",
                  nvrtc_.version());
            }
            driver.module_load_data_ex.check(result, "The compiled kernels did not load: " + log);
          }};
}

CUfunction find_kernel(const Device& device, const Module& module, const char* name) {
  CUfunction function = nullptr;
  device.driver().module_get_function(&function, module.get(), name);
  return function;
}

}  // namespace lockstep::cuda
