#include <algorithm>
#include <cmath>

#include "executors/plan/lower/interpolation.h"
#include "executors/plan/lower/rule.h"
#include "program/errors.h"

namespace lockstep::plan::lower {
namespace {

enum class Transform : std::uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  AlignCorners,
  Asymmetric,
  HalfPixelForNearest,
  CropAndResize,
};

// Upsample, and Resize at opset 10, have few attributes and their scales as operand 1.
bool is_legacy(const Call& call) { return call.node.version < 11; }

Transform transform_of(const Call& call) {
  if (is_legacy(call)) return Transform::Asymmetric;
  return static_cast<Transform>(
      call.choice("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
}

struct ResizedAxis {
  std::size_t axis = 0;
  std::int64_t from = 0;
  std::int64_t to = 0;
  // The scale stays a fraction, so that coordinates which are exact ties come out exact.
  double numerator = 1;
  double denominator = 1;
  // The region of interest.
  Value start;
  Value end;

  double scale() const { return numerator / denominator; }
  double exact_size() const { return static_cast<double>(from) * numerator / denominator; }
  void set_size(double size) {
    require(size >= 0 && size < 0x1p56, "axis {} cannot be resized to {}", axis, size);
    to = static_cast<std::int64_t>(size);
  }
};

void apply_scales(const Call& call, const std::vector<double>& scales,
                  std::vector<ResizedAxis>& axes) {
  const std::size_t count = axes.size();
  require(scales.size() == count, "scales must have {} elements, but has {}", count, scales.size());
  // Here the region decides the output's size too.
  std::vector<double> roi;
  if (transform_of(call) == Transform::CropAndResize)
    roi = call.builder.known(call[1]).to_doubles();
  for (std::size_t index = 0; index < count; ++index) {
    require(scales[index] > 0, "a scale of {} is not positive", scales[index]);
    axes[index].numerator = scales[index];
    const double share = roi.empty() ? 1 : roi[count + index] - roi[index];
    // In f32, as ONNX's shape inference has it: 5 times 2.6 is then 13, and not just below.
    axes[index].set_size(static_cast<float>(axes[index].exact_size() * share));
  }
}

void apply_sizes(const Call& call, std::vector<ResizedAxis>& axes) {
  call.shaped(3, "sizes", {std::ssize(axes)});
  const Shape sizes = call.known_list(3);
  element_count(sizes);
  for (std::size_t index = 0; index < axes.size(); ++index) {
    ResizedAxis& axis = axes[index];
    require(axis.from > 0 || sizes[index] == 0, "axis {} of {} is empty", axis.axis, call[0]);
    axis.to = sizes[index];
    if (axis.from == 0) continue;
    axis.numerator = static_cast<double>(axis.to);
    axis.denominator = static_cast<double>(axis.from);
  }
  enum Policy { kStretch, kNotLarger };
  const std::size_t policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == kStretch) return;
  const auto [least, most] = std::minmax_element(
      axes.begin(), axes.end(), [](const auto& a, const auto& b) { return a.scale() < b.scale(); });
  const ResizedAxis common = policy == kNotLarger ? *least : *most;
  for (ResizedAxis& axis : axes) {
    axis.numerator = common.numerator;
    axis.denominator = common.denominator;
    axis.set_size(axis.exact_size() + 0.5);
  }
}

void read_regions(const Call& call, std::vector<ResizedAxis>& axes) {
  require(static_cast<bool>(call[1]), "tf_crop_and_resize needs roi");
  const std::int64_t count = std::ssize(axes);
  const Value roi = cast(call.shaped(1, "roi", {2 * count}), DType::F64);
  std::int64_t index = 0;
  for (ResizedAxis& axis : axes) {
    axis.start = pick(roi, 0, index);
    axis.end = pick(roi, 0, count + index++);
  }
}

// The axes along which anything changes.
std::vector<ResizedAxis> resized_axes(const Call& call) {
  const Value x = call[0];
  const Shape listed = call.node.integers_or("axes", {});
  std::vector<ResizedAxis> axes;
  for (const std::size_t axis :
       listed.empty() ? axis_range(0, x.rank()) : normalize_axes(listed, x.rank())) {
    axes.push_back({axis, x.shape()[axis]});
  }
  const bool crops = transform_of(call) == Transform::CropAndResize;
  if (crops) read_regions(call, axes);
  const Value scales = call[is_legacy(call) ? 1 : 2];
  const bool has_scales = scales && scales.size() > 0;
  if (call[3] && call[3].size() > 0) {
    require(!has_scales, "scales and sizes are both given");
    apply_sizes(call, axes);
  } else {
    require(has_scales || call.node.has("scales"), "neither scales nor sizes is given");
    apply_scales(call,
                 has_scales ? call.builder.known(scales).to_doubles() : call.node.reals("scales"),
                 axes);
  }
  std::erase_if(axes, [&](const ResizedAxis& axis) { return !crops && axis.scale() == 1; });
  return axes;
}

// Where in the input each index of the output lies.
Value source_of(const Call& call, const ResizedAxis& axis) {
  const Value index = cast(call.builder.iota(axis.to), DType::F64);
  const auto unscaled = [&](Value value) { return value * axis.denominator / axis.numerator; };
  const auto last = static_cast<double>(axis.from - 1);
  switch (transform_of(call)) {
    case Transform::HalfPixelSymmetric: {
      const double cut = 1 - static_cast<double>(axis.to) / axis.exact_size();
      return (last + 1) / 2 * cut + unscaled(index + 0.5) - 0.5;
    }
    case Transform::PytorchHalfPixel:
      if (axis.to <= 1) return index;
      break;
    case Transform::AlignCorners:
      return axis.to <= 1 ? index : index * last / (axis.to - 1);
    case Transform::Asymmetric:
      return unscaled(index);
    case Transform::HalfPixelForNearest:
      return unscaled(index + 0.5);
    case Transform::CropAndResize:
      if (axis.to <= 1) return index + 0.5 * (axis.start + axis.end) * last;
      return axis.start * last + index * (axis.end - axis.start) * last / (axis.to - 1);
    case Transform::HalfPixel:
      break;
  }
  return unscaled(index + 0.5) - 0.5;
}

Value nearest_pixel(const Call& call, const ResizedAxis& axis) {
  const Value source = source_of(call, axis);
  if (is_legacy(call)) return axis.scale() < 1 ? ceil(source) : floor(source);
  enum Rounding { kPreferFloor, kPreferCeil, kFloor };
  switch (
      call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})) {
    case kPreferFloor:
      return ceil(source - 0.5);
    case kPreferCeil:
      return floor(source + 0.5);
    case kFloor:
      return floor(source);
    default:
      return ceil(source);
  }
}

Value clamped_index(Value pixel, const ResizedAxis& axis) {
  return cast(clamp(pixel, 0, axis.from - 1), DType::I64);
}

Value resize_nearest(const Call& call, const std::vector<ResizedAxis>& axes) {
  const Value x = call[0];
  Values coordinates;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    coordinates.push_back(coordinate(call.builder, x.shape(), axis));
  }
  for (const ResizedAxis& axis : axes) {
    coordinates[axis.axis] =
        along(clamped_index(nearest_pixel(call, axis), axis), axis.axis, x.rank());
  }
  return take_at(x, coordinates);
}

Value filter_axis(const Call& call, Value x, const ResizedAxis& axis, Filter filter) {
  if (axis.to == 0) return slice(x, axis.axis, 0, 0);
  if (call.flag("antialias")) filter.width = std::max(1.0, 1 / axis.scale());
  auto [pixel, weight] = taps_around(along(source_of(call, axis), axis.axis, x.rank()), filter);
  const bool exclude = call.flag("exclude_outside");
  if (exclude) weight = where(inside(pixel, axis.from), weight, 0);
  if (exclude || filter.width > 1) weight = weight / sum(weight, {0}, true);
  return fold_taps(ScalarOp::Add, 1, {clamped_index(pixel, axis), cast(weight, x.dtype())},
                   [&](const Values& tap) { return gather_along(x, tap[0], axis.axis) * tap[1]; });
}

Value resize_filtered(const Call& call, std::vector<ResizedAxis> axes, Interpolation kind) {
  if (call[0].dtype() == DType::Bool) throw Unsupported("Resize cannot interpolate bool");
  Filter filter{kind};
  if (call.node.has("cubic_coeff_a")) filter.cubic_coefficient = call.node.real("cubic_coeff_a");
  // Shrink first. Among equals, take the last axis while there is still little to gather.
  std::reverse(axes.begin(), axes.end());
  std::stable_sort(axes.begin(), axes.end(),
                   [](const auto& a, const auto& b) { return a.scale() < b.scale(); });
  Value y = as_real(call[0]);
  for (const ResizedAxis& axis : axes) y = filter_axis(call, y, axis, filter);
  return is_integer(call[0].dtype()) ? saturate(round(y), call[0].dtype()) : y;
}

Value resize(const Call& call) {
  const std::vector<ResizedAxis> axes = resized_axes(call);
  const auto kind = static_cast<Interpolation>(call.choice("mode", {"nearest", "linear", "cubic"}));
  if (axes.empty()) return call[0];
  Value y = kind == Interpolation::Nearest ? resize_nearest(call, axes)
                                           : resize_filtered(call, axes, kind);
  if (transform_of(call) != Transform::CropAndResize) return y;
  const Value outside =
      cast(call.builder.scalar(DType::F32, call.node.real("extrapolation_value")), y.dtype());
  for (const ResizedAxis& axis : axes) {
    const Value source = along(source_of(call, axis), axis.axis, y.rank());
    y = where((source < 0) | (source > axis.from - 1), outside, y);
  }
  return y;
}

constexpr Rule kRules[] = {
    {"Resize", Form::Composite, resize},
    {"Upsample", Form::Composite, resize},
};

}  // namespace

Rules resize_rules() { return kRules; }

}  // namespace lockstep::plan::lower
