#pragma once

#include <cstddef>
#include <vector>

#include "executors/cuda/cublas.h"
#include "executors/cuda/loaded_plan.h"

namespace lockstep::cuda {

// Launches segments task by task. Independent tasks go to side streams, which start from the main
// one and join it again.
class TaskStreams {
 public:
  // `cublas` may be null if the schedule has no Gemm.
  TaskStreams(const LoadedPlan& plan, CUstream main, const Cublas* cublas)
      : plan_(plan), driver_(plan.device->driver()), main_(main), cublas_(cublas) {}
  ~TaskStreams();

  void launch(Segment segment, const Addresses& addresses);

 private:
  // Lane 0 is the main stream.
  std::vector<std::size_t> assign_lanes(Segment segment) const;
  CUstream stream_of(std::size_t lane) const { return lane == 0 ? main_ : sides_[lane - 1].get(); }
  // An event for what the lane holds so far. It is good until the next segment.
  CUevent mark(std::size_t lane);
  void enqueue(const Task& task, const Addresses& addresses, CUstream stream) const;

  const LoadedPlan& plan_;
  const Driver& driver_;
  CUstream main_;
  const Cublas* cublas_;
  std::vector<Stream> sides_;
  std::vector<Event> events_;
  std::size_t events_used_ = 0;
};

}  // namespace lockstep::cuda
