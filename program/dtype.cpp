#include "program/dtype.h"

#include <fmt/core.h>

#include "program/errors.h"

namespace lockstep {
namespace {

constexpr std::string_view kNames[] = {"bool", "i8",  "i16", "i32",  "i64", "u8", "u16",
                                       "u32",  "u64", "f16", "bf16", "f32", "f64"};
constexpr int kOnnxCodes[] = {9, 3, 5, 6, 7, 2, 4, 12, 13, 10, 16, 1, 11};

struct ForeignType {
  int code;
  std::string_view name;
};
constexpr ForeignType kForeignTypes[] = {{8, "string"},
                                         {14, "complex64"},
                                         {15, "complex128"},
                                         {17, "float8e4m3fn"},
                                         {18, "float8e4m3fnuz"},
                                         {19, "float8e5m2"},
                                         {20, "float8e5m2fnuz"},
                                         {21, "uint4"},
                                         {22, "int4"},
                                         {23, "float4e2m1"},
                                         {24, "float8e8m0"},
                                         {25, "uint2"},
                                         {26, "int2"}};

}  // namespace

std::string_view name_of(DType type) { return kNames[static_cast<std::size_t>(type)]; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (DType type : kAllDTypes) {
    if (name_of(type) == name) return type;
  }
  return std::nullopt;
}

DType dtype_from_onnx(std::int64_t code) {
  for (DType type : kAllDTypes) {
    if (onnx_code(type) == code) return type;
  }
  for (const ForeignType& type : kForeignTypes) {
    if (type.code == code) {
      throw Unsupported(fmt::format("the element type {} is out of scope", type.name));
    }
  }
  if (code <= 0) throw InputError(fmt::format("{} is not the code of an element type", code));
  throw Unsupported(fmt::format("the element type with ONNX code {} is out of scope", code));
}

int onnx_code(DType type) { return kOnnxCodes[static_cast<std::size_t>(type)]; }

}  // namespace lockstep
