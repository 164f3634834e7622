#pragma once

#include <cstdint>

namespace lockstep::reference {

inline constexpr std::int64_t kTileRows = 6;
template <typename T>
inline constexpr std::int64_t kTileColumns = 128 / sizeof(T);

// tile += a * b, one term after another, in the widest vectors the host has. `a` is
// [depth, kTileRows], `b` is [depth, kTileColumns] and the tile's rows are `stride` apart.
void accumulate_tile(const double* a, const double* b, std::int64_t depth, double* tile,
                     std::int64_t stride);
void accumulate_tile(const float* a, const float* b, std::int64_t depth, float* tile,
                     std::int64_t stride);

}  // namespace lockstep::reference
