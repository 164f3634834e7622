#pragma once

#include "executors/flags.h"
#include "executors/plan/plan.h"
#include "executors/plan/primitive.h"

namespace lockstep::plan {

// Every pass from fusion on, in order.
Plan make_plan(const PrimitiveGraph& graph, const Flags& flags);

}  // namespace lockstep::plan
