#pragma once

#include <cstdint>
#include <span>

// The few loops that take most of the reference's time, in the widest vectors the host has.
namespace lockstep::reference {

inline constexpr std::int64_t kTileRows = 6;
template <typename T>
inline constexpr std::int64_t kTileColumns = 128 / sizeof(T);

// tile += a * b, one term after another. `a` is
// [depth, kTileRows], `b` is [depth, kTileColumns] and the tile's rows are `stride` apart.
void accumulate_tile(const double* a, const double* b, std::int64_t depth, double* tile,
                     std::int64_t stride);
void accumulate_tile(const float* a, const float* b, std::int64_t depth, float* tile,
                     std::int64_t stride);

// y[i] = exp(x[i] - shift), to within 2 ULPs, where no x[i] is above `shift`.
void shifted_exponentials(std::span<const double> x, double shift, double* y);

}  // namespace lockstep::reference
