#pragma once

#include "executors/plan/builder.h"
#include "program/program.h"

namespace lockstep::plan {

// Gives every Scan the form of a counted Loop, between helper nodes that slice and stack.
void rewrite_scans(Graph& graph);

bool is_scan_helper(const Node& node);
Values lower_scan_helper(Builder& builder, const Node& node, const Values& operands);

// Where one of many runs of `size` elements, which lie end to end, starts.
Value start_of_slot(Value slot, std::int64_t size);

}  // namespace lockstep::plan
