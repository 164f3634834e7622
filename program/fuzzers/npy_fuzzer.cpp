#include "program/fuzzers/survive.h"
#include "program/npy.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return lockstep::survive(data, size,
                           [](std::string_view bytes) { encode_npy(lockstep::parse_npy(bytes)); });
}
