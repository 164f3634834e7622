#include "executors/plan/lower/window.h"

#include <algorithm>
#include <utility>

namespace lockstep::plan::lower {
namespace {

// Products of two such sizes do not overflow.
constexpr std::int64_t kLargestSize = INT32_MAX;

void require_sizes(std::string_view name, const Shape& sizes, std::int64_t lowest) {
  for (const std::int64_t size : sizes) {
    require(size >= lowest && size <= kLargestSize, "{} holds {}, which is out of range", name,
            size);
  }
}

}  // namespace

AutoPad auto_pad_of(const Call& call) {
  return static_cast<AutoPad>(
      call.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

Shape size_list(const Call& call, std::string_view name, std::size_t count, std::int64_t lowest) {
  Shape sizes = call.node.integers_or(name, Shape(count, lowest));
  require(sizes.size() == count, "{} must have {} elements, but has {}", name, count, sizes.size());
  require_sizes(name, sizes, lowest);
  return sizes;
}

Window::Window(const Call& call, Shape kernel_shape)
    : kernel(std::move(kernel_shape)),
      strides(size_list(call, "strides", rank(), 1)),
      dilations(size_list(call, "dilations", rank(), 1)) {
  require_sizes("the kernel's shape", kernel, 1);
  const Shape pads = size_list(call, "pads", 2 * rank(), 0);
  require(auto_pad_of(call) == AutoPad::NotSet || pads == Shape(pads.size(), 0),
          "pads and auto_pad are both given");
  before = subshape(pads, 0, rank());
  after = subshape(pads, rank());
}

Window::Window(const Call& call, Shape kernel_shape, Shape image_shape)
    : Window(call, std::move(kernel_shape)) {
  image = std::move(image_shape);
  require(image.size() == rank(), "a kernel of {} does not fit an image of {}",
          format_shape(kernel), format_shape(image));
  const AutoPad auto_pad = auto_pad_of(call);
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    const std::int64_t stride = strides[axis];
    if (auto_pad >= AutoPad::SameUpper) {
      places.push_back(ceil_div(image[axis], stride));
      share_padding(axis, reach(axis) - image[axis], auto_pad == AutoPad::SameUpper);
      continue;
    }
    const std::int64_t room = before[axis] + image[axis] + after[axis] - extent(axis);
    std::int64_t count = ceil_div(room + 1, stride);
    if (auto_pad == AutoPad::NotSet && call.flag("ceil_mode")) {
      count = ceil_div(room, stride) + 1;
      // A window may not start in the trailing padding.
      if (count > 0 && (count - 1) * stride >= before[axis] + image[axis]) --count;
    }
    require(count >= 0, "a kernel that spans {} does not fit a padded size of {}", extent(axis),
            room + extent(axis));
    places.push_back(count);
  }
}

std::int64_t Window::reach(std::size_t axis) const {
  if (places[axis] == 0) return 0;
  return element_count({places[axis] - 1, strides[axis]}) + extent(axis);
}

void Window::share_padding(std::size_t axis, std::int64_t total, bool odd_one_last) {
  total = std::max<std::int64_t>(total, 0);
  before[axis] = odd_one_last ? total / 2 : total - total / 2;
  after[axis] = total - before[axis];
}

Window Window::along_only(std::size_t axis) const {
  Window line = *this;
  for (std::size_t other = 0; other < rank(); ++other) {
    if (other == axis) continue;
    line.kernel[other] = line.strides[other] = 1;
    line.before[other] = line.after[other] = 0;
    line.image[other] = line.places[other] = other < axis ? places[other] : image[other];
  }
  return line;
}

Value Window::slide(Value x, Operand fill) const {
  Shape trailing = {0, 0};
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    trailing.push_back(std::max<std::int64_t>(reach(axis) - before[axis] - image[axis], 0));
  }
  const Value padded = pad(x, joined({0, 0}, before), trailing, fill);
  Shape place_strides = row_major_strides(padded.shape());
  Shape tap_strides;
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    std::int64_t& stride = place_strides[axis + 2];
    tap_strides.push_back(kernel[axis] > 1 && places[axis] > 0 ? stride * dilations[axis] : 0);
    stride = places[axis] > 1 ? stride * strides[axis] : 0;
  }
  return strided(padded, joined(kernel, subshape(x.shape(), 0, 2), places),
                 joined(tap_strides, place_strides));
}

Value Window::tap_coordinate(Builder& builder, std::size_t axis) const {
  const Shape shape = joined(kernel, places);
  return coordinate(builder, shape, axis) * dilations[axis] - before[axis] +
         coordinate(builder, shape, rank() + axis) * strides[axis];
}

}  // namespace lockstep::plan::lower
