#include <algorithm>

#include "executors/plan/lower/interpolation.h"
#include "executors/plan/lower/window.h"

// Operators that read an image at coordinates which data gives.
namespace lockstep::plan::lower {
namespace {

Value affine_grid(const Call& call) {
  const Shape size = call.known_list(1);
  require(size.size() == 4 || size.size() == 5, "size must have 4 or 5 elements");
  element_count(size);
  const Shape image = subshape(size, 2);
  const std::int64_t rank = std::ssize(image);
  const Value theta = cast(call.shaped(0, "theta", {size[0], rank, rank + 1}), DType::F64);
  const Shape shape = joined({size[0]}, image, {rank});
  const auto column = [&](std::int64_t index) {
    return reshape(pick(theta, 2, index), joined({size[0]}, Shape(image.size(), 1), {rank}));
  };
  const std::int64_t inset = call.flag("align_corners") ? 0 : 1;
  Value grid = column(rank);
  for (std::size_t axis = 0; axis < image.size(); ++axis) {
    const Value index = cast(coordinate(call.builder, shape, axis + 1), DType::F64);
    const std::int64_t steps = std::max<std::int64_t>(image[axis] - 1 + inset, 1);
    const Value position = (2 * index + (inset - steps)) / steps;
    grid = grid + position * column(rank - 1 - static_cast<std::int64_t>(axis));
  }
  return grid;
}

Value pad_pixel(const Call& call, Value pixel, std::int64_t size) {
  enum Padding { kZeros, kBorder };
  const std::size_t padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  if (padding == kZeros) return pixel;
  if (padding == kBorder) return clamp(pixel, 0, size - 1);
  if (call.flag("align_corners")) return reflect(pixel, size);
  const Value folded = floor_mod(pixel, 2 * size);
  return minimum(folded, 2 * size - 1 - folded);
}

Value grid_sample(const Call& call) {
  const Value x = as_real(call.at_least_ranked(0, "X", 3));
  const Value grid = cast(call.ranked(1, "grid", x.rank()), DType::F64);
  const std::size_t last = x.rank() - 1;
  const std::int64_t rank = std::ssize(x.shape()) - 2;
  require(grid.shape()[0] == x.shape()[0] && grid.shape()[last] == rank,
          "the grid {} does not fit the input {}", call[1], call[0]);
  const std::size_t mode = call.node.version < 20
                               ? call.choice("mode", {"nearest", "bilinear", "bicubic"})
                               : call.choice("mode", {"nearest", "linear", "cubic"});
  std::vector<Taps> axes;
  for (std::int64_t component = rank - 1; const std::int64_t size : subshape(x.shape(), 2)) {
    const Value from_edge = unsqueeze(pick(grid, last, component--), 1) + 1;
    const Value source =
        call.flag("align_corners") ? from_edge / 2 * (size - 1) : (from_edge * size - 1) / 2;
    axes.push_back(taps_around(source, {static_cast<Interpolation>(mode)}));
    axes.back().pixel = pad_pixel(call, axes.back().pixel, size);
  }
  const Values leading = {coordinate(call.builder, x.shape(), 0),
                          coordinate(call.builder, x.shape(), 1)};
  return interpolate(ScalarOp::Add, x, leading, axes);
}

Value deformable_convolution(const Call& call) {
  const Value x = call[0];
  const Window window = convolution_window(call, x, call[1]);
  const std::int64_t batch = x.shape()[0];
  const std::int64_t groups = call.node.integer("offset_group");
  require(groups > 0 && x.shape()[1] % groups == 0, "the channels of {} do not make {} groups", x,
          groups);
  const std::int64_t rank = std::ssize(window.kernel);
  const std::int64_t taps = element_count(joined({groups}, window.kernel));
  const Shape per_group = joined({batch, groups, 1}, window.kernel, window.places);
  const Shape channels = {batch, groups, x.shape()[1] / groups};
  const Value offsets =
      reshape(call.shaped(2, "offset", joined({batch, taps * rank}, window.places)),
              joined({batch, taps, rank}, window.places));
  std::vector<Taps> axes;
  for (std::size_t axis = 0; axis < window.rank(); ++axis) {
    const Value offset = reshape(pick(offsets, 2, static_cast<std::int64_t>(axis)), per_group);
    const Value regular = window.tap_coordinate(call.builder, axis);
    axes.push_back(taps_around(cast(regular, DType::F64) + cast(offset, DType::F64), {}));
  }
  Values leading;
  for (std::size_t axis = 0; axis < channels.size(); ++axis) {
    leading.push_back(along(call.builder.iota(channels[axis]), axis, per_group.size()));
  }
  Value patches =
      interpolate(ScalarOp::Add, reshape(x, joined(channels, window.image)), leading, axes);
  if (const Value mask = call.shaped(4, "mask", joined({batch, taps}, window.places))) {
    patches = patches * reshape(mask, per_group);
  }
  patches = reshape(patches, joined(subshape(x.shape(), 0, 2), window.kernel, window.places));
  return convolve_patches(call, patches, call[1], call[3]);
}

// The bins of each region along one axis of the image, over [regions, 1, height, width].
class RoiBins {
 public:
  RoiBins(const Call& call, const Shape& shape, std::size_t axis) : size_(call[0].shape()[axis]) {
    const bool shifted =
        call.choice("coordinate_transformation_mode", {"output_half_pixel", "half_pixel"}) == 1;
    const Value corners = cast(call[1], DType::F64) * call.node.real("spatial_scale");
    const std::int64_t column = axis == 2 ? 1 : 0;
    const Value start = along(pick(corners, 1, column), 0, 4);
    const Value length = along(pick(corners, 1, column + 2), 0, 4) - start;
    width_ = (shifted ? length : maximum(length, 1)) / shape[axis];
    const Value bin = cast(coordinate(call.builder, shape, axis), DType::F64);
    start_ = start - (shifted ? 0.5 : 0.0) + bin * width_;
    const std::int64_t ratio = call.node.integer("sampling_ratio");
    samples_ = ratio > 0 ? call.builder.integer(DType::I64, ratio)
                         : cast(where(width_ > 0, ceil(width_), 0), DType::I64);
  }

  Value samples() const { return samples_; }

  // Samples within a pixel of the image move onto it, and the others are zero.
  Taps taps(Value sample) const {
    const Value source =
        start_ + (cast(sample, DType::F64) + 0.5) * width_ / cast(samples_, DType::F64);
    Taps taps = taps_around(clamp(source, 0, size_ - 1), {});
    taps.pixel = where((source < -1) | (source > size_), -1, taps.pixel);
    return taps;
  }

 private:
  std::int64_t size_;
  Value start_;
  Value width_;
  Value samples_;
};

// Bins differ in how many samples they have, so each trip of a loop takes one from all. A bin with
// none keeps its element of `empty`.
Value combine_samples(ScalarOp op, Value empty, Value count,
                      const std::function<Value(Value)>& sample_at) {
  if (empty.size() == 0) return empty;
  const auto take_sample = [&](Value index, const Values& state) -> Values {
    const Value sample = sample_at(index);
    const Value combined = where(equal(index, 0), sample, apply(op, state[0], sample));
    return {where(index < count, combined, state[0])};
  };
  const Value most = reduce(ScalarOp::Max, count, axis_range(0, count.rank()));
  return for_each_index(most, {empty}, take_sample)[0];
}

Value roi_align(const Call& call) {
  const Value x = call.ranked(0, "X", 4);
  const std::int64_t regions = call.ranked(2, "batch_indices", 1).size();
  call.shaped(1, "rois", {regions, 4});
  const Shape shape = {regions, x.shape()[1], call.node.integer("output_height"),
                       call.node.integer("output_width")};
  element_count(shape);
  const RoiBins rows(call, shape, 2);
  const RoiBins columns(call, shape, 3);
  const Value count = rows.samples() * columns.samples();
  const bool average = call.choice("mode", {"avg", "max"}) == 0;
  const ScalarOp op = average ? ScalarOp::Add : ScalarOp::Max;
  const Values leading = {along(call[2], 0, 4), coordinate(call.builder, shape, 1)};
  const auto sample = [&](Value index) {
    return interpolate(
        op, x, leading,
        {rows.taps(index / columns.samples()), columns.taps(index % columns.samples())});
  };
  const Value result =
      combine_samples(op, filled(call.builder, x.dtype(), shape, 0), count, sample);
  return average ? result / cast(maximum(count, 1), x.dtype()) : result;
}

// The whole pixels of each of Fast R-CNN's bins along one axis, over [regions, 1, height, width].
struct PixelBins {
  PixelBins(const Call& call, const Shape& shape, std::size_t axis) {
    const auto corner = [&](std::int64_t column) {
      const Value scaled =
          cast(along(pick(call[1], 1, column), 0, 4), DType::F64) * call.node.real("spatial_scale");
      return where(scaled < 0, ceil(scaled - 0.5), floor(scaled + 0.5));
    };
    const std::int64_t column = axis == 2 ? 2 : 1;
    const Value length = maximum(corner(column + 2) - corner(column) + 1, 1);
    const Value bin = cast(coordinate(call.builder, shape, axis), DType::F64);
    const auto pixel = [&](Value offset) {
      return clamp(cast(corner(column) + offset, DType::I64), 0, call[0].shape()[axis]);
    };
    start = pixel(floor(bin * length / shape[axis]));
    count = maximum(pixel(ceil((bin + 1) * length / shape[axis])) - start, 0);
  }

  Value start;
  Value count;
};

Value max_roi_pool(const Call& call) {
  const Value x = call.ranked(0, "X", 4);
  const std::int64_t regions = call.ranked(1, "rois", 2).shape()[0];
  const Value image =
      cast(along(pick(call.shaped(1, "rois", {regions, 5}), 1, 0), 0, 4), DType::I64);
  const Shape shape = joined({regions, x.shape()[1]}, size_list(call, "pooled_shape", 2, 1));
  const PixelBins rows(call, shape, 2);
  const PixelBins columns(call, shape, 3);
  const auto pixel = [&](Value index) {
    return take_at(x, {image, coordinate(call.builder, shape, 1),
                       rows.start + index / columns.count, columns.start + index % columns.count});
  };
  return combine_samples(ScalarOp::Max, filled(call.builder, x.dtype(), shape, 0),
                         rows.count * columns.count, pixel);
}

constexpr Rule kRules[] = {
    {"MaxRoiPool", Form::Widened, max_roi_pool},
    {"AffineGrid", Form::Composite, affine_grid},
    {"GridSample", Form::Composite, grid_sample},
    {"DeformConv", Form::Widened, deformable_convolution},
    {"RoiAlign", Form::Widened, roi_align},
};

}  // namespace

Rules sampling_rules() { return kRules; }

}  // namespace lockstep::plan::lower
