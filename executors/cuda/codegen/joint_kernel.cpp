#include "executors/cuda/codegen/joint_kernel.h"

#include <algorithm>
#include <set>

#include "executors/plan/passes/kernel.h"

namespace lockstep::cuda {
namespace {

// A loop this large still gains from one block, which saves every launch and has shared memory.
constexpr std::int64_t kMostPointsInLoop = 16384;
constexpr std::int64_t kLargestBlock = 512;
// Of the 48 KiB that a block has without opting in. The rest is for reductions and scans.
constexpr std::size_t kSharedBytes = 32 * 1024;

class JointWriter {
 public:
  JointWriter(ModuleSource& module, std::string_view label, std::int64_t threads)
      : source_(module, label), threads_(threads) {}

  // Moves what a loop both writes and reads into shared memory, smallest first, and then what it
  // only reads. Values that other steps see are copied in, and out again if they change.
  void share_state(const plan::Plan& plan, const plan::Step& loop) {
    const std::set<BufferId> outside = seen_outside(plan, {&loop, 1});
    const plan::Footprint footprint = plan::footprint_of(loop);
    const auto is_written = [&](BufferId id) {
      return std::ranges::count(footprint.writes, id) > 0;
    };
    std::vector<BufferId> candidates = footprint.reads;
    std::ranges::stable_sort(candidates, {}, [&](BufferId id) {
      return std::pair(!is_written(id), source_.module().buffer(id).byte_size());
    });
    std::size_t used = 0;
    for (const BufferId id : candidates) {
      const plan::Buffer& buffer = source_.module().buffer(id);
      if (used + buffer.byte_size() > kSharedBytes) continue;
      used += buffer.byte_size() + kPackBytes;
      const std::string name = stand_ins_[id] = fmt::format("shared{}", stand_ins_.size());
      // NVRTC widens three aligned loads into one of four, so the array ends on a whole pack.
      const auto pack = static_cast<std::int64_t>(kPackBytes / size_of(buffer.dtype));
      source_.line("__shared__ __align__(16) {} {}[{}];", stored_type(buffer.dtype), name,
                   (buffer.size + pack - 1) / pack * pack);
      if (!outside.contains(id)) continue;
      const std::string each = fmt::format(
          "#pragma unroll 1\nfor (u32 i = threadIdx.x; i < {}; i += {})", buffer.size, threads_);
      source_.line("{} {}[i] = {}[i];", each, name, source_.reads(id));
      if (is_written(id)) write_back_.line("{} {}[i] = {}[i];", each, source_.writes(id), name);
    }
    source_.text("__syncthreads();");
  }

  void take_turns(const Swaps& swaps) {
    source_.line("const bool is_swapped = *{} != 0;", source_.reads(swaps.turn));
    for (const auto& [current, next] : swaps.pairs) {
      const std::string first = source_.writes(current);
      const std::string second = source_.writes(next);
      stand_ins_[current] = fmt::format("is_swapped ? {} : {}", second, first);
      stand_ins_[next] = fmt::format("is_swapped ? {} : {}", first, second);
    }
  }

  void leave_unless(BufferId condition) {
    source_.line("if (*{} == 0) return;", source_.reads(condition));
  }

  // The later steps get the first blocks, so that small ones do not wait for a large one to drain.
  void write_parts(const Launches& parts) {
    blocks_ = 0;
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      source_.line(
          "if (block - {} < {}{}) {}", blocks_, part->blocks,
          part->threads < threads_ ? fmt::format(" && threadIdx.x < {}", part->threads) : "",
          call(*part, fmt::format("block - {}", blocks_)));
      blocks_ += part->blocks;
    }
  }

  void wait_for_parts() {
    if (blocks_ == 1) return source_.text("__syncthreads();");
    source_.leave_unless_last(source_.writes(source_.module().add_tickets(1)), blocks_);
  }

  Launch write(const Tasks& tasks) {
    if (std::ranges::any_of(tasks, &Task::is_control_flow))
      source_.text("i64 trips = 0, budget = 0;");
    write_tasks(tasks);
    source_.text(write_back_.indented());
    if (has_loop_)
      source_.line("if (threadIdx.x == 0) atomicAdd({}, 0 - (u64)trips);", trips_left());
    source_.set_grid(blocks_, threads_);
    return source_.finish();
  }

 private:
  std::string trips_left() { return "(u64*)" + source_.writes(source_.module().trips_left()); }

  std::string pointer(BufferId id, bool is_written = false) {
    if (const auto found = stand_ins_.find(id); found != stand_ins_.end()) return found->second;
    return is_written ? source_.writes(id) : source_.reads(id);
  }

  std::string call(const Launch& launch, std::string_view block) {
    std::string arguments(block);
    for (const auto& [kind, value, is_written] : launch.arguments) {
      arguments += ", ";
      arguments += kind == Argument::Kind::Buffer
                       ? pointer(static_cast<BufferId>(value), is_written)
                   : kind == Argument::Kind::Integer ? std::to_string(value)
                                                     : source_.loop_handle();
    }
    return fmt::format("{}({});", source_.function(launch.kernel), arguments);
  }

  void write_every_block(const Launch& launch) {
    if (launch.blocks == 1) return source_.text(call(launch, "0"));
    source_.line("#pragma unroll 1\nfor (u32 each = 0; each < {}; ++each) {}", launch.blocks,
                 call(launch, "each"));
  }

  // Barriers stand where a task needs one that may be unfinished, and at the end.
  void write_tasks(const Tasks& tasks) {
    std::size_t finished = 0;
    for (std::size_t index = 0; index < tasks.size(); ++index) {
      const auto is_unfinished = [&](std::size_t earlier) { return earlier >= finished; };
      if (std::ranges::any_of(tasks[index].after, is_unfinished)) {
        source_.text("__syncthreads();");
        finished = index;
      }
      write_task(tasks[index]);
      if (tasks[index].is_control_flow()) finished = index + 1;
    }
    if (finished < tasks.size()) source_.text("__syncthreads();");
  }

  // One thread reads a condition, inside a barrier, so nothing can overwrite it meanwhile.
  void write_task(const Task& task) {
    if (const auto* loop = std::get_if<LoopTask>(&task.work)) {
      has_loop_ = true;
      source_.line("if (threadIdx.x == 0 && trips == 0) budget = atomicAdd({}, 0ull);",
                   trips_left());
      source_.line("while (__syncthreads_or(threadIdx.x == 0 && *{} && trips++ < budget)) {{",
                   pointer(loop->condition));
      write_tasks(loop->body);
      source_.text("}");
    } else if (const auto* branch = std::get_if<BranchTask>(&task.work)) {
      source_.line("if (__syncthreads_or(threadIdx.x == 0 && *{})) {{", pointer(branch->condition));
      write_tasks(branch->if_true);
      source_.text("} else {");
      write_tasks(branch->if_false);
      source_.text("}");
    } else {
      write_every_block(std::get<Launch>(task.work));
    }
  }

  KernelSource source_;
  std::int64_t threads_;
  std::int64_t blocks_ = 1;
  // Pointers that take the place of a buffer's own.
  std::map<BufferId, std::string> stand_ins_;
  Code write_back_;
  bool has_loop_ = false;
};

}  // namespace

std::int64_t points_of(const ModuleSource& module, const plan::Step& step) {
  if (const auto* kernel = std::get_if<plan::Kernel>(&step.work)) {
    return element_count(kernel->domain);
  }
  if (const auto* product = std::get_if<plan::MatMul>(&step.work)) {
    return element_count(product->batch) * product->m * product->n * ceil_div(product->k, 2);
  }
  if (const auto* scatter = std::get_if<plan::Scatter>(&step.work)) {
    // Combining into a narrow type goes over the whole target.
    const plan::Buffer& target = module.buffer(scatter->target);
    return module.buffer(scatter->updates).size +
           (scatter->combine && size_of(target.dtype) < 4 ? target.size : 0);
  }
  std::int64_t points = 1;
  if (plan::is_control_flow(step)) {
    plan::for_each_body(step, [&](const plan::Steps& body) {
      for (const plan::Step& inner : body) points = std::max(points, points_of(module, inner));
    });
    return points;
  }
  plan::for_each_buffer(
      step, [&](BufferId id, bool) { points = std::max(points, module.buffer(id).size); });
  // A key is compared with many others.
  return std::holds_alternative<plan::Sort>(step.work) ? 16 * points : points;
}

std::size_t buffer_count(const plan::Step& step) {
  const plan::Footprint footprint = plan::footprint_of(step);
  return footprint.reads.size() + footprint.writes.size();
}

std::int64_t block_size_for(std::int64_t points) {
  return std::clamp(power_of_two_at_least(ceil_div(points, 2)), kWarpSize, kLargestBlock);
}

std::set<BufferId> seen_outside(const plan::Plan& plan, std::span<const plan::Step> steps) {
  std::map<BufferId, int> mentions;
  for (const plan::Step& each : plan.steps) {
    plan::for_each_buffer(each, [&](BufferId id, bool) { ++mentions[id]; });
  }
  for (const plan::Step& each : steps) {
    plan::for_each_buffer(each, [&](BufferId id, bool) { --mentions[id]; });
  }
  std::set<BufferId> outside;
  for (const auto& [id, count] : mentions) {
    if (count > 0 || plan.buffers[id].kind != plan::Buffer::Kind::Scratch) outside.insert(id);
  }
  return outside;
}

std::optional<std::int64_t> resident_block_size(const ModuleSource& module,
                                                const plan::Step& step) {
  const std::int64_t points = points_of(module, step);
  if (points > kMostPointsInLoop || buffer_count(step) > kMostJointBuffers) return std::nullopt;
  return block_size_for(points);
}

Launch write_resident(ModuleSource& module, const plan::Plan& plan, const plan::Step& step,
                      const Task& task, std::int64_t threads) {
  JointWriter writer(module, step.label, threads);
  if (std::holds_alternative<plan::Loop>(step.work)) writer.share_state(plan, step);
  return writer.write({task});
}

std::optional<std::int64_t> common_block_size(const ModuleSource& module,
                                              const Launches& launches) {
  std::int64_t threads = kWarpSize;
  for (const Launch& launch : launches) {
    threads = std::max(threads, power_of_two_at_least(launch.threads));
  }
  int with_tiles = 0;
  for (const Launch& launch : launches) {
    const Teamwork teamwork = module.routine(launch.kernel).teamwork;
    if (teamwork != Teamwork::None && launch.threads != threads) return std::nullopt;
    if (teamwork == Teamwork::Tiles && ++with_tiles > 1) return std::nullopt;
  }
  return threads;
}

Launch write_joint(ModuleSource& module, const Launches& parts, const Tasks& tail,
                   std::int64_t threads, std::string_view label) {
  JointWriter writer(module, label, threads);
  if (!parts.empty()) {
    writer.write_parts(parts);
    if (!tail.empty()) writer.wait_for_parts();
  }
  return writer.write(tail);
}

Launch write_in_turn(ModuleSource& module, const Swaps& swaps, const Launch& launch) {
  const bool is_affected = std::ranges::any_of(launch.arguments, [&](const Argument& argument) {
    return argument.kind == Argument::Kind::Buffer &&
           std::ranges::any_of(swaps.pairs, [&](const Swap& swap) {
             return argument.value == swap.current || argument.value == swap.next;
           });
  });
  if (!is_affected) return launch;
  JointWriter writer(module, module.routine(launch.kernel).label, launch.threads);
  writer.take_turns(swaps);
  writer.write_parts({launch});
  return writer.write({});
}

Launch write_only_if(ModuleSource& module, BufferId condition, const Launch& launch) {
  JointWriter writer(module, module.routine(launch.kernel).label, launch.threads);
  writer.leave_unless(condition);
  writer.write_parts({launch});
  return writer.write({});
}

}  // namespace lockstep::cuda
