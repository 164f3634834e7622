#pragma once

#include <string>
#include <string_view>

#include "executors/cuda/driver_symbols.h"

namespace lockstep::cuda {

// The CUDA driver API, from whichever library was named. Calling a member throws BackendError if
// the driver fails; `unchecked` gives the result instead.
class Driver {
 public:
  template <typename Pointer>
  struct Function;
  template <typename... Parameters>
  struct Function<CUresult (*)(Parameters...)> {
    void operator()(Parameters... arguments) const { check(unchecked(arguments...)); }
    void check(CUresult result, std::string_view detail = "") const {
      if (result != CUDA_SUCCESS) driver->fail(symbol, result, detail);
    }

    const Driver* driver;
    const char* symbol;
    CUresult (*unchecked)(Parameters...) = nullptr;
  };

  explicit Driver(const std::string& library);
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

#define LOCKSTEP_DECLARE(member, symbol, Pointer) Function<Pointer> member{this, symbol};
  LOCKSTEP_CUDA_SYMBOLS(LOCKSTEP_DECLARE)
#undef LOCKSTEP_DECLARE

 private:
  [[noreturn]] void fail(std::string_view symbol, CUresult result, std::string_view detail) const;
};

}  // namespace lockstep::cuda
