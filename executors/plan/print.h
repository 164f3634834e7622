#pragma once

#include <string>

#include "executors/plan/plan.h"

namespace lockstep::plan {

// One line for each step, indented by `depth`, with bodies indented further.
std::string outline_plan(const Plan& plan, int depth);

// A Graphviz cluster of the steps and their dependencies. `name` keeps its nodes apart from
// others'.
std::string draw_plan(const Plan& plan, const std::string& name, const std::string& title);

// The bytes of the arena, the inputs, the outputs and the constants.
std::size_t peak_bytes(const Plan& plan);

std::size_t count_kernels(const Steps& steps);

}  // namespace lockstep::plan
