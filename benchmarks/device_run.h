#pragma once

#include <chrono>
#include <vector>

#include "executors/backend.h"
#include "executors/cuda/device.h"

namespace lockstep {

// Runs of one executable whose inputs and outputs all stay in the memory of GPU 0.
class DeviceRun {
 public:
  // Of `outputs`, only the names, types and shapes matter.
  DeviceRun(const Bindings& inputs, const Bindings& outputs);

  void run(const Executable& executable) { executable.run(context_); }
  // Spoils the outputs first, so that an element which is never written cannot be right.
  Bindings run_and_download(const Executable& executable);
  // Of the inputs and outputs together: the least that a run can move.
  std::size_t bytes() const { return bytes_; }

 private:
  DeviceTensor upload(const Tensor& tensor);

  cuda::Device device_;
  std::vector<cuda::DeviceBuffer> buffers_;
  Context context_;
  std::size_t bytes_ = 0;
};

// Each tensor so many times over, along its first axis.
Bindings repeat_rows(const Bindings& tensors, std::int64_t repeats);
// The inverse, with a part left out where it equals the one before it.
std::vector<Bindings> distinct_parts(const Bindings& tensors, std::int64_t repeats);

// How long this thread has spent in cuStreamSynchronize. The rest of a run is host time.
std::chrono::nanoseconds time_waited_for_device();

}  // namespace lockstep
