#pragma once

#include <string>
#include <string_view>

#include "program/case.h"
#include "program/json_value.h"

namespace lockstep {

// A validated case with its runs as they are written, before complete_runs().
Case parse_written_case(std::string_view json, const std::string& source,
                        const std::string& member);

// "tags", "runs" and "expect_is_rounded": what a case has and an ONNX model has no field for.
void read_details(const JsonView& json, Case& test_case);
std::string print_details(const Case& test_case);

// Adds to Case::output_types. Throws InputError, with the cause alone, for the wrong element type.
void declare_output(Case& test_case, std::size_t index, const TensorType& type);

}  // namespace lockstep
