#include "executors/cpu/walk.h"

#include <algorithm>
#include <stdexcept>

namespace lockstep::cpu {
namespace {

// A domain has a tensor's axes and a reduction's, and fusion nests few pads.
constexpr std::size_t kMaxAxes = 64;
constexpr std::size_t kMaxMaps = 1 + kMaxAxes;

std::int64_t divide_up(std::int64_t a, std::int64_t b) {
  return a <= 0 ? 0 : b == 1 ? a : (a + b - 1) / b;
}

struct Stretch {
  std::int64_t begin;
  std::int64_t end;
};

// The i >= 0 for which 0 <= from + i * step < extent.
Stretch stretch_inside(std::int64_t from, std::int64_t step, std::int64_t extent) {
  if (step == 0) return {0, from >= 0 && from < extent ? INT64_MAX : 0};
  // Mirroring a falling coordinate leaves one case.
  if (step < 0) from = extent - 1 - from;
  return {divide_up(-from, std::abs(step)), divide_up(extent - from, std::abs(step))};
}

}  // namespace

// Points from the tile's `start`. The columns in [begin, end) of each row are inside the bounds.
struct Walk::Run {
  std::int64_t start;
  Block block;
  std::int64_t position;
  std::int64_t begin;
  std::int64_t end;
};

Walk::Walk(const Shape& domain, const plan::Access& access,
           const std::vector<plan::Bound>& bounds) {
  std::vector<const plan::Access*> maps = {&access};
  for (const plan::Bound& bound : bounds) {
    maps.push_back(&bound.coordinate);
    extents_.push_back(bound.extent);
  }
  for (const plan::Access* map : maps) offsets_.push_back(map->offset);
  const auto stride_of = [&](std::size_t map, std::size_t axis) {
    return axis < maps[map]->strides.size() ? maps[map]->strides[axis] : 0;
  };
  for (std::size_t axis = domain.size(); axis-- > 0;) {
    bool continues = !sizes_.empty();
    for (std::size_t map = 0; continues && map < maps.size(); ++map) {
      continues =
          stride_of(map, axis) == sizes_.back() * strides_[strides_.size() - maps.size() + map];
    }
    if (continues) {
      sizes_.back() *= domain[axis];
      continue;
    }
    sizes_.push_back(domain[axis]);
    for (std::size_t map = 0; map < maps.size(); ++map) strides_.push_back(stride_of(map, axis));
  }
  if (sizes_.empty()) {
    sizes_ = {1};
    strides_.assign(maps.size(), 1);
  }
  if (sizes_.size() > kMaxAxes || maps.size() > kMaxMaps)
    throw std::logic_error("an access has too many axes");
}

template <typename Visit>
void Walk::for_each_run(std::int64_t first, std::int64_t count, const Visit& visit) const {
  // With their number fixed, the loops over maps go away.
  if (extents_.empty())
    return for_each_run(std::integral_constant<std::size_t, 1>(), first, count, visit);
  for_each_run(offsets_.size(), first, count, visit);
}

template <typename Visit>
void Walk::for_each_run(auto maps, std::int64_t first, std::int64_t count,
                        const Visit& visit) const {
  const std::size_t axes = sizes_.size();
  std::int64_t point[kMaxAxes];
  std::int64_t value[kMaxMaps];
  point[0] = point[1] = value[0] = 0;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    const bool is_last = axis + 1 == axes || first < sizes_[axis];
    point[axis] = is_last ? first : first % sizes_[axis];
    first = is_last ? 0 : first / sizes_[axis];
  }
  for (std::size_t map = 0; map < maps; ++map) {
    value[map] = offsets_[map];
    for (std::size_t axis = 0; axis < axes; ++axis)
      value[map] += point[axis] * strides_[axis * maps + map];
  }

  for (std::int64_t start = 0;;) {
    const std::int64_t length = std::min(sizes_[0] - point[0], count - start);
    Run run{start, {1, length, 0, strides_[0]}, value[0], 0, length};
    std::int64_t& rows = run.block.rows;
    if (axes > 1 && length == sizes_[0]) {
      rows = sizes_[1] - point[1];
      if (rows * length > count - start) rows = (count - start) / length;
      run.block.row_step = strides_[maps];
    }
    for (std::size_t map = 1; map < maps; ++map) {
      const Stretch columns = stretch_inside(value[map], strides_[map], extents_[map - 1]);
      run.begin = std::max(run.begin, columns.begin);
      run.end = std::min(run.end, columns.end);
      if (rows == 1 || strides_[maps + map] == 0) continue;
      // Rows share a block for as long as the bound treats them alike.
      const Stretch down = stretch_inside(value[map], strides_[maps + map], extents_[map - 1]);
      if (strides_[map] != 0) rows = 1;
      if (down.end > 0) rows = std::min(rows, down.begin > 0 ? down.begin : down.end);
    }
    run.begin = std::min(run.begin, run.end);
    visit(run);
    if ((start += rows * length) == count) return;

    point[1] += rows - 1;
    for (std::size_t map = 0; map < maps; ++map) value[map] += (rows - 1) * strides_[maps + map];
    for (std::size_t axis = 0;; ++axis) {
      const bool wraps = axis == 0 || point[axis] + 1 == sizes_[axis];
      const std::int64_t move = wraps ? -point[axis] : 1;
      point[axis] += move;
      for (std::size_t map = 0; map < maps; ++map) value[map] += move * strides_[axis * maps + map];
      if (!wraps) break;
    }
  }
}

bool Walk::repeats_every(std::int64_t points) const {
  const auto outermost = strides_.end() - std::ssize(offsets_);
  const std::int64_t period = element_count({sizes_.begin(), sizes_.end() - 1});
  return points % period == 0 &&
         std::all_of(outermost, strides_.end(), [](auto stride) { return stride == 0; });
}

const std::byte* Walk::load(const std::byte* buffer, const Moves& moves, std::int64_t first,
                            std::int64_t count, std::byte* tile) const {
  const std::int64_t bytes = moves.width;
  const std::byte* result = tile;
  for_each_run(first, count, [&](const Run& run) {
    std::byte* out = tile + run.start * bytes;
    const std::int64_t inside = run.end - run.begin;
    if (inside == count && (step() == 1 || count == 1)) {
      result = buffer + run.position * bytes;
      return;
    }

    const std::int64_t position = inside == 0 ? 0 : run.position + run.begin * step();
    moves.load(out, buffer + position * bytes,
               {run.block.rows, inside, run.block.row_step, run.block.column_step, run.begin,
                run.block.columns - run.end});
  });
  return result;
}

void Walk::store(std::byte* buffer, const Moves& moves, std::int64_t first, std::int64_t count,
                 const std::byte* tile) const {
  const std::int64_t bytes = moves.width;
  for_each_run(first, count, [&](const Run& run) {
    moves.store(buffer + run.position * bytes, tile + run.start * bytes, run.block);
  });
}

void Walk::indices(const Moves& moves, std::int64_t first, std::int64_t count,
                   std::int64_t* tile) const {
  for_each_run(first, count,
               [&](const Run& run) { moves.positions(tile + run.start, run.position, run.block); });
}

void Walk::inside(std::int64_t first, std::int64_t count, std::uint8_t* tile) const {
  std::fill_n(tile, count, 0);
  for_each_run(first, count, [&](const Run& run) {
    for (std::int64_t row = 0; row < run.block.rows; ++row) {
      std::fill_n(tile + run.start + row * run.block.columns + run.begin, run.end - run.begin, 1);
    }
  });
}

}  // namespace lockstep::cpu
