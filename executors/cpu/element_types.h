#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>

#include "program/dtype.h"

namespace lockstep::cpu {

// Calls visit(T{}) with the unsigned type of this many bytes.
template <typename Visit>
decltype(auto) with_width(std::size_t bytes, const Visit& visit) {
  switch (bytes) {
    case 1:
      return visit(std::uint8_t{});
    case 2:
      return visit(std::uint16_t{});
    case 4:
      return visit(std::uint32_t{});
    default:
      return visit(std::uint64_t{});
  }
}

// Calls visit(T{}) with the C++ type of the elements. A bool is a byte.
template <typename Visit>
decltype(auto) with_number_type(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::I8:
      return visit(std::int8_t{});
    case DType::I16:
      return visit(std::int16_t{});
    case DType::I32:
      return visit(std::int32_t{});
    case DType::I64:
      return visit(std::int64_t{});
    case DType::F32:
      return visit(float{});
    case DType::F64:
      return visit(double{});
    case DType::F16:
    case DType::BF16:
      throw std::logic_error("f16 and bf16 are computed in f32");
    default:
      return with_width(size_of(dtype), visit);
  }
}

}  // namespace lockstep::cpu
