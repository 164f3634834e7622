#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "conformance/virtual_gpu/footprint.h"
#include "conformance/virtual_gpu/operation.h"

namespace lockstep::virtual_gpu {

class Engine;

// A vector clock: for each queue, how many of its operations come before some moment.
using Clock = std::vector<std::uint64_t>;

// The work of all streams. Nothing runs until the host waits for it, and then only what the wait
// needs, so a missing wait shows as stale data and a missing ordering as a reported race.
class StreamQueues {
 public:
  explicit StreamQueues(Engine& engine) : engine_(engine) {}

  std::size_t open();
  // The queue's work stays, to run when something waits for it.
  void close(std::size_t queue) { queues_[queue].is_open = false; }

  void push(std::size_t queue, OperationPtr operation);
  void order_after(std::size_t queue, const Clock& moment);
  // The moment after all of the queue's work so far.
  const Clock& end_of(std::size_t queue) const { return queues_[queue].end; }

  bool has_passed(const Clock& moment) const;
  void wait(const Clock& moment);
  void wait_for_all();

 private:
  struct Task {
    OperationPtr operation;
    Clock end;
  };

  struct Finished {
    std::uint64_t number;  // in its queue, from 1
    std::vector<Footprint> footprints;
  };

  struct Queue {
    bool is_open = true;
    Clock end;
    std::uint64_t finished = 0;
    std::deque<Task> pending;
    std::deque<Finished> history;  // what pending work of other queues may still race with
  };

  bool is_ready(std::size_t queue) const;
  // Whether another queue holds work that need not follow the given operation.
  bool has_rival(std::size_t queue, std::uint64_t number) const;
  void run_next(std::size_t queue);
  void check_order(std::size_t queue, const Clock& end, const std::vector<Footprint>& footprints);

  Engine& engine_;
  std::deque<Queue> queues_;
  Clock host_;  // what the host has waited for
  std::size_t pending_count_ = 0;
};

}  // namespace lockstep::virtual_gpu
