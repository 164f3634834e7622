#pragma once

#include <string>

#include "program/json_value.h"
#include "program/tensor.h"

namespace lockstep {

Tensor read_tensor(const JsonView& json);
// Refuses, before anything is allocated, a document whose tensors pass the total memory limit.
void check_declared_memory(const JsonView& json);
// Unlike print_tensor, keeps a NaN's sign and payload, and writes a repeated value once.
std::string print_tensor_exactly(const Tensor& tensor);

}  // namespace lockstep
