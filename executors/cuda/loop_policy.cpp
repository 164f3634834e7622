#include "executors/cuda/loop_policy.h"

#include <fmt/core.h>

#include "executors/cuda/gates.h"
#include "program/errors.h"

namespace lockstep::cuda {
namespace {

constexpr int kFirstDriverWithConditionalNodes = 12040;

LoopPolicy on_host(const std::string& reason) {
  return {
      ControlFlow::Host,
      fmt::format("Loop and If run on the host, which reads each condition from the device: {}.",
                  reason)};
}

}  // namespace

LoopPolicy choose_loop_policy(int sm, const Flags& flags) {
  if (!flags.enabled("graph")) return on_host("graph=false");
  const std::int64_t line = flags.integer(kDeviceLoops.min_sm_flag);
  if (sm < line) return on_host(fmt::format("sm_{} is below device_loops_min_sm={}", sm, line));
  if (!flags.enabled(kDeviceLoops.needs_flag)) return on_host("device_loops=false");

  const bool resident = flags.enabled("resident_loops");
  return {resident ? ControlFlow::Resident : ControlFlow::ConditionalNodes,
          fmt::format("Loop and If run on the device, {}as conditional nodes: sm_{} meets "
                      "device_loops_min_sm={}.",
                      resident ? "inside one kernel where they fit a block and otherwise " : "", sm,
                      line)};
}

void refuse_device_loops(int sm, const std::string& cause) {
  throw BackendError(fmt::format(
      "cuda: cannot run Loop or If on this sm_{} device, because {} Update the NVIDIA driver (CUDA "
      "12.4 or later, and no older than NVRTC), or set device_loops=false to loop on the host, "
      "which "
      "is slower.",
      sm, cause));
}

void require_conditional_nodes(int sm, int driver_version) {
  if (driver_version >= kFirstDriverWithConditionalNodes) return;
  refuse_device_loops(
      sm, fmt::format("the driver is too old for the conditional kernel: it supports CUDA {}.{}.",
                      driver_version / 1000, driver_version % 1000 / 10));
}

}  // namespace lockstep::cuda
