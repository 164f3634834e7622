#pragma once

#include "executors/plan/passes/fuse.h"
#include "executors/plan/plan.h"

namespace lockstep::plan {

// Writes out the steps that fusion decided on. Every loop body ends with one copy for each carried
// value that changes. Memory and dependencies are not yet assigned.
Plan emit_plan(const PrimitiveGraph& graph, const Fusion& fusion);

}  // namespace lockstep::plan
