#pragma once

#include "executors/flags.h"
#include "executors/plan/costs.h"
#include "executors/plan/plan.h"
#include "executors/plan/primitive.h"

namespace lockstep::plan {

// Every pass from fusion on, in order.
Plan make_plan(const PrimitiveGraph& graph, const Flags& flags, Costs costs = {});

}  // namespace lockstep::plan
