#pragma once

#include "executors/cpu/tile_program.h"

namespace lockstep::cpu {

// Where a Take's positions are one value plus an access, as in x[trip], leaves that value as its
// operand and gives it the access.
void split_take_positions(plan::Kernel& kernel);

// Where a Take reads consecutive elements along the last axis, as in table[ids], makes that axis
// the kernel's row, and leaves the Take each row's first position as its operand.
void take_whole_rows(plan::Kernel& kernel);

// Sets TileOp::repeats.
void mark_repeats(TileProgram& program);

// Joins two f32 operations into one pass, where only the second reads the first.
void join_pairs(TileProgram& program);

// Gives each result a tile. One that is finished with in its own section is used again, while it
// is still in the cache.
void assign_tiles(TileProgram& program);

}  // namespace lockstep::cpu
