#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "executors/plan/engine.h"
#include "executors/plan/stages/block.h"
#include "executors/plan/stages/nodes.h"
#include "executors/plan/stages/preview.h"
#include "executors/plan/stages/scan_rewrite.h"
#include "program/errors.h"

namespace lockstep::plan {
namespace {

class Notices {
 public:
  bool is_new(const std::string& text) {
    const std::lock_guard lock(mutex_);
    return said_.insert(text).second;
  }

 private:
  std::mutex mutex_;
  std::set<std::string> said_;
};

class ContextRun final : public RunState {
 public:
  ContextRun(Context& context, Notices& notices)
      : RunState(context.trip_limit), context_(context), notices_(notices) {}

  void took_route(std::string_view route) override { context_.routes.emplace(route); }
  void notice(const std::string& text) override {
    if (notices_.is_new(text)) context_.notices.push_back(text);
  }

 private:
  Context& context_;
  Notices& notices_;
};

Operand operand_for(const DeviceTensor& tensor) {
  return {
      .dtype = tensor.dtype, .shape = tensor.shape, .on_device = true, .address = tensor.address};
}

bool overlap(const DeviceTensor& a, const DeviceTensor& b) {
  const auto end_of = [](const DeviceTensor& tensor) {
    return tensor.address +
           static_cast<std::uint64_t>(element_count(tensor.shape)) * size_of(tensor.dtype);
  };
  return std::max(a.address, b.address) < std::min(end_of(a), end_of(b));
}

Program with_scans_rewritten(Program program) {
  rewrite_scans(program.graph);
  return program;
}

class PlannedExecutable final : public Executable {
 public:
  PlannedExecutable(const Program& program, Target target)
      : program_(with_scans_rewritten(program)),
        target_(std::move(target)),
        block_(program_.graph, target_,
               target_.device->has_device_memory() ? Block::Placement::Partitioned
                                                   : Block::Placement::Device) {
    note_constants(program_.graph);
  }

  void run(Context& context) const override {
    std::vector<Operand> arguments = arguments_from(context);
    const std::vector<std::string>& names = program_.graph.outputs;
    std::vector<Operand> wishes(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) {
      const auto bound = context.device_outputs.find(names[i]);
      if (bound != context.device_outputs.end()) wishes[i] = operand_for(bound->second);
    }
    context.outputs.clear();
    context.routes.clear();
    context.notices.clear();
    ContextRun state(context, notices_);
    const std::vector<Operand> outputs = block_.run(std::move(arguments), wishes, state);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (wishes[i].on_device) {
        deliver(names[i], outputs[i], wishes[i]);
      } else {
        const Tensor tensor = target_.elements_of(outputs[i]);
        context.outputs[names[i]] = is_borrowed(tensor, context) ? tensor.clone() : tensor;
      }
    }
  }

  std::string explain(const Context& context, Explanation kind) const override {
    return explain_block(block_, arguments_from(context), kind);
  }

  std::optional<std::string> plan_digest(const Context& context) const override {
    return digest_block(block_, arguments_from(context));
  }

 private:
  std::vector<Operand> arguments_from(const Context& context) const {
    check_bindings(program_, context);
    check_device_bindings(context);
    std::vector<Operand> arguments;
    arguments.reserve(block_.layout().slots.size());
    for (const std::string& name : program_.graph.inputs) {
      const auto host = context.inputs.find(name);
      arguments.push_back(host != context.inputs.end()
                              ? Operand::on_host(host->second)
                              : operand_for(context.device_inputs.at(name)));
    }
    return arguments;
  }

  // An input or a constant can reach an output without passing through any plan.
  bool is_borrowed(const Tensor& tensor, const Context& context) const {
    return constants_.contains(tensor.bytes()) ||
           std::any_of(context.inputs.begin(), context.inputs.end(),
                       [&](const auto& input) { return input.second.bytes() == tensor.bytes(); });
  }

  void note_constants(const Graph& graph) {
    for (const auto& [name, tensor] : graph.constants) constants_.insert(tensor.bytes());
    for (const Node& node : graph.nodes) {
      for (const Graph* nested : graphs_of(node)) note_constants(*nested);
    }
  }

  void check_device_bindings(const Context& context) const {
    if (context.device_inputs.empty() && context.device_outputs.empty()) return;
    if (!target_.device->has_device_memory()) {
      throw InputError(
          fmt::format("the {} backend takes no device bindings", target_.device->name()));
    }
    for (const auto& [name, output] : context.device_outputs) {
      for (const DeviceBindings* others : {&context.device_inputs, &context.device_outputs}) {
        for (const auto& [other_name, other] : *others) {
          if (&other == &output || !overlap(output, other)) continue;
          throw InputError(
              fmt::format("output '{}' overlaps '{}' on the device", name, other_name));
        }
      }
    }
  }

  void deliver(const std::string& name, const Operand& output, const Operand& binding) const {
    if (output.dtype != binding.dtype || output.shape != binding.shape) {
      throw InputError(fmt::format("output '{}' is {}{}, but is bound to {}{}", name,
                                   name_of(output.dtype), format_shape(output.shape),
                                   name_of(binding.dtype), format_shape(binding.shape)));
    }
    if (output.address == binding.address || element_count(output.shape) == 0) return;
    target_.device->upload(target_.elements_of(output), binding.address);
  }

  Program program_;
  Target target_;
  Block block_;
  std::set<const std::byte*> constants_;
  mutable Notices notices_;
};

class PlannedBackend final : public Backend {
 public:
  PlannedBackend(std::shared_ptr<const Engine> device, std::shared_ptr<const Engine> host)
      : device_(std::move(device)), host_(std::move(host)) {}

  std::string name() const override { return device_->name(); }

  std::unique_ptr<Executable> compile(const Program& program, const Flags& flags) const override {
    if (const auto conflict = flags.conflict()) throw InputError(*conflict);
    return std::make_unique<PlannedExecutable>(program, Target{flags, device_, host_});
  }

 private:
  std::shared_ptr<const Engine> device_;
  std::shared_ptr<const Engine> host_;
};

}  // namespace

std::unique_ptr<Backend> make_planned_backend(std::shared_ptr<const Engine> device,
                                              std::shared_ptr<const Engine> host) {
  return std::make_unique<PlannedBackend>(std::move(device), std::move(host));
}

}  // namespace lockstep::plan
