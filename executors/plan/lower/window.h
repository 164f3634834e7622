#pragma once

#include "executors/plan/lower/rule.h"

namespace lockstep::plan::lower {

// A kernel that slides over the spatial axes of an image [N, C, spatial...].
struct Window {
  // Reads strides, dilations and pads, and leaves `image` and `places` to the caller.
  Window(const Call& call, Shape kernel_shape);
  // Over `image_shape`, following auto_pad and ceil_mode too.
  Window(const Call& call, Shape kernel_shape, Shape image_shape);

  std::size_t rank() const { return kernel.size(); }
  // From the kernel's first tap to its last.
  std::int64_t extent(std::size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  // From the first tap at the first place to the last tap at the last.
  std::int64_t reach(std::size_t axis) const;
  // Splits padding between the two ends.
  void share_padding(std::size_t axis, std::int64_t total, bool odd_one_last);

  // This window along one axis alone, over an image that it has already crossed along those before.
  Window along_only(std::size_t axis) const;

  // The view [kernel..., N, C, places...] of the padded image.
  Value slide(Value x, Operand fill) const;
  // Where along `axis` of the image each tap lies, over [kernel..., places...].
  Value tap_coordinate(Builder& builder, std::size_t axis) const;

  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape before;
  Shape after;
  Shape image;
  Shape places;  // how many the kernel takes along each axis
};

enum class AutoPad : std::uint8_t { NotSet, Valid, SameUpper, SameLower };
AutoPad auto_pad_of(const Call& call);

// A list attribute with `count` elements of at least `lowest`, which is also the default.
Shape size_list(const Call& call, std::string_view name, std::size_t count, std::int64_t lowest);

// Conv, with the node's attributes. Half types give f32.
Value convolve(const Call& call, Value x, Value weights, Value bias);
// The same from its patches [N, C, kernel..., places...].
Value convolve_patches(const Call& call, Value patches, Value weights, Value bias);
// The window of a convolution of `x` by `weights`.
Window convolution_window(const Call& call, Value x, Value weights);

}  // namespace lockstep::plan::lower
