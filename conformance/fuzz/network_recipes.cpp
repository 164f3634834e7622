#include "conformance/fuzz/recipes.h"

namespace lockstep::fuzz {
namespace {

std::int64_t some_divisor(Builder& b, Extent size) {
  const std::int64_t divisor = b.chance(0.3) ? size.least() : b.between(1, 3);
  return size.is_fixed() && size.least() % divisor == 0 ? divisor : 1;
}

Extent divided(Extent size, std::int64_t divisor) {
  return divisor == 1 ? size : size.least() / divisor;
}

// Sets strides, dilations and padding for a kernel that fits, and returns the kernel's sizes.
Shape set_window(Builder& b, Call& call, const Value& x) {
  const std::size_t axes = x.shape.size() - 2;
  const bool transposed = call.op() == "ConvTranspose";
  const bool automatic = !transposed && b.chance(0.2);
  const bool dilated =
      !automatic && call.schema().attribute("dilations") != nullptr && b.chance(0.25);
  Shape kernel, strides, dilations, pads(2 * axes);
  for (std::size_t i = 0; i < axes; ++i) {
    const std::int64_t size = transposed ? 5 : x.shape[i + 2].least();
    dilations.push_back(dilated ? b.between(1, 2) : 1);
    kernel.push_back(b.between(1, std::min<std::int64_t>(3, (size - 1) / dilations[i] + 1)));
    strides.push_back(b.between(1, automatic ? kernel[i] : 3));
    for (const std::size_t side : {i, i + axes})
      pads[side] = b.between(0, transposed ? (kernel[i] - 1) / 2 : kernel[i] - 1);
  }
  if (dilated) call.set("dilations", dilations);
  if (automatic) {
    call.set("auto_pad", b.one_of({"SAME_UPPER", "SAME_LOWER", "VALID"}));
  } else {
    call.maybe("pads", pads);
    if (b.chance(0.2)) call.integer("ceil_mode", 1);
  }
  call.maybe("strides", strides).set("kernel_shape", kernel);
  return kernel;
}

const Value& convolution(Builder& b, Call& call) {
  const Value& x = take_image(call, b.chance(0.7) ? 4 : 3);
  const std::int64_t groups = some_divisor(b, x.shape[1]);
  const std::int64_t per_group = b.chance(0.1) ? 8 : b.between(1, 3);
  Extents shape = {groups * per_group, divided(x.shape[1], groups)};
  if (call.op() == "ConvTranspose") shape = {x.shape[1], per_group};
  for (const std::int64_t size : set_window(b, call, x)) shape.emplace_back(size);
  call.in(b.fresh(x.dtype, shape, is_float(x.dtype) ? kWeights : Interval{-20, 20}));
  if (b.chance(0.5))
    call.operand("B", b.fresh(x.dtype, {groups * per_group}))
        .operand("x_zero_point", b.fresh(x.dtype, {}));
  return call.integer("group", groups).done();
}

const Value& quantized_convolution(Builder& b, Call& call) {
  const Value& x = take_image(call, b.chance(0.7) ? 4 : 3);
  add_quantization(b, call, x.dtype, 0.25);
  const std::int64_t groups = some_divisor(b, x.shape[1]);
  Extents shape = {groups * b.between(1, 3), divided(x.shape[1], groups)};
  for (const std::int64_t size : set_window(b, call, x)) shape.emplace_back(size);
  const DType other = b.chance(0.7) ? x.dtype : DType::I8;
  call.in(b.fresh(other, shape, kByteWeights));
  add_quantization(b, call, other, 0.125);
  add_quantization(b, call, x.dtype, 2);
  if (b.chance(0.5)) call.in(b.fresh(DType::I32, {shape[0]}, Interval{-500, 500}));
  return call.integer("group", groups).done();
}

// Sets strides, dilations and padding for a kernel that fits `image`, and returns its positions.
Extents set_sliding(Builder& b, Call& call, const Extents& image, const Shape& kernel) {
  Shape strides, dilations, pads(2 * image.size());
  Extents positions = image;
  for (std::size_t i = 0; i < image.size(); ++i) {
    strides.push_back(b.between(1, 2));
    dilations.push_back(b.one_of({1, 1, 2}));
    pads[i] = b.between(0, 1);
    pads[i + image.size()] = b.between(0, 1);
    const std::int64_t spare =
        pads[i] + pads[i + image.size()] - dilations[i] * (kernel[i] - 1) - 1;
    require(image[i].least() + spare >= 0);
    for (std::int64_t& size : positions[i].sizes)
      size = std::max<std::int64_t>(size + spare, 0) / strides[i] + 1;
  }
  call.set("strides", strides).set("dilations", dilations).set("pads", pads);
  return positions;
}

const Value& deformable_convolution(Builder& b, Call& call) {
  const Value& x = take_image(call, 4, 4);
  const Shape kernel = {b.between(1, 2), b.between(1, 2)};
  const Extents positions = set_sliding(b, call, {x.shape[2], x.shape[3]}, kernel);
  const std::int64_t groups = some_divisor(b, x.shape[1]);
  const std::int64_t offset_groups = some_divisor(b, x.shape[1]);
  const std::int64_t taps = offset_groups * kernel[0] * kernel[1];
  const std::int64_t maps = groups * b.between(1, 2);
  call.in(b.fresh(x.dtype, {maps, divided(x.shape[1], groups), kernel[0], kernel[1]}, kWeights));
  call.in(b.fresh(x.dtype, {x.shape[0], 2 * taps, positions[0], positions[1]}, Interval{-2, 2}));
  if (b.chance(0.5)) call.operand("B", b.fresh(x.dtype, {maps}));
  if (b.chance(0.5)) {
    call.operand("mask",
                 b.fresh(x.dtype, {x.shape[0], taps, positions[0], positions[1]}, Interval{0, 1}));
  }
  return call.integer("group", groups)
      .integer("offset_group", offset_groups)
      .maybe("kernel_shape", kernel)
      .done();
}

const Value& columns_to_image(Builder& b, Call& call) {
  Extents image(b.one_of({2, 2, 3}));
  Shape block;
  Extent rows = b.between(1, 2);
  for (Extent& size : image) {
    size = b.between(2, 4);
    rows = rows * block.emplace_back(b.between(1, 2));
  }
  Extent columns;
  for (const Extent& count : set_sliding(b, call, image, block)) columns = columns * count;
  const DType type = b.type_among(call.types(0));
  require(type != DType::Bool);
  return call.in(b.fresh(type, {b.between(1, 2), rows, columns}))
      .in(b.sizes(image))
      .in(b.integers(block))
      .done();
}

// The windows tile the image, so that its shape is the one that the attributes imply.
const Value& unpool(Builder& b, Call& call) {
  Extents shape = {b.between(1, 2), b.between(1, 2)};
  Shape kernel(b.one_of({1, 2, 2, 3}));
  for (std::int64_t& size : kernel) shape.emplace_back((size = b.between(1, 3)) * b.between(1, 2));
  const Value& image = b.fresh(b.type_among(call.types(0)), shape);
  const std::vector<const Value*> pooled =
      b.add({"MaxPool", {image.name}, {}, {{"kernel_shape", kernel}, {"strides", kernel}}}, 2);
  call.in(*pooled[0]).in(*pooled[1]);
  if (b.chance(0.4)) call.in(b.sizes(shape));
  return call.set("kernel_shape", kernel).set("strides", kernel).done();
}

const Value& pool(Builder& b, Call& call) {
  set_window(b, call, take_image(call));
  call.toggle("count_include_pad").maybe("p", b.between(1, 3));
  return call.done(call.op() == "MaxPool" && b.chance(0.15) ? 2 : 1);
}

const Value& global_pool(Builder& b, Call& call) {
  take_image(call);
  return call.maybe("p", b.between(1, 3)).done();
}

const Value& channel_normalization(Builder& b, Call& call) {
  const Value& x = take_image(call, call.op() == "BatchNormalization" ? 2 : 3);
  if (call.op() == "GroupNormalization") {
    require(b.theme().opset >= 21);
    call.integer("num_groups", some_divisor(b, x.shape[1]));
  }
  for (std::size_t i = 1; i < call.schema().inputs.size(); ++i) {
    call.in(b.fresh(x.dtype, {x.shape[1]}, i == 4 ? Interval{0.25, 2} : Interval{-2, 2}));
  }
  return call.maybe("epsilon", b.one_of({1e-3, 0.25})).done();
}

const Value& layer_normalization(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const Extents tail(x.shape.begin() + call.axis_of(x), x.shape.end());
  require(
      std::all_of(tail.begin(), tail.end(), [](const Extent& size) { return size.least() > 0; }));
  call.in(b.fresh(x.dtype, b.chance(0.85) ? tail : b.broadcastable(tail, false)));
  if (b.chance(0.6)) call.operand("B", b.fresh(x.dtype, tail));
  return call.maybe("epsilon", b.one_of({1e-3, 0.25}))
      .done(b.chance(0.2) ? call.schema().outputs.size() : 1);
}

const Value& standardization(Builder& b, Call& call) {
  const Value& x = take_image(call, 2);
  if (x.rank() != 4 || b.chance(0.6)) call.set("axes", some_axes(b, x.rank()));
  return call.done();
}

const Value& local_response(Builder& b, Call& call) {
  take_image(call, 4, 4);
  return call.integer("size", b.one_of({1, 3, 3, 5}))
      .maybe("alpha", 0.5)
      .maybe("beta", 0.5)
      .maybe("bias", 2.0)
      .done();
}

const Value& dropout(Builder& b, Call& call) {
  call.take();
  if (b.chance(0.5)) call.operand("ratio", b.number(DType::F32, 0.25));
  return call.done(b.theme().opset >= 12 && b.chance(0.3) ? 2 : 1);
}

const Value& recurrent(Builder& b, Call& call) {
  const Value& x = take_image(call, 3, 3);
  require(x.shape[0].least() > 0 && x.shape[0].least() < 20);
  const std::string direction = b.one_of({"forward", "reverse", "bidirectional"});
  const std::int64_t ways = direction == "bidirectional" ? 2 : 1;
  const std::int64_t hidden = b.between(1, 4);
  const std::int64_t rows = hidden * (call.op() == "LSTM" ? 4 : call.op() == "GRU" ? 3 : 1);
  call.in(b.fresh(x.dtype, {ways, rows, x.shape[2]}, kWeights))
      .in(b.fresh(x.dtype, {ways, rows, hidden}, kWeights));
  const std::pair<const char*, Extents> options[] = {{"B", {ways, 2 * rows}},
                                                     {"initial_h", {ways, x.shape[1], hidden}},
                                                     {"initial_c", {ways, x.shape[1], hidden}},
                                                     {"P", {ways, 3 * hidden}}};
  for (const auto& [name, shape] : options) {
    if (b.chance(0.5)) call.operand(name, b.fresh(x.dtype, shape, kWeights));
  }
  call.set("direction", direction).integer("hidden_size", hidden).toggle("linear_before_reset");
  return call.done(b.between(1, std::ssize(call.schema().outputs)));
}

const Value& attention(Builder& b, Call& call) {
  const Value& query = take_image(call, 4, 4);
  const Extent heads = divided(query.shape[1], some_divisor(b, query.shape[1]));
  const Extent length = b.chance(0.5) ? query.shape[2] : b.between(1, 6);
  call.in(b.fresh(query.dtype, {query.shape[0], heads, length, query.shape[3]}, kWeights));
  call.in(b.fresh(query.dtype, {query.shape[0], heads, length, b.between(1, 5)}));
  if (b.chance(0.4)) call.in(b.fresh(query.dtype, {query.shape[2], length}, kWeights));
  return call.toggle("is_causal").maybe("scale", 0.5).done();
}

const Value& rotary_embedding(Builder& b, Call& call) {
  const Value& x = take_image(call, 4, 4);
  require(x.shape[3].is_fixed() && x.shape[3].least() % 2 == 0);
  const Extents angles = {x.shape[0], x.shape[2], x.shape[3].least() / 2};
  return call.in(b.fresh(x.dtype, angles, kWeights))
      .in(b.fresh(x.dtype, angles, kWeights))
      .toggle("interleaved")
      .done();
}

const Value& loss(Builder& b, Call& call) {
  const Value& x = take_image(call, 2, 4);
  Extents labels = x.shape;
  labels.erase(labels.begin() + 1);
  call.in(b.fresh(DType::I64, labels, Interval{0, static_cast<double>(x.shape[1].least() - 1)}));
  if (b.chance(0.4)) call.in(b.fresh(x.dtype, {x.shape[1]}, Interval{0.25, 2}));
  return call.word("reduction", {"none", "sum"}).maybe("ignore_index", b.between(0, 1)).done();
}

constexpr Recipe kRecipes[] = {
    {"Conv", 4, convolution},
    {"ConvTranspose ConvTranspose ConvInteger", 2, convolution},
    {"MaxPool MaxPool AveragePool AveragePool LpPool", 4, pool},
    {"GlobalAveragePool GlobalMaxPool GlobalLpPool", 2, global_pool},
    {"MaxUnpool", 1, unpool},
    {"QLinearConv", 1, quantized_convolution},
    {"DeformConv", 1, deformable_convolution},
    {"Col2Im", 1, columns_to_image},
    {"MeanVarianceNormalization", 1, standardization},
    {"BatchNormalization InstanceNormalization GroupNormalization", 3, channel_normalization},
    {"LayerNormalization RMSNormalization", 4, layer_normalization},
    {"LRN", 1, local_response},
    {"Dropout", 1, dropout},
    {"RNN GRU LSTM", 1, recurrent},
    {"Attention", 2, attention},
    {"RotaryEmbedding", 1, rotary_embedding},
    {"NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", 1, loss},
};

}  // namespace

std::span<const Recipe> network_recipes() { return kRecipes; }

}  // namespace lockstep::fuzz
