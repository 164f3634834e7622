#include "executors/cuda/double_buffering.h"

#include <algorithm>

#include "executors/cuda/codegen/kernels.h"
#include "executors/plan/passes/kernel.h"
#include "executors/plan/passes/ordering.h"

namespace lockstep::cuda {
namespace {

using plan::Instruction;

bool has(const std::vector<BufferId>& buffers, BufferId buffer) {
  return std::ranges::count(buffers, buffer) > 0;
}

bool touches(const plan::Step& step, const Swap& swap) {
  bool found = false;
  plan::for_each_buffer(step,
                        [&](BufferId id, bool) { found |= id == swap.current || id == swap.next; });
  return found;
}

// The buffers of a store that does nothing but copy all of one to the other.
std::optional<Swap> as_copy(const ModuleSource& module, const plan::Kernel& kernel,
                            const plan::Store& store) {
  const Instruction& load = kernel.instructions[store.value];
  const std::int64_t size = element_count(kernel.domain);
  const bool is_copy =
      load.kind == Instruction::Kind::Load && load.bounds.empty() && load.access == store.access &&
      store.access == plan::row_major(kernel.domain) && module.buffer(load.buffer).size == size &&
      module.buffer(store.buffer).size == size;
  if (!is_copy || size < kFewestStreamedPoints) return std::nullopt;
  return Swap{.current = store.buffer, .next = load.buffer};
}

// Whether `next` is made before the copy, and the copy is the last to touch `current` and the only
// one to write it.
bool may_wait_for_trip_end(const plan::Steps& body, std::size_t copy, const Swap& swap) {
  bool is_made = false;
  for (std::size_t index = 0; index < body.size(); ++index) {
    const auto [reads, writes] = plan::footprint_of(body[index]);
    is_made |= has(writes, swap.next);
    if ((index != copy && has(writes, swap.current)) ||
        (index > copy && has(reads, swap.current)) || (index >= copy && has(writes, swap.next))) {
      return false;
    }
  }
  return is_made;
}

plan::Kernel storing(BufferId buffer, std::vector<Instruction> instructions) {
  const auto last = static_cast<std::int32_t>(instructions.size() - 1);
  plan::Kernel kernel{.instructions = std::move(instructions),
                      .stores = {{.buffer = buffer, .value = last}}};
  plan::tidy(kernel);
  return kernel;
}

// Appends the step that turns the buffers round, once all others are done with them.
void add_turn(const ModuleSource& module, DoubleBufferedBody& body) {
  const BufferId turn = body.swaps.turn;
  plan::Step step{
      storing(turn, {{.kind = Instruction::Kind::Load, .dtype = DType::Bool, .buffer = turn},
                     {Instruction::Kind::Map, DType::Bool, plan::ScalarOp::Not, {0, -1, -1}}}),
      "swap"};
  for (plan::Step& each : body.steps) each.after.clear();
  plan::Plan alone = module.plan_of(std::move(body.steps));
  plan::order_steps(alone);
  body.steps = std::move(alone.steps);
  for (std::size_t index = 0; index < body.steps.size(); ++index) {
    const auto is_touched = [&](const Swap& swap) { return touches(body.steps[index], swap); };
    if (std::ranges::any_of(body.swaps.pairs, is_touched)) {
      step.after.push_back(static_cast<std::int32_t>(index));
    }
  }
  body.steps.push_back(std::move(step));
}

}  // namespace

std::optional<DoubleBufferedBody> double_buffer(ModuleSource& module, const plan::Plan& plan,
                                                const plan::Step& loop) {
  const plan::Steps& steps = std::get<plan::Loop>(loop.work).body;
  if (plan::has_control_flow(steps)) return std::nullopt;
  // Its value outlives a trip, and so its memory is not shared with anything in the body.
  const auto is_carried = [&](const Swap& swap) {
    const std::set<BufferId> outside = seen_outside(plan, {&loop, 1});
    return outside.contains(swap.current) && !outside.contains(swap.next);
  };
  std::set<BufferId> taken;
  DoubleBufferedBody body;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    auto* kernel = std::get_if<plan::Kernel>(&body.steps.emplace_back(steps[index]).work);
    if (kernel == nullptr) continue;
    const auto becomes_swap = [&](const plan::Store& store) {
      const std::optional<Swap> swap = as_copy(module, *kernel, store);
      if (!swap || taken.contains(swap->current) || taken.contains(swap->next) ||
          !may_wait_for_trip_end(steps, index, *swap) || !is_carried(*swap)) {
        return false;
      }
      taken.insert({swap->current, swap->next});
      body.swaps.pairs.push_back(*swap);
      return true;
    };
    if (std::erase_if(kernel->stores, becomes_swap) > 0) plan::tidy(*kernel);
    if (kernel->stores.empty()) body.steps.pop_back();
  }
  if (body.swaps.pairs.empty()) return std::nullopt;

  for (const Swap& swap : body.swaps.pairs) module.make_twins(swap.current, swap.next);
  body.swaps.turn = module.add_workspace(DType::Bool, 1);
  add_turn(module, body);
  return body;
}

Launch write_first_turn(ModuleSource& module, const Swaps& swaps) {
  return write_map(module, storing(swaps.turn, {{.dtype = DType::Bool}}), "swap");
}

Launches write_settling(ModuleSource& module, const Swaps& swaps) {
  Launches launches;
  for (const auto& [current, next] : swaps.pairs) {
    launches.push_back(write_only_if(
        module, swaps.turn, write_map(module, copy_kernel(module, next, current), "copy")));
  }
  return launches;
}

}  // namespace lockstep::cuda
