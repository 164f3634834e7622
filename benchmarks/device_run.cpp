#include "benchmarks/device_run.h"

#include <algorithm>
#include <string_view>

#include "executors/cuda/cuda_backend.h"
#include "program/errors.h"

namespace lockstep {
namespace {

thread_local std::chrono::nanoseconds waited;
PFN_cuStreamSynchronize_v2000 synchronize = nullptr;

CUresult timed_synchronize(CUstream stream) {
  const auto start = std::chrono::steady_clock::now();
  const CUresult result = synchronize(stream);
  waited += std::chrono::steady_clock::now() - start;
  return result;
}

}  // namespace

// The linker's --wrap sends the executor's lookups here, so the executor needs no hook for timing.
void* real_dlsym(void* library, const char* symbol) asm("__real_dlsym");
void* wrapped_dlsym(void* library, const char* symbol) asm("__wrap_dlsym");
void* wrapped_dlsym(void* library, const char* symbol) {
  void* found = real_dlsym(library, symbol);
  if (found == nullptr || symbol != std::string_view("cuStreamSynchronize")) return found;
  synchronize = reinterpret_cast<decltype(synchronize)>(found);
  return reinterpret_cast<void*>(timed_synchronize);
}

std::chrono::nanoseconds time_waited_for_device() { return waited; }

Bindings repeat_rows(const Bindings& tensors, std::int64_t repeats) {
  if (repeats == 1) return tensors;
  Bindings repeated;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.rank() == 0) throw InputError("--repeat: '" + name + "' has no axis");
    Shape shape = tensor.shape();
    shape[0] *= repeats;
    std::byte* next = (repeated[name] = Tensor::uninitialized(tensor.dtype(), shape)).bytes();
    for (std::int64_t part = 0; part < repeats; ++part)
      next = std::copy_n(tensor.bytes(), tensor.byte_size(), next);
  }
  return repeated;
}

std::vector<Bindings> distinct_parts(const Bindings& tensors, std::int64_t repeats) {
  if (repeats == 1) return {tensors};
  std::vector<Bindings> parts;
  for (std::int64_t index = 0; index < repeats; ++index) {
    Bindings part;
    bool is_new = parts.empty();
    for (const auto& [name, whole] : tensors) {
      Shape shape = whole.shape();
      shape[0] /= repeats;
      Tensor& rows = part[name] = Tensor::uninitialized(whole.dtype(), shape);
      std::copy_n(whole.bytes() + index * rows.byte_size(), rows.byte_size(), rows.bytes());
      is_new = is_new || !identical(rows, parts.back().at(name));
    }
    if (is_new) parts.push_back(std::move(part));
  }
  return parts;
}

DeviceRun::DeviceRun(const Bindings& inputs, const Bindings& outputs)
    : device_(CudaOptions().driver_library, CudaOptions().ordinal) {
  const cuda::CurrentContext current(device_);
  for (const auto& [name, tensor] : inputs) context_.bind(name, upload(tensor));
  for (const auto& [name, tensor] : outputs) context_.bind_output(name, upload(tensor));
}

DeviceTensor DeviceRun::upload(const Tensor& tensor) {
  const CUdeviceptr address =
      buffers_.emplace_back(cuda::allocate(device_, tensor.byte_size())).get();
  cuda::copy_to_device(device_, address, tensor.bytes(), tensor.byte_size());
  bytes_ += tensor.byte_size();
  return {tensor.dtype(), tensor.shape(), address};
}

Bindings DeviceRun::run_and_download(const Executable& executable) {
  const cuda::CurrentContext current(device_);
  const cuda::Driver& driver = device_.driver();
  Bindings outputs;
  for (const auto& [name, bound] : context_.device_outputs) {
    const Tensor& tensor = outputs[name] = Tensor::uninitialized(bound.dtype, bound.shape);
    // All ones is NaN in every float type.
    const unsigned char spoiled = bound.dtype == DType::Bool ? 1 : 0xff;
    if (tensor.size() > 0)
      driver.memset_d8_async(bound.address, spoiled, tensor.byte_size(), nullptr);
  }
  driver.stream_synchronize(nullptr);
  run(executable);
  for (auto& [name, tensor] : outputs) {
    const CUdeviceptr address = context_.device_outputs.at(name).address;
    if (tensor.size() > 0) driver.memcpy_dtoh(tensor.bytes(), address, tensor.byte_size());
  }
  return outputs;
}

}  // namespace lockstep
