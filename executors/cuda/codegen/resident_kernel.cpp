#include "executors/cuda/codegen/resident_kernel.h"

#include <algorithm>
#include <set>

namespace lockstep::cuda {
namespace {

// One multiprocessor gets through about this many points in the time that a launch costs.
constexpr std::int64_t kMostPoints = 1 << 16;
constexpr std::int64_t kLargestBlock = 512;
// Keeps the parameters, workspace included, within the 4,096 bytes that every driver accepts.
constexpr std::size_t kMostBuffers = 160;
// Of the 48 KiB that a block has without opting in. The rest is for reductions and scans.
constexpr std::size_t kSharedBytes = 32 * 1024;

template <typename Visitor>
void visit_nested(const plan::Step& step, const Visitor& visit) {
  if (const auto* loop = std::get_if<plan::Loop>(&step.work)) {
    for (const plan::Step& inner : loop->body) visit(inner);
  } else if (const auto* branch = std::get_if<plan::Branch>(&step.work)) {
    for (const plan::Step& inner : branch->if_true) visit(inner);
    for (const plan::Step& inner : branch->if_false) visit(inner);
  }
}

// Of the largest step inside, or of this one.
std::int64_t points_of(const ModuleSource& module, const plan::Step& step) {
  if (const auto* kernel = std::get_if<plan::Kernel>(&step.work)) {
    return element_count(kernel->domain);
  }
  if (const auto* product = std::get_if<plan::MatMul>(&step.work)) {
    return element_count(product->batch) * product->m * product->n * product->k;
  }
  std::int64_t points = 1;
  if (std::holds_alternative<plan::Loop>(step.work) ||
      std::holds_alternative<plan::Branch>(step.work)) {
    visit_nested(step, [&](const plan::Step& inner) {
      points = std::max(points, points_of(module, inner));
    });
  } else {
    for (const BufferId id : plan::footprint_of(step).reads) {
      points = std::max(points, module.buffer(id).size);
    }
  }
  return points;
}

void collect_buffers_outside(const plan::Step& step, const plan::Step& excluded,
                             std::set<BufferId>& buffers) {
  if (&step == &excluded) return;
  if (const auto* loop = std::get_if<plan::Loop>(&step.work)) {
    buffers.insert(loop->condition);
  } else if (const auto* branch = std::get_if<plan::Branch>(&step.work)) {
    buffers.insert(branch->condition);
  } else {
    const plan::Footprint footprint = plan::footprint_of(step);
    buffers.insert(footprint.reads.begin(), footprint.reads.end());
    buffers.insert(footprint.writes.begin(), footprint.writes.end());
  }
  visit_nested(step,
               [&](const plan::Step& inner) { collect_buffers_outside(inner, excluded, buffers); });
}

class ResidentWriter {
 public:
  ResidentWriter(ModuleSource& module, const plan::Step& step, std::int64_t threads)
      : source_(module, step.label), footprint_(plan::footprint_of(step)), threads_(threads) {}

  // Moves what a loop both writes and reads into shared memory, smallest first, and then what it
  // only reads. Values that other steps see are copied in, and out again if they change.
  void share_state(const plan::Plan& plan, const plan::Step& loop) {
    std::set<BufferId> outside;
    for (const plan::Step& step : plan.steps) collect_buffers_outside(step, loop, outside);
    std::vector<BufferId> candidates = footprint_.reads;
    std::ranges::stable_sort(candidates, {}, [&](BufferId id) {
      return std::pair(!is_written(id), source_.module().buffer(id).byte_size());
    });
    std::size_t used = 0;
    for (const BufferId id : candidates) {
      const plan::Buffer& buffer = source_.module().buffer(id);
      used += buffer.byte_size() + kPackBytes;
      if (used > kSharedBytes) break;
      const std::string name = shared_[id] = fmt::format("shared{}", shared_.size());
      source_.line("__shared__ __align__(16) {} {}[{}];", stored_type(buffer.dtype), name,
                   buffer.size);
      if (buffer.kind == plan::Buffer::Kind::Scratch && !outside.contains(id)) continue;
      const std::string each = fmt::format(
          "#pragma unroll 1\nfor (u32 i = threadIdx.x; i < {}; i += {})", buffer.size, threads_);
      source_.line("{} {}[i] = {}[i];", each, name, source_.reads(id));
      if (is_written(id)) write_back_.line("{} {}[i] = {}[i];", each, source_.writes(id), name);
    }
    source_.text("__syncthreads();");
  }

  Launch write(const Task& task) {
    source_.text("i64 trips = 0, budget = 0;");
    write_task(task);
    source_.text(write_back_.indented());
    if (has_loop_)
      source_.line("if (threadIdx.x == 0) atomicAdd({}, 0 - (u64)trips);", trips_left());
    source_.set_grid(1, threads_);
    return source_.finish();
  }

 private:
  bool is_written(BufferId id) const { return std::ranges::count(footprint_.writes, id) > 0; }
  std::string trips_left() { return "(u64*)" + source_.writes(source_.module().trips_left()); }

  // Every global pointer counts as written, so that no load bypasses this kernel's own stores.
  std::string pointer(BufferId id) {
    const auto shared = shared_.find(id);
    return shared != shared_.end() ? shared->second : source_.writes(id);
  }

  void write_call(const Launch& launch) {
    std::string arguments;
    for (const Argument& argument : launch.arguments) {
      arguments += ", ";
      arguments += argument.kind == Argument::Kind::Buffer
                       ? pointer(static_cast<BufferId>(argument.value))
                       : std::to_string(argument.value);
    }
    const std::string& function = source_.module().kernel_name(launch.kernel);
    if (launch.blocks == 1) {
      source_.line("{}(0{});", function, arguments);
    } else {
      source_.line("#pragma unroll 1\nfor (u32 each = 0; each < {}; ++each) {}(each{});",
                   launch.blocks, function, arguments);
    }
    source_.text("__syncthreads();");
  }

  void write_tasks(const Tasks& tasks) {
    for (const Task& task : tasks) write_task(task);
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
      write_call(std::get<Launch>(task.work));
    }
  }

  KernelSource source_;
  plan::Footprint footprint_;
  std::int64_t threads_;
  std::map<BufferId, std::string> shared_;
  Code write_back_;
  bool has_loop_ = false;
};

}  // namespace

std::optional<std::int64_t> resident_block_size(const ModuleSource& module,
                                                const plan::Step& step) {
  const plan::Footprint footprint = plan::footprint_of(step);
  const std::int64_t points = points_of(module, step);
  if (points > kMostPoints || footprint.reads.size() + footprint.writes.size() > kMostBuffers) {
    return std::nullopt;
  }
  return std::clamp(power_of_two_at_least(ceil_div(points, 4)), kWarpSize, kLargestBlock);
}

Launch write_resident(ModuleSource& module, const plan::Plan& plan, const plan::Step& step,
                      const Task& task, std::int64_t threads) {
  ResidentWriter writer(module, step, threads);
  if (std::holds_alternative<plan::Loop>(step.work)) writer.share_state(plan, step);
  return writer.write(task);
}

}  // namespace lockstep::cuda
