#include "program/fuzzers/survive.h"
#include "program/onnx_format.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return lockstep::survive(data, size, [](std::string_view bytes) {
    encode_onnx(lockstep::parse_onnx(bytes, "model.onnx"));
  });
}
