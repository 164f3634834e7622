#pragma once

#include <string>

#include "executors/cuda/schedule.h"
#include "executors/flags.h"

namespace lockstep::cuda {

struct LoopPolicy {
  ControlFlow control_flow = ControlFlow::Host;
  // A sentence for the user: where Loop and If are decided, and why.
  std::string explanation;
};

// For a plan that has control flow. It reads only the flags that can change the answer.
LoopPolicy choose_loop_policy(int sm, const Flags& flags);

// Once the policy has chosen the device, failing to get there is an error and never a silent
// fallback to the slower host loop.
[[noreturn]] void refuse_device_loops(int sm, const std::string& cause);
void require_conditional_nodes(int sm, int driver_version);

}  // namespace lockstep::cuda
