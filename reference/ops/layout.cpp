// Operators that reorder, repeat, cut or pad elements by their positions.

#include <algorithm>

#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

void transpose(Call& call) {
  const Value& data = call.input(0);
  std::vector<std::int64_t> reversed = first_integers(data.rank());
  std::reverse(reversed.begin(), reversed.end());
  call.output(transposed(data, call.node.integers_or("perm", reversed)));
}

void expand(Call& call) {
  const Value& data = call.input(0);
  call.output(broadcast_to(data, broadcast_shapes(data.shape(), call.integers(1))));
}

void tile(Call& call) {
  const Value& data = call.input(0);
  const std::vector<std::int64_t> repeats = call.integers(1);
  require_count(repeats.size(), data.rank(), "repeats");
  const Shape strides = row_major_strides(data.shape());
  Shape sizes;
  Shape copies_then_sizes;
  Shape steps;
  for (std::size_t axis = 0; axis < data.rank(); ++axis) {
    sizes.push_back(checked_multiply(repeats[axis], data.shape()[axis]));
    copies_then_sizes.insert(copies_then_sizes.end(), {repeats[axis], data.shape()[axis]});
    steps.insert(steps.end(), {0, strides[axis]});
  }
  call.output(strided(data, copies_then_sizes, steps).reshaped(sizes));
}

void concat(Call& call) {
  std::vector<Value> parts;
  for (std::size_t index = 0; index < call.input_count(); ++index) {
    parts.push_back(call.input(index));
  }
  const std::int64_t axis = call.node.integer_or("axis", 1);
  call.output(concatenated(parts, normalize_axis(axis, parts.front().rank())));
}

Shape split_sizes(Call& call, std::int64_t length) {
  const auto parts = std::ssize(call.node.outputs);
  const bool counted = call.node.has("num_outputs");
  if (call.has_input(1) || call.node.has("split")) {
    require(!counted, "give either split or num_outputs, not both");
    return call.integers(1, "split");
  }
  if (counted) {
    require(call.node.integer("num_outputs") == parts,
            "num_outputs is {}, but there are {} outputs", call.node.integer("num_outputs"), parts);
  } else {
    require(length % parts == 0, "size {} does not divide into {} equal parts", length, parts);
  }
  Shape sizes(parts, ceil_divide(length, parts));
  sizes.back() = length - (parts - 1) * sizes.front();
  return sizes;
}

void split(Call& call) {
  const Value& data = call.input(0);
  const std::size_t axis = normalize_axis(call.node.integer_or("axis", 0), data.rank());
  const std::int64_t length = data.shape()[axis];
  const Shape sizes = split_sizes(call, length);
  require_count(sizes.size(), call.node.outputs.size(), "split");
  const Shape strides = row_major_strides(data.shape());
  Shape part = data.shape();
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    require(size >= 0 && size <= length - start, "cannot split size {} into {}", length,
            format_shape(sizes));
    part[axis] = size;
    call.output(strided(data, part, strides, start * strides[axis]));
    start += size;
  }
  require(start == length, "the parts add up to {}, but the axis has size {}", start, length);
}

struct Span {
  std::int64_t start;
  std::int64_t count;
};

Span slice_span(std::int64_t start, std::int64_t end, std::int64_t step, std::int64_t size) {
  require(step != 0, "a step cannot be 0");
  if (size == 0) return {0, 0};
  const std::int64_t back = step < 0 ? 1 : 0;
  start = std::clamp<std::int64_t>(start < 0 ? start + size : start, 0, size - back);
  end = std::clamp<std::int64_t>(end < 0 ? end + size : end, -back, size - back);
  const std::int64_t distance = step < 0 ? start - end : end - start;
  return {start, distance > 0 ? 1 + std::abs((distance - 1) / step) : 0};
}

void slice(Call& call) {
  const Value& data = call.input(0);
  const std::vector<std::int64_t> starts = call.integers(1, "starts");
  const std::vector<std::int64_t> ends = call.integers(2, "ends");
  const bool has_axes = call.has_input(3) || call.node.has("axes");
  const std::vector<std::size_t> axes = distinct_axes(
      has_axes ? call.integers(3, "axes") : first_integers(starts.size()), data.rank());
  const Shape steps = call.has_input(4) ? call.integers(4) : Shape(starts.size(), 1);
  require_count(ends.size(), starts.size(), "ends");
  require_count(axes.size(), starts.size(), "axes");
  require_count(steps.size(), starts.size(), "steps");

  Shape sizes = data.shape();
  Shape strides = row_major_strides(sizes);
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const Span span = slice_span(starts[i], ends[i], steps[i], sizes[axes[i]]);
    sizes[axes[i]] = span.count;
    offset += span.start * strides[axes[i]];
    if (span.count > 1) strides[axes[i]] *= steps[i];
  }
  call.output(strided(data, sizes, strides, offset));
}

// Negative amounts cut. The specification does not say whether a border may still see what is cut.
Value padded(Call& call, const Shape& before, const Shape& after, Border border,
             const Value& fill) {
  const Value& data = call.input(0);
  Shape sizes = data.shape();
  for (std::size_t axis = 0; axis < data.rank(); ++axis) {
    require(std::min(before[axis], after[axis]) >= -sizes[axis],
            "the pads cut more than the {} elements of axis {}", sizes[axis], axis);
    sizes[axis] = checked_add(checked_add(sizes[axis], before[axis]), after[axis]);
  }
  Value result = Value::uninitialized(data.dtype(), sizes);
  if (result.size() == 0) return result;

  std::vector<Shape> sources(data.rank());
  for (std::size_t axis = 0; axis < data.rank(); ++axis) {
    std::int64_t first = std::max<std::int64_t>(-before[axis], 0);
    std::int64_t kept = data.shape()[axis] - first + std::min<std::int64_t>(after[axis], 0);
    if (border != Border::Constant && kept < data.shape()[axis] && call.alternative()) {
      first = 0;
      kept = data.shape()[axis];
    }
    for (std::int64_t i = 0; i < sizes[axis]; ++i) {
      const std::int64_t index = index_within(i - before[axis] - first, kept, border);
      sources[axis].push_back(index == kOutside ? kOutside : first + index);
    }
  }
  remap(data, sources, fill, result);
  return result;
}

Value pad_value(const Call& call) {
  if (call.has_input(2) && call.input(2).size() > 0) {
    require_count(call.input(2).size(), 1, "constant_value");
    return call.input(2);
  }
  const double value = call.node.has("value") ? call.node.real("value") : 0;
  return Value::from(Tensor::from_doubles(call.output_type(), {}, {&value, 1}));
}

void pad(Call& call) {
  const std::size_t rank = call.input(0).rank();
  const Shape pads = call.integers(1, call.node.version == 1 ? "paddings" : "pads");
  const std::vector<std::size_t> axes =
      distinct_axes(call.has_input(3) ? call.integers(3) : first_integers(rank), rank);
  require_count(pads.size(), 2 * axes.size(), "pads");
  Shape before(rank, 0);
  Shape after(rank, 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  const auto border = choice<Border>(call.node, "mode", {"constant", "reflect", "edge", "wrap"});
  call.output(padded(call, before, after, border, pad_value(call)));
}

void center_crop_pad(Call& call) {
  const Value& data = call.input(0);
  const Shape sizes = call.integers(1);
  const std::vector<std::size_t> axes =
      distinct_axes(call.node.integers_or("axes", first_integers(data.rank())), data.rank());
  require_count(sizes.size(), axes.size(), "shape");
  Shape before(data.rank(), 0);
  Shape after(data.rank(), 0);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    require(sizes[i] >= 0, "size {} is negative", sizes[i]);
    const std::int64_t growth = sizes[i] - data.shape()[axes[i]];
    before[axes[i]] = growth / 2;
    after[axes[i]] = growth - growth / 2;
  }
  call.output(padded(call, before, after, Border::Constant, call.zeros({})));
}

std::int64_t block_size(const Call& call) {
  require_rank(call.input(0), 4, "the input");
  const std::int64_t block = call.node.integer("blocksize");
  require(block > 0, "blocksize must be positive, not {}", block);
  return block;
}

void depth_to_space(Call& call) {
  const std::int64_t block = block_size(call);
  const Value& x = call.input(0);
  const std::int64_t area = checked_multiply(block, block);
  require(x.dim(1) % area == 0, "{} channels do not divide into blocks of {}", x.dim(1), area);
  const std::int64_t channels = x.dim(1) / area;
  const bool depth_first =
      !call.node.has("mode") || position_among(call.node, "mode", {"DCR", "CRD"}) == 0;
  const Value moved =
      depth_first ? transposed(x.reshaped({x.dim(0), block, block, channels, x.dim(2), x.dim(3)}),
                               {0, 3, 4, 1, 5, 2})
                  : transposed(x.reshaped({x.dim(0), channels, block, block, x.dim(2), x.dim(3)}),
                               {0, 1, 4, 2, 5, 3});
  call.output(moved.reshaped(
      {x.dim(0), channels, checked_multiply(x.dim(2), block), checked_multiply(x.dim(3), block)}));
}

void space_to_depth(Call& call) {
  const std::int64_t block = block_size(call);
  const Value& x = call.input(0);
  require(x.dim(2) % block == 0 && x.dim(3) % block == 0,
          "a {} by {} image does not divide into blocks of side {}", x.dim(2), x.dim(3), block);
  const std::int64_t height = x.dim(2) / block;
  const std::int64_t width = x.dim(3) / block;
  const Value blocks = x.reshaped({x.dim(0), x.dim(1), height, block, width, block});
  call.output(transposed(blocks, {0, 3, 5, 1, 2, 4})
                  .reshaped({x.dim(0), element_count({x.dim(1), block, block}), height, width}));
}

void trilu(Call& call) {
  const Value& data = call.input(0);
  require_least_rank(data, 2, "the input");
  const std::int64_t k = call.has_input(1) ? call.integer(1) : 0;
  const bool upper = call.node.integer("upper") != 0;
  Value result = call.zeros(data.shape());
  const std::int64_t height = data.dim(-2);
  const std::int64_t width = data.dim(-1);
  for (std::int64_t row = 0; row * width < data.size(); ++row) {
    const std::int64_t diagonal = row % height + std::clamp(k, -height, width);
    const std::int64_t first = upper ? std::max<std::int64_t>(diagonal, 0) : 0;
    const std::int64_t end = upper ? width : std::min(diagonal + 1, width);
    result.copy(row * width + first, data, row * width + first, end - first);
  }
  call.output(std::move(result));
}

void reverse_sequence(Call& call) {
  const Value& data = call.input(0);
  const Value& lengths = call.input(1);
  require_least_rank(data, 2, "the input");
  const std::int64_t batch = call.node.integer("batch_axis");
  const std::int64_t time = call.node.integer("time_axis");
  require(std::min(batch, time) == 0 && std::max(batch, time) == 1,
          "batch_axis and time_axis must be 0 and 1 in some order, not {} and {}", batch, time);
  require_shape(lengths, {data.dim(batch)}, "sequence_lens");
  const Shape strides = row_major_strides(data.shape());
  Value result = call.zeros(data.shape());
  if (data.size() == 0) return call.output(std::move(result));
  const std::int64_t slice = strides[1];
  for_each_index({data.dim(0), data.dim(1)}, [&](const Shape& index, std::int64_t flat) {
    const std::int64_t to = flat * slice;
    const std::int64_t length = lengths.integers()[index[batch]];
    if (lengths.is_free(index[batch]) || length < 0 || length > data.shape()[time]) {
      call.allow_trap();
      return result.set_run_free(to, slice);
    }
    const std::int64_t step = index[time];
    result.copy(to, data, step < length ? to + (length - 1 - 2 * step) * strides[time] : to, slice);
  });
  call.output(std::move(result));
}

}  // namespace

void add_layout_operators(Registry& registry) {
  registry.add("Transpose", transpose, Flow::Moves);
  registry.add("Expand", expand, Flow::Moves);
  registry.add("Tile", tile, Flow::Moves);
  registry.add("Concat", concat, Flow::Moves);
  registry.add("Split", split, Flow::Moves);
  registry.add("Slice", slice, Flow::Moves);
  registry.add("Pad", pad, Flow::Moves);
  registry.add("CenterCropPad", center_crop_pad, Flow::Moves);
  registry.add("DepthToSpace", depth_to_space, Flow::Moves);
  registry.add("SpaceToDepth", space_to_depth, Flow::Moves);
  registry.add("Trilu", trilu, Flow::Moves);
  registry.add("ReverseSequence", reverse_sequence, Flow::Moves);
}

}  // namespace lockstep::reference
