#pragma once

#include <string_view>
#include <vector>

#include "executors/plan/builder.h"
#include "program/program.h"

namespace lockstep::plan {

// Why the node cannot be lowered, or "" if it can. Pure. Says nothing of If, Loop and Scan,
// which the stage lowers itself.
std::string unsupported_reason(const Node& node);

// Whether an output's shape depends on the elements of data, as NonZero's does. Pure.
bool has_data_dependent_shape(const Node& node);

// Whether the operator is several primitives, which `decompose=false` keeps as one stock kernel.
bool is_composite(const Node& node);

std::vector<std::string_view> lowered_operators();

// One value for each of the node's outputs; skipped ones may be left out or empty. Throws
// InputError, without the node's place, for operands that do not fit.
Values lower_node(Builder& builder, const Node& node, const Values& operands);

}  // namespace lockstep::plan
