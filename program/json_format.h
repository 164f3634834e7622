#pragma once

#include <string>
#include <string_view>

#include "program/case.h"

namespace lockstep {

// `source` names the text in messages, and its folder is where {"file": ...} tensors are read.
Case parse_case(std::string_view json, const std::string& source = "program");
// Self-contained, and reads back exactly.
std::string print_case(const Case& test_case);

Tensor parse_tensor(std::string_view json);
// {"type": "f32[2]", "data": [0.5, "-inf"]}
std::string print_tensor(const Tensor& tensor);

}  // namespace lockstep
