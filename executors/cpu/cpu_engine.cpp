#include "executors/cpu/cpu_engine.h"

#include <algorithm>
#include <mutex>
#include <stdexcept>

#include "executors/cpu/cpu_backend.h"
#include "executors/cpu/task.h"
#include "executors/plan/passes/kernel.h"
#include "executors/routes.h"

namespace lockstep::cpu {
namespace {

using plan::Buffer;

bool holds(const Memory& memory, plan::BufferId condition) {
  return *memory.buffers[condition] != std::byte{0};
}

class Sequence final : public Task {
 public:
  Sequence(plan::Steps steps, Buffers& buffers);

  void run(const Memory& memory) const override {
    for (const auto& task : tasks_) task->run(memory);
  }

  std::size_t workspace_bytes() const override {
    std::size_t bytes = 0;
    for (const auto& task : tasks_) bytes = std::max(bytes, task->workspace_bytes());
    return bytes;
  }

 private:
  std::vector<std::unique_ptr<Task>> tasks_;
};

class LoopTask final : public Task {
 public:
  LoopTask(plan::Loop loop, Buffers& buffers)
      : condition_(loop.condition), body_(std::move(loop.body), buffers) {}

  void run(const Memory& memory) const override {
    while (holds(memory, condition_)) {
      memory.state->count_trips(1);
      body_.run(memory);
    }
  }
  std::size_t workspace_bytes() const override { return body_.workspace_bytes(); }

 private:
  plan::BufferId condition_;
  Sequence body_;
};

class BranchTask final : public Task {
 public:
  BranchTask(plan::Branch branch, Buffers& buffers)
      : condition_(branch.condition),
        if_true_(std::move(branch.if_true), buffers),
        if_false_(std::move(branch.if_false), buffers) {}

  void run(const Memory& memory) const override {
    (holds(memory, condition_) ? if_true_ : if_false_).run(memory);
  }
  std::size_t workspace_bytes() const override {
    return std::max(if_true_.workspace_bytes(), if_false_.workspace_bytes());
  }

 private:
  plan::BufferId condition_;
  Sequence if_true_;
  Sequence if_false_;
};

template <typename Work>
std::unique_ptr<Task> task_for(Work work, Buffers& buffers) {
  return make_task(std::move(work), buffers);
}

std::unique_ptr<Task> task_for(plan::Loop loop, Buffers& buffers) {
  return std::make_unique<LoopTask>(std::move(loop), buffers);
}

std::unique_ptr<Task> task_for(plan::Branch branch, Buffers& buffers) {
  return std::make_unique<BranchTask>(std::move(branch), buffers);
}

Sequence::Sequence(plan::Steps steps, Buffers& buffers) {
  for (plan::Step& step : steps) {
    tasks_.push_back(
        std::visit([&](auto& work) { return task_for(std::move(work), buffers); }, step.work));
  }
}

class HostPlan final : public plan::CompiledPlan {
 public:
  explicit HostPlan(plan::Plan plan)
      : buffers_(std::move(plan.buffers)),
        planned_buffers_(buffers_.size()),
        has_control_flow_(plan::has_control_flow(plan.steps)),
        steps_(std::move(plan.steps), buffers_) {
    // The buffers that tasks added each serve one task, so they all share one place.
    std::size_t added_bytes = 0;
    for (std::size_t i = planned_buffers_; i < buffers_.size(); ++i) {
      buffers_[i].offset = plan.arena_bytes;
      added_bytes = std::max(added_bytes, aligned(buffers_[i].byte_size()));
    }
    workspace_offset_ = plan.arena_bytes + added_bytes;
    arena_bytes_ = workspace_offset_ + steps_.workspace_bytes();
  }

  void run(std::span<const plan::Operand> inputs, std::span<plan::Operand> outputs,
           plan::RunState& state) const override {
    for (plan::Operand& output : outputs)
      output.host = Tensor::uninitialized(output.dtype, output.shape);
    Arena arena = borrow_arena();
    for (std::size_t i = 0; i < planned_buffers_; ++i) {
      const Buffer& buffer = buffers_[i];
      if (buffer.kind == Buffer::Kind::Input)
        arena.buffers[i] = read_only(inputs[buffer.index].host);
      if (buffer.kind == Buffer::Kind::Output)
        arena.buffers[i] = outputs[buffer.index].host.bytes();
    }
    if (has_control_flow_) state.took_route(route::kHostLoop);
    steps_.run({arena.buffers.data(), arena.storage.bytes() + workspace_offset_, &state});
    const std::lock_guard lock(mutex_);
    idle_arenas_.push_back(std::move(arena));
  }

 private:
  struct Arena {
    Tensor storage;
    std::vector<std::byte*> buffers;
  };

  // No step writes an input or a constant.
  static std::byte* read_only(const Tensor& tensor) {
    return const_cast<std::byte*>(tensor.bytes());
  }

  Arena borrow_arena() const {
    if (const std::lock_guard lock(mutex_); !idle_arenas_.empty()) {
      Arena arena = std::move(idle_arenas_.back());
      idle_arenas_.pop_back();
      return arena;
    }
    Arena arena{Tensor::uninitialized(DType::U8, {static_cast<std::int64_t>(arena_bytes_)})};
    for (const Buffer& buffer : buffers_) {
      arena.buffers.push_back(buffer.kind == Buffer::Kind::Constant
                                  ? read_only(buffer.constant)
                                  : arena.storage.bytes() + buffer.offset);
    }
    return arena;
  }

  Buffers buffers_;
  std::size_t planned_buffers_;
  bool has_control_flow_;
  Sequence steps_;
  std::size_t workspace_offset_ = 0;
  std::size_t arena_bytes_ = 0;
  mutable std::mutex mutex_;
  mutable std::vector<Arena> idle_arenas_;
};

class HostEngine final : public plan::Engine {
 public:
  std::string name() const override { return "cpu"; }

  std::unique_ptr<plan::CompiledPlan> compile(plan::Plan plan, const Flags&) const override {
    return std::make_unique<HostPlan>(std::move(plan));
  }

  std::string explain(const plan::Plan& plan, const Flags&, Explanation kind) const override {
    if (kind == Explanation::Source) return plan::print_plan(plan);
    if (kind != Explanation::Summary || !plan::has_control_flow(plan.steps)) return "";
    return "route host-loop: cpu runs control flow on the host\n";
  }

  bool has_device_memory() const override { return false; }
  Tensor download(const plan::Operand&) const override {
    throw std::logic_error("cpu has no device");
  }
  void upload(const Tensor&, std::uint64_t) const override {
    throw std::logic_error("cpu has no device");
  }
};

}  // namespace

std::shared_ptr<const plan::Engine> make_engine() { return std::make_shared<HostEngine>(); }

}  // namespace lockstep::cpu

namespace lockstep {

std::unique_ptr<Backend> make_cpu_backend() {
  const auto engine = cpu::make_engine();
  return plan::make_planned_backend(engine, engine);
}

}  // namespace lockstep
