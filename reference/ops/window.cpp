#include "reference/ops/window.h"

#include <algorithm>

#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

// Within this limit no position overflows.
constexpr std::int64_t kLargestSize = std::int64_t{1} << 29;

enum class AutoPad : std::uint8_t { NotSet, Valid, SameUpper, SameLower };

Shape checked(Shape sizes, std::size_t count, std::int64_t least, std::string_view what) {
  require_count(sizes.size(), count, what);
  for (const std::int64_t size : sizes) {
    require(size >= least && size <= kLargestSize, "{} must be from {} to {}, not {}", what, least,
            kLargestSize, size);
  }
  return sizes;
}

void fit_same(WindowAxis& axis, bool is_upper) {
  axis.output = ceil_divide(axis.input, axis.stride);
  const std::int64_t total =
      std::max<std::int64_t>((axis.output - 1) * axis.stride + axis.extent() - axis.input, 0);
  axis.pad_before = is_upper ? total / 2 : total - total / 2;
  axis.pad_after = total - axis.pad_before;
}

void fit_padded(WindowAxis& axis, bool rounds_up) {
  const std::int64_t padded = axis.pad_before + axis.input + axis.pad_after;
  const std::int64_t slack = padded - axis.extent();
  axis.output =
      1 + (rounds_up ? ceil_divide(slack, axis.stride) : floor_divide(slack, axis.stride));
  if (rounds_up && axis.output > 0 && axis.start(axis.output - 1) >= axis.input) --axis.output;
  require(axis.output >= 0, "a window of {} does not fit an axis of {}, padding included",
          axis.extent(), padded);
}

std::vector<WindowAxis> fitted_axes(const Node& node, const Shape& image, const Shape& kernel) {
  std::vector<WindowAxis> axes = window_axes(node, image, kernel);
  const AutoPad mode =
      node.has("auto_pad")
          ? choice<AutoPad>(node, "auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})
          : AutoPad::NotSet;
  for (WindowAxis& axis : axes) {
    require(mode == AutoPad::NotSet || axis.pad_before + axis.pad_after == 0,
            "give either pads or auto_pad, not both");
    if (mode == AutoPad::SameUpper || mode == AutoPad::SameLower) {
      fit_same(axis, mode == AutoPad::SameUpper);
    } else {
      fit_padded(axis, mode == AutoPad::NotSet && node.integer_or("ceil_mode", 0) != 0);
    }
  }
  return axes;
}

std::vector<Window::Run> runs_along(const WindowAxis& axis) {
  std::vector<Window::Run> runs;
  const std::int64_t first_tap =
      std::max<std::int64_t>(ceil_divide(-axis.start(axis.output - 1), axis.dilation), 0);
  for (std::int64_t tap = first_tap; tap < axis.kernel; ++tap) {
    const std::int64_t offset = tap * axis.dilation - axis.pad_before;
    if (offset >= axis.input) break;
    const std::int64_t first = std::max<std::int64_t>(ceil_divide(-offset, axis.stride), 0);
    const std::int64_t end = std::min(ceil_divide(axis.input - offset, axis.stride), axis.output);
    if (first >= end) continue;
    runs.push_back({tap, first, first * axis.stride + offset, end - first, axis.stride});
  }
  return runs;
}

}  // namespace

std::int64_t WindowAxis::taps_within(std::int64_t at, std::int64_t low, std::int64_t high) const {
  const auto taps_before = [&](std::int64_t position) {
    return std::clamp<std::int64_t>(ceil_divide(position - start(at), dilation), 0, kernel);
  };
  return taps_before(high) - taps_before(low);
}

std::vector<WindowAxis> window_axes(const Node& node, const Shape& image, const Shape& kernel) {
  const std::size_t rank = image.size();
  require(rank > 0, "the image must have a spatial axis");
  checked(image, rank, 0, "the image's sizes");
  checked(kernel, rank, 1, "the kernel's sizes");
  element_count(kernel);
  const Shape strides = checked(node.integers_or("strides", Shape(rank, 1)), rank, 1, "strides");
  const Shape dilations =
      checked(node.integers_or("dilations", Shape(rank, 1)), rank, 1, "dilations");
  const Shape pads = checked(node.integers_or("pads", Shape(2 * rank, 0)), 2 * rank, 0, "pads");
  std::vector<WindowAxis> axes;
  for (std::size_t i = 0; i < rank; ++i) {
    axes.push_back({image[i], kernel[i], strides[i], dilations[i], pads[i], pads[rank + i]});
  }
  return axes;
}

Window::Window(const Node& node, const Shape& image, const Shape& kernel)
    : Window(fitted_axes(node, image, kernel)) {}

Window::Window(std::vector<WindowAxis> axes) : axes_(std::move(axes)), runs_(axes_.size()) {
  if (scratch_count(sizes(&WindowAxis::output)) == 0) return;
  std::transform(axes_.begin(), axes_.end(), runs_.begin(), runs_along);
}

Shape Window::sizes(std::int64_t WindowAxis::*field) const {
  Shape sizes;
  for (const WindowAxis& axis : axes_) sizes.push_back(axis.*field);
  return sizes;
}

Window Window::band(std::int64_t first, std::int64_t count) const {
  std::vector<WindowAxis> axes = axes_;
  axes.front().pad_before = -axes.front().start(first);
  axes.front().output = count;
  return Window(std::move(axes));
}

}  // namespace lockstep::reference
