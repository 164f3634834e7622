#include "executors/cpu/tiling.h"

#include <algorithm>
#include <bit>

#include "executors/cpu/lanes.h"
#include "executors/plan/passes/kernel.h"

namespace lockstep::cpu {
namespace {

using Order = Tiling::Order;

constexpr std::int64_t kTilePoints = 1024;
constexpr std::int64_t kVectorPoints = kUniformLanes;
constexpr std::int64_t kLongestInterleavedRow = 32;
// From this length, a run is better read in place than joined to others by copying.
constexpr std::int64_t kLongRun = 256;
constexpr std::int64_t kShortRow = 128;
// Starting a run or an operation costs about as much as moving this many elements one by one.
constexpr double kStartCost = 8;

double cost_per_point(const Walk& walk) {
  const std::int64_t step = std::abs(walk.step());
  const double per_element = step <= 1 ? 0 : step < 16 ? 1 : 3;
  return per_element + kStartCost / static_cast<double>(walk.run_length());
}

double cost_per_point(const plan::Kernel& kernel, Order order) {
  const auto length = static_cast<double>(kernel.row_length());
  const auto rows = static_cast<double>(std::min(kernel.rows(), kTilePoints));
  const bool across = order == Order::AcrossRows;
  double cost = 0;
  double passes = 1;
  for (const plan::Instruction& instruction : kernel.instructions) {
    if (instruction.kind == plan::Instruction::Kind::Reduce) {
      cost += across ? kStartCost / rows : length < 16 ? 2 : 2 * kStartCost / length;
      passes += across ? 0.5 : 0;
    }
    if (instruction.per_row) continue;
    if (across) cost += kStartCost / rows;
    if (instruction.kind == plan::Instruction::Kind::Load) {
      cost += cost_per_point(element_walk(kernel, {order}, instruction.access, instruction.bounds));
    }
  }
  for (const plan::Store& store : kernel.stores) {
    if (!store.per_row) cost += cost_per_point(element_walk(kernel, {order}, store.access, {}));
  }
  return cost * std::max(1.0, passes - 0.5);
}

// The size of each of a few equal pieces of about `longest`, as a multiple of `unit`.
std::int64_t even_piece(std::int64_t length, std::int64_t longest, std::int64_t unit) {
  const std::int64_t pieces = std::max<std::int64_t>((length + longest * 3 / 4) / longest, 1);
  return std::min(length, (length + pieces * unit - 1) / (pieces * unit) * unit);
}

std::int64_t largest_divisor(std::int64_t value, std::int64_t at_most) {
  while (value % at_most != 0) --at_most;
  return at_most;
}

// Then it needs no tile.
bool only_copies(const plan::Kernel& kernel) {
  return kernel.instructions.size() == 1 &&
         kernel.instructions[0].kind == plan::Instruction::Kind::Load &&
         kernel.stores.size() == 1 && Walk(kernel.domain, kernel.stores[0].access, {}).is_dense();
}

bool prefers_across(const plan::Kernel& kernel) {
  return kernel.row_length() > 1 && kernel.rows() > 1 && plan::reduces(kernel) &&
         cost_per_point(kernel, Order::AcrossRows) < cost_per_point(kernel, Order::WholeRows);
}

// Tiles end where the last few axes do, so that loads within those are dense or uniform.
Tiling tile_outer_axes(const plan::Kernel& kernel, Order order) {
  const bool across = order == Order::AcrossRows;
  const std::int64_t last = kernel.outer_rank == 0 ? 1 : kernel.domain[kernel.outer_rank - 1];
  const bool takes_single_runs = last >= (across ? kVectorPoints : kLongRun);
  const std::int64_t shortest_fence = takes_single_runs ? last : 2 * kLongRun;
  std::int64_t fence = 1;
  for (std::size_t axis = kernel.outer_rank; axis-- > 0 && fence < shortest_fence;)
    fence *= kernel.domain[axis];
  // Short rows are read again for each of their points, so all of a tile's must stay in the cache.
  const std::int64_t longest =
      across && kernel.row_length() <= kShortRow ? kTilePoints / 4 : kTilePoints;
  const std::int64_t tile = even_piece(fence, longest, takes_single_runs ? kVectorPoints : last);
  return {order, tile, tile, fence};
}

Tiling tile_rows(const plan::Kernel& kernel) {
  const std::int64_t length = kernel.row_length();
  const std::int64_t longest_whole_row =
      plan::revisits_row(kernel) ? plan::kMaxRevisitedRow : kTilePoints;
  if (length > longest_whole_row) return {Order::AlongRow, 1, kTilePoints, kernel.rows()};
  // A kernel that only reduces keeps no tile, so it can take many rows at a time.
  const bool only_reduces =
      kernel.instructions.size() == 2 &&
      Walk(kernel.domain, kernel.instructions[0].access, kernel.instructions[0].bounds).is_dense();
  const bool is_long = length >= (plan::reduces(kernel) ? kLongRun : kTilePoints);
  const std::int64_t rows = std::min(kernel.rows(), only_reduces ? kLongRun
                                                    : is_long    ? 1
                                                                 : kTilePoints / length);
  return {Order::WholeRows, rows, rows * length, kernel.rows()};
}

}  // namespace

Walk element_walk(const plan::Kernel& kernel, const Tiling& tiling, plan::Access access,
                  std::vector<plan::Bound> bounds) {
  if (tiling.order == Order::WholeRows || tiling.order == Order::AlongRow)
    return {kernel.domain, access, bounds};
  const auto reorder = [&](Shape& values, bool are_sizes) {
    values.resize(kernel.domain.size());
    const auto row = values.begin() + static_cast<std::ptrdiff_t>(kernel.outer_rank);
    if (tiling.order == Order::AcrossRows) {
      std::rotate(values.begin(), row, values.end());
      return;
    }
    const std::int64_t whole = row[-1];
    row[-1] = are_sizes ? whole / tiling.rows : whole * tiling.rows;
    values.push_back(are_sizes ? tiling.rows : whole);
  };
  Shape domain = kernel.domain;
  reorder(domain, true);
  reorder(access.strides, false);
  for (plan::Bound& bound : bounds) reorder(bound.coordinate.strides, false);
  return {domain, access, bounds};
}

std::int64_t interleaved_rows(const plan::Kernel& kernel) {
  const std::int64_t length = kernel.row_length();
  if (length > kLongestInterleavedRow || kernel.rows() < kVectorPoints || !prefers_across(kernel))
    return 0;
  // One sweep across rows that lie side by side reads them in place.
  const auto is_in_place = [&](const plan::Instruction& each) {
    return each.kind != plan::Instruction::Kind::Load || each.per_row ||
           std::abs(each.access.strides[kernel.outer_rank - 1]) <= 1;
  };
  if (!plan::revisits_row(kernel) && std::ranges::all_of(kernel.instructions, is_in_place))
    return 0;
  const std::int64_t last = kernel.domain[kernel.outer_rank - 1];
  const std::int64_t fitting = std::min(std::max(kTilePoints / length, kVectorPoints), last);
  return last < kVectorPoints
             ? 0
             : static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(fitting)));
}

Tiling choose_tiling(const plan::Kernel& kernel) {
  const std::int64_t rows = kernel.rows();
  const std::int64_t length = kernel.row_length();
  if (const std::int64_t group = interleaved_rows(kernel);
      group > 0 && kernel.domain[kernel.outer_rank - 1] % group == 0) {
    return {Order::Interleaved, group, group * length, rows};
  }
  if (only_copies(kernel)) return {Order::WholeRows, rows, rows, rows};
  if (prefers_across(kernel)) return tile_outer_axes(kernel, Order::AcrossRows);
  return length == 1 ? tile_outer_axes(kernel, Order::WholeRows) : tile_rows(kernel);
}

void block_transposes(plan::Kernel& kernel) {
  constexpr std::int64_t kSide = 32;
  const std::size_t rank = kernel.domain.size();
  if (rank < 2 || kernel.outer_rank != rank || kernel.domain.back() <= kSide) return;
  for (const plan::Instruction& load : kernel.instructions) {
    if (load.kind != plan::Instruction::Kind::Load || std::abs(load.access.strides.back()) < kSide)
      continue;
    const Shape& strides = load.access.strides;
    const auto near =
        static_cast<std::size_t>(std::find(strides.begin(), strides.end(), 1) - strides.begin());
    if (near == rank) continue;
    const std::int64_t height = largest_divisor(kernel.domain[near], kSide);
    const std::int64_t width = largest_divisor(kernel.domain.back(), kSide);
    if (height < 4 || width < 8) return;
    plan::for_each_access(kernel, [&](plan::Access& access) {
      access.strides.insert(access.strides.end(), {access.strides[near], access.strides[rank - 1]});
      access.strides[near] *= height;
      access.strides[rank - 1] *= width;
    });
    kernel.domain[near] /= height;
    kernel.domain[rank - 1] /= width;
    kernel.domain.insert(kernel.domain.end(), {height, width});
    return plan::tidy(kernel);
  }
}

}  // namespace lockstep::cpu
