#pragma once

#include "executors/plan/plan.h"

namespace lockstep::plan {

// Whether one of the two writes a buffer that the other touches.
bool conflict(const Footprint& a, const Footprint& b);

// Sets Step::after from the bytes that steps touch, so memory must have been assigned.
void order_steps(Plan& plan);

}  // namespace lockstep::plan
