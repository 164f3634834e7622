#pragma once

#include <cstdint>
#include <optional>

#include "executors/cuda/codegen/source.h"

// A whole Loop or Branch as one kernel of one block, so that a trip costs barriers, not launches.
namespace lockstep::cuda {

// The size of that block, unless some step is too large for one block.
std::optional<std::int64_t> resident_block_size(const ModuleSource& module, const plan::Step& step);

// `task` is what `step` became while the module's `resident_threads` was `threads`.
Launch write_resident(ModuleSource& module, const plan::Plan& plan, const plan::Step& step,
                      const Task& task, std::int64_t threads);

}  // namespace lockstep::cuda
