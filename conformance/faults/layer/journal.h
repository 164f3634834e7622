#pragma once

#include <cuda.h>

#include <string>

#include "conformance/virtual_gpu/abi/call.h"

namespace lockstep::faults {

// A file of lines that several threads and processes add to, and that survives their crashes.
class Journal {
 public:
  // Discards everything if the path is empty. Throws std::system_error.
  explicit Journal(const std::string& path);
  ~Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  bool is_open() const { return file_ >= 0; }
  void add(std::string line) const;

 private:
  int file_ = -1;
};

// As in "cuMemAlloc_v2(dptr=0x7ffc0, bytesize=64) = CUDA_SUCCESS".
std::string describe_call(const abi::Call& call, CUresult result);

}  // namespace lockstep::faults
