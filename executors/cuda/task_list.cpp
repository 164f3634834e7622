#include "executors/cuda/task_list.h"

#include <algorithm>
#include <numeric>

#include "executors/cuda/codegen/joint_kernel.h"
#include "executors/plan/passes/kernel.h"

namespace lockstep::cuda {
namespace {

using StepId = std::int32_t;
using StepIds = std::vector<StepId>;

// Up to these sizes, a step should cost one block no more than its own launch would.
constexpr std::int64_t kMostSmallPoints = 4096;
constexpr std::int64_t kMostSmallPointsPerThread = 8;
// A grid of more blocks fills the device alone, and its blocks would queue for their tickets.
constexpr std::int64_t kMostBlocksInAWave = 8 * kMultiprocessors;
// How far ahead to look for steps that may start, which keeps this linear.
constexpr std::size_t kWindow = 32;

// Turns the edges between steps into edges between their tasks.
class TaskList {
 public:
  explicit TaskList(const plan::Steps& steps) : steps_(steps) {}

  // `works` run in order, and do the steps `ids`. Edges to steps that are not here are dropped.
  void add(const StepIds& ids, std::vector<Work> works) {
    std::set<std::size_t> after;
    for (const StepId id : ids) {
      for (const StepId earlier : steps_[id].after) {
        if (last_task_of_.contains(earlier)) after.insert(last_task_of_[earlier]);
      }
    }
    for (Work& work : works) {
      // Gemms share one workspace.
      if (std::holds_alternative<Gemm>(work)) {
        if (last_gemm_) after.insert(*last_gemm_);
        last_gemm_ = tasks.size();
      }
      tasks.push_back({std::move(work), {after.begin(), after.end()}});
      after = {tasks.size() - 1};
    }
    for (const StepId id : ids) last_task_of_[id] = tasks.size() - 1;
  }

  Tasks tasks;

 private:
  const plan::Steps& steps_;
  std::map<StepId, std::size_t> last_task_of_;
  std::optional<std::size_t> last_gemm_;
};

// Atomic updates of one target by one operation need no order.
bool commute(const plan::Step& first, const plan::Step& second) {
  const auto* a = std::get_if<plan::Scatter>(&first.work);
  const auto* b = std::get_if<plan::Scatter>(&second.work);
  const auto only_updates = [](const plan::Scatter& scatter) {
    return scatter.positions != scatter.target && scatter.updates != scatter.target;
  };
  return a != nullptr && b != nullptr && a->target == b->target && a->combine &&
         a->combine == b->combine && only_updates(*a) && only_updates(*b);
}

const Launch* only_launch(const std::vector<Work>& works) {
  return works.size() == 1 ? std::get_if<Launch>(&works[0]) : nullptr;
}

std::int64_t blocks_of(const Launches& launches) {
  std::int64_t blocks = 0;
  for (const Launch& launch : launches) blocks += launch.blocks;
  return blocks;
}

class LaunchSharer {
 public:
  LaunchSharer(ModuleSource& module, const plan::Steps& steps, const WorkOf& work_of)
      : module_(module), steps_(steps), work_of_(work_of), list_(steps), left_(steps.size()) {
    std::iota(left_.begin(), left_.end(), 0);
    for (const plan::Step& step : steps) points_.push_back(points_of(module, step));
  }

  Tasks finish() && {
    while (!left_.empty()) {
      group_ = {};
      const StepIds ready = ready_steps();
      if (const auto large = std::ranges::find_if(ready, [&](StepId id) { return is_large(id); });
          large != ready.end()) {
        add_around(*large);
      } else if (std::ranges::any_of(ready, [&](StepId id) { return is_small(id); })) {
        add_small_steps();
      } else {
        take(ready[0]);
        list_.add(group_.steps, work_of_(steps_[ready[0]]));
      }
    }
    return std::move(list_.tasks);
  }

 private:
  // The steps of the launch being filled.
  struct Group {
    StepIds steps;
    // Those that start with the launch, and their code.
    StepIds beside;
    Launches parts;
    std::size_t buffers = 0;
  };

  bool is_small(StepId id) const {
    return !plan::is_control_flow(steps_[id]) && points_[id] <= kMostSmallPoints;
  }
  bool is_large(StepId id) const { return !plan::is_control_flow(steps_[id]) && !is_small(id); }

  StepIds ready_steps() const {
    StepIds ready;
    for (const StepId id : std::span(left_).first(std::min(left_.size(), kWindow))) {
      const auto is_left = [&](StepId other) { return std::ranges::binary_search(left_, other); };
      if (std::ranges::none_of(steps_[id].after, is_left)) ready.push_back(id);
    }
    return ready;
  }

  void take(StepId id) {
    std::erase(left_, id);
    group_.steps.push_back(id);
    group_.buffers += buffer_count(steps_[id]);
  }

  // Takes steps as they become ready, for as long as `accept` takes any.
  template <typename Accept>
  void take_all(const Accept& accept) {
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      for (const StepId id : ready_steps()) {
        const bool has_room =
            group_.steps.empty() || group_.buffers + buffer_count(steps_[id]) <= kMostJointBuffers;
        if (!has_room || !accept(id)) continue;
        take(id);
        has_grown = true;
      }
    }
  }

  bool may_start_with_launch(StepId id) const {
    return std::ranges::all_of(steps_[id].after, [&](StepId earlier) {
      return std::ranges::count(group_.steps, earlier) == 0 ||
             (std::ranges::count(group_.beside, earlier) > 0 &&
              commute(steps_[earlier], steps_[id]));
    });
  }

  void add_part(StepId id, const Launch& launch) {
    group_.beside.push_back(id);
    group_.parts.push_back(launch);
  }

  // Writing a step has effects, so one that finds no place at first is not written again.
  const std::vector<Work>& work_of_large(StepId id) {
    if (!written_.contains(id)) written_[id] = work_of_(steps_[id]);
    return written_[id];
  }

  std::vector<Work> work_in_block(StepId id, std::int64_t threads) {
    module_.resident_threads = threads;
    std::vector<Work> works = work_of_(steps_[id]);
    module_.resident_threads.reset();
    return works;
  }

  bool add_large_part(StepId id) {
    if (!is_large(id) || !may_start_with_launch(id)) return false;
    const Launch* launch = only_launch(work_of_large(id));
    if (launch == nullptr ||
        std::min<std::int64_t>(launch->blocks, blocks_of(group_.parts)) > kMostBlocksInAWave) {
      return false;
    }
    Launches with_it = group_.parts;
    with_it.push_back(*launch);
    if (!common_block_size(module_, with_it)) return false;
    add_part(id, *launch);
    return true;
  }

  bool add_small_part(StepId id, std::int64_t threads, TaskList& tail) {
    if (!is_small(id) || points_[id] > kMostSmallPointsPerThread * threads) return false;
    const bool is_free = may_start_with_launch(id);
    if (!is_free && blocks_of(group_.parts) > kMostBlocksInAWave) return false;
    std::vector<Work> works = work_in_block(id, threads);
    if (is_free && works.size() == 1) {
      add_part(id, std::get<Launch>(works[0]));
    } else {
      tail.add({id}, std::move(works));
    }
    return true;
  }

  void add_around(StepId large) {
    std::vector<Work> works = work_of_large(large);
    take(large);
    const auto* last = std::get_if<Launch>(&works.back());
    if (last != nullptr && common_block_size(module_, {*last})) {
      add_part(large, *last);
      take_all([&](StepId id) { return add_large_part(id); });
      const std::int64_t threads = *common_block_size(module_, group_.parts);
      TaskList tail(steps_);
      take_all([&](StepId id) { return add_small_part(id, threads, tail); });
      if (group_.steps.size() > 1) {
        works.back() = write_joint(module_, group_.parts, tail.tasks, threads, label());
      }
    }
    list_.add(group_.steps, std::move(works));
  }

  void add_small_steps() {
    take_all([&](StepId id) { return is_small(id); });
    if (group_.steps.size() == 1) return list_.add(group_.steps, work_of_(steps_[group_.steps[0]]));
    std::int64_t threads = 0;
    for (const StepId id : group_.steps) threads = std::max(threads, block_size_for(points_[id]));
    TaskList tail(steps_);
    for (const StepId id : group_.steps) tail.add({id}, work_in_block(id, threads));
    list_.add(group_.steps, {write_joint(module_, {}, tail.tasks, threads, label())});
  }

  std::string label() const { return steps_[group_.steps[0]].label + "_and_more"; }

  ModuleSource& module_;
  const plan::Steps& steps_;
  const WorkOf& work_of_;
  TaskList list_;
  StepIds left_;
  std::vector<std::int64_t> points_;
  std::map<StepId, std::vector<Work>> written_;
  Group group_;
};

}  // namespace

Tasks tasks_step_by_step(const plan::Steps& steps, const WorkOf& work_of) {
  TaskList list(steps);
  for (StepId id = 0; id < std::ssize(steps); ++id) list.add({id}, work_of(steps[id]));
  return std::move(list.tasks);
}

Tasks tasks_in_few_launches(ModuleSource& module, const plan::Steps& steps, const WorkOf& work_of) {
  return LaunchSharer(module, steps, work_of).finish();
}

}  // namespace lockstep::cuda
