#include "executors/cuda/cuda_engine.h"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>

#include "executors/cuda/compiler.h"
#include "executors/cuda/conditional_kernels.h"
#include "executors/cuda/cublas.h"
#include "executors/cuda/gates.h"
#include "executors/cuda/loop_policy.h"
#include "executors/cuda/runner.h"
#include "executors/plan/passes/kernel.h"
#include "program/errors.h"

namespace lockstep::cuda {
namespace {

std::string describe(const Tasks& tasks, const Schedule& schedule, const std::string& indent = "") {
  std::string text;
  const auto nested = [&](std::string_view heading, const Tasks& body) {
    text += fmt::format("{}{}:\n{}", indent, heading, describe(body, schedule, indent + "  "));
  };
  for (const Task& task : tasks) {
    if (const auto* launch = std::get_if<Launch>(&task.work)) {
      text += fmt::format("{}launch {}: grid {}, block {}\n", indent,
                          schedule.kernel_names[launch->kernel], launch->blocks, launch->threads);
    } else if (const auto* loop = std::get_if<LoopTask>(&task.work)) {
      nested("each trip", loop->body);
      if (schedule.routes.contains(route::kConditionalNode) && !loop->body_sets_handle) {
        text += fmt::format("{}  launch {}: grid 1, block 1\n", indent, kLoopConditionKernel);
      }
    } else if (const auto* branch = std::get_if<BranchTask>(&task.work)) {
      nested("if true", branch->if_true);
      nested("if false", branch->if_false);
    } else {
      text += indent + "call cuBLAS\n";
    }
  }
  return text;
}

class CudaEngine : public plan::Engine {
 public:
  explicit CudaEngine(const CudaOptions& options)
      : device_(std::make_shared<Device>(options.driver_library, options.ordinal)),
        pool_(std::make_shared<MemoryPool>(device_)),
        compiler_(*device_, options) {}

  std::string name() const override { return "cuda"; }

  std::unique_ptr<plan::CompiledPlan> compile(plan::Plan plan, const Flags& flags) const override {
    const CurrentContext current(*device_);
    const LoopPolicy policy = policy_for(plan, flags);
    LoadedPlan loaded{.device = device_, .pool = pool_};
    if (policy.control_flow == ControlFlow::Host) {
      loaded.notice = policy.explanation;
    } else {
      loaded.conditionals = conditional_kernels();
    }
    loaded.schedule = schedule_of(plan, policy, flags);
    loaded.as_graph = flags.enabled("graph");
    loaded.overlaps = flags.enabled("async");
    load_kernels(loaded);
    for (plan::Buffer& buffer : loaded.schedule.buffers) {
      const bool is_constant = buffer.kind == plan::Buffer::Kind::Constant;
      loaded.constants.push_back(is_constant ? pool_->constant(buffer.constant) : nullptr);
      buffer.constant = {};
    }
    return make_runner(std::move(loaded));
  }

  std::string explain(const plan::Plan& plan, const Flags& flags, Explanation kind) const override {
    const CurrentContext current(*device_);
    const LoopPolicy policy = policy_for(plan, flags);
    const Schedule schedule = schedule_of(plan, policy, flags);
    if (kind == Explanation::Summary) return summary(schedule, policy, flags);
    if (kind == Explanation::Dot || schedule.source.text.empty()) return "";
    return kind == Explanation::Source ? schedule.source.text
                                       : compiler_.image(schedule.source, ImageKind::Ptx);
  }

  plan::Costs costs() const override { return {.masks_are_free = true}; }

  bool has_device_memory() const override { return true; }

  Tensor download(const plan::Operand& operand) const override {
    const CurrentContext current(*device_);
    Tensor tensor = Tensor::uninitialized(operand.dtype, operand.shape);
    if (tensor.size() > 0) {
      device_->driver().memcpy_dtoh(tensor.bytes(), operand.address, tensor.byte_size());
    }
    return tensor;
  }

  void upload(const Tensor& tensor, std::uint64_t address) const override {
    const CurrentContext current(*device_);
    copy_to_device(*device_, address, tensor.bytes(), tensor.byte_size());
  }

 private:
  LoopPolicy policy_for(const plan::Plan& plan, const Flags& flags) const {
    return plan::has_control_flow(plan.steps) ? choose_loop_policy(device_->sm(), flags)
                                              : LoopPolicy{};
  }

  Schedule schedule_of(const plan::Plan& plan, const LoopPolicy& policy, const Flags& flags) const {
    const auto wants_cublas = [&] {
      if (!Cublas::shares_context(*device_) || !flags.enabled("cublas")) return false;
      std::call_once(cublas_tried_, [&] { has_cublas_ = Cublas::initializes(); });
      return has_cublas_;
    };
    return make_schedule(plan,
                         {.sm = compiler_.sm(),
                          .control_flow = policy.control_flow,
                          .wants_tf32 = [&] { return flags.enabled(kTf32Products.needs_flag); },
                          .wants_cublas = wants_cublas,
                          .wants_few_launches = [&] { return flags.enabled("fuse"); }});
  }

  void load_kernels(LoadedPlan& loaded) const {
    Schedule& schedule = loaded.schedule;
    if (schedule.source.text.empty()) return;
    loaded.module = compiler_.load(std::exchange(schedule.source, {}));
    for (const std::string& name : schedule.kernel_names) {
      loaded.kernels.push_back(name.empty() ? nullptr
                                            : find_kernel(*device_, loaded.module, name.c_str()));
    }
  }

  std::shared_ptr<const ConditionalKernels> conditional_kernels() const {
    const std::scoped_lock lock(mutex_);
    if (conditionals_ != nullptr) return conditionals_;
    require_conditional_nodes(device_->sm(), device_->driver_version());
    auto kernels = std::make_shared<ConditionalKernels>();
    try {
      kernels->module = compiler_.load({conditional_kernels_source()});
      kernels->loop = find_kernel(*device_, kernels->module, kLoopConditionKernel);
      kernels->branch = find_kernel(*device_, kernels->module, kBranchConditionKernel);
    } catch (const BackendError& error) {
      refuse_device_loops(device_->sm(),
                          fmt::format("the conditional kernel did not load [{}].", error.what()));
    }
    return conditionals_ = kernels;
  }

  std::string summary(const Schedule& schedule, const LoopPolicy& policy,
                      const Flags& flags) const {
    std::string text = fmt::format(
        "route {} on sm_{}: {}\n", flags.enabled("graph") ? route::kCudaGraph : route::kStream,
        device_->sm(),
        flags.enabled("async") ? "independent kernels overlap" : "one kernel at a time");
    for (const std::string_view taken : schedule.routes) {
      text += fmt::format("route {}: {}\n", taken, reason_for(taken, policy));
    }
    return text + describe(schedule.tasks, schedule);
  }

  static std::string reason_for(std::string_view taken, const LoopPolicy& policy) {
    if (taken == kCublasRoute) return "large matrix products go to cuBLAS: cublas=true";
    for (const Gate& gate : kGates) {
      if (gate.name == kDeviceLoops.name) continue;
      if (taken != gate.native_route && taken != gate.fallback_route) continue;
      return fmt::format(
          "{}; the first needs sm_{}{}", gate.summary, gate.min_sm,
          gate.needs_flag.empty() ? "" : fmt::format(" and {}=true", gate.needs_flag));
    }
    return policy.explanation;
  }

  std::shared_ptr<const Device> device_;
  std::shared_ptr<MemoryPool> pool_;
  mutable Compiler compiler_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const ConditionalKernels> conditionals_;
  mutable std::once_flag cublas_tried_;
  mutable bool has_cublas_ = false;
};

}  // namespace

std::shared_ptr<const plan::Engine> make_engine(const CudaOptions& options) {
  return std::make_shared<CudaEngine>(options);
}

}  // namespace lockstep::cuda
