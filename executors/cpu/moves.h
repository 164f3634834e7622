#pragma once

#include <cstddef>
#include <cstdint>

// Copies between buffers and tiles, built like lanes.h for the machine that runs them.
namespace lockstep::cpu {

// Element (row, column) lies at row * row_step + column * column_step in a buffer. In a tile the
// rows lie end to end.
struct Block {
  std::int64_t rows = 1;
  std::int64_t columns = 0;
  std::int64_t row_step = 0;
  std::int64_t column_step = 0;
  // For a load: how many zeros stand before and after each row in the tile.
  std::int64_t before = 0;
  std::int64_t after = 0;
};

struct Moves {
  std::int64_t width;
  void (*load)(void* tile, const void* buffer, const Block& block);
  void (*store)(void* buffer, const void* tile, const Block& block);
  // Clamps each position into [0, size).
  void (*take)(void* tile, const void* buffer, std::int64_t size, const std::int64_t* positions,
               std::int64_t count);
  // The same for `rows` runs of `length` elements, which start at `starts` + `skipped`.
  void (*take_runs)(void* tile, const void* buffer, std::int64_t size, const std::int64_t* starts,
                    std::int64_t skipped, std::int64_t rows, std::int64_t length);
  // Writes the positions themselves, counted from `first`.
  void (*positions)(std::int64_t* tile, std::int64_t first, const Block& block);
};

// For elements of this many bytes.
const Moves& moves_for(std::size_t width);

}  // namespace lockstep::cpu
