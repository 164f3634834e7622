#pragma once

#include <memory>

#include "executors/cuda/loaded_plan.h"
#include "executors/plan/engine.h"

namespace lockstep::cuda {

// Runs the plan for any number of threads. Each concurrent run has its own memory and graphs, which
// are kept for later runs.
std::unique_ptr<plan::CompiledPlan> make_runner(LoadedPlan plan);

}  // namespace lockstep::cuda
