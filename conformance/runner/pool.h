#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string_view>

#include "conformance/runner/process.h"

namespace lockstep::runner {

using Send = std::function<void(std::string_view message)>;

// Tasks numbered from 0, done in long-lived forked processes.
struct PoolWork {
  std::size_t task_count = 0;
  // In a worker. Messages must not be empty.
  std::function<void(std::size_t task, const Send& send)> perform;

  // The rest are called in the parent.
  std::function<void(std::size_t task, std::string_view message)> on_message;
  // With an ending if the task's worker died, in which case another takes its place.
  std::function<void(std::size_t task, std::optional<Ending> ending)> on_done;
  // Several times a second. False stops all the workers at once.
  std::function<bool()> keep_going = [] { return true; };
};

// The cores that this process may use.
int available_cores();
void run_pool(int jobs, const PoolWork& work);

}  // namespace lockstep::runner
