#include "executors/plan/stages/block.h"

#include <fmt/core.h>

#include <algorithm>

#include "executors/plan/lower/lowering.h"
#include "executors/plan/stages/host_control.h"
#include "executors/plan/stages/nodes.h"
#include "executors/plan/stages/scan_rewrite.h"
#include "executors/routes.h"
#include "program/errors.h"

namespace lockstep::plan {
namespace {

// Bounds the memory of a program whose shapes never repeat.
constexpr std::size_t kStagesKeptPerSite = 256;

Partitioning place_nodes(const Graph& graph, const Target& target, Block::Placement placement) {
  if (placement == Block::Placement::Partitioned) return partition(graph, target.flags);
  return single_partition(graph, placement == Block::Placement::Host);
}

void require_supported(const Node& node) {
  if (is_control_flow(node) || is_scan_helper(node)) return;
  const std::string reason = unsupported_reason(node);
  if (!reason.empty()) throw Unsupported(fmt::format("{}: {}", node.place, reason));
}

bool all_identical(const std::vector<Tensor>& left, const std::vector<Tensor>& right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(), identical);
}

}  // namespace

struct Block::Compiled {
  Stage stage;
  bool on_host = false;
  std::unique_ptr<CompiledPlan> plan;
};

Block::Block(const Graph& graph, const Target& target, Placement placement,
             std::span<const Tensor> captured_constants)
    : target_(target),
      layout_(graph, place_nodes(graph, target, placement), captured_constants),
      sites_(layout_.entries.size()) {
  const auto note_constants = [&](const std::vector<Slot>& slots) {
    std::copy_if(slots.begin(), slots.end(), std::back_inserter(constants_in_use_), [&](Slot slot) {
      return slot != kNoSlot && layout_.slots[slot].constant.defined();
    });
  };
  note_constants(layout_.outputs);
  for (std::size_t position = 0; position < sites_.size(); ++position) {
    Layout::Entry& entry = layout_.entries[position];
    require_supported(*entry.node);
    if (!is_control_flow(*entry.node)) continue;
    note_constants(entry.reads);
    entry.holds_fallback = placement == Placement::Partitioned && !entry.on_host &&
                           holds_fallback(*entry.node, target.flags);
    const Placement inner = entry.holds_fallback ? Placement::Partitioned
                            : entry.on_host      ? Placement::Host
                                                 : Placement::Device;
    std::vector<Tensor> constants;
    for (const Slot slot : entry.reads) {
      constants.push_back(slot == kNoSlot ? Tensor() : layout_.slots[slot].constant);
    }
    for (const Graph* nested : graphs_of(*entry.node)) {
      sites_[position].nested.push_back(std::make_unique<Block>(
          *nested, target, inner, captured_by(*entry.node, *nested, constants)));
    }
  }
}

Block::~Block() = default;

const Block& Block::nested(std::size_t position, const Graph& graph) const {
  const std::vector<const Graph*> graphs = graphs_of(*layout_.entries[position].node);
  return *sites_[position].nested[std::find(graphs.begin(), graphs.end(), &graph) - graphs.begin()];
}

std::shared_ptr<const Block::Compiled> Block::stage_at(std::size_t position,
                                                       std::vector<Operand>& slots,
                                                       const std::vector<Tensor>& answers) const {
  const auto elements_of = [&](Slot slot) {
    return slots[slot].host = target_.elements_of(slots[slot]);
  };
  const auto fits = [&](const Stage::Input& input) {
    return slots[input.slot].shape == input.shape &&
           (!input.guard.defined() || identical(input.guard, elements_of(input.slot)));
  };
  Site& site = sites_[position];
  const std::lock_guard lock(site.mutex);
  const auto found = std::find_if(site.stages.begin(), site.stages.end(), [&](const auto& each) {
    return all_identical(each->stage.answers, answers) &&
           std::all_of(each->stage.inputs.begin(), each->stage.inputs.end(), fits);
  });
  if (found != site.stages.end()) {
    site.stages.splice(site.stages.begin(), site.stages, found);
    return site.stages.front();
  }

  auto made = std::make_shared<Compiled>();
  made->on_host = layout_.entries[position].on_host;
  const Engine& engine = target_.engine(made->on_host);
  made->stage = make_stage({layout_, position, slots, answers, elements_of, engine.costs()},
                           target_.flags, *target_.host);
  if (!made->stage.outputs.empty()) {
    made->plan = engine.compile(std::move(made->stage.plan), target_.flags);
  }
  if (site.stages.size() == kStagesKeptPerSite) site.stages.pop_back();
  return site.stages.emplace_front(std::move(made));
}

Operand Block::destination_of(const Stage::Output& output, bool on_host,
                              std::span<const Operand> wishes) const {
  Operand operand{output.dtype, output.shape};
  if (output.slot == kNoSlot || !target_.engine(on_host).has_device_memory()) return operand;
  const auto as_output = std::find(layout_.outputs.begin(), layout_.outputs.end(), output.slot);
  if (as_output == layout_.outputs.end()) {
    operand.on_device = layout_.slots[output.slot].read_on_device;
    return operand;
  }
  const Operand& wish = wishes[as_output - layout_.outputs.begin()];
  operand.on_device = wish.on_device;
  if (wish.dtype == output.dtype && wish.shape == output.shape) operand.address = wish.address;
  return operand;
}

Tensor Block::run_stage(const Compiled& compiled, std::vector<Operand>& slots,
                        std::span<const Operand> wishes, RunState& state) const {
  const Stage& stage = compiled.stage;
  std::vector<Operand> inputs;
  inputs.reserve(stage.inputs.size());
  for (const Stage::Input& input : stage.inputs) {
    Operand& slot = slots[input.slot];
    const bool is_read_again = layout_.slots[input.slot].last_read >= stage.end;
    Operand& operand = inputs.emplace_back(is_read_again ? slot : std::move(slot));
    if (operand.on_device && compiled.on_host)
      operand = Operand::on_host(target_.elements_of(operand));
  }
  std::vector<Operand> outputs;
  outputs.reserve(stage.outputs.size());
  for (const Stage::Output& output : stage.outputs) {
    outputs.push_back(destination_of(output, compiled.on_host, wishes));
  }
  if (compiled.plan) compiled.plan->run(inputs, outputs, state);

  Tensor answer;
  const auto deliver = [&](Slot slot, Operand operand) {
    if (slot == kNoSlot) {
      answer = std::move(operand.host);
    } else {
      slots[slot] = std::move(operand);
    }
  };
  for (std::size_t i = 0; i < outputs.size(); ++i)
    deliver(stage.outputs[i].slot, std::move(outputs[i]));
  for (const auto& [slot, tensor] : stage.constants)
    deliver(slot, Operand::on_host(tensor.clone()));

  if (stage.folded_control_flow) state.took_route(route::kFoldedControlFlow);
  if (compiled.on_host) state.took_route(route::kHostFallback);
  if (stage.at_most && target_.engine(compiled.on_host).has_device_memory()) {
    state.took_route(route::kOutputAllocator);
  }
  return answer;
}

void Block::drive(const Stage& stage, std::vector<Operand>& slots, RunState& state) const {
  const Layout::Entry& entry = layout_.entries[stage.end];
  state.took_route(route::kHostLoop);
  state.took_route(route::kUncapturable);
  if (target_.engine(entry.on_host).has_device_memory()) {
    state.notice(fmt::format("{} runs on the host: {}", entry.node->place, stage.reason));
  }
  std::vector<Operand> reads;
  for (const Slot slot : entry.reads) reads.push_back(slot == kNoSlot ? Operand() : slots[slot]);
  std::vector<Operand> results = run_control_flow(*this, stage.end, reads, state);
  for (std::size_t i = 0; i < entry.writes.size(); ++i) {
    if (entry.writes[i] != kNoSlot) slots[entry.writes[i]] = std::move(results.at(i));
  }
}

std::vector<Operand> Block::slots_for(std::vector<Operand> arguments) const {
  arguments.resize(layout_.slots.size());
  for (const Slot slot : constants_in_use_) {
    arguments[slot] = Operand::on_host(layout_.slots[slot].constant);
  }
  return arguments;
}

std::vector<Operand> Block::run(std::vector<Operand> arguments, std::span<const Operand> wishes,
                                RunState& state) const {
  std::vector<Operand> slots = slots_for(std::move(arguments));
  std::vector<Tensor> answers;
  for (std::size_t position = 0; position < layout_.entries.size();) {
    const std::shared_ptr<const Compiled> compiled = stage_at(position, slots, answers);
    const Stage& stage = compiled->stage;
    Tensor answer = run_stage(*compiled, slots, wishes, state);
    if (stage.ending == Stage::Ending::Driven) drive(stage, slots, state);
    const std::size_t next = stage.end + (stage.ending == Stage::Ending::Driven ? 1 : 0);
    if (next != position) answers.clear();
    if (answer.defined()) answers.push_back(std::move(answer));
    position = next;
  }
  std::vector<Operand> outputs;
  outputs.reserve(layout_.outputs.size());
  for (const Slot slot : layout_.outputs) outputs.push_back(slots[slot]);
  return outputs;
}

}  // namespace lockstep::plan
