#pragma once

#include <functional>
#include <string>

#include "program/case.h"

namespace lockstep {

// Runs a program and gives its outputs.
using Evaluator = std::function<Bindings(const Program&, const Bindings&)>;

// Writes the one case at `from` as JSON or ONNX, by the ending of `to`. Generated inputs stay
// generated. ONNX's checker wants each output's rank, so `evaluate` finds those not declared; if it
// is empty or refuses the program they are left open, which runtimes accept.
void convert_case(const std::string& from, const std::string& to, const Evaluator& evaluate = {});

// Declares the rank of each output of which the case says nothing, as it is in `outputs`.
void declare_output_ranks(Case& test_case, const Bindings& outputs);

}  // namespace lockstep
