#pragma once

#include <vector>

#include "executors/plan/plan.h"

namespace lockstep::cpu {

// Cuts a large kernel at the seams of its concatenations, so that each point computes only the
// part that it belongs to, and before the last rows that are too few to interleave. Together, in
// any order, the pieces do what the kernel does.
std::vector<plan::Kernel> cut_at_seams(plan::Kernel kernel);

}  // namespace lockstep::cpu
