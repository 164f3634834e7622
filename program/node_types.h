#pragma once

#include "program/program.h"

namespace lockstep {

// The steps of validate() that concern one node. They throw with the cause alone.

// Sets `schema` and `version`, and checks the operand counts and attributes.
void resolve_operator(Node& node, int opset);
// Checks `input_types`, and gives the types that the node's graphs take.
std::vector<DType> check_input_types(const Node& node);
// Sets `output_types`. The node's graphs have been validated.
void infer_output_types(Node& node);

}  // namespace lockstep
