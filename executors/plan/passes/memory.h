#pragma once

#include "executors/plan/plan.h"

namespace lockstep::plan {

// Places scratch buffers in the arena. Two share bytes only if one is finished with before the
// step that first touches the other.
void assign_memory(Plan& plan);

}  // namespace lockstep::plan
