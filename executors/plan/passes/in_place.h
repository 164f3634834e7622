#pragma once

#include "executors/plan/plan.h"

namespace lockstep::plan {

// Lets a scatter update its operand, and not a copy, where nothing needs the operand afterwards.
void scatter_in_place(Plan& plan);

// Takes the copies of carried values off the end of a loop's body, as emit_plan() left them.
Steps take_carries(Steps& body);

// Makes the body write each carried value in place where nothing still needs the old one, and
// appends the copies that remain.
void carry_in_place(Steps& body, Steps carries);

// Drops stores to scratch buffers that nothing reads, and then buffers that nothing touches.
void drop_unread_buffers(Plan& plan);

}  // namespace lockstep::plan
