#include "conformance/virtual_gpu/stream_queues.h"

#include <algorithm>

#include "conformance/virtual_gpu/engine.h"

namespace lockstep::virtual_gpu {
namespace {

// A client that never waits is made to, as a full queue does on hardware.
constexpr std::size_t kMaxPending = 16384;

std::uint64_t count_at(const Clock& clock, std::size_t queue) {
  return queue < clock.size() ? clock[queue] : 0;
}

void advance(Clock& clock, const Clock& other) {
  if (clock.size() < other.size()) clock.resize(other.size());
  for (std::size_t i = 0; i < other.size(); ++i) clock[i] = std::max(clock[i], other[i]);
}

}  // namespace

std::size_t StreamQueues::open() {
  for (std::size_t i = 0; i < queues_.size(); ++i) {
    Queue& queue = queues_[i];
    if (!queue.is_open && has_passed(queue.end)) {
      queue.is_open = true;
      return i;
    }
  }
  const std::size_t index = queues_.size();
  queues_.emplace_back().end.resize(index + 1);
  return index;
}

void StreamQueues::push(std::size_t queue, OperationPtr operation) {
  if (pending_count_ == kMaxPending) wait_for_all();
  Clock& end = queues_[queue].end;
  advance(end, host_);
  ++end[queue];
  queues_[queue].pending.push_back({std::move(operation), end});
  ++pending_count_;
}

void StreamQueues::order_after(std::size_t queue, const Clock& moment) {
  advance(queues_[queue].end, moment);
}

bool StreamQueues::has_passed(const Clock& moment) const {
  for (std::size_t i = 0; i < moment.size(); ++i) {
    if (queues_[i].finished < moment[i]) return false;
  }
  return true;
}

bool StreamQueues::is_ready(std::size_t queue) const {
  const Clock& end = queues_[queue].pending.front().end;
  for (std::size_t i = 0; i < end.size(); ++i) {
    if (i != queue && queues_[i].finished < end[i]) return false;
  }
  return true;
}

bool StreamQueues::has_rival(std::size_t queue, std::uint64_t number) const {
  for (std::size_t i = 0; i < queues_.size(); ++i) {
    const auto& pending = queues_[i].pending;
    if (i != queue && !pending.empty() && count_at(pending.front().end, queue) < number) {
      return true;
    }
  }
  return false;
}

void StreamQueues::wait(const Clock& moment) {
  advance(host_, moment);
  std::vector<std::size_t> ready;
  while (true) {
    ready.clear();
    for (std::size_t i = 0; i < host_.size(); ++i) {
      if (queues_[i].finished < host_[i] && is_ready(i)) ready.push_back(i);
    }
    if (ready.empty()) break;
    run_next(ready[engine_.choose(ready.size())]);
  }
  for (std::size_t i = 0; i < queues_.size(); ++i) {
    auto& history = queues_[i].history;
    while (!history.empty() && !has_rival(i, history.front().number)) history.pop_front();
  }
}

void StreamQueues::wait_for_all() {
  if (pending_count_ == 0) return;
  Clock everything;
  for (const Queue& queue : queues_) advance(everything, queue.end);
  wait(everything);
}

void StreamQueues::run_next(std::size_t queue) {
  const Task task = std::move(queues_[queue].pending.front());
  queues_[queue].pending.pop_front();
  --pending_count_;
  const std::uint64_t number = ++queues_[queue].finished;

  const bool keep = has_rival(queue, number);
  const bool compare = std::any_of(queues_.begin(), queues_.end(), [&](const Queue& other) {
    return &other != &queues_[queue] && !other.history.empty();
  });
  if (!engine_.settings().checks || (!keep && !compare)) {
    return engine_.run(*task.operation, nullptr);
  }
  std::vector<Footprint> footprints;
  engine_.run(*task.operation, &footprints);
  check_order(queue, task.end, footprints);
  if (keep) queues_[queue].history.push_back({number, std::move(footprints)});
}

void StreamQueues::check_order(std::size_t queue, const Clock& end,
                               const std::vector<Footprint>& footprints) {
  for (std::size_t i = 0; i < queues_.size(); ++i) {
    if (i == queue) continue;
    const auto& history = queues_[i].history;
    for (auto it = history.rbegin(); it != history.rend() && it->number > count_at(end, i); ++it) {
      if (const auto hazard = find_hazard(it->footprints, footprints)) {
        engine_.report_hazard(*hazard, "streams");
      }
    }
  }
}

}  // namespace lockstep::virtual_gpu
