#include <algorithm>
#include <cmath>

#include "reference/core/elementwise.h"
#include "reference/core/families.h"
#include "reference/core/rows.h"
#include "reference/vector_loops.h"

namespace lockstep::reference {
namespace {

// One row of Softmax or LogSoftmax, shifted by its largest element so that nothing overflows.
void softmax_row(std::span<const double> x, bool is_log, const Arithmetic& arithmetic, double* y,
                 double* error) {
  const double largest = largest_of(x);
  shifted_exponentials(x, largest, y);
  Sum sum(arithmetic);
  sum.add_each({y, x.size()}, std::identity{});
  const double log_sum = std::log(sum.value());
  const double inverse = 1 / sum.value();
  for_each_element(std::ssize(x), [=](std::int64_t i) {
    y[i] = is_log ? x[i] - largest - log_sum : y[i] * inverse;
  });
  if (error == nullptr) return;

  const FloatFormat working = format_of(arithmetic.working_type());
  const double step_unit = half_unit(arithmetic.type);
  const double shared = sum.error() * inverse + 8 * working.unit + step_unit;
  for_each_element(std::ssize(x), [=](std::int64_t i) {
    const double of_shift = (2 * working.unit + step_unit) * (largest - x[i]);
    if (is_log) {
      error[i] = shared + of_shift + (8 * working.unit + step_unit) * log_sum;
    } else if (y[i] > 0) {
      // Vector libraries stop following exp where it turns subnormal.
      error[i] = (shared + of_shift) * y[i] + working.smallest_normal / 2;
    }
  });
}

void softmax(Call& call, bool is_log) {
  const Rows rows = Rows::of_softmax(call);
  Inexact y = unwritten(call, rows.elements().shape());
  for (std::int64_t row = 0; row < rows.count() && rows.length() > 0; ++row) {
    const std::span<const double> x = rows.row<double>(row);
    const std::int64_t start = row * rows.length();
    softmax_row(x, is_log, call.arithmetic(), &y.value.reals()[start], y.error_at(start));
    // With +inf, the formula in the text and the defining graph disagree.
    const bool is_undefined =
        std::isnan(y.value.reals()[start]) && std::find(x.begin(), x.end(), kInfinity) != x.end();
    if (is_undefined || rows.has_free(row)) rows.set_row_free(y.value, row);
  }
  call.output(rows.restore(std::move(y)));
}

// The statistics of one row, and their errors.
struct Moments {
  double mean = 0;
  double inverse_deviation = 0;
  double mean_error = 0;
  double relative_error = 0;  // of inverse_deviation
};

Moments moments_of(std::span<const double> x, bool centres, double epsilon,
                   const Arithmetic& stash) {
  const auto count = static_cast<double>(x.size());
  Sum sum(stash);
  if (centres) sum.add_each(x, std::identity{});
  const double mean = sum.over(count);
  Sum squares(stash);
  squares.add_each(x, [mean](double element) { return (element - mean) * (element - mean); });
  const double variance = squares.value() / count + epsilon;
  Moments moments{mean, 1 / std::sqrt(variance)};
  if (!stash.wants_error) return moments;

  const double unit = stash.unit();
  moments.mean_error = sum.error() / count + 2 * unit * std::abs(mean);

  const double variance_error = (squares.error() / count + moments.mean_error * moments.mean_error +
                                 stash.one_pass_error(count, mean, variance)) /
                                variance;
  const bool underflows = variance < format_of(stash.working_type()).smallest_normal;
  moments.relative_error = underflows ? kInfinity : variance_error / 2 + 3 * unit;
  return moments;
}

// LayerNormalization, or without centring RMSNormalization.
void normalize(Call& call, bool centres) {
  const Value& x = call.input(0);
  const Rows rows = Rows::from_axis(x, call.node.integer("axis"));
  // Scale and bias are spelled out for one row alone, unless they differ from row to row.
  const Shape row_shape(x.shape().begin() + normalize_axis(call.node.integer("axis"), x.rank()),
                        x.shape().end());
  const auto spelled_out = [&](const Value& operand) {
    return broadcast_to(operand, operand.rank() <= row_shape.size() ? row_shape : x.shape());
  };
  const Value scale = spelled_out(call.input(1));
  const Value bias = call.has_input(2) ? spelled_out(call.input(2)) : Value(x.dtype(), row_shape);
  const double epsilon = call.node.real("epsilon");
  const DType stash_type = dtype_from_onnx(call.node.integer("stash_type"));
  require(is_float(stash_type), "stash_type must be a float type");
  const Arithmetic stash = call.arithmetic(stash_type);
  const FloatFormat own = format_of(call.output_type());
  const FloatFormat steps = format_of(call.arithmetic().step_type());
  const double most_lost =
      std::max(own.smallest / 2, format_of(call.arithmetic().working_type()).smallest_normal);
  // The operand is rounded on its way into a narrower stash, and the result on its way back.
  const double unit_in = stash.unit() > format_of(x.dtype()).unit ? stash.unit() : 0;
  const double unit_out = std::max(format_of(x.dtype()).unit, own.unit);

  Inexact y = unwritten(call, x.shape());
  // Empty rows can be any number, at no cost.
  if (x.size() == 0 && call.node.outputs.size() == 1) return call.output(std::move(y));
  Inexact means = call.inexact(rows.reduced_shape(true), 1);
  Inexact inverses = call.inexact(rows.reduced_shape(true), 2);
  for (std::int64_t row = 0; row < rows.count(); ++row) {
    const std::span<const double> elements = rows.row<double>(row);
    const Moments at = moments_of(elements, centres, epsilon, stash);
    means.set(row, at.mean, at.mean_error);
    inverses.set(row, at.inverse_deviation, at.relative_error * at.inverse_deviation);
    const bool row_is_free = rows.has_free(row) || std::isinf(at.relative_error);
    means.value.set_free(row, row_is_free || elements.empty());
    inverses.value.set_free(row, row_is_free || elements.empty());

    const std::int64_t start = row * rows.length();
    const std::int64_t scale_start = scale.size() == x.size() ? start : 0;
    const std::int64_t bias_start = bias.size() == x.size() ? start : 0;
    const double* const scales = scale.reals().data() + scale_start;
    const double* const biases = bias.reals().data() + bias_start;
    double* const results = y.value.reals().data() + start;
    for_each_element(rows.length(), [=](std::int64_t i) {
      results[i] = (elements[i] - at.mean) * at.inverse_deviation * scales[i] + biases[i];
    });
    for_each_element(
        stash.wants_error ? rows.length() : 0, [=, errors = y.error_at(start)](std::int64_t i) {
          const double centred = elements[i] - at.mean;
          const double centred_error = at.mean_error + unit_in * std::abs(elements[i]) +
                                       (at.relative_error + unit_out) * std::abs(centred);
          // The scale magnifies what a subnormal quotient has lost.
          const double quotient = std::abs(centred) * at.inverse_deviation;
          const double lost = quotient < own.smallest_normal ? std::min(quotient, most_lost) : 0;
          errors[i] = (centred_error * at.inverse_deviation + lost) * std::abs(scales[i]);
          results[i] = steps.overflowed(centred * at.inverse_deviation * scales[i]) + biases[i];
        });
    if (!row_is_free && !scale.has_free() && !bias.has_free()) continue;
    for (std::int64_t i = 0; i < rows.length(); ++i) {
      y.value.set_free(
          start + i, row_is_free || scale.is_free(scale_start + i) || bias.is_free(bias_start + i));
    }
  }
  call.output(std::move(y));
  call.output(std::move(means));
  call.output(std::move(inverses));
}

}  // namespace

void add_softmax_and_norm_operators(Registry& registry) {
  registry.add(
      "Softmax", [](Call& call) { softmax(call, false); }, Flow::Tracked);
  registry.add(
      "LogSoftmax", [](Call& call) { softmax(call, true); }, Flow::Tracked);
  registry.add(
      "LayerNormalization", [](Call& call) { normalize(call, true); }, Flow::Tracked);
  registry.add(
      "RMSNormalization", [](Call& call) { normalize(call, false); }, Flow::Tracked);
}

}  // namespace lockstep::reference
