#include <algorithm>

#include "executors/plan/lower/window.h"

namespace lockstep::plan::lower {
namespace {

Shape kernel_of(const Call& call, Value x, Value weights) {
  require(x.rank() >= 3 && weights.rank() == x.rank(),
          "the input {} and the weights {} must have one rank, of 3 or more", x, weights);
  Shape kernel = subshape(weights.shape(), 2);
  require(call.node.integers_or("kernel_shape", kernel) == kernel,
          "kernel_shape does not match the weights {}", weights);
  return kernel;
}

std::int64_t group_count(const Call& call, Value weights) {
  const std::int64_t groups = call.node.integer("group");
  require(groups > 0 && weights.shape()[0] % groups == 0, "the weights {} do not make {} groups",
          weights, groups);
  return groups;
}

Value add_bias(Value y, Value bias) {
  if (!bias) return y;
  require(bias.shape() == Shape{y.shape()[1]}, "the bias {} does not fit {} output channels", bias,
          y.shape()[1]);
  return y + along(cast(bias, y.dtype()), 1, y.rank());
}

// Each output channel reads one input channel, so there is no product worth the name.
Value convolve_depthwise(const Window& window, Value x, Value weights) {
  const std::size_t rank = window.rank();
  const Shape taps = window.kernel;
  const Shape channels = {x.shape()[1], weights.shape()[0] / x.shape()[1]};
  const Value by_tap =
      transpose_matrices(reshape(weights, {weights.shape()[0], element_count(taps)}));
  const Values arrays = {unsqueeze(window.slide(x, 0), rank + 2),
                         reshape(by_tap, joined(joined(taps, {1}), channels, Shape(rank, 1)))};
  const Value y = fold_taps(ScalarOp::Add, rank, arrays,
                            [](const Values& tap) { return widen(tap[0]) * widen(tap[1]); });
  return reshape(y, joined({x.shape()[0], weights.shape()[0]}, window.places));
}

// Without strides, every tap is an image of its own, shifted.
Value add_shifted_taps(const Window& window, Value patches) {
  const std::size_t rank = window.rank();
  Shape before(rank + 2, 0);
  Shape after(rank + 2, 0);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    before.push_back(window.extent(axis) - 1);
    after.push_back(
        std::max<std::int64_t>(window.before[axis] + window.image[axis] - window.places[axis], 0));
  }
  const Value padded = pad(patches, before, after, 0);
  const Shape from = row_major_strides(padded.shape());
  const Shape place_strides = subshape(from, rank + 2);
  Shape tap_strides = subshape(from, 2, rank + 2);
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    tap_strides[axis] -= window.dilations[axis] * place_strides[axis];
    offset += (window.before[axis] + window.extent(axis) - 1) * place_strides[axis];
  }
  const Value taps =
      strided(padded, joined(window.kernel, subshape(patches.shape(), 0, 2), window.image),
              joined(tap_strides, subshape(from, 0, 2), place_strides), offset);
  return fold_taps(ScalarOp::Add, rank, {taps}, [](const Values& tap) { return tap[0]; });
}

// Adds patches [N, C, kernel..., places...] into the image that they cover.
Value overlap_patches(const Window& window, Value patches) {
  if (std::ranges::all_of(window.strides, [](std::int64_t stride) { return stride == 1; }))
    return add_shifted_taps(window, patches);
  Builder& builder = patches.builder();
  const Shape shape = joined(subshape(patches.shape(), 0, 2), window.image);
  Values coordinates = {coordinate(builder, patches.shape(), 0),
                        coordinate(builder, patches.shape(), 1)};
  Value valid = builder.integer(DType::Bool, 1);
  for (std::size_t axis = 0; axis < window.rank(); ++axis) {
    coordinates.push_back(window.tap_coordinate(builder, axis));
    valid = valid & inside(coordinates.back(), window.image[axis]);
  }
  const Value positions = where(valid, positions_in(builder, shape, coordinates), -1);
  return builder.scatter(filled(builder, patches.dtype(), shape, 0), positions, patches,
                         ScalarOp::Add);
}

Window transposed_window(const Call& call) {
  Window window(call, kernel_of(call, call[0], call[1]));
  window.places = subshape(call[0].shape(), 2);
  const std::size_t rank = window.rank();
  const AutoPad auto_pad = auto_pad_of(call);
  const Shape extra = size_list(call, "output_padding", rank, 0);
  Shape asked = call.node.integers_or("output_shape", {});
  if (asked.size() == rank + 2) asked = subshape(asked, 2);
  require(asked.empty() || asked.size() == rank, "output_shape must have {} elements", rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t full = window.reach(axis) + extra[axis];
    std::int64_t size = full - window.before[axis] - window.after[axis];
    if (!asked.empty() || auto_pad >= AutoPad::SameUpper) {
      size = asked.empty() ? window.places[axis] * window.strides[axis] : asked[axis];
      if (size >= 0) window.share_padding(axis, full - size, auto_pad == AutoPad::SameUpper);
    }
    require(size >= 0, "spatial axis {} of the output would have size {}", axis, size);
    window.image.push_back(size);
  }
  return window;
}

Value convolve_transposed(const Call& call) {
  const Window window = transposed_window(call);
  const Shape& x = call[0].shape();
  const Shape& w = call[1].shape();
  const std::int64_t groups = group_count(call, call[1]);
  require(x[1] == w[0], "the channels of {} do not match the weights {}", call[0], call[1]);
  const Value filters = reshape(call[1], {groups, w[0] / groups, element_count(subshape(w, 1))});
  const Value pixels =
      reshape(call[0], {x[0], groups, x[1] / groups, element_count(window.places)});
  const Shape shape = joined({x[0], element_count({groups, w[1]})}, window.kernel, window.places);
  const Value patches = reshape(matmul(transpose_matrices(filters), pixels), shape);
  return add_bias(overlap_patches(window, patches), call[2]);
}

Value columns_to_image(const Call& call) {
  const Shape& shape = call.ranked(0, "input", 3).shape();
  const Shape image = call.known_list(1);
  element_count(image);
  const Window window(call, call.known_list(2), image);
  const std::int64_t taps = element_count(window.kernel);
  require(shape[1] % taps == 0 && shape[2] == element_count(window.places),
          "{} does not hold {} blocks of {}", call[0], format_shape(window.places),
          format_shape(window.kernel));
  const Value terms = call[0].dtype() == DType::Bool ? cast(call[0], DType::I32) : call[0];
  return overlap_patches(
      window, reshape(terms, joined({shape[0], shape[1] / taps}, window.kernel, window.places)));
}

constexpr Rule kRules[] = {
    {"Conv", Form::Composite, [](const Call& c) { return convolve(c, c[0], c[1], c[2]); }},
    {"ConvTranspose", Form::Composite, convolve_transposed},
    {"Col2Im", Form::Widened, columns_to_image},
};

}  // namespace

Window convolution_window(const Call& call, Value x, Value weights) {
  Window window(call, kernel_of(call, x, weights), subshape(x.shape(), 2));
  const std::int64_t groups = group_count(call, weights);
  require(x.shape()[1] == element_count({weights.shape()[1], groups}),
          "the channels of {} do not match the weights {} in {} group(s)", x, weights, groups);
  return window;
}

Value convolve_patches(const Call& call, Value patches, Value weights, Value bias) {
  const std::int64_t groups = group_count(call, weights);
  const std::int64_t batch = patches.shape()[0];
  const std::int64_t filters = weights.shape()[0];
  const std::int64_t depth = element_count(subshape(weights.shape(), 1));
  const Shape places = subshape(patches.shape(), weights.rank());
  const Value y = matmul(reshape(weights, {groups, filters / groups, depth}),
                         reshape(patches, {batch, groups, depth, element_count(places)}));
  return add_bias(reshape(y, joined({batch, filters}, places)), bias);
}

Value convolve(const Call& call, Value x, Value weights, Value bias) {
  constexpr std::int64_t kFewFilters = 2;
  const Window window = convolution_window(call, x, weights);
  if (weights.shape()[1] == 1 && weights.shape()[0] <= kFewFilters * x.shape()[1]) {
    return add_bias(convolve_depthwise(window, x, weights), bias);
  }
  const std::size_t rank = window.rank();
  const Value patches = move_axis(move_axis(window.slide(x, 0), rank, 0), rank + 1, 1);
  return convolve_patches(call, patches, weights, bias);
}

Rules convolution_rules() { return kRules; }

}  // namespace lockstep::plan::lower
