// Normalizations over a batch, an image, a group of channels or any axes.

#include <algorithm>
#include <cmath>

#include "reference/core/rows.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

struct Moments {
  double mean = 0;
  double variance = 0;
  double mean_error = 0;
  double variance_error = 0;
};

Moments moments_of(std::span<const double> elements, const Arithmetic& arithmetic) {
  const auto count = static_cast<double>(elements.size());
  Sum sum(arithmetic);
  sum.add_each(elements, std::identity{});
  Moments moments{.mean = sum.over(count)};
  Sum squares(arithmetic);
  squares.add_each(elements, [mean = moments.mean](double x) { return (x - mean) * (x - mean); });
  moments.variance = squares.value() / count;
  if (!arithmetic.wants_error) return moments;
  const double unit = arithmetic.working_unit();
  moments.mean_error = sum.error() / count + unit * std::abs(moments.mean);
  moments.variance_error =
      squares.error() / count + 3 * unit * moments.variance +
      Arithmetic{arithmetic.working_type()}.one_pass_error(count, moments.mean, moments.variance);
  return moments;
}

// Sets `count` elements to (x - mean) / sqrt(variance + epsilon) * scale + bias. An implementation
// may fold that into x * a + b, which rounds at the size of x and of the mean.
void standardize(const double* x, std::int64_t count, const Moments& moments, double epsilon,
                 double scale, double bias, const Arithmetic& arithmetic, Inexact& y,
                 std::int64_t to) {
  const double variance = moments.variance + epsilon;
  const double factor = scale / std::sqrt(variance);
  double* values = y.value.reals().data() + to;
  for_each_element(count,
                   [=](std::int64_t i) { values[i] = (x[i] - moments.mean) * factor + bias; });
  if (!arithmetic.wants_error) return;
  const double unit = arithmetic.working_unit();
  const double largest = format_of(arithmetic.working_type()).largest / 2;
  const double relative = 2 * arithmetic.unit() + 3 * unit + moments.variance_error / variance / 2;
  for_each_element(count, [=, format = format_of(arithmetic.step_type()),
                           errors = y.error.data() + to](std::int64_t i) {
    values[i] = format.overflowed((x[i] - moments.mean) * factor) + bias;
    const double error =
        std::abs(factor) * (relative * std::abs(x[i] - moments.mean) + moments.mean_error +
                            unit * (std::abs(x[i]) + std::abs(moments.mean))) +
        unit * std::abs(bias);
    const bool may_overflow = std::abs(factor) * std::abs(moments.mean) > largest;
    errors[i] = !std::isfinite(values[i]) ? 0 : may_overflow ? kInfinity : error;
  });
}

void batch_normalization(Call& call) {
  const Node& node = call.node;
  if (node.integer_or("training_mode", 0) != 0 || node.has_output(1) || node.has_output(2)) {
    throw Unsupported("BatchNormalization in training mode");
  }
  const Value& x = call.input(0);
  require_least_rank(x, 1, "X");
  const Shape shape = x.rank() == 1 ? Shape{x.size(), 1} : x.shape();
  const std::size_t end = node.integer_or("spatial", 1) != 0 ? 2 : shape.size();
  for (std::size_t index = 1; index <= 4; ++index) {
    require_shape(call.input(index), axes_between(shape, 1, end), "each parameter");
  }
  const Lanes lanes(shape, 1, end);
  const double epsilon = node.real("epsilon");
  const Arithmetic arithmetic = call.arithmetic();
  Inexact y = call.inexact(x.shape());
  for (std::int64_t start = 0; start < x.size(); start += lanes.inner) {
    const auto parameter = [&](std::size_t index) {
      return call.input(index).reals()[start / lanes.inner % lanes.length];
    };
    standardize(&x.reals()[start], lanes.inner, {parameter(3), parameter(4)}, epsilon, parameter(1),
                parameter(2), arithmetic, y, start);
  }
  call.output(std::move(y));
}

// stash_type is f32 unless it is set, even for f64 data.
DType coarsest_type(const Call& call) {
  const DType own = call.output_type();
  if (!call.node.has("stash_type")) return own;
  const DType stash = dtype_from_onnx(call.node.integer("stash_type"));
  return format_of(stash).unit > format_of(own).unit ? stash : own;
}

// `parameters` is how many scales and biases there are: one a channel, or one a group.
void normalize_groups(Call& call, std::int64_t groups, std::int64_t parameters) {
  const Value& x = call.input(0);
  require_shape(call.input(1), {parameters}, "scale");
  require_shape(call.input(2), {parameters}, "the bias");
  const Lanes lanes(x.shape(), 1);
  const double epsilon = call.node.real("epsilon");
  const Arithmetic arithmetic = call.arithmetic(coarsest_type(call));
  Inexact y = call.inexact(x.shape());
  Moments moments;
  for (std::int64_t start = 0; start < x.size(); start += lanes.inner) {
    const std::int64_t channel = start / lanes.inner % lanes.length;
    const std::int64_t members = lanes.length / groups;
    if (channel % members == 0) {
      moments = moments_of(x.reals().subspan(start, members * lanes.inner), arithmetic);
    }
    const std::int64_t at = channel / (lanes.length / parameters);
    standardize(&x.reals()[start], lanes.inner, moments, epsilon, call.input(1).reals()[at],
                call.input(2).reals()[at], arithmetic, y, start);
  }
  call.output(std::move(y));
}

void instance_normalization(Call& call) {
  require_least_rank(call.input(0), 2, "the input");
  normalize_groups(call, call.input(0).dim(1), call.input(0).dim(1));
}

void group_normalization(Call& call) {
  require_least_rank(call.input(0), 2, "X");
  const std::int64_t channels = call.input(0).dim(1);
  const std::int64_t groups = call.node.integer("num_groups");
  require(groups > 0 && channels % groups == 0, "{} channels do not divide into {} groups",
          channels, groups);
  normalize_groups(call, groups, call.node.version < 21 ? groups : channels);
}

// The function body adds 1e-9 to the deviation and the text does not, so the allowance covers both.
void mean_variance_normalization(Call& call) {
  const Value& x = call.input(0);
  const std::vector<std::int64_t> given = call.node.integers("axes");
  const Rows rows(x, given.empty() ? first_integers(x.rank()) : given);
  const Arithmetic arithmetic = call.arithmetic();
  Inexact y = call.inexact(rows.elements().shape());
  for (std::int64_t row = 0; row < rows.count() && x.size() > 0; ++row) {
    const auto elements = rows.row<double>(row);
    Moments moments = moments_of(elements, arithmetic);
    moments.variance_error += 2e-9 * std::sqrt(moments.variance);
    standardize(elements.data(), rows.length(), moments, 0, 1, 0, arithmetic, y,
                row * rows.length());
    // The formula divides 0 by 0 also where the squares vanish.
    if (moments.variance < format_of(arithmetic.working_type()).smallest_normal)
      rows.set_row_free(y.value, row);
  }
  call.output(rows.restore(std::move(y)));
}

void lp_normalization(Call& call) {
  const std::int64_t p = call.node.integer("p");
  require(p == 1 || p == 2, "p must be 1 or 2, not {}", p);
  const Rows rows(call.input(0), {call.node.integer("axis")});
  const Arithmetic arithmetic = call.arithmetic();
  Inexact y = call.inexact(rows.elements().shape());
  for (std::int64_t start = 0; start < y.value.size(); start += rows.length()) {
    const auto elements = rows.row<double>(start / rows.length());
    Sum sum(arithmetic);
    sum.add_each(elements, [p](double x) { return p == 1 ? std::abs(x) : power_in_range(x, 2); });
    if (sum.value() == 0) continue;
    const double norm = p == 1 ? sum.value() : std::sqrt(sum.value());
    const bool may_vanish = sum.value() < format_of(arithmetic.working_type()).smallest_normal;
    const double relative =
        (may_vanish ? kInfinity : sum.error() / sum.value() / static_cast<double>(p)) +
        arithmetic.unit() + 4 * arithmetic.working_unit();
    for (std::int64_t i = 0; i < rows.length(); ++i) {
      const double element = elements[i] / norm;
      y.set(start + i, element,
            overflows_f64(sum)    ? kInfinity
            : std::isfinite(norm) ? relative * std::abs(element)
                                  : 0);
    }
  }
  call.output(rows.restore(std::move(y)));
}

void lrn(Call& call) {
  const Value& x = call.input(0);
  require_least_rank(x, 2, "X");
  const std::int64_t size = call.node.integer("size");
  require(size > 0, "size must be positive, not {}", size);
  const double weight = call.node.real("alpha") / static_cast<double>(size);
  const double beta = call.node.real("beta");
  const double bias = call.node.real("bias");
  const Lanes lanes(x.shape(), 1);
  const Arithmetic arithmetic = call.arithmetic();
  const double unit = arithmetic.working_unit();
  Inexact y = call.inexact(x.shape());
  for (std::int64_t lane = 0; lane < lanes.count() && x.size() > 0; ++lane) {
    const std::int64_t start = lanes.start(lane);
    // A window that slides keeps the rounding of every square that passed through it.
    double slid = 0;
    for (std::int64_t channel = 0; channel < lanes.length; ++channel) {
      Sum squares(arithmetic);
      const std::int64_t last = std::min(lanes.length - 1, channel + size / 2);
      for (auto i = std::max<std::int64_t>(channel - (size - 1) / 2, 0); i <= last; ++i) {
        const double neighbour = x.reals()[start + i * lanes.inner];
        squares.add(neighbour * neighbour);
      }
      const double base = bias + weight * squares.value();
      const std::int64_t at = start + channel * lanes.inner;
      y.value.reals()[at] = x.reals()[at] / std::pow(base, beta);
      if (!arithmetic.wants_error || !std::isfinite(base)) continue;
      slid = std::hypot(slid, unit * base);
      y.error[at] =
          std::abs(y.value.reals()[at]) *
          (std::abs(beta * (std::abs(weight) * squares.error() + slid) / base) + 8 * unit);
    }
  }
  call.output(std::move(y));
}

}  // namespace

void add_normalization_operators(Registry& registry) {
  registry.add("BatchNormalization", batch_normalization);
  registry.add("InstanceNormalization", instance_normalization);
  registry.add("GroupNormalization", group_normalization);
  registry.add("MeanVarianceNormalization", mean_variance_normalization);
  registry.add("LpNormalization", lp_normalization);
  registry.add("LRN", lrn);
}

}  // namespace lockstep::reference
