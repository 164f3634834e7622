// Operators that make a tensor from a description of it.

#include <algorithm>
#include <cmath>

#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

void constant_of_shape(Call& call) {
  const Value fill =
      call.node.has("value") ? Value::from(call.node.tensor("value")) : call.zeros({});
  require_count(fill.size(), 1, "value");
  call.output(broadcast_to(fill.reshaped({}), call.integers(0)));
}

// Unsigned arithmetic holds any distance between two int64 values.
void integer_range(Call& call) {
  const std::int64_t start = call.integer(0);
  const std::int64_t limit = call.integer(1);
  const std::int64_t delta = call.integer(2);
  const auto bits = [](std::int64_t value) { return static_cast<std::uint64_t>(value); };
  std::uint64_t count = 0;
  if (delta > 0 && limit > start) count = (bits(limit) - bits(start) - 1) / bits(delta) + 1;
  if (delta < 0 && limit < start) count = (bits(start) - bits(limit) - 1) / (0 - bits(delta)) + 1;
  Value result = call.zeros({checked_size(static_cast<double>(count))});
  for (std::uint64_t i = 0; i < count; ++i) {
    result.elements<std::uint64_t>()[i] = bits(start) + i * bits(delta);
  }
  call.output(std::move(result));
}

// The text multiplies and the function body keeps adding, so both errors are allowed.
void float_range(Call& call) {
  const DType type = call.output_type();
  const double start = call.real(0);
  const double distance = call.real(1) - start;
  const double delta = call.real(2);
  const double steps = distance / delta;
  const bool is_exact_count = holds(type, distance) && holds(type, steps);
  const double count =
      either_side(call, steps, is_exact_count ? 0 : 2 * format_of(type).unit * std::abs(steps),
                  [](double x) { return std::max(std::ceil(x), 0.0); });
  Inexact result = call.inexact({checked_size(count)});
  for_each_element(result.value.size(), [=, y = result.value.reals()](std::int64_t i) {
    y[i] = start + static_cast<double>(i) * delta;
  });
  double added = start;
  for (std::size_t i = 0; i < result.error.size(); ++i) {
    const double offset = static_cast<double>(i) * delta;
    const bool is_exact = std::abs(offset) * format_of(type).unit < lowest_bit(delta) / 2;
    const double product_error = is_exact ? 0 : format_of(type).unit * std::abs(offset);
    result.error[i] = std::max(product_error, std::abs(added - (start + offset)));
    added = round_to(type, added + delta);
  }
  call.output(std::move(result));
}

void range(Call& call) {
  require(call.real(2) != 0 || call.input(2).any_free(), "delta cannot be 0");
  call.input(0).is_float() ? float_range(call) : integer_range(call);
}

void eye_like(Call& call) {
  require_rank(call.input(0), 2, "the input");
  const std::int64_t k = call.node.integer("k");
  const Value one = Value::from(Tensor::from_integers(call.output_type(), {}, Shape{1}));
  Value result = call.zeros(call.input(0).shape());
  const std::int64_t width = result.dim(1);
  for (std::int64_t row = 0; row * width < result.size(); ++row) {
    if (k >= -row && k < width - row) result.copy(row * width + row + k, one, 0);
  }
  call.output(std::move(result));
}

void one_hot(Call& call) {
  const Value& indices = call.input(0);
  const std::int64_t depth = checked_size(call.real(1));
  const Value& off_and_on = call.input(2);
  require_count(off_and_on.size(), 2, "values");
  const std::size_t axis = normalize_axis(call.node.integer("axis"), indices.rank() + 1);
  const Shape shape =
      joined({axes_between(indices.shape(), 0, axis), {depth}, axes_from(indices.shape(), axis)});
  Value result = strided(off_and_on, shape, Shape(shape.size(), 0));
  const Lanes lanes(shape, axis);
  for (std::int64_t lane = 0; lane < indices.size(); ++lane) {
    double hot = std::trunc(indices.number(lane));
    const bool is_undefined = indices.is_free(lane) || !std::isfinite(hot);
    if (hot < 0 && call.node.version >= 11) hot += static_cast<double>(depth);
    const auto at = [&](std::int64_t i) { return lanes.start(lane) + i * lanes.inner; };
    if (hot >= 0 && hot < static_cast<double>(depth)) {
      result.copy(at(static_cast<std::int64_t>(hot)), off_and_on, 1);
    }
    for (std::int64_t i = 0; is_undefined && i < depth; ++i) result.set_free(at(i));
  }
  call.output(std::move(result));
}

}  // namespace

void add_generator_operators(Registry& registry) {
  registry.add("ConstantOfShape", constant_of_shape, Flow::Moves);
  registry.add("Range", range);
  registry.add("EyeLike", eye_like, Flow::Tracked);
  registry.add("OneHot", one_hot, Flow::Moves);
}

}  // namespace lockstep::reference
