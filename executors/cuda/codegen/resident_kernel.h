#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "executors/cuda/codegen/source.h"

// Several steps as one kernel of one block, so that barriers take the place of launches.
namespace lockstep::cuda {

// The block for a whole Loop or Branch, unless some step inside is too large for one.
std::optional<std::int64_t> resident_block_size(const ModuleSource& module, const plan::Step& step);
// `task` is what `step` became while the module's `resident_threads` was `threads`.
Launch write_resident(ModuleSource& module, const plan::Plan& plan, const plan::Step& step,
                      const Task& task, std::int64_t threads);

// The first steps of a list, as long as each costs less in one block than a launch would.
struct SmallSteps {
  std::size_t count = 0;
  std::int64_t threads = 0;
};
SmallSteps leading_small_steps(const ModuleSource& module, std::span<const plan::Step> steps);
Launch write_in_one_block(ModuleSource& module, const Launches& launches, std::int64_t threads,
                          std::string_view label);

}  // namespace lockstep::cuda
