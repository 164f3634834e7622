#include <limits>
#include <numeric>

#include "conformance/fuzz/recipes.h"

namespace lockstep::fuzz {
namespace {

// Merges, splits or reorders the axes.
Extents regrouped(Builder& b, const Extents& shape) {
  Extents result;
  for (const Extent& size : shape) {
    const std::int64_t factor = b.between(2, 4);
    if (!result.empty() && b.chance(0.35)) {
      result.back() = result.back() * size;
    } else if (size.is_fixed() && size.least() % factor == 0 && b.chance(0.5)) {
      result.insert(result.end(), {size.least() / factor, factor});
    } else if (size != 1 || b.chance(0.5)) {
      result.push_back(size);
    }
    if (b.chance(0.1)) result.emplace_back(1);
  }
  if (b.chance(0.2)) std::reverse(result.begin(), result.end());
  return result;
}

const Value& reshape(Builder& b, Call& call) {
  const Value& x = call.take();
  Extents shape = regrouped(b, x.shape);
  const bool empty =
      std::any_of(shape.begin(), shape.end(), [](const Extent& size) { return size.least() == 0; });
  if (empty) return call.in(b.sizes(shape)).integer("allowzero", 1).done();
  if (!shape.empty() && x.rank() > 0 && shape[0] == x.shape[0] && b.chance(0.4)) shape[0] = 0;
  if (!shape.empty() && b.chance(0.5)) shape[b.between(0, std::ssize(shape) - 1)] = -1;
  return call.in(b.sizes(shape)).done();
}

const Value& flatten(Builder& b, Call& call) {
  const Value& x = call.take();
  return call.integer("axis", b.between(-x.rank(), x.rank())).done();
}

const Value& squeeze(Builder& b, Call& call) {
  const Value& x = call.take(1);
  Shape axes;
  for (const std::int64_t axis : b.permutation(x.rank())) {
    if (x.shape[axis] == 1 && (axes.empty() || b.chance(0.5)))
      axes.push_back(b.spell(axis, x.rank()));
  }
  require(!axes.empty());
  return b.chance(0.2) ? call.done() : call.set("axes", axes).done();
}

const Value& unsqueeze(Builder& b, Call& call) {
  const Value& x = call.take(0, 4);
  const std::int64_t rank = x.rank() + b.one_of({1, 1, 2});
  Shape axes = b.permutation(rank);
  axes.resize(rank - x.rank());
  for (std::int64_t& axis : axes) axis = b.spell(axis, rank);
  return call.set("axes", axes).done();
}

const Value& transpose(Builder& b, Call& call) {
  const Value& x = call.take(b.chance(0.9) ? 2 : 1);
  return b.chance(0.2) ? call.done() : call.set("perm", b.permutation(x.rank())).done();
}

const Value& expand(Builder& b, Call& call) {
  const Value& x = call.take(0, 4);
  Extents shape = x.shape;
  for (Extent& size : shape) {
    if (b.chance(0.6)) size = size == 1 ? b.extent() : 1;
  }
  if (b.chance(0.4)) shape.insert(shape.begin(), b.extent());
  return call.in(b.sizes(b.chance(0.2) ? b.broadcastable(shape, false) : shape)).done();
}

const Value& tile(Builder& b, Call& call) {
  Shape repeats(call.take(1, 4).shape.size());
  for (std::int64_t& count : repeats) count = b.chance(0.03) ? 0 : b.one_of({1, 1, 2, 3});
  return call.in(b.integers(repeats)).done();
}

const Value& concat(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const std::int64_t axis = call.axis_of(x);
  const auto fits = [&](const Value* other) {
    Extents shape = other->shape;
    if (other->rank() == x.rank()) shape[axis] = x.shape[axis];
    return other->dtype == x.dtype && shape == x.shape;
  };
  for (int more = b.one_of({0, 1, 1, 1, 2, 3}); more > 0; --more) {
    Extents shape = x.shape;
    shape[axis] = b.extent();
    const Value* old = b.random().pick(b.visible());
    call.in(fits(old) ? *old : b.fresh(x.dtype, shape));
  }
  return call.done();
}

const Value& split(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const Extent size = x.shape[call.axis_of(x)];
  const std::int64_t count = b.between(1, 3);
  require(size.is_fixed() && size.least() >= count);
  if (b.theme().opset >= 18 && b.chance(0.4)) {
    // Only the last part may be smaller.
    require((size.least() + count - 1) / count * (count - 1) < size.least());
    return call.integer("num_outputs", count).done(count);
  }
  Shape parts(count, 0);
  for (std::int64_t left = size.least(); left > 0; --left)
    ++parts[left <= count && b.chance(0.9) ? left - 1 : b.between(0, count - 1)];
  return call.set("split", parts).done(count);
}

const Value& slice(Builder& b, Call& call) {
  using Limits = std::numeric_limits<std::int64_t>;
  const Value& x = call.take(1);
  const Shape axes = some_axes(b, x.rank());
  const bool strided = b.chance(0.5);
  Shape starts, ends, steps;
  for (const std::int64_t axis : axes) {
    const std::int64_t size = x.shape[normalize_axis(axis, x.rank())].least();
    const auto anywhere = [&] {
      return b.one_of<std::int64_t>(
          {Limits::max(), Limits::min(), INT32_MAX, b.between(-size - 2, size + 2)});
    };
    const std::int64_t low = b.between(0, size / 2);
    const std::int64_t high = b.chance(0.4) ? Limits::max() : b.between(low + 1, size + 1);
    steps.push_back(strided ? b.one_of({1, 2, 3, -1, -1, -2}) : 1);
    starts.push_back(b.chance(0.06) ? anywhere() : steps.back() > 0 ? low : -1 - low);
    ends.push_back(b.chance(0.06) ? anywhere() : steps.back() > 0 ? high : -1 - high);
  }
  call.set("starts", starts).set("ends", ends).set("axes", axes);
  return strided ? call.set("steps", steps).done() : call.done();
}

const Value& pad(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const std::string mode = b.one_of({"constant", "constant", "edge", "reflect", "wrap"});
  require(mode != "wrap" || b.theme().opset >= 19);
  Shape axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (b.theme().opset >= 18 && b.chance(0.3)) call.set("axes", axes = some_axes(b, x.rank()));
  // Padding only the spatial axes is what fuses into a convolution or a pooling.
  const std::size_t first = axes.size() > 2 && b.chance(0.6) ? 2 : 0;
  Shape pads(2 * axes.size(), 0);
  for (std::size_t i = 0; i < pads.size(); ++i) {
    const std::int64_t size = x.shape[normalize_axis(axes[i % axes.size()], x.rank())].least();
    if (i % axes.size() < first || (size == 0 && mode != "constant")) continue;
    pads[i] = mode == "constant" && size > 2 && b.chance(0.1) ? -1 : b.one_of({0, 0, 1, 1, 2, 3});
    if (mode != "constant" && b.chance(0.9)) pads[i] = std::min(pads[i], size - 1);
  }
  if (mode == "constant" && b.chance(0.5))
    call.operand("constant_value", b.number(x.dtype, b.one_of({0.0, 1.0, -1.5})));
  return call.set("pads", pads).set("mode", mode).done();
}

const Value& shape_or_size(Builder& b, Call& call) {
  const std::int64_t rank = call.take().rank();
  if (b.chance(0.5)) return call.done();
  return call.maybe("start", b.between(-rank - 1, rank))
      .maybe("end", b.between(-rank, rank + 1))
      .done();
}

const Value& constant_of_shape(Builder& b, Call& call) {
  const Value& x = b.pick(kAnyType);
  const double value = b.one_of({0.0, 1.0, 2.5});
  call.in(b.chance(0.7) ? apply(b, "Shape", {&x}) : b.sizes(x.shape));
  return call.maybe("value", Tensor::from_doubles(x.dtype, {1}, {&value, 1})).done();
}

const Value& range(Builder& b, Call& call) {
  const DType type = b.type_among(call.types(0));
  const double step = is_float(type) ? b.one_of({1.0, 0.5, -1.5}) : b.one_of({1.0, 2.0, -3.0});
  call.in(b.number(type, static_cast<double>(b.between(-3, 3))));
  const Value& limit = b.fresh(is_float(type) ? DType::I32 : type, {},
                               Interval{std::min(0.0, 8 * step), std::max(0.0, 8 * step)});
  return call.in(cast(b, limit, type)).in(b.number(type, step)).done();
}

const Value& diagonal(Builder& b, Call& call) {
  call.take(2, call.op() == "EyeLike" ? 2 : 5);
  const std::int64_t k = b.between(-3, 3);
  if (b.chance(0.7))
    call.integer("k", k).operand("k", b.number(DType::I64, static_cast<double>(k)));
  return call.toggle("upper").done();
}

const Value& space_and_depth(Builder& b, Call& call) {
  const std::int64_t block = b.between(1, 3);
  const std::int64_t spread = call.op() == "SpaceToDepth" ? block : 1;
  const Extents shape = {b.extent(), b.between(1, 2) * block * block / (spread * spread),
                         b.between(1, 3) * spread, b.between(1, 3) * spread};
  return call.in(b.fresh(b.type_among(call.types(0)), shape))
      .integer("blocksize", block)
      .word("mode", {"DCR", "CRD"})
      .done();
}

const Value& reverse_sequence(Builder& b, Call& call) {
  const Value& x = call.take(2);
  const std::int64_t batch = b.between(0, 1);
  const auto length = static_cast<double>(x.shape[1 - batch].least());
  require(length > 0);
  return call.in(b.fresh(DType::I64, {x.shape[batch]}, Interval{1, length}))
      .integer("batch_axis", batch)
      .integer("time_axis", 1 - batch)
      .done();
}

const Value& center_crop_pad(Builder& b, Call& call) {
  const Shape axes = some_axes(b, call.take(1, 4).rank());
  Shape sizes(axes.size());
  for (std::int64_t& size : sizes) size = b.between(1, 6);
  return call.in(b.integers(sizes)).set("axes", axes).done();
}

const Value& indices_into(Builder& b, Extent size, const Extents& shape, DType type = DType::I64) {
  const auto count = static_cast<double>(size.least());
  require(count > 0);
  return b.fresh(type, shape, Interval{b.chance(0.5) ? -count : 0, count - 1});
}

Extents small_shape(Builder& b) {
  Extents shape(b.one_of({0, 1, 1, 1, 2}));
  for (Extent& size : shape) size = b.extent();
  return shape;
}

const Value& one_hot(Builder& b, Call& call) {
  const std::int64_t depth = b.between(1, 5);
  const Extents shape = small_shape(b);
  require(!shape.empty());
  const Value& indices = indices_into(b, depth + b.between(0, 1), shape);
  call.in(indices)
      .in(b.number(DType::I64, static_cast<double>(depth)))
      .in(b.fresh(b.type_among(call.types(2)), {2}));
  return call.maybe("axis", b.between(-indices.rank() - 1, indices.rank())).done();
}

const Value& gather(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const Extent size = x.shape[call.axis_of(x)];
  // Computed indices, such as a loop's counter or an ArgMax, if they happen to be in range.
  const Value* old = b.random().pick(b.visible());
  if (old->dtype == DType::I64 && old != &x) return call.in(*old).done();
  const Extents shape = small_shape(b);
  return call.in(indices_into(b, size, shape, b.one_of({DType::I32, DType::I64}))).done();
}

const char* scatter_reduction(Builder& b, const Value& x) {
  if (b.theme().opset < 16 || x.dtype == DType::Bool) return "none";
  return b.theme().opset < 18 ? b.one_of({"none", "add", "mul"})
                              : b.one_of({"none", "add", "mul", "max", "min"});
}

const Value& by_elements(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const std::int64_t axis = call.axis_of(x);
  const std::string reduction = call.op() == "ScatterElements" ? scatter_reduction(b, x) : "";
  Extents shape = x.shape;
  for (Extent& size : shape) {
    if (size.least() > 1 && b.chance(0.2)) size = size.least() - 1;
  }
  shape[axis] = reduction == "none" ? 1 : b.extent();
  call.in(indices_into(b, x.shape[axis], shape, b.one_of({DType::I32, DType::I64})));
  return reduction.empty() ? call.done()
                           : call.in(b.fresh(x.dtype, shape)).set("reduction", reduction).done();
}

const Value& by_coordinates(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const bool gathers = call.op() == "GatherND";
  const std::int64_t batch =
      gathers && b.theme().opset >= 12 && b.chance(0.3) ? b.between(0, x.rank() - 1) : 0;
  const std::int64_t depth = b.between(1, x.rank() - batch);
  std::int64_t least = INT32_MAX;
  for (std::int64_t axis = batch; axis < batch + depth; ++axis)
    least = std::min(least, x.shape[axis].least());
  Extents shape = small_shape(b);
  shape.insert(shape.begin(), x.shape.begin(), x.shape.begin() + batch);
  Extents updates = shape;
  shape.emplace_back(depth);
  call.in(indices_into(b, least, shape));
  if (gathers) return call.integer("batch_dims", batch).done();
  updates.insert(updates.end(), x.shape.begin() + depth, x.shape.end());
  return call.in(b.fresh(x.dtype, updates)).set("reduction", scatter_reduction(b, x)).done();
}

// Before opset 11, an index does not count from the end.
const Value& early_scatter(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const std::int64_t axis = b.between(0, x.rank() - 1);
  const auto last = static_cast<double>(x.shape[axis].least() - 1);
  require(last >= 0);
  Extents shape = x.shape;
  shape[axis] = 1;
  call.in(b.fresh(DType::I64, shape, Interval{0, last})).in(b.fresh(x.dtype, shape));
  return call.integer("axis", axis).done();
}

const Value& cache_update(Builder& b, Call& call) {
  const Value& cache = call.take(2);
  const std::int64_t axis = b.between(1, cache.rank() - 1);
  const std::int64_t room = cache.shape[axis].least();
  require(room > 0);
  const std::int64_t length = b.between(1, room);
  const bool wraps = b.chance(0.4);
  Extents shape = cache.shape;
  shape[axis] = length;
  call.in(b.fresh(cache.dtype, shape));
  const auto latest = static_cast<double>(wraps ? 2 * room : room - length);
  if (b.chance(0.8)) call.in(b.fresh(DType::I64, {cache.shape[0]}, Interval{0, latest}));
  if (wraps) call.set("mode", "circular");
  return call.integer("axis", b.spell(axis, cache.rank())).done();
}

// From opset 18 these take a plain tensor too.
const Value& optional_value(Builder& b, Call& call) {
  require(b.theme().opset >= 18);
  call.take();
  return call.done();
}

// A shape must not hang on the last bits of a result, so the threshold is no round number.
const Value& selected(Builder& b, const Value& x) {
  return x.dtype == DType::Bool ? x : apply(b, "Greater", {&x, &b.number(x.dtype, 0.3)});
}

const Value& non_zero(Builder& b, Call& call) {
  const Value& x = b.pick(call.types(0), 1);
  return call.in(x.is_rounded() ? selected(b, x) : x).done();
}

const Value& compress(Builder& b, Call& call) {
  const Value& x = call.take(1);
  if (b.chance(0.3)) {
    const Value& flat = apply(b, "Reshape", {&x, &b.integers({-1})});
    return call.in(selected(b, flat)).done();
  }
  const Extent size = x.shape[call.axis_of(x)];
  return call.in(b.fresh(DType::Bool, {b.chance(0.8) ? size : b.between(0, size.least())})).done();
}

const Value& unique(Builder& b, Call& call) {
  const Value& x = call.take(1);
  // Whether two rounded results are equal is not defined.
  require(!x.is_rounded());
  if (b.chance(0.4)) call.axis_of(x);
  return call.toggle("sorted").done(b.between(1, 4));
}

constexpr Recipe kRecipes[] = {
    {"Reshape", 6, reshape},
    {"Flatten", 1, flatten},
    {"Squeeze", 3, squeeze},
    {"Unsqueeze", 3, unsqueeze},
    {"Transpose", 7, transpose},
    {"Expand", 3, expand},
    {"Tile", 2, tile},
    {"Concat", 5, concat},
    {"Split", 3, split},
    {"Slice", 6, slice},
    {"Pad", 3, pad},
    {"Shape Size", 2, shape_or_size},
    {"ConstantOfShape", 1, constant_of_shape},
    {"Range", 1, range},
    {"Trilu Trilu EyeLike", 2, diagonal},
    {"DepthToSpace SpaceToDepth", 1, space_and_depth},
    {"ReverseSequence", 1, reverse_sequence},
    {"CenterCropPad", 1, center_crop_pad},
    {"OneHot", 1, one_hot},
    {"Gather", 5, gather},
    {"GatherElements ScatterElements", 3, by_elements},
    {"GatherND ScatterND", 3, by_coordinates},
    {"Scatter", 3, early_scatter},
    {"TensorScatter", 2, cache_update},
    {"OptionalGetElement OptionalHasElement", 1, optional_value},
    {"NonZero", 2, non_zero},
    {"Compress", 2, compress},
    {"Unique", 2, unique},
};

}  // namespace

std::span<const Recipe> layout_recipes() { return kRecipes; }

}  // namespace lockstep::fuzz
