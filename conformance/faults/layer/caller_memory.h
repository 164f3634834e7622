#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "conformance/faults/layer/wrapped_driver.h"

namespace lockstep::faults {

// Device memory for whoever calls the client. It comes straight from the wrapped driver, so it is
// not counted and no fault strikes it. Both functions throw std::runtime_error.
class CallerMemory {
 public:
  CallerMemory(const WrappedDriver& driver, int ordinal) : driver_(driver), ordinal_(ordinal) {}
  ~CallerMemory();
  CallerMemory(const CallerMemory&) = delete;
  CallerMemory& operator=(const CallerMemory&) = delete;

  CUdeviceptr upload(std::span<const std::byte> bytes);
  void download(CUdeviceptr address, std::span<std::byte> bytes);

 private:
  template <class Work>
  void in_context(Work work);

  const WrappedDriver& driver_;
  int ordinal_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::vector<CUdeviceptr> allocations_;
};

}  // namespace lockstep::faults
