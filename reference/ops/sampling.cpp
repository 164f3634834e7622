// Operators that sample an image at positions given by a tensor, or make such positions.

#include <algorithm>
#include <cmath>

#include "reference/ops/families.h"
#include "reference/ops/interpolation.h"

namespace lockstep::reference {
namespace {

// More samples than this along a bin's side are refused.
constexpr double kMostSamples = 1 << 12;

class GridSampler {
 public:
  explicit GridSampler(const Node& node) : aligns_corners_(node.integer("align_corners") != 0) {
    const std::size_t mode = node.version < 20
                                 ? position_among(node, "mode", {"nearest", "bilinear", "bicubic"})
                                 : position_among(node, "mode", {"nearest", "linear", "cubic"});
    is_nearest_ = mode == 0;
    filter_.is_cubic = mode == 2;
    const std::array borders = {Border::Constant, Border::Edge,
                                aligns_corners_ ? Border::Reflect : Border::Mirror};
    border_ = borders[position_among(node, "padding_mode", {"zeros", "border", "reflection"})];
  }

  bool is_nearest() const { return is_nearest_; }

  // The taps along an axis of `size` elements, for a position that is -1 to 1 inside it.
  Taps taps(Call& call, const Estimate& position, std::int64_t size) const {
    const auto length = static_cast<double>(size);
    const Estimate x =
        aligns_corners_ ? (position + 1) / 2 * (length - 1) : ((position + 1) * length - 1) / 2;
    if (!is_nearest_) return within(filter_taps(filter_, x), size, border_);
    double nearest = round_either_way(call, x.value, x.error);
    // A tie goes to the even index either before or after it is reflected.
    const bool is_reflected = (border_ == Border::Reflect || border_ == Border::Mirror) &&
                              (x.value < 0 || x.value > length - 1);
    if (is_reflected && std::abs(x.value - nearest) == 0.5) {
      nearest = either(call, std::floor(x.value), std::ceil(x.value));
    }
    return within({{static_cast<std::int64_t>(nearest), 1}}, size, border_);
  }

 private:
  bool aligns_corners_;
  bool is_nearest_ = false;
  Filter filter_;
  Border border_ = Border::Constant;
};

std::optional<std::vector<Taps>> grid_taps(Call& call, const GridSampler& sampler,
                                           std::int64_t point) {
  const Value& grid = call.input(1);
  const std::int64_t rank = grid.dim(-1);
  const Arithmetic arithmetic = working_arithmetic({.type = grid.dtype(), .wants_error = true});
  std::vector<Taps> axes;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const double position = grid.reals()[point * rank + rank - 1 - axis];
    if (!(std::abs(position) < 0x1p24)) return std::nullopt;
    axes.push_back(sampler.taps(call, {position, arithmetic}, call.input(0).dim(axis + 2)));
  }
  return axes;
}

// Nothing if the tap of any axis fell outside.
std::optional<std::int64_t> nearest_position(const Value& x, std::int64_t plane,
                                             const std::vector<Taps>& axes) {
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis].empty()) return std::nullopt;
    plane = plane * x.shape()[axis + 2] + axes[axis].front().index;
  }
  return plane;
}

void grid_sample(Call& call) {
  const Value& x = call.input(0);
  const Value& grid = call.input(1);
  require_least_rank(x, 3, "X");
  require_rank(grid, x.rank(), "grid");
  const Shape points = axes_between(grid.shape(), 1, grid.rank() - 1);
  require_shape(grid, joined({{x.dim(0)}, points, {std::ssize(points)}}), "grid");
  const Shape shape = joined({{x.dim(0), x.dim(1)}, points});
  const GridSampler sampler(call.node);
  const Arithmetic arithmetic = working_arithmetic(float_arithmetic(call));
  Inexact y = sampler.is_nearest() ? Inexact{.value = call.zeros(shape)}
                                   : float_result(float_arithmetic(call), shape);
  const Value reals = x.as_reals();
  const Lanes lanes(shape, 1);
  for (std::int64_t point = 0; point < lanes.count(); ++point) {
    const auto axes = grid_taps(call, sampler, point);
    const Taps taps = axes && !sampler.is_nearest() ? plane_taps(x, *axes, arithmetic) : Taps{};
    const std::int64_t first_plane = point / lanes.inner * lanes.length;
    const std::int64_t start = lanes.start(point);
    for (std::int64_t channel = 0; channel < lanes.length; ++channel) {
      const std::int64_t plane = first_plane + channel;
      const std::int64_t to = start + channel * lanes.inner;
      if (!axes) {
        y.value.set_free(to);
      } else if (!sampler.is_nearest()) {
        store(y, to, sample(plane_of(reals, plane), taps, arithmetic));
      } else if (const auto from = nearest_position(x, plane, *axes)) {
        y.value.copy(to, x, *from);
      }
    }
  }
  sampler.is_nearest() ? call.output(std::move(y.value)) : output_as_declared(call, std::move(y));
}

// From -1 to 1 along an axis.
Estimates grid_positions(std::int64_t count, bool aligns_corners, const Arithmetic& arithmetic) {
  const auto length = static_cast<double>(count);
  Estimates positions;
  for (double at = 0; at < length; ++at) {
    // The function body steps from -1 in f32, and rounds once for each step.
    positions.emplace_back(
        aligns_corners ? 2 * at / std::max(length - 1, 1.0) - 1 : (2 * at + 1) / length - 1,
        arithmetic, arithmetic.unit() + format_of(DType::F32).unit * (2 + at / 4));
  }
  return positions;
}

void affine_grid(Call& call) {
  const Value& theta = call.input(0);
  const Shape size = call.integers(1);
  require(size.size() == 4 || size.size() == 5, "size must hold 4 or 5 values, not {}",
          size.size());
  const Shape image = axes_from(size, 2);
  const auto rank = std::ssize(image);
  require_shape(theta, {size[0], rank, rank + 1}, "theta");
  const bool aligns_corners = call.node.integer("align_corners") != 0;
  const Arithmetic arithmetic = call.arithmetic();
  Inexact grid = call.inexact(joined({{size[0]}, image, {rank}}));
  if (grid.value.size() == 0) return call.output(std::move(grid));
  std::vector<Estimates> positions;
  for (const std::int64_t length : image)
    positions.push_back(grid_positions(length, aligns_corners, arithmetic));
  const std::int64_t width = image.back();
  const Shape lines = joined({{size[0]}, axes_between(image, 0, rank - 1)});
  for_each_index(lines, [&](const Shape& index, std::int64_t line) {
    for (std::int64_t part = 0; part < rank; ++part) {
      const double* row = &theta.reals()[(index.front() * rank + part) * (rank + 1)];
      Estimates shared;  // by the whole line
      for (std::int64_t axis = rank - 2; axis >= 0; --axis) {
        shared.push_back(positions[axis][index[axis + 1]] * row[rank - 1 - axis]);
      }
      for (std::int64_t x = 0; x < width; ++x) {
        Total total(arithmetic);
        total.add(row[rank]);
        total.add(positions.back()[x] * row[0]);
        for (const Estimate& term : shared) total.add(term);
        store(grid, (line * width + x) * rank + part, total.result());
      }
    }
  });
  call.output(std::move(grid));
}

// For each bin along one side of a region, the taps of each of its samples.
std::vector<std::vector<Taps>> bin_taps(Call& call, double from, double to, std::int64_t bins,
                                        std::int64_t size) {
  const Node& node = call.node;
  const bool is_half_pixel = node.has("coordinate_transformation_mode") &&
                             position_among(node, "coordinate_transformation_mode",
                                            {"half_pixel", "output_half_pixel"}) == 0;
  const Estimate scale(node.real("spatial_scale"),
                       {.type = call.arithmetic().working_type(), .wants_error = true});
  const Estimate start = from * scale - (is_half_pixel ? 0.5 : 0);
  Estimate length = to * scale - (is_half_pixel ? 0.5 : 0) - start;
  if (!is_half_pixel) length.value = std::max(length.value, 1.0);
  const Estimate bin = length / static_cast<double>(bins);
  const auto needed = [&](double x) { return std::ceil(x / static_cast<double>(bins)); };
  const double samples = node.integer("sampling_ratio") > 0
                             ? static_cast<double>(node.integer("sampling_ratio"))
                             : either_side(call, length.value, length.error, needed);
  require(samples <= kMostSamples, "a bin's side takes {} samples, and the limit is {}", samples,
          kMostSamples);

  // Samples up to one element outside read the edge, and those further out are zero.
  const auto last = static_cast<double>(size - 1);
  const auto is_near = [&](double x) { return x >= -1 && x <= last + 1 ? 1.0 : 0.0; };
  std::vector<std::vector<Taps>> taps(bins);
  for (std::int64_t index = 0; index < bins; ++index) {
    for (int i = 0; i < samples; ++i) {
      Estimate x = start + static_cast<double>(index) * bin + (i + 0.5) * bin / samples;
      const bool reads = either_side(call, x.value, x.error, is_near) != 0;
      x.value = std::min(std::max(x.value, 0.0), last);
      taps[index].push_back(reads ? within(filter_taps({}, x), size, Border::Edge) : Taps{});
    }
  }
  return taps;
}

// The taps of each sample of one bin.
std::vector<Taps> bin_samples(const Value& x, const std::vector<Taps>& rows,
                              const std::vector<Taps>& columns, const Arithmetic& arithmetic) {
  // A sample outside the image may read its first element, with no weight.
  const Taps unread = {{0, 0}};
  std::vector<Taps> samples;
  for (const Taps& row : rows) {
    for (const Taps& column : columns) {
      const bool is_outside = (row.empty() || column.empty()) && x.size() > 0;
      samples.push_back(
          plane_taps(x, {is_outside ? unread : row, is_outside ? unread : column}, arithmetic));
    }
  }
  return samples;
}

Estimate mean_of_bin(const double* plane, const std::vector<Taps>& samples,
                     const Arithmetic& arithmetic) {
  if (samples.empty()) return 0;
  Total total(arithmetic);
  for (const Taps& taps : samples) total.add(sample(plane, taps, arithmetic));
  return total.result() / static_cast<double>(samples.size());
}

// The text takes the largest sample. ONNX's test, and the runtimes that pass it, take the largest
// of the samples' weighted corners.
Estimate largest_of_bin(Call& call, const double* plane, const std::vector<Taps>& samples,
                        const Arithmetic& arithmetic) {
  const bool takes_corners = !call.alternative();
  Estimates candidates;
  for (const Taps& taps : samples) {
    if (!takes_corners || taps.empty()) {
      candidates.push_back(sample(plane, taps, arithmetic));
      continue;
    }
    for (const Tap& tap : taps) candidates.push_back(weighted(tap.weight, plane[tap.index]));
  }
  if (candidates.empty()) return 0;
  for (const Estimate& each : candidates) {
    if (std::isnan(each.value) || std::isinf(each.error)) return unbounded(each);
  }
  // Rounding may make another sample the largest.
  Estimate largest = candidates.front();
  double highest = -kInfinity;
  for (const Estimate& each : candidates) {
    if (each.value > largest.value) largest = each;
    highest = std::max(highest, each.value + each.error);
  }
  largest.error = std::max(largest.error, highest - largest.value);
  return largest;
}

void roi_align(Call& call) {
  const Value& x = call.input(0);
  const Value& regions = call.input(1);
  const Value& images = call.input(2);
  require_rank(x, 4, "X");
  require_rank(images, 1, "batch_indices");
  require_shape(regions, {images.size(), 4}, "rois");
  const bool takes_largest = position_among(call.node, "mode", {"avg", "max"}) == 1;
  const Shape each = {x.dim(1), call.node.integer("output_height"),
                      call.node.integer("output_width")};
  const Arithmetic arithmetic = working_arithmetic(call.arithmetic());
  Inexact y = call.inexact(joined({{images.size()}, each}));
  const std::int64_t count = element_count(each);
  for (std::int64_t region = 0; region * count < y.value.size(); ++region) {
    const std::int64_t image = images.integers()[region];
    const double* corners = &regions.reals()[4 * region];
    if (image < 0 || image >= x.dim(0) ||
        !std::isfinite(corners[0] + corners[1] + corners[2] + corners[3])) {
      call.allow_trap();
      y.value.set_run_free(region * count, count);
      continue;
    }
    const auto rows = bin_taps(call, corners[1], corners[3], each[1], x.dim(2));
    const auto columns = bin_taps(call, corners[0], corners[2], each[2], x.dim(3));
    const std::int64_t bins = each[1] * each[2];
    for (std::int64_t bin = 0; bin < bins; ++bin) {
      const auto samples = bin_samples(x, rows[bin / each[2]], columns[bin % each[2]], arithmetic);
      for (std::int64_t channel = 0; channel < each[0]; ++channel) {
        const double* const plane = plane_of(x, image * each[0] + channel);
        store(y, region * count + channel * bins + bin,
              takes_largest ? largest_of_bin(call, plane, samples, arithmetic)
                            : mean_of_bin(plane, samples, arithmetic));
      }
    }
  }
  call.output(std::move(y));
}

// The elements [begin, end) of each bin along one side of a region. Bins are rounded outward, and
// an implementation that works out their width in f32 may take one element more.
std::vector<std::pair<std::int64_t, std::int64_t>> bin_spans(Call& call, double from, double to,
                                                             std::int64_t bins, std::int64_t size) {
  const auto scaled = [&](double x) {
    return std::round(round_to(DType::F32, x * call.node.real("spatial_scale")));
  };
  const double start = scaled(from);
  const double length = std::max(scaled(to) - start + 1, 1.0);
  const auto edge = [&](std::int64_t index, double (*whole)(double)) {
    const auto at = static_cast<double>(index);
    const auto count = static_cast<double>(bins);
    const double narrow = round_to(DType::F32, at * round_to(DType::F32, length / count));
    const double position = start + either(call, whole(at * length / count), whole(narrow));
    return checked_size(std::clamp(position, 0.0, static_cast<double>(size)));
  };
  std::vector<std::pair<std::int64_t, std::int64_t>> spans;
  for (std::int64_t i = 0; i < bins; ++i)
    spans.emplace_back(edge(i, std::floor), edge(i + 1, std::ceil));
  return spans;
}

// The text gives no formula. This is Fast R-CNN's, where a bin outside the image is 0.
void max_roi_pool(Call& call) {
  const Value& x = call.input(0);
  const Value& regions = call.input(1);
  require_rank(x, 4, "X");
  require_shape(regions, {regions.dim(0), 5}, "rois");
  const Shape bins = call.node.integers("pooled_shape");
  require_count(bins.size(), 2, "pooled_shape");
  const Shape each = {x.dim(1), bins[0], bins[1]};
  Value y = call.zeros(joined({{regions.dim(0)}, each}));
  const std::int64_t count = element_count(each);
  for (std::int64_t region = 0; region * count < y.size(); ++region) {
    const double* numbers = &regions.reals()[5 * region];
    const auto rows = bin_spans(call, numbers[2], numbers[4], bins[0], x.dim(2));
    const auto columns = bin_spans(call, numbers[1], numbers[3], bins[1], x.dim(3));
    const bool has_image = numbers[0] >= 0 && numbers[0] < static_cast<double>(x.dim(0));
    if (!has_image) call.allow_trap();
    for_each_index(each, [&](const Shape& index, std::int64_t flat) {
      const std::int64_t to = region * count + flat;
      if (!has_image) return y.set_free(to);
      const std::int64_t plane = checked_size(numbers[0]) * each[0] + index[0];
      const auto [top, bottom] = rows[index[1]];
      const auto [left, right] = columns[index[2]];
      for (std::int64_t row = top; row < bottom; ++row) {
        for (std::int64_t column = left; column < right; ++column) {
          const double element = x.reals()[(plane * x.dim(2) + row) * x.dim(3) + column];
          if ((row == top && column == left) || element > y.reals()[to]) y.reals()[to] = element;
          if (std::isnan(element)) y.set_free(to);
        }
      }
    });
  }
  call.output(std::move(y));
}

}  // namespace

void add_sampling_operators(Registry& registry) {
  registry.add("GridSample", grid_sample);
  registry.add("AffineGrid", affine_grid);
  registry.add("RoiAlign", roi_align);
  registry.add("MaxRoiPool", max_roi_pool);
}

}  // namespace lockstep::reference
