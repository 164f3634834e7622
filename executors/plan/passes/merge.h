#pragma once

#include "executors/flags.h"
#include "executors/plan/plan.h"

namespace lockstep::plan {

// Joins kernels of one list that cover the same points into kernels with several stores.
// In a loop's body every launch counts, so small unrelated kernels are joined there too.
void merge_kernels(Steps& steps, bool in_loop, const Flags& flags);

}  // namespace lockstep::plan
