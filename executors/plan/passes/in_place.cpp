#include "executors/plan/passes/in_place.h"

#include <algorithm>

#include "executors/plan/passes/kernel.h"

namespace lockstep::plan {
namespace {

bool contains(const std::vector<BufferId>& buffers, BufferId buffer) {
  return std::find(buffers.begin(), buffers.end(), buffer) != buffers.end();
}

template <typename Rename>
void rename_buffers(Steps& steps, const Rename& rename) {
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

bool may_share_buffer(Steps& body, BufferId next, BufferId carried) {
  bool written = false;
  for (Step& step : body) {
    const Footprint footprint = footprint_of(step);
    if (written && contains(footprint.reads, carried)) return false;
    if (!written && contains(footprint.writes, next)) {
      if (!may_overwrite(step, next, carried)) return false;
      written = true;
    }
  }
  return written;
}

}  // namespace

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
