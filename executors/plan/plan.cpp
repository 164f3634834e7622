#include "executors/plan/plan.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "executors/plan/engine.h"
#include "executors/plan/passes/kernel.h"
#include "program/errors.h"

namespace lockstep::plan {

std::int64_t Kernel::rows() const {
  return std::accumulate(domain.begin(), domain.begin() + static_cast<std::ptrdiff_t>(outer_rank),
                         std::int64_t{1}, std::multiplies<>());
}

std::int64_t Kernel::row_length() const {
  return std::accumulate(domain.begin() + static_cast<std::ptrdiff_t>(outer_rank), domain.end(),
                         std::int64_t{1}, std::multiplies<>());
}

Footprint footprint_of(const Step& step) {
  Footprint footprint;
  for_each_buffer(step, [&](BufferId buffer, bool writes) {
    (writes ? footprint.writes : footprint.reads).push_back(buffer);
  });
  for (std::vector<BufferId>* buffers : {&footprint.reads, &footprint.writes}) {
    std::sort(buffers->begin(), buffers->end());
    buffers->erase(std::unique(buffers->begin(), buffers->end()), buffers->end());
  }
  return footprint;
}

Operand Operand::on_host(Tensor tensor) {
  Operand operand{tensor.dtype(), tensor.shape()};
  operand.host = std::move(tensor);
  return operand;
}

void RunState::count_trips(std::int64_t count) {
  trips_ += count;
  if (trips_ > trip_limit_) throw RunawayLoop(trip_limit_);
}

}  // namespace lockstep::plan
