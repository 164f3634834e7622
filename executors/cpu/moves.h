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
};

struct Moves {
  std::int64_t width;
  void (*load)(void* tile, const void* buffer, const Block& block);
  void (*store)(void* buffer, const void* tile, const Block& block);
  // Clamps each position into [0, size).
  void (*take)(void* tile, const void* buffer, std::int64_t size, const std::int64_t* positions,
               std::int64_t count);
  // Writes the positions themselves, counted from `first`.
  void (*positions)(std::int64_t* tile, std::int64_t first, const Block& block);
};

// For elements of this many bytes.
const Moves& moves_for(std::size_t width);

}  // namespace lockstep::cpu
