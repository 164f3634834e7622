#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace lockstep {

enum class DType : std::uint8_t { Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

inline constexpr std::array kAllDTypes = {
    DType::Bool, DType::I8,  DType::I16, DType::I32,  DType::I64, DType::U8, DType::U16,
    DType::U32,  DType::U64, DType::F16, DType::BF16, DType::F32, DType::F64};

constexpr bool is_float(DType type) { return type >= DType::F16; }
constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool is_signed_integer(DType type) { return type >= DType::I8 && type <= DType::I64; }
constexpr bool is_unsigned_integer(DType type) { return type >= DType::U8 && type <= DType::U64; }
constexpr bool is_integer(DType type) { return type >= DType::I8 && type <= DType::U64; }

constexpr std::size_t size_of(DType type) {
  constexpr std::array<std::uint8_t, kAllDTypes.size()> kSizes = {1, 1, 2, 4, 8, 1, 2,
                                                                  4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<std::size_t>(type)];
}

std::string_view name_of(DType type);
std::optional<DType> parse_dtype(std::string_view name);

// ONNX's TensorProto.DataType, as in Cast's `to`. Throws Unsupported, naming the type, for others.
DType dtype_from_onnx(std::int64_t code);
int onnx_code(DType type);

}  // namespace lockstep
