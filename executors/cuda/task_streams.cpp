#include "executors/cuda/task_streams.h"

#include <algorithm>

namespace lockstep::cuda {
namespace {

constexpr std::size_t kMostLanes = 4;

}  // namespace

// After a failure, a side stream may still hold work that the main one never joined.
TaskStreams::~TaskStreams() {
  const CurrentContext current(*plan_.device);
  for (const Stream& side : sides_) driver_.stream_synchronize.unchecked(side.get());
}

// A task follows one that it waits for, if that ended a lane. Otherwise it takes a new lane, or
// the one that has been left alone longest.
std::vector<std::size_t> TaskStreams::assign_lanes(Segment segment) const {
  std::vector<std::size_t> lanes;
  std::vector<std::size_t> last_in_lane;
  for (std::size_t index = segment.begin; index < segment.end; ++index) {
    auto lane = std::ranges::find_first_of(last_in_lane, (*segment.tasks)[index].after);
    if (lane == last_in_lane.end()) {
      lane = last_in_lane.size() < (plan_.overlaps ? kMostLanes : 1)
                 ? last_in_lane.insert(lane, index)
                 : std::ranges::min_element(last_in_lane);
    }
    *lane = index;
    lanes.push_back(static_cast<std::size_t>(lane - last_in_lane.begin()));
  }
  return lanes;
}

CUevent TaskStreams::mark(std::size_t lane) {
  if (events_used_ == events_.size()) {
    events_.emplace_back(*plan_.device, [&](CUevent* event) {
      driver_.event_create(event, CU_EVENT_DISABLE_TIMING);
    });
  }
  CUevent event = events_[events_used_++].get();
  driver_.event_record(event, stream_of(lane));
  return event;
}

void TaskStreams::enqueue(const Task& task, const Addresses& addresses, CUstream stream) const {
  if (const auto* gemm = std::get_if<Gemm>(&task.work)) {
    return cublas_->enqueue(*gemm, plan_.schedule, addresses, stream);
  }
  KernelCall call(plan_, std::get<Launch>(task.work), addresses);
  const CUDA_KERNEL_NODE_PARAMS parameters = call.parameters();
  driver_.launch_kernel(parameters.func, parameters.gridDimX, 1, 1, parameters.blockDimX, 1, 1, 0,
                        stream, parameters.kernelParams, nullptr);
}

void TaskStreams::launch(Segment segment, const Addresses& addresses) {
  const std::vector<std::size_t> lanes = assign_lanes(segment);
  const std::size_t side_count = std::ranges::max(lanes);
  const auto crosses = [&](std::size_t earlier, std::size_t index) {
    return earlier >= segment.begin &&
           lanes[earlier - segment.begin] != lanes[index - segment.begin];
  };
  std::vector<bool> is_awaited(lanes.size());
  for (std::size_t index = segment.begin; index < segment.end; ++index) {
    for (const std::size_t earlier : (*segment.tasks)[index].after) {
      if (crosses(earlier, index)) is_awaited[earlier - segment.begin] = true;
    }
  }

  events_used_ = 0;
  while (sides_.size() < side_count) sides_.push_back(make_stream(*plan_.device));
  CUevent start = side_count > 0 ? mark(0) : nullptr;
  for (std::size_t lane = 1; lane <= side_count; ++lane) {
    driver_.stream_wait_event(stream_of(lane), start, 0);
  }
  std::vector<CUevent> done;
  for (std::size_t index = segment.begin; index < segment.end; ++index) {
    const Task& task = (*segment.tasks)[index];
    const std::size_t lane = lanes[index - segment.begin];
    for (const std::size_t earlier : task.after) {
      if (!crosses(earlier, index)) continue;
      driver_.stream_wait_event(stream_of(lane), done[earlier - segment.begin], 0);
    }
    enqueue(task, addresses, stream_of(lane));
    done.push_back(is_awaited[index - segment.begin] ? mark(lane) : nullptr);
    if (!plan_.overlaps) driver_.stream_synchronize(main_);
  }
  for (std::size_t lane = 1; lane <= side_count; ++lane) {
    driver_.stream_wait_event(main_, mark(lane), 0);
  }
}

}  // namespace lockstep::cuda
