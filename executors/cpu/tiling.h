#pragma once

#include <cstdint>

#include "executors/cpu/walk.h"
#include "executors/plan/plan.h"

namespace lockstep::cpu {

// How a kernel's points are cut into tiles that fit the first-level cache.
struct Tiling {
  enum class Order : std::uint8_t {
    WholeRows,    // a tile holds `rows` complete rows
    AlongRow,     // a tile holds `points` of one row
    AcrossRows,   // a tile holds one point of each of `rows` rows
    Interleaved,  // a tile holds `rows` complete rows, a power of two, with their first points
                  // first
  };

  Order order = Order::WholeRows;
  std::int64_t rows = 1;
  std::int64_t points = 1;
  // No tile holds rows from both sides of a multiple of this.
  std::int64_t row_fence = 1;

  bool holds_whole_rows() const { return order == Order::WholeRows || order == Order::Interleaved; }
};

// How many short rows are best interleaved, or else 0. The last outer axis must be a multiple of
// it.
std::int64_t interleaved_rows(const plan::Kernel& kernel);

Tiling choose_tiling(const plan::Kernel& kernel);

// Reorders the points of a transposing kernel into blocks, so that each cache line is read once.
void block_transposes(plan::Kernel& kernel);

// A walk over all the kernel's points, numbered so that each tile is a range of them.
Walk element_walk(const plan::Kernel& kernel, const Tiling& tiling, plan::Access access,
                  std::vector<plan::Bound> bounds);

}  // namespace lockstep::cpu
