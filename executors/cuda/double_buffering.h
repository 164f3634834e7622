#pragma once

#include <optional>

#include "executors/cuda/codegen/joint_kernel.h"

namespace lockstep::cuda {

// A loop's body that ends by trading buffers where the plan's copies one to the other.
struct DoubleBufferedBody {
  plan::Steps steps;
  Swaps swaps;
};

// Gives nothing if the body has no such copy that is worth saving.
std::optional<DoubleBufferedBody> double_buffer(ModuleSource& module, const plan::Plan& plan,
                                                const plan::Step& loop);

// The launch that goes before the loop, and those that then leave each value where the plan has it.
Launch write_first_turn(ModuleSource& module, const Swaps& swaps);
Launches write_settling(ModuleSource& module, const Swaps& swaps);

}  // namespace lockstep::cuda
