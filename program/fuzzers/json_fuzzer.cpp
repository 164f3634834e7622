#include "program/fuzzers/survive.h"
#include "program/json_format.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return lockstep::survive(data, size,
                           [](std::string_view bytes) { print_case(lockstep::parse_case(bytes)); });
}
