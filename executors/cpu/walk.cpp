#include "executors/cpu/walk.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "executors/cpu/element_types.h"

namespace lockstep::cpu {
namespace {

// A domain has a tensor's axes and a reduction's, and fusion nests few pads.
constexpr std::size_t kMaxAxes = 64;
constexpr std::size_t kMaxMaps = 1 + kMaxAxes;

std::int64_t divide_up(std::int64_t a, std::int64_t b) {
  return a <= 0 ? 0 : b == 1 ? a : (a + b - 1) / b;
}

template <typename T>
void fill(T* out, std::int64_t count, T value) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out[i] = value;
}

template <typename T>
void copy_strided(T* out, const T* in, std::int64_t step, std::int64_t count) {
  if (step == 0) return fill(out, count, *in);
  if (step == 1 && count >= 8) {
    std::memcpy(out, in, static_cast<std::size_t>(count) * sizeof(T));
  } else if (step == 2) {
#pragma omp simd
    for (std::int64_t i = 0; i < count; ++i) out[i] = in[2 * i];
  } else {
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i) out[i] = in[i * step];
  }
}

}  // namespace

// `length` points from the tile's `start`, of which those in [begin, end) are inside the bounds.
struct Walk::Run {
  std::int64_t start;
  std::int64_t length;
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
  const std::size_t maps = offsets_.size();
  const std::size_t axes = sizes_.size();
  std::int64_t point[kMaxAxes];
  std::int64_t value[kMaxMaps];
  point[0] = value[0] = 0;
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
    Run run{start, length, value[0], 0, length};
    for (std::size_t map = 1; map < maps; ++map) {
      const std::int64_t extent = extents_[map - 1];
      // Mirroring a falling coordinate leaves one case.
      const std::int64_t step = std::abs(strides_[map]);
      const std::int64_t from = strides_[map] < 0 ? extent - 1 - value[map] : value[map];
      if (step != 0) run.begin = std::max(run.begin, divide_up(-from, step));
      if (step != 0) run.end = std::min(run.end, divide_up(extent - from, step));
      if (step == 0 && (from < 0 || from >= extent)) run.end = 0;
    }
    run.begin = std::min(run.begin, run.end);
    visit(run);
    if ((start += length) == count) return;

    for (std::size_t axis = 0;; ++axis) {
      const bool wraps = axis == 0 || point[axis] + 1 == sizes_[axis];
      const std::int64_t move = wraps ? -point[axis] : 1;
      point[axis] += move;
      for (std::size_t map = 0; map < maps; ++map) value[map] += move * strides_[axis * maps + map];
      if (!wraps) break;
    }
  }
}

const std::byte* Walk::load(const std::byte* buffer, std::size_t width, std::int64_t first,
                            std::int64_t count, std::byte* tile) const {
  return with_width(width, [&](auto zero) {
    using T = decltype(zero);
    const T* in = reinterpret_cast<const T*>(buffer);
    const std::byte* result = tile;
    for_each_run(first, count, [&](const Run& run) {
      T* out = reinterpret_cast<T*>(tile) + run.start;
      const std::int64_t inside = run.end - run.begin;
      if (inside == count && (step() == 1 || count == 1)) {
        result = reinterpret_cast<const std::byte*>(in + run.position);
        return;
      }
      if (inside < run.length) {
        fill(out, run.begin, zero);
        fill(out + run.end, run.length - run.end, zero);
      }
      if (inside > 0)
        copy_strided(out + run.begin, in + (run.position + run.begin * step()), step(), inside);
    });
    return result;
  });
}

void Walk::store(std::byte* buffer, std::size_t width, std::int64_t first, std::int64_t count,
                 const std::byte* tile) const {
  with_width(width, [&](auto zero) {
    using T = decltype(zero);
    for_each_run(first, count, [&, stride = step()](const Run& run) {
      T* out = reinterpret_cast<T*>(buffer) + run.position;
      const T* in = reinterpret_cast<const T*>(tile) + run.start;
      if (stride == 1) {
        std::memmove(out, in, static_cast<std::size_t>(run.length) * sizeof(T));
      } else {
        for (std::int64_t i = 0; i < run.length; ++i) out[i * stride] = in[i];
      }
    });
  });
}

void Walk::indices(std::int64_t first, std::int64_t count, std::int64_t* tile) const {
  for_each_run(first, count, [&, stride = step()](const Run run) {
    for (std::int64_t i = 0; i < run.length; ++i) tile[run.start + i] = run.position + i * stride;
  });
}

void Walk::inside(std::int64_t first, std::int64_t count, std::uint8_t* tile) const {
  std::fill_n(tile, count, 0);
  for_each_run(first, count, [&](const Run& run) {
    std::fill(tile + run.start + run.begin, tile + run.start + run.end, 1);
  });
}

void repeat_each(std::byte* out, const std::byte* in, std::size_t width, std::int64_t count,
                 std::int64_t times) {
  with_width(width, [&](auto zero) {
    using T = decltype(zero);
    for (std::int64_t i = 0; i < count; ++i) {
      fill(reinterpret_cast<T*>(out) + i * times, times, reinterpret_cast<const T*>(in)[i]);
    }
  });
}

void take(std::byte* out, const std::byte* buffer, std::size_t width, std::int64_t size,
          const std::int64_t* positions, std::int64_t count) {
  with_width(width, [&](auto zero) {
    using T = decltype(zero);
    T* results = reinterpret_cast<T*>(out);
    const T* elements = reinterpret_cast<const T*>(buffer);
    const auto limit = static_cast<std::uint64_t>(size);
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t position = positions[i];
      if (static_cast<std::uint64_t>(position) < limit) [[likely]] {
        results[i] = elements[position];
      } else {
        results[i] = elements[position < 0 ? 0 : size - 1];
      }
    }
  });
}

}  // namespace lockstep::cpu
