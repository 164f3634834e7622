#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "executors/plan/engine.h"
#include "executors/plan/plan.h"

namespace lockstep::cpu {

struct Memory {
  // By BufferId.
  std::byte* const* buffers = nullptr;
  // Aligned, and at least Task::workspace_bytes() long. It keeps nothing between tasks.
  std::byte* workspace = nullptr;
  plan::RunState* state = nullptr;
};

// One step of a plan, ready to run.
class Task {
 public:
  virtual ~Task() = default;
  virtual void run(const Memory& memory) const = 0;
  virtual std::size_t workspace_bytes() const { return 0; }
};

using Buffers = std::vector<plan::Buffer>;

constexpr std::size_t aligned(std::size_t bytes) { return (bytes + 63) / 64 * 64; }

std::unique_ptr<Task> make_task(plan::Kernel kernel, const Buffers& buffers);
// May add a buffer of scratch memory for the product, which the caller must place.
std::unique_ptr<Task> make_task(plan::MatMul product, Buffers& buffers);
std::unique_ptr<Task> make_task(const plan::Scan& scan, const Buffers& buffers);
std::unique_ptr<Task> make_task(const plan::Scatter& scatter, const Buffers& buffers);
std::unique_ptr<Task> make_task(const plan::Sort& sort, const Buffers& buffers);
std::unique_ptr<Task> make_task(const plan::Compact& compact, const Buffers& buffers);

}  // namespace lockstep::cpu
