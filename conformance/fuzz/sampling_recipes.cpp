// Operators that resample images, pick regions of them, or analyse signals.

#include "conformance/fuzz/recipes.h"

namespace lockstep::fuzz {
namespace {

const Value& resize(Builder& b, Call& call) {
  const Value& x = take_image(call, 4, 4);
  const std::string mode =
      is_float(x.dtype) ? b.one_of({"nearest", "linear", "linear", "cubic"}) : "nearest";
  call.set("mode", mode)
      .word("coordinate_transformation_mode",
            {"half_pixel", "asymmetric", "pytorch_half_pixel", "align_corners"});
  if (mode == "nearest") call.word("nearest_mode", {"floor", "ceil", "round_prefer_ceil"});
  if (mode == "cubic") call.toggle("exclude_outside");
  if (mode != "nearest" && b.chance(0.15)) call.integer("antialias", 1);
  require(b.theme().opset >= 13);
  if (b.chance(0.5))
    return call
        .operand("sizes", b.sizes({x.shape[0], x.shape[1], b.between(2, 9), b.between(2, 9)}))
        .done();
  const double scales[] = {1, 1, b.one_of({1.0, 2.0, 3.0}), b.one_of({1.0, 2.0, 4.0})};
  return call.operand("scales", b.given({Tensor::from_doubles(DType::F32, {4}, scales)})).done();
}

const Value& grid_sample(Builder& b, Call& call) {
  const Value& x = take_image(call, 4, 4);
  require(is_float(x.dtype));
  call.in(b.fresh(x.dtype, {x.shape[0], b.between(1, 3), b.between(1, 3), 2}, Interval{-1.3, 1.3}));
  call.word("mode", {"nearest", b.theme().opset >= 20 ? "cubic" : "bicubic"});
  return call.word("padding_mode", {"border", "reflection"}).toggle("align_corners").done();
}

// The text defines neither its linear mode nor its rounding, so only whole repeats are sure.
const Value& upsample(Builder& b, Call& call) {
  std::vector<double> scales(call.take(1, 4).shape.size());
  for (double& scale : scales) scale = b.one_of({1.0, 1.0, 2.0, 3.0});
  return call.in(b.given({Tensor::from_doubles(DType::F32, {std::ssize(scales)}, scales)})).done();
}

const Value& affine_grid(Builder& b, Call& call) {
  const std::int64_t rank = b.one_of({2, 2, 3});
  Extents size = {b.between(1, 2), b.between(1, 3)};
  while (std::ssize(size) < rank + 2) size.emplace_back(b.between(2, 4));
  call.in(b.fresh(b.type_among(call.types(0)), {size[0], rank, rank + 1}));
  return call.in(b.sizes(size)).toggle("align_corners").done();
}

// Rows of [x1, y1, x2, y2] that may overhang the image, each after its image's number if asked.
const Value& regions_of(Builder& b, const Value& image, std::int64_t count, bool numbered) {
  const auto some_eighths = [&](std::int64_t axis) {
    return static_cast<double>(b.between(0, 8 * image.shape[axis].least())) / 8;
  };
  std::vector<double> rows;
  for (std::int64_t row = 0; row < count; ++row) {
    if (numbered) rows.push_back(static_cast<double>(b.between(0, image.shape[0].least() - 1)));
    const double left = some_eighths(3) - 0.5;
    const double top = some_eighths(2) - 0.5;
    rows.insert(rows.end(), {left, top, left + some_eighths(3), top + some_eighths(2)});
  }
  return b.given({Tensor::from_doubles(image.dtype, {count, numbered ? 5 : 4}, rows)}, 0.5);
}

const Value& region_pool(Builder& b, Call& call) {
  const Value& x = take_image(call, 4, 4);
  const auto last_image = static_cast<double>(x.shape[0].least() - 1);
  require(last_image >= 0 && x.shape[2].least() < 20 && x.shape[3].least() < 20);
  const std::int64_t count = b.between(1, 3);
  const Shape bins = {b.between(1, 3), b.between(1, 3)};
  const bool aligns = call.op() == "RoiAlign";
  call.in(regions_of(b, x, count, !aligns)).maybe("spatial_scale", b.one_of({0.5, 2.0}));
  if (!aligns) return call.set("pooled_shape", bins).done();
  return call.in(b.fresh(DType::I64, {count}, Interval{0, last_image}))
      .integer("output_height", bins[0])
      .integer("output_width", bins[1])
      .maybe("sampling_ratio", b.between(0, 2))
      .word("mode", {"avg", "max"})
      .word("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"})
      .done();
}

const Value& suppression(Builder& b, Call& call) {
  require(b.type_among(call.types(0)) == DType::F32);
  const Extent batch = b.between(1, 2);
  const Extent boxes = b.extent();
  call.in(b.fresh(DType::F32, {batch, boxes, 4}, Interval{0.25, 4}))
      .in(b.fresh(DType::F32, {batch, b.between(1, 2), boxes}, kWeights))
      .in(b.integers({b.one_of({0, 1, 2, 5, 100})}));
  for (const char* threshold : {"iou_threshold", "score_threshold"}) {
    const double value = b.one_of({0.0, 0.1, 0.3, 0.6});
    if (b.chance(0.7))
      call.operand(threshold, b.given({Tensor::from_doubles(DType::F32, {1}, {&value, 1})}));
  }
  return call.toggle("center_point_box").done();
}

const Value& fourier(Builder& b, Call& call) {
  const Extents shape = {b.between(1, 2), b.between(1, 17), b.between(1, 2)};
  call.in(b.fresh(b.type_among(call.types(0)), shape, Interval{-2, 2}));
  return shape[2] == 1 ? call.toggle("onesided").done() : call.toggle("inverse").done();
}

const Value& count(Builder& b, std::int64_t value) {
  return b.number(DType::I64, static_cast<double>(value));
}

const Value& short_time_fourier(Builder& b, Call& call) {
  const std::int64_t frame = b.between(1, 8);
  const Extents shape = {b.between(1, 2), frame + b.between(0, 12), b.one_of({1, 1, 2})};
  const Value& signal = b.fresh(b.type_among(call.types(0)), shape, Interval{-2, 2});
  call.in(signal).in(count(b, b.between(1, 4)));
  const bool windowed = b.chance(0.6);
  if (windowed) call.operand("window", b.fresh(signal.dtype, {frame}, kWeights));
  if (!windowed || b.chance(0.5)) call.operand("frame_length", count(b, frame));
  return shape[2] == 1 ? call.toggle("onesided").done() : call.integer("onesided", 0).done();
}

const Value& window(Builder& b, Call& call) {
  const std::int64_t type = onnx_code(b.type_among(kFloats));
  return call.in(count(b, b.between(2, 33)))
      .toggle("periodic")
      .maybe("output_datatype", type)
      .done();
}

const Value& mel_weights(Builder& b, Call& call) {
  const std::int64_t type = onnx_code(b.type_among(kFloats));
  const std::int64_t rate = b.one_of({8000, 8192, 16000});
  call.in(count(b, b.between(1, 8))).in(count(b, b.one_of({16, 32, 50}))).in(count(b, rate));
  call.in(b.number(DType::F32, b.one_of({0.0, 20.0, 300.0})));
  call.in(b.number(DType::F32, static_cast<double>(rate) * b.one_of({0.25, 0.45})));
  return call.maybe("output_datatype", type).done();
}

constexpr Recipe kRecipes[] = {
    {"Resize", 2, resize},
    {"Upsample", 3, upsample},
    {"GridSample", 1, grid_sample},
    {"AffineGrid", 1, affine_grid},
    {"RoiAlign MaxRoiPool", 2, region_pool},
    {"NonMaxSuppression", 1, suppression},
    {"DFT", 1, fourier},
    {"STFT", 1, short_time_fourier},
    {"HannWindow HammingWindow BlackmanWindow", 1, window},
    {"MelWeightMatrix", 1, mel_weights},
};

}  // namespace

std::span<const Recipe> sampling_recipes() { return kRecipes; }

}  // namespace lockstep::fuzz
