// Resize and Upsample, one axis at a time.

#include <algorithm>
#include <cmath>

#include "reference/ops/families.h"
#include "reference/ops/interpolation.h"

namespace lockstep::reference {
namespace {

enum class Mode : std::uint8_t { Nearest, Linear, Cubic };
enum class Nearest : std::uint8_t { RoundPreferFloor, RoundPreferCeil, Floor, Ceil };
enum class Transform : std::uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  AlignCorners,
  Asymmetric,
  TfHalfPixelForNn,
  TfCropAndResize,
};

// Scales are f32 whatever the image's type.
constexpr Arithmetic kCoordinates{.type = DType::F32, .wants_error = true};

struct Axis {
  bool is_unchanged() const { return input == output && scale() == 1 && start == 0 && end == 1; }
  double scale() const { return numerator / denominator; }

  std::int64_t input = 0;
  std::int64_t output = 0;
  // The scale as a fraction, so that a tie in exact arithmetic is a tie here.
  double numerator = 1;
  double denominator = 1;
  // The region of interest.
  double start = 0;
  double end = 1;
};

// Before version 11 neither operator has the attributes, and both count from the corner.
bool is_early(const Node& node) { return !node.has("coordinate_transformation_mode"); }

Transform transform_of(const Node& node) {
  if (is_early(node)) return Transform::Asymmetric;
  return choice<Transform>(
      node, "coordinate_transformation_mode",
      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
       "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

std::vector<double> reals_of(Call& call, std::size_t index) {
  if (!call.has_input(index)) return {};
  return call.parameter(index).to_tensor().to_doubles();
}

std::vector<double> scales_of(Call& call) {
  const Node& node = call.node;
  if (node.has("height_scale")) return {1, 1, node.real("height_scale"), node.real("width_scale")};
  if (node.has("scales")) return node.reals("scales");
  return reals_of(call, is_early(node) ? 1 : 2);
}

void apply_scales(const std::vector<double>& scales, const std::vector<Axis*>& resized) {
  require_count(scales.size(), resized.size(), "scales");
  for (std::size_t i = 0; i < scales.size(); ++i) {
    Axis& axis = *resized[i];
    require(scales[i] > 0, "a scale must be positive, not {}", scales[i]);
    axis.numerator = scales[i];
    // In f32, so that 10 elements at a scale of 0.7 make 7.
    const double length = static_cast<double>(axis.input) * (axis.end - axis.start);
    axis.output = scales[i] == 1 ? checked_size(length)
                                 : checked_size(round_to(DType::F32, length * scales[i]));
  }
}

void apply_sizes(const Node& node, const Shape& sizes, const std::vector<Axis*>& resized) {
  require_count(sizes.size(), resized.size(), "sizes");
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    Axis& axis = *resized[i];
    require(sizes[i] >= 0, "size {} is negative", sizes[i]);
    require(axis.input > 0 || sizes[i] == 0, "an empty axis cannot be resized to {}", sizes[i]);
    axis.output = sizes[i];
    if (axis.input == 0) continue;
    axis.numerator = static_cast<double>(axis.output);
    axis.denominator = static_cast<double>(axis.input);
  }
  if (!node.has("keep_aspect_ratio_policy")) return;
  const std::size_t policy =
      position_among(node, "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == 0) return;
  const auto [smallest, largest] = std::minmax_element(
      resized.begin(), resized.end(), [](Axis* a, Axis* b) { return a->scale() < b->scale(); });
  const Axis chosen = policy == 1 ? **smallest : **largest;
  for (Axis* axis : resized) {
    axis->numerator = chosen.numerator;
    axis->denominator = chosen.denominator;
    axis->output = checked_size(
        std::round(static_cast<double>(axis->input) * chosen.numerator / chosen.denominator));
  }
}

std::vector<Axis> axes_of(Call& call) {
  const Value& x = call.input(0);
  std::vector<Axis> axes;
  for (const std::int64_t size : x.shape()) axes.push_back({.input = size, .output = size});
  std::vector<Axis*> resized;
  for (const std::size_t axis :
       distinct_axes(call.node.integers_or("axes", first_integers(x.rank())), x.rank())) {
    resized.push_back(&axes[axis]);
  }
  if (transform_of(call.node) == Transform::TfCropAndResize) {
    const std::vector<double> roi = reals_of(call, 1);
    require_count(roi.size(), 2 * resized.size(), "roi");
    for (std::size_t i = 0; i < resized.size(); ++i) {
      resized[i]->start = roi[i];
      resized[i]->end = roi[resized.size() + i];
    }
  }
  const std::vector<double> scales = scales_of(call);
  const Shape sizes = call.has_input(3) ? call.integers(3) : Shape{};
  require(scales.empty() != sizes.empty(), "give either scales or sizes");
  scales.empty() ? apply_sizes(call.node, sizes, resized) : apply_scales(scales, resized);
  return axes;
}

// x * over / under. It is exact if f32 holds both the result and either form of the ratio.
Estimate in_proportion(const Estimate& x, double over, double under) {
  const auto fits = [](double number) { return round_to(DType::F32, number) == number; };
  const double result = x.value * over / under;
  const bool is_exact = result == 0 || (fits(result) && (fits(over / under) || fits(under / over)));
  return {result, kCoordinates,
          x.error * std::abs(over / under) +
              (is_exact ? 0 : 2 * kCoordinates.unit() * std::abs(result))};
}

Estimate original_coordinate(Transform transform, const Axis& axis, std::int64_t index) {
  const Estimate x(static_cast<double>(index), kCoordinates);
  const auto input = static_cast<double>(axis.input);
  const auto output = static_cast<double>(axis.output);
  const auto unscaled = [&](const Estimate& position) {
    return in_proportion(position, axis.denominator, axis.numerator);
  };
  const Estimate start(axis.start, kCoordinates);
  switch (transform) {
    case Transform::PytorchHalfPixel:
      if (axis.output == 1) return x;
      [[fallthrough]];
    case Transform::HalfPixel:
      return unscaled(x + 0.5) - 0.5;
    case Transform::HalfPixelSymmetric:
      return input / 2 * (1 - unscaled({output, kCoordinates}) / input) + unscaled(x + 0.5) - 0.5;
    case Transform::AlignCorners:
      return axis.output == 1 ? x : in_proportion(x, input - 1, output - 1);
    case Transform::Asymmetric:
      return unscaled(x);
    case Transform::TfHalfPixelForNn:
      return unscaled(x + 0.5);
    case Transform::TfCropAndResize:
      break;
  }
  if (axis.output == 1) return 0.5 * (start + axis.end) * (input - 1);
  return start * (input - 1) + in_proportion(x * (axis.end - start), input - 1, output - 1);
}

// Nothing for the outputs that take the extrapolation value.
std::vector<std::optional<Estimate>> coordinates_of(Call& call, const Axis& axis) {
  const Transform transform = transform_of(call.node);
  const auto is_inside = [last = static_cast<double>(axis.input - 1)](double x) {
    return x >= 0 && x <= last ? 1.0 : 0.0;
  };
  // The formula divides by a scale that may be rounded. Where that cannot pick another element, an
  // implementation may as well multiply by its rounded inverse.
  const bool is_exact =
      transform == Transform::AlignCorners ||
      (call.node.text("mode") == "nearest" ? holds(DType::F32, axis.scale())
                                           : lowest_bit(axis.scale()) == axis.scale());
  std::vector<std::optional<Estimate>> coordinates(axis.output);
  for (std::int64_t index = 0; index < axis.output; ++index) {
    Estimate x = original_coordinate(transform, axis, index);
    if (!is_exact && x.error == 0 && x.value != 0)
      x.error = kCoordinates.unit() * (std::abs(x.value) + 0.5);
    if (transform != Transform::TfCropAndResize ||
        either_side(call, x.value, x.error, is_inside) != 0) {
      coordinates[index] = x;
    }
  }
  return coordinates;
}

double nearest_index(Nearest rule, double x) {
  if (rule == Nearest::RoundPreferFloor) return std::ceil(x - 0.5);
  if (rule == Nearest::RoundPreferCeil) return std::floor(x + 0.5);
  return rule == Nearest::Floor ? std::floor(x) : std::ceil(x);
}

Nearest nearest_rule(const Node& node, const Axis& axis) {
  if (is_early(node)) return axis.scale() < 1 ? Nearest::Ceil : Nearest::Floor;
  return choice<Nearest>(node, "nearest_mode",
                         {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
}

double extrapolation_value(const Node& node) {
  return is_early(node) ? 0 : node.real("extrapolation_value");
}

void resize_nearest(Call& call, const std::vector<Axis>& axes, Value result) {
  std::vector<Shape> sources;
  for (const Axis& axis : axes) {
    const auto nearest = [&, rule = nearest_rule(call.node, axis)](double x) {
      return std::clamp(nearest_index(rule, x), 0.0, static_cast<double>(axis.input - 1));
    };
    Shape& along = sources.emplace_back(first_integers(axis.output));
    if (axis.is_unchanged()) continue;
    std::int64_t index = 0;
    for (const std::optional<Estimate>& x : coordinates_of(call, axis)) {
      along[index++] = x ? checked_size(either_side(call, x->value, x->error, nearest)) : kOutside;
    }
  }
  Value fill = call.zeros({});
  const double outside = extrapolation_value(call.node);
  if (fill.is_float()) {
    fill.reals()[0] = round_to(fill.dtype(), outside);
  } else {
    fill.integers()[0] = saturate(fill.dtype(), std::trunc(outside));
  }
  remap(call.input(0), sources, fill, result);
  call.output(std::move(result));
}

Taps resize_taps(const Node& node, const Axis& axis, Filter filter, const Estimate& coordinate) {
  if (!is_early(node)) filter.cubic_coefficient = node.real("cubic_coeff_a");
  if (node.integer_or("antialias", 0) != 0) filter.stretch = std::max(1.0, 1 / axis.scale());
  require(filter.stretch <= 0x1p24, "cannot antialias at a scale of {}", axis.scale());
  const bool excludes = node.integer_or("exclude_outside", 0) != 0;
  Taps taps = within(filter_taps(filter, coordinate), axis.input,
                     excludes ? Border::Constant : Border::Edge);
  if (!excludes && filter.stretch == 1) return taps;
  Estimates weights;
  for (const Tap& tap : taps) weights.push_back(tap.weight);
  const Estimate total = sum_of(weights, kCoordinates);
  for (Tap& tap : taps) tap.weight = tap.weight / total;
  return taps;
}

Inexact resized_along(Call& call, const Inexact& x, std::size_t which, const Axis& axis,
                      const Filter& filter) {
  const Arithmetic arithmetic = float_arithmetic(call);
  const Arithmetic working = working_arithmetic(arithmetic);
  Shape shape = x.value.shape();
  const Lanes in(shape, which);
  shape[which] = axis.output;
  Inexact y = float_result(arithmetic, shape);
  const auto coordinates = coordinates_of(call, axis);
  std::vector<Taps> taps(axis.output);
  for (std::int64_t index = 0; index < axis.output; ++index) {
    if (coordinates[index]) taps[index] = resize_taps(call.node, axis, filter, *coordinates[index]);
    for (Tap& tap : taps[index]) tap.weight = Estimate(tap.weight.value, working, tap.weight.error);
  }
  const double outside = extrapolation_value(call.node);
  for (std::int64_t outer = 0, to = 0; outer < in.outer; ++outer) {
    for (std::int64_t index = 0; index < axis.output; ++index) {
      for (std::int64_t inner = 0; inner < in.inner; ++inner, ++to) {
        Total total(arithmetic);
        for (const Tap& tap : taps[index]) {
          const std::int64_t from = (outer * in.length + tap.index) * in.inner + inner;
          total.add(weighted(
              tap.weight, {x.value.reals()[from], working, x.error.empty() ? 0 : x.error[from]}));
        }
        store(y, to, coordinates[index] ? total.result() : outside);
      }
    }
  }
  return y;
}

void resize_smoothly(Call& call, const std::vector<Axis>& axes, bool is_cubic) {
  const Value& x = call.input(0);
  Inexact y = float_result(float_arithmetic(call), x.shape());
  for (std::int64_t i = 0; i < x.size(); ++i) y.value.reals()[i] = x.number(i);
  // Implementations read neighbours that have no weight, along an unchanged axis too. That shows
  // only beside a hazardous element, and never from one image of a batch to the next.
  const bool has_hazard =
      std::any_of(y.value.reals().begin(), y.value.reals().end(),
                  [&](double each) { return is_hazardous(each, y.value.dtype()); });
  const Filter filter{.is_cubic = is_cubic, .margin = has_hazard ? 1 : 0};
  // Shrinking first keeps every step no larger than the input or the result.
  for (const bool grows : {false, true}) {
    for (std::size_t which = 0; which < axes.size(); ++which) {
      const Axis& axis = axes[which];
      if ((axis.output > axis.input) != grows) continue;
      const bool is_batch = which == 0 && axes.size() > 2;
      if (axis.is_unchanged() && (!has_hazard || is_batch)) continue;
      y = resized_along(call, y, which, axis, filter);
    }
  }
  output_as_declared(call, std::move(y), true);
}

void resize(Call& call) {
  const Mode mode = call.node.text("mode") == "bilinear" && call.node.version == 1
                        ? Mode::Linear
                        : choice<Mode>(call.node, "mode", {"nearest", "linear", "cubic"});
  const std::vector<Axis> axes = axes_of(call);
  Shape shape;
  for (const Axis& axis : axes) shape.push_back(axis.output);
  if (scratch_count(shape) == 0) return call.output(call.zeros(shape));
  if (mode == Mode::Nearest) return resize_nearest(call, axes, call.zeros(shape));
  resize_smoothly(call, axes, mode == Mode::Cubic);
}

}  // namespace

void add_resize_operators(Registry& registry) {
  registry.add("Resize", resize);
  registry.add("Upsample", resize);
}

}  // namespace lockstep::reference
