#include <algorithm>
#include <cmath>
#include <numeric>

#include "executors/plan/lower/rule.h"
#include "program/errors.h"

// Operators that make tensors, or move elements in a way that shapes alone decide.
namespace lockstep::plan::lower {
namespace {

// No tensor has an axis this long, and sums of such sizes do not overflow.
constexpr std::int64_t kLongestAxis = std::int64_t{1} << 56;

Value constant(const Call& call) {
  const Node& node = call.node;
  Builder& builder = call.builder;
  if (node.has("value")) return builder.constant(node.tensor("value"));
  if (node.has("value_int")) return builder.integer(DType::I64, node.integer("value_int"));
  if (node.has("value_ints")) return integer_list(builder, node.integers("value_ints"));
  if (node.has("value_float")) return builder.scalar(DType::F32, node.real("value_float"));
  if (!node.has("value_floats")) throw Unsupported("Constant holds strings or a sparse tensor");
  const std::vector<double> values = node.reals("value_floats");
  return builder.constant(Tensor::from_doubles(DType::F32, {std::ssize(values)}, values));
}

Value constant_of_shape(const Call& call) {
  const Shape shape = call.known_list(0);
  element_count(shape);
  if (!call.node.has("value")) return filled(call.builder, DType::F32, shape, 0);
  const Tensor& value = call.node.tensor("value");
  require(value.size() == 1, "value must have one element, but is {}", value.type_name());
  return broadcast(call.builder.constant(value.reshaped({})), shape);
}

std::int64_t range_length(const Tensor& start, const Tensor& limit, const Tensor& delta) {
  require(delta.as_double(0) != 0, "delta is zero");
  long double length = 0;  // holds every difference of two i64 exactly
  if (is_float(start.dtype())) {
    length = (limit.as_double(0) - start.as_double(0)) / delta.as_double(0);
  } else {
    length = (static_cast<long double>(limit.as_int64(0)) - start.as_int64(0)) / delta.as_int64(0);
  }
  require(length < kLongestAxis, "the range from {} to {} by {} has no usable length",
          start.format_element(0), limit.format_element(0), delta.format_element(0));
  return static_cast<std::int64_t>(std::max(std::ceil(length), 0.0L));
}

Value range(const Call& call) {
  const Value start = call.scalar(0, "start");
  const Value delta = call.scalar(2, "delta");
  call.scalar(1, "limit");
  Builder& builder = call.builder;
  const std::int64_t length =
      range_length(builder.known(call[0]), builder.known(call[1]), builder.known(call[2]));
  const DType wide = is_float(start.dtype()) ? DType::F64 : DType::I64;
  return cast(start, wide) + cast(builder.iota(length), wide) * cast(delta, wide);
}

// A matrix like the last two axes of `x` that is constant along each diagonal, as a view of one
// line. `function` is given how far above the main diagonal each lies.
Value by_diagonal(Value x, const std::function<Value(Value)>& function) {
  const Shape shape = subshape(x.shape(), x.rank() - 2);
  const Value line = function(x.builder().iota(shape[0] + shape[1]) - shape[0]);
  return strided(line, shape, {-1, 1}, shape[0]);
}

Value eye_like(const Call& call) {
  return by_diagonal(call.ranked(0, "input", 2), [&](Value diagonal) {
    return cast(equal(diagonal, call.node.integer("k")), call.node.output_types[0]);
  });
}

Value trilu(const Call& call) {
  const Operand k = call[1] ? Operand(call.scalar(1, "k")) : Operand(0);
  const Value kept = by_diagonal(call.at_least_ranked(0, "input", 2), [&](Value diagonal) {
    return call.flag("upper") ? diagonal >= k : diagonal <= k;
  });
  return where(kept, call[0], 0);
}

// Counts a negative index from the end, and then clamps it.
std::int64_t clamp_index(std::int64_t index, std::int64_t size, std::int64_t lowest,
                         std::int64_t highest) {
  return std::min(std::max(index < 0 ? index + size : index, lowest), highest);
}

Value shape_of(const Call& call) {
  const std::int64_t rank = std::ssize(call[0].shape());
  const auto bound = [&](std::string_view name, std::int64_t absent) {
    return static_cast<std::size_t>(clamp_index(call.node.integer_or(name, absent), rank, 0, rank));
  };
  return integer_list(call.builder,
                      subshape(call[0].shape(), bound("start", 0), bound("end", rank)));
}

Value reshape_as_asked(const Call& call) {
  const Value x = call[0];
  const Shape asked = call.list(1, "shape").value_or(Shape());
  Shape shape = asked;
  std::optional<std::size_t> inferred;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 0 && !call.flag("allowzero")) {
      require(axis < x.rank(), "a size of 0 copies axis {}, which {} lacks", axis, x);
      shape[axis] = x.shape()[axis];
    } else if (shape[axis] == -1) {
      require(!inferred, "the shape {} has more than one -1", format_shape(asked));
      inferred = axis;
      shape[axis] = 1;
    }
  }
  const std::int64_t rest = element_count(shape);
  const bool fits = inferred ? rest > 0 && x.size() % rest == 0 : rest == x.size();
  require(fits, "cannot reshape {} to {}", x, format_shape(asked));
  if (inferred) shape[*inferred] = x.size() / rest;
  return reshape(x, shape);
}

Value flatten(const Call& call) {
  const Shape& shape = call[0].shape();
  const bool at_end = call.node.integer("axis") == std::ssize(shape);
  const std::size_t axis = at_end ? shape.size() : call.axis();
  return reshape(call[0],
                 {element_count(subshape(shape, 0, axis)), element_count(subshape(shape, axis))});
}

Value squeeze(const Call& call) {
  const Value x = call[0];
  const std::optional<Shape> asked = call.list(1, "axes");
  const Axes axes = normalize_axes(asked.value_or(Shape()), x.rank());
  Shape shape;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t size = x.shape()[axis];
    const bool dropped = asked ? contains(axes, axis) : size == 1;
    require(!dropped || size == 1, "axis {} of {} does not have size 1", axis, x);
    if (!dropped) shape.push_back(size);
  }
  return reshape(x, shape);
}

Value unsqueeze_as_asked(const Call& call) {
  const Shape asked = call.list(1, "axes").value_or(Shape());
  const std::size_t rank = call[0].rank() + asked.size();
  const Axes axes = normalize_axes(asked, rank);
  Shape shape;
  auto size = call[0].shape().begin();
  for (std::size_t axis = 0; axis < rank; ++axis)
    shape.push_back(contains(axes, axis) ? 1 : *size++);
  return reshape(call[0], shape);
}

Value transpose_as_asked(const Call& call) {
  const Value x = call[0];
  Axes order = axis_range(0, x.rank());
  std::reverse(order.begin(), order.end());
  if (call.node.has("perm")) order = normalize_axes(call.node.integers("perm"), x.rank());
  require(order.size() == x.rank(), "perm has {} axes, but the input is {}", order.size(), x);
  return transpose(x, order);
}

Value expand(const Call& call) {
  const Shape shape = call.known_list(1);
  element_count(shape);
  return broadcast(call[0], broadcast_shapes(call[0].shape(), shape));
}

Value tile(const Call& call) {
  const Value x = call[0];
  call.shaped(1, "repeats", {std::ssize(x.shape())});
  const Shape repeats = call.known_list(1);
  const Shape from = row_major_strides(x.shape());
  Shape copies;
  Shape strides;
  Shape shape;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    copies.insert(copies.end(), {repeats[axis], x.shape()[axis]});
    strides.insert(strides.end(), {0, from[axis]});
    shape.push_back(element_count({repeats[axis], x.shape()[axis]}));
  }
  element_count(shape);
  return reshape(strided(x, copies, strides), shape);
}

Value concat_as_asked(const Call& call) {
  const std::size_t axis = normalize_axis(call.node.integer_or("axis", 1), call[0].rank());
  for (const Value part : call.operands) {
    Shape shape = call[0].shape();
    if (part.rank() == shape.size()) shape[axis] = part.shape()[axis];
    require(part.shape() == shape, "cannot join {} and {} along axis {}", call[0], part, axis);
  }
  return concat(call.operands, axis);
}

Values split(const Call& call) {
  const Value x = call[0];
  const std::size_t axis = normalize_axis(call.node.integer_or("axis", 0), x.rank());
  const std::int64_t length = x.shape()[axis];
  const std::int64_t count = std::ssize(call.node.outputs);
  require(call.node.integer_or("num_outputs", count) == count,
          "num_outputs is not the number of outputs, {}", count);
  Shape sizes = call.list(1, "split").value_or(Shape());
  if (sizes.empty()) {
    require(length % count == 0 || call.node.version >= 18,
            "axis {} of {} does not split into {} equal parts", axis, x, count);
    for (std::int64_t left = length; std::ssize(sizes) < count; left -= sizes.back()) {
      sizes.push_back(std::min(left, ceil_div(length, count)));
    }
  }
  Values parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > length - start) break;
    parts.push_back(slice(x, axis, start, size));
    start += size;
  }
  require(parts.size() == sizes.size() && std::ssize(parts) == count && start == length,
          "sizes {} do not split axis {} of {} into {} parts", format_shape(sizes), axis, x, count);
  return parts;
}

Axes listed_or_first_axes(const std::optional<Shape>& listed, std::size_t count, Value x) {
  require(count <= x.rank(), "{} does not have {} axes", x, count);
  return listed ? normalize_axes(*listed, x.rank()) : axis_range(0, count);
}

Value slice_as_asked(const Call& call) {
  Value x = call[0];
  const Shape starts = call.list(1, "starts").value_or(Shape());
  const Shape ends = call.list(2, "ends").value_or(Shape());
  const Axes axes = listed_or_first_axes(call.list(3, "axes"), starts.size(), x);
  const Shape steps = call.list(4, "steps").value_or(Shape(starts.size(), 1));
  require(
      ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
      "starts, ends, axes and steps differ in length");
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const std::int64_t size = x.shape()[axes[index]];
    const std::int64_t step = steps[index];
    require(step != 0, "a step is zero");
    const std::int64_t back = step < 0 ? 1 : 0;
    const std::int64_t start = clamp_index(starts[index], size, 0, size - back);
    const std::int64_t span = clamp_index(ends[index], size, -back, size - back) - start;
    const bool any = step > 0 ? span > 0 : span < 0;
    x = slice(x, axes[index], start, any ? (span - 1 + 2 * back) / step + 1 : 0, step);
  }
  return x;
}

enum class PadMode : std::uint8_t { Constant, Reflect, Edge, Wrap };

Value source_of_padding(PadMode mode, Value index, std::int64_t size) {
  if (mode == PadMode::Edge) return clamp(index, 0, size - 1);
  return mode == PadMode::Wrap ? floor_mod(index, size) : reflect(index, size);
}

// What negative pads remove is not there to be repeated.
Value pad_with_own_elements(PadMode mode, Value x, const Shape& before, const Shape& after) {
  const Shape shape = pad(x, before, after, 0).shape();
  if (element_count(shape) == 0) return filled(x.builder(), x.dtype(), shape, 0);
  Values coordinates;
  for (std::size_t axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t cropped = std::max<std::int64_t>(-before[axis], 0);
    const std::int64_t kept = x.shape()[axis] - cropped - std::max<std::int64_t>(-after[axis], 0);
    require(kept > 0, "axis {} of {} has no elements to pad with", axis, x);
    Value index = coordinate(x.builder(), shape, axis);
    if (kept != shape[axis])
      index = source_of_padding(mode, index - (before[axis] + cropped), kept);
    coordinates.push_back(cropped > 0 ? index + cropped : index);
  }
  return take_at(x, coordinates);
}

Value pad_as_asked(const Call& call) {
  const Value x = call[0];
  const Shape pads = call.list(1, "pads").value_or(Shape());
  const Axes axes = listed_or_first_axes(call.list(3, "axes"), x.rank(), x);
  require(pads.size() == 2 * axes.size(), "pads must have {} elements, but has {}", 2 * axes.size(),
          pads.size());
  for (const std::int64_t size : pads) {
    require(size > -kLongestAxis && size < kLongestAxis, "a pad of {} is too large", size);
  }
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (std::size_t index = 0; index < axes.size(); ++index) {
    before[axes[index]] = pads[index];
    after[axes[index]] = pads[index + axes.size()];
  }
  const auto mode =
      static_cast<PadMode>(call.choice("mode", {"constant", "reflect", "edge", "wrap"}));
  if (mode != PadMode::Constant) return pad_with_own_elements(mode, x, before, after);
  if (call[2]) return pad(x, before, after, call.scalar(2, "constant_value"));
  return pad(x, before, after, call.node.has("value") ? call.node.real("value") : 0.0);
}

Value center_crop_pad(const Call& call) {
  Value x = call[0];
  const Axes axes = listed_or_first_axes(call.list(2, "axes"), x.rank(), x);
  call.shaped(1, "shape", {std::ssize(axes)});
  const Shape sizes = call.known_list(1);
  element_count(sizes);
  for (std::size_t index = 0; index < axes.size(); ++index) {
    const std::int64_t growth = sizes[index] - x.shape()[axes[index]];
    x = pad_axis(x, axes[index], growth / 2, growth - growth / 2, 0);
  }
  return x;
}

std::int64_t block_size(const Call& call) {
  const std::int64_t block = call.node.integer("blocksize");
  require(block > 0 && block <= INT32_MAX, "blocksize {} is out of range", block);
  return block;
}

Value depth_to_space(const Call& call) {
  const Value x = call.ranked(0, "input", 4);
  const Shape& s = x.shape();
  const std::int64_t b = block_size(call);
  require(s[1] % (b * b) == 0, "the channels of {} are no multiple of {}", x, b * b);
  const std::int64_t channels = s[1] / (b * b);
  const Value blocks =
      call.choice("mode", {"DCR", "CRD"}) == 0
          ? transpose(reshape(x, {s[0], b, b, channels, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
          : transpose(reshape(x, {s[0], channels, b, b, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {s[0], channels, s[2] * b, s[3] * b});
}

Value space_to_depth(const Call& call) {
  const Value x = call.ranked(0, "input", 4);
  const Shape& s = x.shape();
  const std::int64_t b = block_size(call);
  require(s[2] % b == 0 && s[3] % b == 0, "the height and width of {} are no multiples of {}", x,
          b);
  const Value blocks = reshape(x, {s[0], s[1], s[2] / b, b, s[3] / b, b});
  return reshape(transpose(blocks, {0, 3, 5, 1, 2, 4}),
                 {s[0], element_count({s[1], b, b}), s[2] / b, s[3] / b});
}

using enum Form;

constexpr Rule kRules[] = {
    {"Constant", Primitive, constant},
    {"ConstantOfShape", Primitive, constant_of_shape},
    {"Range", Composite, range},
    {"EyeLike", Composite, eye_like},
    {"Trilu", Composite, trilu},
    {"Shape", Primitive, shape_of},
    {"Size", Primitive, [](const Call& c) { return c.builder.integer(DType::I64, c[0].size()); }},
    {"Reshape", Primitive, reshape_as_asked},
    {"Flatten", Primitive, flatten},
    {"Squeeze", Primitive, squeeze},
    {"Unsqueeze", Primitive, unsqueeze_as_asked},
    {"Transpose", Primitive, transpose_as_asked},
    {"Expand", Primitive, expand},
    {"Tile", Primitive, tile},
    {"Concat", Composite, concat_as_asked},
    {"Split", Primitive, split},
    {"Slice", Primitive, slice_as_asked},
    {"Pad", Composite, pad_as_asked},
    {"CenterCropPad", Composite, center_crop_pad},
    {"DepthToSpace", Primitive, depth_to_space},
    {"SpaceToDepth", Primitive, space_to_depth},
};

}  // namespace

Rules layout_rules() { return kRules; }

}  // namespace lockstep::plan::lower
