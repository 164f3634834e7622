#include "executors/cuda/runner.h"

#include <map>
#include <mutex>

#include "executors/cuda/run_memory.h"
#include "executors/cuda/task_graph.h"
#include "executors/cuda/task_streams.h"
#include "executors/routes.h"

namespace lockstep::cuda {
namespace {

using plan::Operand;

// All that one run at a time needs.
class Instance {
 public:
  explicit Instance(const LoadedPlan& plan)
      : plan_(plan),
        stream_(make_stream(*plan.device)),
        memory_(plan, stream_.get()),
        cublas_(plan.schedule.gemm_workspace >= 0 ? std::make_unique<Cublas>() : nullptr),
        streams_(plan, stream_.get(), cublas_.get()) {}

  // After a failure, work may be queued that uses the caller's memory or this instance's.
  ~Instance() { plan_.device->driver().stream_synchronize.unchecked(stream_.get()); }

  // Gives the number of trips that loops on the device asked for.
  std::int64_t run(std::span<const Operand> inputs, std::span<Operand> outputs,
                   plan::RunState& state) {
    memory_.begin(inputs, outputs, state.trips_left());
    // All of them, so that data which first takes another branch instantiates nothing.
    if (plan_.as_graph && graphs_.empty()) make_graphs(plan_.schedule.tasks);
    for (auto& [first_task, graph] : graphs_) graph.rebind(memory_.addresses());
    has_submitted_ = false;
    run_tasks(plan_.schedule.tasks, state);
    if (has_submitted_) state.took_route(plan_.as_graph ? route::kCudaGraph : route::kStream);
    return memory_.finish(outputs);
  }

 private:
  // Splits a list at the control flow that the host decides.
  template <typename OnSegment, typename OnLoop, typename OnBranch>
  void walk(const Tasks& tasks, OnSegment on_segment, OnLoop on_loop, OnBranch on_branch) const {
    std::size_t begin = 0;
    for (std::size_t index = 0; index < tasks.size() && plan_.conditionals == nullptr; ++index) {
      if (!tasks[index].is_control_flow()) continue;
      if (begin < index) on_segment(Segment{&tasks, begin, index});
      begin = index + 1;
      if (const auto* loop = std::get_if<LoopTask>(&tasks[index].work)) {
        on_loop(*loop);
      } else {
        on_branch(std::get<BranchTask>(tasks[index].work));
      }
    }
    if (begin < tasks.size()) on_segment(Segment{&tasks, begin, tasks.size()});
  }

  static const Task* first_of(Segment segment) { return &(*segment.tasks)[segment.begin]; }

  void make_graphs(const Tasks& tasks) {
    walk(
        tasks,
        [&](Segment segment) {
          graphs_.try_emplace(first_of(segment), plan_, segment, memory_.addresses(),
                              cublas_.get());
        },
        [&](const LoopTask& loop) { make_graphs(loop.body); },
        [&](const BranchTask& branch) {
          make_graphs(branch.if_true);
          make_graphs(branch.if_false);
        });
  }

  void submit(Segment segment) {
    if (plan_.as_graph) {
      graphs_.at(first_of(segment)).launch(stream_.get());
    } else {
      streams_.launch(segment, memory_.addresses());
    }
    has_submitted_ = true;
  }

  void run_tasks(const Tasks& tasks, plan::RunState& state) {
    walk(
        tasks, [&](Segment segment) { submit(segment); },
        [&](const LoopTask& loop) {
          while (memory_.read_condition(loop.condition)) {
            state.count_trips(1);
            run_tasks(loop.body, state);
          }
        },
        [&](const BranchTask& branch) {
          run_tasks(memory_.read_condition(branch.condition) ? branch.if_true : branch.if_false,
                    state);
        });
  }

  const LoadedPlan& plan_;
  Stream stream_;
  RunMemory memory_;
  std::unique_ptr<Cublas> cublas_;
  TaskStreams streams_;
  std::map<const Task*, TaskGraph> graphs_;
  bool has_submitted_ = false;
};

class Runner : public plan::CompiledPlan {
 public:
  explicit Runner(LoadedPlan plan) : plan_(std::move(plan)) {}

  ~Runner() override {
    const CurrentContext current(*plan_.device);
    idle_.clear();
  }

  void run(std::span<const Operand> inputs, std::span<Operand> outputs,
           plan::RunState& state) const override {
    for (const std::string_view route : plan_.schedule.routes) state.took_route(route);
    if (!plan_.notice.empty()) state.notice(plan_.notice);

    const CurrentContext current(*plan_.device);
    // An instance that throws is dropped, so the next run starts from a sound one.
    std::unique_ptr<Instance> instance = take_instance();
    const std::int64_t trips = instance->run(inputs, outputs, state);
    {
      const std::scoped_lock lock(mutex_);
      idle_.push_back(std::move(instance));
    }
    state.count_trips(trips);
  }

 private:
  std::unique_ptr<Instance> take_instance() const {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      lock.unlock();
      return std::make_unique<Instance>(plan_);
    }
    std::unique_ptr<Instance> instance = std::move(idle_.back());
    idle_.pop_back();
    return instance;
  }

  LoadedPlan plan_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Instance>> idle_;
};

}  // namespace

std::unique_ptr<plan::CompiledPlan> make_runner(LoadedPlan plan) {
  return std::make_unique<Runner>(std::move(plan));
}

}  // namespace lockstep::cuda
