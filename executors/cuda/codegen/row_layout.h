#pragma once

#include <cstdint>
#include <string>

#include "executors/cuda/codegen/source.h"

namespace lockstep::cuda {

// How the threads of a kernel with reductions share its rows.
struct RowLayout {
  std::int64_t threads = 1;
  // The threads of a block that work on one row.
  std::int64_t lanes = 1;
  // Neighbouring threads take neighbouring rows, and meet in shared memory. Otherwise a row's lanes
  // are neighbours in one warp.
  bool interleaved = false;
  // The blocks that work on one row. Several are always interleaved.
  std::int64_t parts = 1;
  // Points in a pack, and the packs that each thread visits.
  std::int64_t width = 1;
  std::int64_t turns = 1;
  // Where rows lie side by side in memory, a thread takes this many at once, so that its loads are
  // packs. Everything else here then counts such a bundle as one row.
  std::int64_t bundle = 1;

  std::int64_t rows_per_block() const { return threads / lanes; }
};

// `sweeps` is how many times the kernel goes along each row.
RowLayout choose_row_layout(const ModuleSource& module, const plan::Kernel& kernel,
                            std::int64_t width, std::size_t sweeps);

// The kernel whose rows are the bundles of this one's. Each instruction and store is followed by
// its copies for the bundle's other rows.
plan::Kernel with_rows_bundled(const plan::Kernel& kernel, std::int64_t bundle);

// Names a function that gives each lane of a row in one block the combination of all their values.
// Every thread of the block must call it.
std::string combine_lanes(ModuleSource& module, const RowLayout& layout, plan::ScalarOp op,
                          DType dtype);

}  // namespace lockstep::cuda
