#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "executors/cpu/lanes.h"
#include "executors/cpu/task.h"
#include "executors/cpu/tiling.h"
#include "executors/cpu/walk.h"

// A kernel as operations on whole tiles, so that dispatch costs once a tile and not once a point.
namespace lockstep::cpu {

// How often a value changes.
enum class Rate : std::uint8_t { Once, PerRow, PerPoint };

struct TileOp {
  enum class Kind : std::uint8_t {
    Literal,
    Point,  // a load whose tiles are dense, which only points at its elements
    Load,
    ShiftedLoad,  // a Take at `walk` + one value, which is a Load unless it must clamp
    Indices,
    Inside,
    Take,
    TakeRuns,  // a Take of consecutive elements, from each row's first position
    Map,
    Splat,   // one value, as uniform lanes
    Repeat,  // each row's value, at every point of the row
    Reduce,
    Store,
  };

  Kind kind = Kind::Map;
  Rate rate = Rate::Once;
  std::uint8_t width = 0;  // of an element of the result
  std::array<std::int32_t, 3> operands = {-1, -1, -1};
  // How its readers see the result.
  std::size_t mask = kDense;
  // How a Map sees its operands.
  std::array<std::size_t, 3> operand_masks = {};
  // Where the result is kept, in the workspace.
  std::size_t tile = 0;
  // The result is the same for every tile, so only the first computes it.
  bool repeats = false;
  const Moves* moves = nullptr;
  MapFunction map = nullptr;
  // What `map` is, if one operation on f32.
  std::optional<plan::ScalarOp> f32_op;
  ReduceFunction reduce = nullptr;
  plan::BufferId buffer = -1;
  // Takes: the buffer's size. Literal: which one.
  std::int64_t offset = 0;
  Walk walk;
  // ShiftedLoad: the shifts that need no clamping.
  plan::Interval safe_shifts = {};
  // If the result goes straight to a buffer, and has no tile: which, and where.
  plan::BufferId target = -1;
  Walk place;
};

struct alignas(64) UniformLanes {
  std::array<std::byte, kUniformLanes * sizeof(std::uint64_t)> bytes;
};

struct TileProgram {
  // Operations up to `end`. A section that sweeps runs once for each tile of its rows.
  struct Section {
    std::size_t end = 0;
    bool sweeps = false;
  };

  Tiling tiling;
  std::int64_t rows = 1;
  std::int64_t row_length = 1;
  std::vector<TileOp> ops;
  std::vector<UniformLanes> literals;
  // The first runs once, and the others for each group of rows.
  std::vector<Section> sections;
  // The workspace starts with a pointer to each operation's result.
  std::size_t workspace_bytes = 0;
};

TileProgram compile_kernel(plan::Kernel kernel, const Buffers& buffers);

}  // namespace lockstep::cpu
