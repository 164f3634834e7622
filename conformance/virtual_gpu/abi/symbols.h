#pragma once

#include <cuda.h>

#include <optional>
#include <string_view>

#include "conformance/virtual_gpu/abi/call.h"

namespace lockstep::abi {

// What cuGetProcAddress means by a base name, a version and its flags.
struct Resolution {
  CUdriverProcAddressQueryResult status;
  std::size_t index = 0;  // into all_symbols(), on success
};
Resolution resolve(std::string_view base_name, int version, cuuint64_t flags);

// Whether a call is answered before cuInit.
bool works_uninitialized(Api api);
// Whether a call is still answered after a sticky error, as it needs no working context.
bool survives_sticky_error(const Symbol& symbol);
bool is_sticky(CUresult result);

// Null for a value that is no CUresult.
const char* result_name(CUresult result);

}  // namespace lockstep::abi
