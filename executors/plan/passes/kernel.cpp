#include "executors/plan/passes/kernel.h"

#include <algorithm>

namespace lockstep::plan {
namespace {

using Kind = Instruction::Kind;

void erase_axis(Kernel& kernel, std::size_t axis) {
  const auto offset = static_cast<std::ptrdiff_t>(axis);
  kernel.domain.erase(kernel.domain.begin() + offset);
  for_each_access(kernel,
                  [&](Access& access) { access.strides.erase(access.strides.begin() + offset); });
  if (axis < kernel.outer_rank) --kernel.outer_rank;
}

void merge_axes(Kernel& kernel) {
  for (std::size_t axis = kernel.domain.size(); axis-- > 0;) {
    if (kernel.domain[axis] == 1) erase_axis(kernel, axis);
  }
  for (std::size_t axis = kernel.domain.size(); axis-- > 1;) {
    bool mergeable = axis != kernel.outer_rank;
    for_each_access(kernel, [&](const Access& access) {
      mergeable =
          mergeable && access.strides[axis - 1] == access.strides[axis] * kernel.domain[axis];
    });
    if (!mergeable) continue;
    kernel.domain[axis] *= kernel.domain[axis - 1];
    erase_axis(kernel, axis - 1);
  }
}

}  // namespace

std::int32_t intern(Kernel& kernel, Instruction instruction) {
  instruction.per_row = false;
  const auto found = std::find(kernel.instructions.begin(), kernel.instructions.end(), instruction);
  const auto index = static_cast<std::int32_t>(found - kernel.instructions.begin());
  if (found == kernel.instructions.end()) kernel.instructions.push_back(std::move(instruction));
  return index;
}

void set_row_axes(Kernel& kernel, const std::vector<bool>& row_axes) {
  const auto reorder = [&](Shape& values) {
    Shape ordered;
    for (const bool along_row : {false, true}) {
      for (std::size_t axis = 0; axis < values.size(); ++axis) {
        if (row_axes[axis] == along_row) ordered.push_back(values[axis]);
      }
    }
    values = std::move(ordered);
  };
  kernel.outer_rank = static_cast<std::size_t>(std::count(row_axes.begin(), row_axes.end(), false));
  if (std::is_sorted(row_axes.begin(), row_axes.end())) return;
  reorder(kernel.domain);
  for_each_access(kernel, [&](Access& access) { reorder(access.strides); });
}

bool is_uniform(const Access& access) {
  return std::all_of(access.strides.begin(), access.strides.end(),
                     [](std::int64_t stride) { return stride == 0; });
}

void drop_unused_instructions(Kernel& kernel) {
  std::vector<bool> used(kernel.instructions.size(), false);
  for (const Store& store : kernel.stores) used[store.value] = true;
  for (std::size_t i = used.size(); i-- > 0;) {
    for (const std::int32_t operand : kernel.instructions[i].operands) {
      if (used[i] && operand >= 0) used[operand] = true;
    }
  }
  std::vector<std::int32_t> renumbered(used.size(), -1);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < used.size(); ++i) {
    if (!used[i]) continue;
    if (kept != i) kernel.instructions[kept] = std::move(kernel.instructions[i]);
    for (std::int32_t& operand : kernel.instructions[kept].operands) {
      if (operand >= 0) operand = renumbered[operand];
    }
    renumbered[i] = static_cast<std::int32_t>(kept++);
  }
  kernel.instructions.resize(kept);
  for (Store& store : kernel.stores) store.value = renumbered[store.value];
}

void mark_per_row(Kernel& kernel) {
  const auto is_per_row = [&](const Access& access) {
    const auto outer = std::min(kernel.outer_rank, access.strides.size());
    return std::all_of(access.strides.begin() + static_cast<std::ptrdiff_t>(outer),
                       access.strides.end(), [](std::int64_t stride) { return stride == 0; });
  };
  for (Instruction& instruction : kernel.instructions) {
    bool per_row = is_per_row(instruction.access);
    for (const Bound& bound : instruction.bounds) per_row = per_row && is_per_row(bound.coordinate);
    for (const std::int32_t operand : instruction.operands) {
      per_row = per_row && (operand < 0 || kernel.instructions[operand].per_row);
    }
    instruction.per_row = per_row || instruction.kind == Kind::Reduce;
  }
  for (Store& store : kernel.stores) store.per_row = is_per_row(store.access);
}

void tidy(Kernel& kernel) {
  drop_unused_instructions(kernel);
  if (!reduces(kernel)) kernel.outer_rank = kernel.domain.size();
  merge_axes(kernel);
  mark_per_row(kernel);
}

bool reads_only_at(const Kernel& kernel, BufferId buffer, const Access& access) {
  return std::all_of(
      kernel.instructions.begin(), kernel.instructions.end(), [&](const Instruction& each) {
        return each.buffer != buffer ||
               (each.kind == Kind::Load && each.access == access && each.bounds.empty());
      });
}

bool reduces(const Kernel& kernel) {
  return std::any_of(kernel.instructions.begin(), kernel.instructions.end(),
                     [](const Instruction& each) { return each.kind == Kind::Reduce; });
}

bool revisits_row(const Kernel& kernel) {
  std::vector<bool> reduced;
  for (const Instruction& instruction : kernel.instructions) {
    bool follows = false;
    for (const std::int32_t operand : instruction.operands) {
      follows = follows || (operand >= 0 && reduced[operand]);
    }
    if (follows && (!instruction.per_row || instruction.kind == Kind::Reduce)) return true;
    reduced.push_back(follows || instruction.kind == Kind::Reduce);
  }
  return std::any_of(kernel.stores.begin(), kernel.stores.end(),
                     [&](const Store& store) { return !store.per_row && reduced[store.value]; });
}

bool is_control_flow(const Step& step) {
  return std::holds_alternative<Loop>(step.work) || std::holds_alternative<Branch>(step.work);
}

bool has_control_flow(const Steps& steps) {
  return std::any_of(steps.begin(), steps.end(), is_control_flow);
}

Kernel* kernel_of(Step& step) {
  if (auto* product = std::get_if<MatMul>(&step.work)) return &product->epilogue;
  return std::get_if<Kernel>(&step.work);
}

}  // namespace lockstep::plan
