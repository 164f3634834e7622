// Operators that read or write at positions that a tensor gives.

#include <algorithm>
#include <cmath>

#include "reference/ops/estimate.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

// Where each block of `block` consecutive elements lies in the data, or kOutside if its index is
// free or out of range. A gather reads the blocks and a scatter writes them.
struct Blocks {
  bool are_inside() const {
    return std::find(starts.begin(), starts.end(), kOutside) == starts.end();
  }
  // Calls visit(position in the data, position among the blocks) for each element, in order.
  template <typename Visit>
  void for_each(Visit visit) const {
    std::int64_t among = 0;
    for (const std::int64_t start : starts) {
      for (std::int64_t i = 0; i < block; ++i) visit(start + i, among++);
    }
  }

  Shape shape;  // of all the blocks together
  std::int64_t block = 1;
  std::vector<std::int64_t> starts;
};

Blocks element_blocks(const Value& data, const Value& indices, std::int64_t given_axis) {
  const std::size_t axis = normalize_axis(given_axis, data.rank());
  require_rank(indices, data.rank(), "indices");
  for (std::size_t other = 0; other < data.rank(); ++other) {
    require(other == axis || indices.shape()[other] <= data.shape()[other],
            "indices is longer than the data along axis {}", other);
  }
  Shape strides = row_major_strides(data.shape());
  const std::int64_t stride = std::exchange(strides[axis], 0);
  const std::int64_t length = data.shape()[axis];
  Blocks blocks{indices.shape(), 1, std::vector<std::int64_t>(indices.size())};
  if (indices.size() == 0) return blocks;
  for_each_move(merged_axes(indices.shape(), strides), 0, 0,
                [&](std::int64_t at, std::int64_t lane) {
                  const auto position = position_in(indices, at, length);
                  blocks.starts[at] = position ? lane + *position * stride : kOutside;
                });
  return blocks;
}

Blocks tuple_blocks(const Value& data, const Value& indices, std::int64_t batch_dims) {
  require_least_rank(indices, 1, "indices");
  require(batch_dims >= 0 && batch_dims < std::ssize(indices.shape()),
          "batch_dims is {}, but indices has rank {}", batch_dims, indices.rank());
  const std::int64_t depth = indices.dim(-1);
  require(depth <= std::ssize(data.shape()) - batch_dims,
          "index tuples of length {} are too long for data of rank {}", depth, data.rank());
  const Shape batch = axes_between(data.shape(), 0, batch_dims);
  require(batch == axes_between(indices.shape(), 0, batch_dims),
          "the data and indices differ in their first {} axes", batch_dims);

  const Shape tuples = axes_between(indices.shape(), 0, indices.rank() - 1);
  const Shape slice = axes_from(data.shape(), batch_dims + depth);
  Blocks blocks{.shape = joined({tuples, slice}), .block = element_count(slice)};
  if (scratch_count(blocks.shape) == 0) return blocks;
  const std::int64_t count = element_count(tuples);
  const std::int64_t per_batch = count / element_count(batch);
  for (std::int64_t tuple = 0; tuple < count; ++tuple) {
    std::int64_t start = tuple / per_batch;
    for (std::int64_t i = 0; i < depth && start != kOutside; ++i) {
      const std::int64_t size = data.shape()[batch_dims + i];
      const auto position = position_in(indices, tuple * depth + i, size);
      start = position ? start * size + *position : kOutside;
    }
    blocks.starts.push_back(start == kOutside ? kOutside : start * blocks.block);
  }
  return blocks;
}

void output_gathered(Call& call, const Blocks& blocks) {
  const Value& data = call.input(0);
  const bool are_inside = blocks.are_inside();
  if (!are_inside) call.allow_trap();
  Value result =
      are_inside ? Value::uninitialized(data.dtype(), blocks.shape) : call.zeros(blocks.shape);
  if (are_inside && blocks.block == 1) {
    result.copy_each(0, data, result.size(),
                     [starts = blocks.starts.data()](std::int64_t i) { return starts[i]; });
    return call.output(std::move(result));
  }
  std::int64_t to = 0;
  for (const std::int64_t start : blocks.starts) {
    start == kOutside ? result.set_run_free(to, blocks.block)
                      : result.copy(to, data, start, blocks.block);
    to += blocks.block;
  }
  call.output(std::move(result));
}

void gather(Call& call) {
  const Shape& shape = call.input(0).shape();
  const Value& indices = call.input(1);
  const std::size_t axis = normalize_axis(call.node.integer("axis"), shape.size());
  const Lanes lanes(shape, axis);
  Blocks blocks{joined({axes_between(shape, 0, axis), indices.shape(), axes_from(shape, axis + 1)}),
                lanes.inner};
  const std::int64_t outer_count = scratch_count(blocks.shape) == 0 ? 0 : lanes.outer;
  blocks.starts.reserve(outer_count * indices.size());
  for (std::int64_t outer = 0; outer < outer_count; ++outer) {
    for (std::int64_t i = 0; i < indices.size(); ++i) {
      const auto row = position_in(indices, i, lanes.length);
      blocks.starts.push_back(row ? (outer * lanes.length + *row) * lanes.inner : kOutside);
    }
  }
  output_gathered(call, blocks);
}

void gather_elements(Call& call) {
  output_gathered(call, element_blocks(call.input(0), call.input(1), call.node.integer("axis")));
}

void gather_nd(Call& call) {
  const std::int64_t batch_dims = call.node.integer_or("batch_dims", 0);
  output_gathered(call, tuple_blocks(call.input(0), call.input(1), batch_dims));
}

enum class Reduction : std::uint8_t { None, Add, Mul, Max, Min };

// The order of updates is open, so two that differ leave the element free.
Value replaced(Value result, const Value& updates, const Blocks& blocks) {
  std::vector<bool> written(result.size());
  blocks.for_each([&](std::int64_t to, std::int64_t from) {
    const bool clashes =
        written[to] && (result.is_free(to) || result.integers()[to] != updates.integers()[from]);
    result.copy(to, updates, from);
    if (clashes) result.set_free(to);
    written[to] = true;
  });
  return result;
}

template <typename T>
T combined(Call& call, Reduction reduction, T left, T right) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const auto a = static_cast<Wrapping>(left);
  const auto b = static_cast<Wrapping>(right);
  if (reduction == Reduction::Add) return static_cast<T>(a + b);
  if (reduction == Reduction::Mul) return static_cast<T>(a * b);
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(left) || std::isnan(right)) return kNaN;
    // Either zero may be the larger.
    if (left == right && std::signbit(left) != std::signbit(right)) {
      return call.alternative() ? -0.0 : 0.0;
    }
  }
  return reduction == Reduction::Max ? std::max(left, right) : std::min(left, right);
}

// Updates arrive in any order, and an atomic one rounds to the declared type each time.
Estimate reduced(Call& call, Reduction reduction, const std::vector<double>& terms) {
  const Arithmetic arithmetic = call.arithmetic();
  const double roundings = std::sqrt(static_cast<double>(terms.size() - 2));
  if (reduction == Reduction::Mul) {
    Product product(arithmetic);
    for (const double term : terms) product.add(term);
    const double result = product.value();
    return {result, arithmetic,
            product.error_as_result() + roundings * arithmetic.unit() * std::abs(result)};
  }
  // A sum of -0 alone is -0, unless it is started from 0.
  const auto is_minus_zero = [](double term) { return term == 0 && std::signbit(term); };
  if (std::all_of(terms.begin(), terms.end(), is_minus_zero))
    return call.alternative() ? 0.0 : -0.0;
  Sum sum(arithmetic);
  double magnitude = 0;
  for (const double term : terms) {
    sum.add(term);
    magnitude += std::abs(term);
  }
  const double atomic_error =
      is_half(arithmetic.type) ? roundings * arithmetic.unit() * magnitude : 0;
  return {sum.value(), arithmetic, sum.error_as_result() + atomic_error};
}

void output_reduced(Call& call, const Value& updates, const Blocks& blocks, Reduction reduction) {
  const Value& data = call.input(0);
  Value result = data.clone();
  with_element_type(data.dtype(), [&]<typename T>(T) {
    blocks.for_each([&](std::int64_t to, std::int64_t from) {
      T& element = result.elements<T>()[to];
      element = combined(call, reduction, element, updates.elements<T>()[from]);
      // What an extreme makes of a NaN depends on the order.
      const bool is_open = reduction >= Reduction::Max && std::isnan(element);
      if (is_open || updates.is_free(from)) result.set_free(to);
    });
  });
  if (!data.is_float() || reduction == Reduction::Max || reduction == Reduction::Min) {
    return call.output(std::move(result));
  }

  Inexact inexact{std::move(result)};
  inexact.error.resize(call.arithmetic().wants_error ? data.size() : 0);
  // An infinity or a NaN may be due to this order alone.
  bool is_finite = true;
  blocks.for_each([&](std::int64_t to, std::int64_t) {
    is_finite &= std::isfinite(inexact.value.reals()[to]);
  });
  if (!inexact.error.empty() || !is_finite) {
    std::vector<std::pair<std::int64_t, std::int64_t>> moves;
    blocks.for_each([&](std::int64_t to, std::int64_t from) { moves.emplace_back(to, from); });
    std::sort(moves.begin(), moves.end());
    for (auto move = moves.begin(); move != moves.end();) {
      const std::int64_t to = move->first;
      std::vector<double> terms = {data.reals()[to]};
      for (; move != moves.end() && move->first == to; ++move) {
        terms.push_back(updates.reals()[move->second]);
      }
      store(inexact, to, reduced(call, reduction, terms));
    }
  }
  call.output(std::move(inexact));
}

void output_scattered(Call& call, Value data, const Value& updates, const Blocks& blocks,
                      Reduction reduction = Reduction::None) {
  require_shape(updates, blocks.shape, "updates");
  if (!blocks.are_inside()) {
    call.allow_trap();
    data.set_all_free();  // such a write may land anywhere
    call.output(std::move(data));
  } else if (reduction == Reduction::None) {
    call.output(replaced(data.clone(), updates, blocks));
  } else {
    output_reduced(call, updates, blocks, reduction);
  }
}

Reduction reduction_of(const Node& node) {
  if (!node.has("reduction")) return Reduction::None;
  return choice<Reduction>(node, "reduction", {"none", "add", "mul", "max", "min"});
}

void scatter_elements(Call& call) {
  const Blocks blocks = element_blocks(call.input(0), call.input(1), call.node.integer("axis"));
  output_scattered(call, call.input(0), call.input(2), blocks, reduction_of(call.node));
}

void scatter_nd(Call& call) {
  const Blocks blocks = tuple_blocks(call.input(0), call.input(1), 0);
  output_scattered(call, call.input(0), call.input(2), blocks, reduction_of(call.node));
}

void tensor_scatter(Call& call) {
  const Value& cache = call.input(0);
  const Value& update = call.input(1);
  const std::size_t axis = normalize_axis(call.node.integer("axis"), cache.rank());
  require(axis > 0, "axis cannot be the batch axis");
  require_rank(update, cache.rank(), "update");
  const Lanes lanes(cache.shape(), axis);
  const std::int64_t length = update.shape()[axis];
  require(length <= lanes.length, "an update of {} does not fit a cache of {}", length,
          lanes.length);
  const Value offsets = call.has_input(2) ? call.input(2) : Value(DType::I64, {cache.dim(0)});
  require_shape(offsets, {cache.dim(0)}, "write_indices");
  const bool circular = position_among(call.node, "mode", {"linear", "circular"}) == 1;

  Blocks blocks{cache.shape(), lanes.inner};
  blocks.shape[axis] = length;
  require_shape(update, blocks.shape, "update");
  for (std::int64_t outer = 0; outer < lanes.outer && update.size() > 0; ++outer) {
    const std::int64_t sample = outer / (lanes.outer / cache.dim(0));
    const std::int64_t given = offsets.integers()[sample];
    const bool fits = circular || (given >= 0 && given <= lanes.length - length);
    for (std::int64_t i = 0; i < length; ++i) {
      const std::int64_t row = (floor_modulo(given, lanes.length) + i) % lanes.length;
      blocks.starts.push_back(
          fits && !offsets.is_free(sample) ? (outer * lanes.length + row) * lanes.inner : kOutside);
    }
  }
  output_scattered(call, cache, update, blocks);
}

Shape unpooled_shape(Call& call) {
  if (call.has_input(2)) return call.integers(2);
  Shape shape = call.input(0).shape();
  const Shape kernel = call.node.integers("kernel_shape");
  const std::size_t rank = kernel.size();
  require_rank(call.input(0), rank + 2, "X");
  const Shape strides = call.node.integers_or("strides", Shape(rank, 1));
  const Shape pads = call.node.integers_or("pads", Shape(2 * rank, 0));
  require_count(strides.size(), rank, "strides");
  require_count(pads.size(), 2 * rank, "pads");
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const std::int64_t covered =
        checked_add(checked_multiply(shape[axis + 2] - 1, strides[axis]), kernel[axis]);
    const std::int64_t padding = checked_add(pads[axis], pads[rank + axis]);
    shape[axis + 2] = checked_add(covered, checked_multiply(padding, -1));
  }
  return shape;
}

// The indices are flat positions in the result, with or without output_shape.
void max_unpool(Call& call) {
  const Value& indices = call.input(1);
  const Value zeros = call.zeros(unpooled_shape(call));
  require_shape(indices, call.input(0).shape(), "I");
  Blocks blocks{.shape = indices.shape()};
  for (std::int64_t i = 0; i < indices.size(); ++i) {
    blocks.starts.push_back(
        indices.is_free(i) ? kOutside
                           : index_within(indices.integers()[i], zeros.size(), Border::Constant));
  }
  output_scattered(call, zeros, call.input(0), blocks);
}

}  // namespace

void add_gather_scatter_operators(Registry& registry) {
  registry.add("Gather", gather, Flow::Moves);
  registry.add("GatherElements", gather_elements, Flow::Moves);
  registry.add("GatherND", gather_nd, Flow::Moves);
  registry.add("Scatter", scatter_elements, Flow::Moves);
  registry.add("ScatterElements", scatter_elements, Flow::Tracked, ZeroSign::Fixed);
  registry.add("ScatterND", scatter_nd, Flow::Tracked, ZeroSign::Fixed);
  registry.add("TensorScatter", tensor_scatter, Flow::Moves);
  registry.add("MaxUnpool", max_unpool, Flow::Moves);
}

}  // namespace lockstep::reference
