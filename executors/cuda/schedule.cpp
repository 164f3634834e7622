#include "executors/cuda/schedule.h"

#include <algorithm>
#include <span>
#include <utility>

#include "executors/cuda/codegen/joint_kernel.h"
#include "executors/cuda/codegen/kernels.h"
#include "executors/cuda/double_buffering.h"
#include "executors/cuda/task_list.h"
#include "executors/plan/passes/kernel.h"

namespace lockstep::cuda {
namespace {

using plan::Instruction;

// Below this many multiply-adds, or on a thin matrix, a fused epilogue is worth more than cuBLAS.
constexpr std::int64_t kLeastGemmWork = std::int64_t{1} << 24;
constexpr std::int64_t kLeastGemmSide = 64;
// What cuBLAS's manual recommends for Hopper.
constexpr std::int64_t kGemmWorkspaceBytes = std::int64_t{32} << 20;

bool only_stores_the_product(const plan::Kernel& epilogue) {
  return epilogue.instructions.size() == 1 && epilogue.stores.size() == 1 &&
         epilogue.stores[0].access == plan::row_major(epilogue.domain);
}

const plan::Step* last_writer(const plan::Steps& steps, BufferId buffer) {
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (std::ranges::count(plan::footprint_of(*step).writes, buffer) > 0) return &*step;
  }
  return nullptr;
}

class Scheduler {
 public:
  Scheduler(const plan::Plan& plan, const Target& target)
      : plan_(plan),
        schedule_{.buffers = plan.buffers, .arena_bytes = plan.arena_bytes},
        module_(schedule_, target) {}

  Schedule finish() && {
    schedule_.tasks = tasks_of(plan_.steps);
    schedule_.source = {module_.finish(), is_launch_bound() ? Effort::Light : Effort::Full};
    return std::move(schedule_);
  }

 private:
  ControlFlow control_flow() const { return module_.target().control_flow; }

  // Whether each kernel is so short that its launch takes nearly all of its time.
  bool is_launch_bound() const {
    return !schedule_.routes.contains(kResidentLoopRoute) &&
           std::ranges::all_of(plan_.steps, [&](const plan::Step& step) {
             return points_of(module_, step) < kFewestStreamedPoints;
           });
  }

  // With a `loop`, the kernel that last writes its condition sets the WHILE node too.
  Tasks tasks_of(const plan::Steps& steps, LoopTask* loop = nullptr) {
    const plan::Step* setter = loop != nullptr ? last_writer(steps, loop->condition) : nullptr;
    const auto work_in_body = [&](const plan::Step& step) {
      if (consumed_.contains(&step)) return std::vector<Work>();
      if (const plan::Step* consumer = consumer_of(steps, step)) {
        consumed_.insert(consumer);
        return in_order(write_compact(module_, std::get<plan::Compact>(step.work), step.label,
                                      &std::get<plan::Kernel>(consumer->work)));
      }
      if (&step != setter || !std::holds_alternative<plan::Kernel>(step.work)) return work_of(step);
      module_.loop_condition = loop->condition;
      std::vector<Work> work = work_of(step);
      loop->body_sets_handle = !std::exchange(module_.loop_condition, std::nullopt);
      return work;
    };

    if (module_.resident_threads) return tasks_step_by_step(steps, work_in_body);
    const bool shares = loops_ > 0 && steps.size() > 1 && module_.target().wants_few_launches();
    Tasks tasks = shares ? tasks_in_few_launches(module_, steps, work_in_body)
                         : tasks_step_by_step(steps, work_in_body);
    for (Task& task : tasks) {
      if (auto* launch = std::get_if<Launch>(&task.work)) {
        *launch = write_in_turn(module_, swaps_, *launch);
        module_.as_kernel(launch->kernel);
      }
    }
    return tasks;
  }

  // The next step, if it is a map that waits only for this Compact and alone needs its positions.
  const plan::Step* consumer_of(const plan::Steps& steps, const plan::Step& step) const {
    const auto* compact = std::get_if<plan::Compact>(&step.work);
    if (compact == nullptr || loops_ > 0 || &step == &steps.back()) return nullptr;
    const auto index = static_cast<std::int32_t>(&step - steps.data());
    const plan::Step& next = steps[index + 1];
    const auto* kernel = std::get_if<plan::Kernel>(&next.work);
    const bool fits = kernel != nullptr && next.after == std::vector{index} &&
                      can_consume(module_, *compact, *kernel) &&
                      !seen_outside(plan_, std::span(&step, 2)).contains(compact->positions) &&
                      module_.target().wants_few_launches();
    return fits ? &next : nullptr;
  }

  static std::vector<Work> in_order(const Launches& launches) {
    return {launches.begin(), launches.end()};
  }

  std::vector<Work> work_of(const plan::Step& step) {
    const std::string& label = step.label;
    if (const auto* kernel = std::get_if<plan::Kernel>(&step.work)) {
      if (plan::reduces(*kernel)) return in_order(write_rows(module_, *kernel, label));
      return {write_map(module_, *kernel, label)};
    }
    if (const auto* product = std::get_if<plan::MatMul>(&step.work)) {
      if (const auto gemm = gemm_for(*product)) return with_epilogue(*gemm, *product, label);
      return in_order(write_matmul(module_, *product, label));
    }
    if (const auto* scan = std::get_if<plan::Scan>(&step.work)) {
      return in_order(write_scan(module_, *scan, label));
    }
    if (const auto* scatter = std::get_if<plan::Scatter>(&step.work)) {
      return in_order(write_scatter(module_, *scatter, label));
    }
    if (const auto* sort = std::get_if<plan::Sort>(&step.work)) {
      return in_order(write_sort(module_, *sort, label));
    }
    if (const auto* compact = std::get_if<plan::Compact>(&step.work)) {
      return in_order(write_compact(module_, *compact, label));
    }
    return control_work(step);
  }

  // cuBLAS may record nodes that a conditional body cannot hold, so it stays outside them. Nor can
  // it follow buffers that trade places.
  std::optional<Gemm> gemm_for(const plan::MatMul& product) {
    if (device_bodies_ > 0 || !swaps_.pairs.empty() ||
        std::min({product.m, product.n, product.k}) < kLeastGemmSide ||
        element_count(product.batch) * product.m * product.n < kLeastGemmWork / product.k) {
      return std::nullopt;
    }
    std::optional<Gemm> gemm = as_gemm(product, module_.buffer(product.left.buffer).dtype);
    if (!gemm || !module_.target().wants_cublas()) return std::nullopt;
    gemm->tf32 = gemm->dtype == DType::F32 && module_.passes_with_tf32();
    schedule_.routes.insert(kCublasRoute);
    if (schedule_.gemm_workspace < 0) {
      schedule_.gemm_workspace = module_.add_workspace(DType::U8, kGemmWorkspaceBytes);
    }
    return gemm;
  }

  std::vector<Work> with_epilogue(Gemm gemm, const plan::MatMul& product, std::string_view label) {
    plan::Kernel epilogue = product.epilogue;
    if (only_stores_the_product(epilogue)) {
      gemm.c = epilogue.stores[0].buffer;
      return {gemm};
    }
    gemm.c = module_.add_workspace(is_half(gemm.dtype) ? DType::F32 : gemm.dtype,
                                   element_count(epilogue.domain));
    for (Instruction& one : epilogue.instructions) {
      if (one.kind != Instruction::Kind::Product) continue;
      one.kind = Instruction::Kind::Load;
      one.buffer = gemm.c;
      one.access = plan::row_major(epilogue.domain);
    }
    return {gemm, write_map(module_, epilogue, label)};
  }

  std::vector<Work> control_work(const plan::Step& step) {
    if (module_.resident_threads) return {nested_work(step)};
    if (control_flow() == ControlFlow::Resident) {
      if (const std::optional<std::int64_t> threads = resident_block_size(module_, step)) {
        schedule_.routes.insert(kResidentLoopRoute);
        module_.resident_threads = threads;
        const Task task{nested_work(step)};
        module_.resident_threads.reset();
        return {write_resident(module_, plan_, step, task, *threads)};
      }
    }
    const bool on_host = control_flow() == ControlFlow::Host;
    schedule_.routes.insert(on_host ? kDeviceLoops.fallback_route : kDeviceLoops.native_route);
    const auto* loop = std::get_if<plan::Loop>(&step.work);
    auto body = loop != nullptr ? double_buffer(module_, plan_, step) : std::nullopt;
    if (!body) return {nested_work(step)};

    swaps_ = body->swaps;
    Work trips = nested_work({plan::Loop{loop->condition, std::move(body->steps)}});
    swaps_ = {};
    std::vector<Work> works = in_order(write_settling(module_, body->swaps));
    works.insert(works.begin(), {write_first_turn(module_, body->swaps), std::move(trips)});
    return works;
  }

  Work nested_work(const plan::Step& step) {
    const int depth = control_flow() == ControlFlow::Host ? 0 : 1;
    device_bodies_ += depth;
    Work work;
    if (const auto* loop = std::get_if<plan::Loop>(&step.work)) {
      const bool is_node = depth > 0 && !module_.resident_threads;
      if (is_node) module_.trips_left();
      LoopTask& task = work.emplace<LoopTask>(LoopTask{loop->condition});
      ++loops_;
      task.body = tasks_of(loop->body, is_node ? &task : nullptr);
      --loops_;
    } else {
      const auto& branch = std::get<plan::Branch>(step.work);
      work = BranchTask{branch.condition, tasks_of(branch.if_true), tasks_of(branch.if_false)};
    }
    device_bodies_ -= depth;
    return work;
  }

  const plan::Plan& plan_;
  Schedule schedule_;
  ModuleSource module_;
  // How many bodies that run under the device's control surround the current step.
  int device_bodies_ = 0;
  // How many loops do, wherever they run.
  int loops_ = 0;
  // Of the loop whose body is being written.
  Swaps swaps_;
  // Steps that the launches of an earlier one have done.
  std::set<const plan::Step*> consumed_;
};

}  // namespace

Schedule make_schedule(const plan::Plan& plan, const Target& target) {
  return Scheduler(plan, target).finish();
}

}  // namespace lockstep::cuda
