#pragma once

#include <cstdint>
#include <vector>

#include "executors/plan/plan.h"

// Edits to one kernel, shared by the passes that make and merge them.
namespace lockstep::plan {

// Operations in one kernel. Beyond this, registers spill and compiling gets slow.
inline constexpr int kMaxKernelSize = 160;
// A row that is read again after its reduction stays in one block, so only many can be very long.
inline constexpr std::int64_t kMaxRevisitedRow = 32768;
constexpr bool may_revisit_rows(std::int64_t rows, std::int64_t length) {
  return length <= kMaxRevisitedRow || rows >= 64;
}
// A label takes no more names once it is this long.
inline constexpr std::size_t kMaxLabelLength = 48;
// Marks the copy of a carried value's next value, until carry_in_place() has seen it.
inline constexpr char kCarryLabel[] = "carry";

// Appends an instruction unless an equal one is there, and gives its index.
std::int32_t intern(Kernel& kernel, Instruction instruction);

// Calls visit(Access&) on every map of the kernel's domain.
template <typename Visit>
void for_each_access(Kernel& kernel, const Visit& visit) {
  for (Instruction& instruction : kernel.instructions) {
    using Kind = Instruction::Kind;
    if (instruction.kind == Kind::Load || instruction.kind == Kind::Index)
      visit(instruction.access);
    for (Bound& bound : instruction.bounds) visit(bound.coordinate);
  }
  for (Store& store : kernel.stores) visit(store.access);
}

// Moves the marked axes to the end, as the row.
void set_row_axes(Kernel& kernel, const std::vector<bool>& row_axes);

// Whether the access gives one value at every point.
bool is_uniform(const Access& access);

void drop_unused_instructions(Kernel& kernel);
void mark_per_row(Kernel& kernel);

// Drops unused instructions, merges axes and marks what is `per_row`, as Kernel promises.
void tidy(Kernel& kernel);

// Whether the kernel reads the buffer, if at all, only where `access` points.
bool reads_only_at(const Kernel& kernel, BufferId buffer, const Access& access);

bool reduces(const Kernel& kernel);
// Whether the result of a reduction is used along the row again.
bool revisits_row(const Kernel& kernel);

bool is_control_flow(const Step& step);
bool has_control_flow(const Steps& steps);

// The step's kernel or epilogue, if it has one.
Kernel* kernel_of(Step& step);

// Calls visit(Steps&) on each list nested directly in the step.
template <typename AnyStep, typename Visit>
void for_each_body(AnyStep& step, const Visit& visit) {
  if (auto* loop = std::get_if<Loop>(&step.work)) visit(loop->body);
  if (auto* branch = std::get_if<Branch>(&step.work)) {
    visit(branch->if_true);
    visit(branch->if_false);
  }
}

// Calls visit(buffer, writes) on every mention of a buffer in the step and its bodies.
template <typename AnyStep, typename Visit>
void for_each_buffer(AnyStep& step, const Visit& visit) {
  auto* kernel = std::get_if<Kernel>(&step.work);
  if (auto* product = std::get_if<MatMul>(&step.work)) {
    visit(product->left.buffer, false);
    visit(product->right.buffer, false);
    kernel = &product->epilogue;
  } else if (auto* scan = std::get_if<Scan>(&step.work)) {
    visit(scan->input, false);
    visit(scan->output, true);
  } else if (auto* scatter = std::get_if<Scatter>(&step.work)) {
    visit(scatter->positions, false);
    visit(scatter->updates, false);
    auto kept = scatter->target;
    visit(kept, false);
    visit(scatter->target, true);
  } else if (auto* sort = std::get_if<Sort>(&step.work)) {
    visit(sort->keys, false);
    visit(sort->order, true);
  } else if (auto* compact = std::get_if<Compact>(&step.work)) {
    visit(compact->mask, false);
    visit(compact->positions, true);
  } else if (auto* loop = std::get_if<Loop>(&step.work)) {
    visit(loop->condition, false);
  } else if (auto* branch = std::get_if<Branch>(&step.work)) {
    visit(branch->condition, false);
  }
  if (kernel != nullptr) {
    for (auto& instruction : kernel->instructions) {
      if (instruction.buffer >= 0) visit(instruction.buffer, false);
    }
    for (auto& store : kernel->stores) visit(store.buffer, true);
  }
  for_each_body(step, [&](auto& body) {
    for (auto& nested : body) for_each_buffer(nested, visit);
  });
}

}  // namespace lockstep::plan
