#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "executors/cuda/codegen/source.h"

// Several steps as one kernel, so that barriers take the place of launches.
namespace lockstep::cuda {

// Keeps the parameters, workspace included, within the 4,096 bytes that every driver accepts.
inline constexpr std::size_t kMostJointBuffers = 160;
std::size_t buffer_count(const plan::Step& step);

// Of the largest step inside, or of this one. Two multiply-adds count as a point.
std::int64_t points_of(const ModuleSource& module, const plan::Step& step);
// For one block that takes all those points.
std::int64_t block_size_for(std::int64_t points);

// The buffers that `steps` share with the rest of the plan.
std::set<BufferId> seen_outside(const plan::Plan& plan, std::span<const plan::Step> steps);

// The block for a whole Loop or Branch, unless some step inside is too large for one.
std::optional<std::int64_t> resident_block_size(const ModuleSource& module, const plan::Step& step);
// `task` is what `step` became while the module's `resident_threads` was `threads`.
Launch write_resident(ModuleSource& module, const plan::Plan& plan, const plan::Step& step,
                      const Task& task, std::int64_t threads);

// The block, a power of two of whole warps, in which all these can run, if there is one.
std::optional<std::int64_t> common_block_size(const ModuleSource& module, const Launches& launches);
// Each part gets its own blocks of one grid, and the block that finishes last goes on to run
// `tail`, which was written while the module's `resident_threads` was `threads`.
Launch write_joint(ModuleSource& module, const Launches& parts, const Tasks& tail,
                   std::int64_t threads, std::string_view label);

// Two buffers that hold a loop's value in turn.
struct Swap {
  BufferId current = -1;
  BufferId next = -1;
};
// While the bool in `turn` is set, each buffer of a pair stands for the other.
struct Swaps {
  BufferId turn = -1;
  std::vector<Swap> pairs;
};
// These give the same work, but on the buffers whose turn it is, or only if a bool is set.
Launch write_in_turn(ModuleSource& module, const Swaps& swaps, const Launch& launch);
Launch write_only_if(ModuleSource& module, BufferId condition, const Launch& launch);

}  // namespace lockstep::cuda
