#include "executors/plan/passes/in_place.h"

#include <algorithm>
#include <span>

#include "executors/plan/passes/kernel.h"

namespace lockstep::plan {
namespace {

// How far back a scatter's operand may have been made, which keeps the pass linear.
constexpr std::size_t kWindow = 64;

bool contains(const std::vector<BufferId>& buffers, BufferId buffer) {
  return std::find(buffers.begin(), buffers.end(), buffer) != buffers.end();
}

template <typename Rename>
void rename_buffers(std::span<Step> steps, const Rename& rename) {
  for (Step& step : steps) {
    for_each_buffer(step, [&](BufferId& buffer, bool) { buffer = rename(buffer); });
  }
}

// Removes the stores that `unwanted` names, and the kernels left with none.
template <typename Unwanted>
void drop_stores(Steps& steps, const Unwanted& unwanted) {
  std::erase_if(steps, [&](Step& step) {
    for_each_body(step, [&](Steps& body) { drop_stores(body, unwanted); });
    Kernel* kernel = kernel_of(step);
    if (kernel == nullptr) return false;
    const auto is_unwanted = [&](const Store& store) { return unwanted(*kernel, store); };
    if (std::erase_if(kernel->stores, is_unwanted) > 0) tidy(*kernel);
    return kernel->stores.empty();
  });
}

bool stores_what_is_there(const Kernel& kernel, const Store& store) {
  const Instruction& value = kernel.instructions[store.value];
  return value.kind == Instruction::Kind::Load && value.buffer == store.buffer &&
         value.access == store.access && value.bounds.empty();
}

// Whether the step that first writes `next` may write `carried` in its place.
bool may_overwrite(Step& step, BufferId next, BufferId carried) {
  const Footprint footprint = footprint_of(step);
  if (contains(footprint.writes, carried)) return false;
  if (!contains(footprint.reads, carried)) return true;
  const auto* product = std::get_if<MatMul>(&step.work);
  if (product != nullptr && (product->left.buffer == carried || product->right.buffer == carried)) {
    return false;
  }
  const Kernel* kernel = kernel_of(step);
  return kernel != nullptr &&
         std::all_of(kernel->stores.begin(), kernel->stores.end(), [&](const Store& store) {
           return store.buffer != next || reads_only_at(*kernel, carried, store.access);
         });
}

bool may_share_buffer(std::span<Step> body, BufferId next, BufferId carried) {
  bool written = false;
  for (Step& step : body) {
    const Footprint footprint = footprint_of(step);
    if (written && (contains(footprint.reads, carried) || contains(footprint.writes, carried))) {
      return false;
    }
    if (!written && contains(footprint.writes, next)) {
      if (!may_overwrite(step, next, carried)) return false;
      written = true;
    }
  }
  return written;
}

// The scratch buffer that a scatter's target starts as, if `copy` does nothing but copy it there.
std::optional<BufferId> copied_into(const Plan& plan, const Step& copy, BufferId target) {
  const auto* kernel = std::get_if<Kernel>(&copy.work);
  if (kernel == nullptr || kernel->instructions.size() != 1 || kernel->stores.size() != 1 ||
      kernel->stores[0].buffer != target) {
    return std::nullopt;
  }
  const Instruction& load = kernel->instructions[0];
  const bool is_whole = load.kind == Instruction::Kind::Load && load.bounds.empty() &&
                        load.access == kernel->stores[0].access &&
                        plan.buffers[load.buffer].kind == Buffer::Kind::Scratch &&
                        plan.buffers[load.buffer].size == plan.buffers[target].size;
  return is_whole ? std::optional(load.buffer) : std::nullopt;
}

std::int64_t mentions_of(BufferId buffer, std::span<const Step> steps) {
  std::int64_t count = 0;
  for (const Step& step : steps) {
    for_each_buffer(step, [&](BufferId each, bool) { count += each == buffer ? 1 : 0; });
  }
  return count;
}

void scatter_in_place(Plan& plan, Steps& steps, std::vector<std::int64_t>& mentions) {
  for (std::size_t index = 0; index < steps.size(); ++index) {
    for_each_body(steps[index], [&](Steps& body) { scatter_in_place(plan, body, mentions); });
    const auto* scatter = std::get_if<Scatter>(&steps[index].work);
    if (scatter == nullptr || index == 0) continue;
    const BufferId target = scatter->target;
    const std::optional<BufferId> source = copied_into(plan, steps[index - 1], target);
    const std::span<Step> before =
        std::span(steps).first(index - 1).last(std::min(index - 1, kWindow));
    if (!source || mentions_of(*source, before) + 1 != mentions[*source] ||
        !may_share_buffer(before, *source, target)) {
      continue;
    }
    rename_buffers(before, [&](BufferId buffer) { return buffer == *source ? target : buffer; });
    mentions[target] += mentions[*source] - 2;
    steps.erase(steps.begin() + static_cast<std::ptrdiff_t>(--index));
  }
}

}  // namespace

void scatter_in_place(Plan& plan) {
  std::vector<std::int64_t> mentions(plan.buffers.size(), 0);
  for (const Step& step : plan.steps) {
    for_each_buffer(step, [&](BufferId buffer, bool) { ++mentions[buffer]; });
  }
  scatter_in_place(plan, plan.steps, mentions);
}

Steps take_carries(Steps& body) {
  const auto first = std::find_if(body.begin(), body.end(),
                                  [](const Step& step) { return step.label == kCarryLabel; });
  Steps carries(std::make_move_iterator(first), std::make_move_iterator(body.end()));
  body.erase(first, body.end());
  return carries;
}

void carry_in_place(Steps& body, Steps carries) {
  std::vector<BufferId> shared;
  for (Step& carry : carries) {
    const Kernel& copy = std::get<Kernel>(carry.work);
    const BufferId next = copy.instructions[0].buffer;
    const BufferId carried = copy.stores[0].buffer;
    if (contains(shared, next) || !may_share_buffer(body, next, carried)) continue;
    shared.push_back(carried);
    const auto rename = [&](BufferId buffer) { return buffer == next ? carried : buffer; };
    rename_buffers(body, rename);
    rename_buffers(carries, rename);
  }
  for (Step& carry : carries) body.push_back({std::move(carry.work), "copy"});
  drop_stores(body, stores_what_is_there);
}

void drop_unread_buffers(Plan& plan) {
  std::vector<bool> read(plan.buffers.size(), false);
  for (Step& step : plan.steps) {
    for_each_buffer(step,
                    [&](BufferId buffer, bool writes) { read[buffer] = read[buffer] || !writes; });
  }
  drop_stores(plan.steps, [&](const Kernel&, const Store& store) {
    return !read[store.buffer] && plan.buffers[store.buffer].kind == Buffer::Kind::Scratch;
  });

  std::vector<Buffer> kept;
  std::vector<BufferId> renumbered(plan.buffers.size(), -1);
  rename_buffers(plan.steps, [&](BufferId buffer) {
    if (renumbered[buffer] < 0) {
      renumbered[buffer] = static_cast<BufferId>(kept.size());
      kept.push_back(std::move(plan.buffers[buffer]));
    }
    return renumbered[buffer];
  });
  plan.buffers = std::move(kept);
}

}  // namespace lockstep::plan
