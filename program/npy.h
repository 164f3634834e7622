#pragma once

#include <string>
#include <string_view>

#include "program/tensor.h"

namespace lockstep {

// NumPy's .npy format, in either byte order and either memory order. NumPy has no bf16: it is
// written as "<V2", as ml_dtypes does. Throws InputError or Unsupported.
Tensor parse_npy(std::string_view bytes);
std::string encode_npy(const Tensor& tensor);

Tensor read_npy(const std::string& path);
// Atomic.
void write_npy(const std::string& path, const Tensor& tensor);

// "NAME.npy", with '/', '%' and control characters written as %XX so that it stays in its folder.
std::string npy_file_name(std::string_view name);

}  // namespace lockstep
