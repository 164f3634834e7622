#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/core/elementwise.h"
#include "reference/core/families.h"
#include "reference/core/rows.h"

namespace lockstep::reference {
namespace {

struct Estimate {
  double value;
  double error;
};

using Reals = std::span<const double>;
using Integers = std::span<const std::int64_t>;
using RealReduction = Estimate (*)(Reals, const Arithmetic&);
// Nothing is a free result.
using IntegerReduction = std::optional<std::int64_t> (*)(Call&, Integers);

template <typename Term>
Sum sum_of(Reals row, const Arithmetic& arithmetic, Term term) {
  Sum sum(arithmetic);
  sum.add_each(row, term);
  return sum;
}

Estimate real_sum(Reals row, const Arithmetic& arithmetic) {
  const Sum sum = sum_of(row, arithmetic, std::identity{});
  return {sum.value(), sum.error_as_result()};
}

Estimate real_l1(Reals row, const Arithmetic& arithmetic) {
  const Sum sum = sum_of(row, arithmetic, [](double x) { return std::abs(x); });
  return {sum.value(), sum.error_as_result()};
}

Estimate real_sum_square(Reals row, const Arithmetic& arithmetic) {
  const Sum sum = sum_of(row, arithmetic, [](double x) { return x * x; });
  const bool squares_are_exact = std::all_of(row.begin(), row.end(), [&](double x) {
    return holds(arithmetic.type, x * x) && std::fma(x, x, -(x * x)) == 0;
  });
  return {sum.value(),
          sum.error_as_result() + (squares_are_exact ? 0 : arithmetic.unit() * sum.value())};
}

Estimate real_mean(Reals row, const Arithmetic& arithmetic) {
  const Sum sum = sum_of(row, arithmetic, std::identity{});
  const auto count = static_cast<double>(row.size());
  const double mean = sum.over(count);
  return {mean,
          sum.error() / count + division_error(Formats(arithmetic), sum.value(), count, mean)};
}

Estimate real_l2(Reals row, const Arithmetic& arithmetic) {
  const Estimate squares = real_sum_square(row, arithmetic);
  const auto scaled = [](double x, double y) { return std::hypot(x, y); };
  const bool fits_f64 = std::isnormal(squares.value) || std::isnan(squares.value);
  const double norm = fits_f64 ? std::sqrt(squares.value) : fold(row, 0.0, scaled);
  const FloatFormat& format = format_of(arithmetic.working_type());
  // Whether the squares leave the range depends on whether they are scaled first.
  if (squares.value > format.largest) return {norm, kInfinity};
  if (squares.value < format.smallest_normal) return {norm, norm};
  const bool is_exact = squares.error == 0 && std::fma(norm, norm, -squares.value) == 0;
  return {norm, is_exact ? 0 : squares.error / (2 * norm) + 2 * format.unit * norm};
}

// log(sum) + shift
Estimate shifted_log(Estimate sum, double shift, const Arithmetic& arithmetic) {
  // The logarithm of what may be on either side of zero may be anything.
  if (sum.value <= 0 && -sum.value < 4 * sum.error) return {0, kInfinity};
  const double logarithm = std::log(sum.value);
  const double unit = arithmetic.working_unit();
  return {logarithm + shift, sum.error / std::abs(sum.value) + 8 * unit * std::abs(logarithm) +
                                 half_unit(arithmetic.type) * (1 + std::abs(logarithm))};
}

Estimate real_log_sum(Reals row, const Arithmetic& arithmetic) {
  const Sum sum = sum_of(row, arithmetic, std::identity{});
  return shifted_log({sum.value(), sum.error()}, 0, arithmetic);
}

Estimate real_log_sum_exp(Reals row, const Arithmetic& arithmetic) {
  const double largest = largest_of(row);
  const double shift = std::isfinite(largest) ? largest : 0;
  const Sum sum = sum_of(row, arithmetic, [&](double x) { return std::exp(x - shift); });
  const double exp_error = 8 * arithmetic.working_unit() * sum.value();
  return shifted_log({sum.value(), sum.error() + exp_error}, shift, arithmetic);
}

Estimate real_product(Reals row, const Arithmetic& arithmetic) {
  Product product(arithmetic);
  for (const double x : row) product.add(x);
  return {product.value(), product.error_as_result()};
}

__int128 widened(DType type, std::int64_t x) {
  return type == DType::U64 ? __int128{static_cast<std::uint64_t>(x)} : __int128{x};
}

__int128 exact_total(DType type, Integers row, bool of_magnitudes) {
  __int128 total = 0;
  for (const std::int64_t x : row) {
    const __int128 term = widened(type, x);
    total += of_magnitudes && term < 0 ? -term : term;
  }
  return total;
}

__int128 saturated(DType type, __int128 x) {
  return std::clamp<__int128>(x, lowest_of(type), widened(type, highest_of(type)));
}

// A sum that overflows wraps around, or else saturates.
template <bool kOfMagnitudes>
std::optional<std::int64_t> integer_sum(Call& call, Integers row) {
  const __int128 total = exact_total(call.output_type(), row, kOfMagnitudes);
  const __int128 limited = saturated(call.output_type(), total);
  return static_cast<std::int64_t>(limited != total && call.alternative() ? limited : total);
}

std::optional<std::int64_t> integer_mean(Call& call, Integers row) {
  const __int128 total = exact_total(call.output_type(), row, false);
  if (row.empty() || saturated(call.output_type(), total) != total) return std::nullopt;
  return static_cast<std::int64_t>(total / std::ssize(row));
}

std::optional<std::int64_t> integer_sum_square(Call& /*call*/, Integers row) {
  std::uint64_t total = 0;
  for (const std::uint64_t x : row) total += x * x;
  return static_cast<std::int64_t>(total);
}

std::optional<std::int64_t> integer_product(Call& /*call*/, Integers row) {
  std::uint64_t total = 1;
  for (const std::uint64_t x : row) total *= x;
  return static_cast<std::int64_t>(total);
}

// A reduction whose result is not whole is cut toward zero. It is free if its inner sum overflows.
template <RealReduction kReduction, RealReduction kInnerSum = kReduction>
std::optional<std::int64_t> through_reals(Call& call, Integers row) {
  const DType type = call.output_type();
  std::vector<double> reals;
  for (const std::int64_t x : row) reals.push_back(static_cast<double>(widened(type, x)));
  const double inner_sum = kInnerSum(reals, {DType::F64}).value;
  if (!truncate_to(type, inner_sum) || std::abs(inner_sum) > 0x1p53) return std::nullopt;
  return truncate_to(type, kReduction(reals, {DType::F64}).value);
}

Rows reduced_rows(Call& call) {
  const Value& x = call.input(0);
  std::vector<std::int64_t> axes = call.integers(1, "axes");
  if (axes.empty() && call.node.integer_or("noop_with_empty_axes", 0) == 0) {
    axes.resize(x.rank());
    std::iota(axes.begin(), axes.end(), 0);
  }
  return {x, axes};
}

Shape reduced_shape(const Call& call, const Rows& rows) {
  return rows.reduced_shape(call.node.integer("keepdims") != 0);
}

void reduce(Call& call, RealReduction of_reals, IntegerReduction of_integers) {
  const Rows rows = reduced_rows(call);
  const Arithmetic arithmetic = call.arithmetic();
  const bool is_undefined = of_reals == real_mean && rows.length() == 0;
  Inexact y = call.inexact(reduced_shape(call, rows));
  for (std::int64_t i = 0; i < rows.count(); ++i) {
    if (y.value.is_float()) {
      const Estimate estimate = of_reals(rows.row<double>(i), arithmetic);
      y.set(i, estimate.value, estimate.error);
    } else {
      set_integer(y.value, i, of_integers(call, rows.row<std::int64_t>(i)));
    }
    if (is_undefined || rows.has_free(i)) y.value.set_free(i);
  }
  call.output(std::move(y));
}

// Calls found(row, position, is_free) for each row, unless rows are empty. A NaN frees the result:
// what others return depends on its position.
template <typename Found>
void find_extremes(const Rows& rows, bool wants_largest, bool wants_last, Found found) {
  if (rows.length() == 0) return;
  with_element_type(rows.elements().dtype(), [&]<typename T>(T) {
    for (std::int64_t i = 0; i < rows.count(); ++i) {
      const std::span<const T> row = rows.row<T>(i);
      const std::int64_t position = position_of_extreme(row, wants_largest, wants_last);
      found(i, position, rows.has_free(i) || std::isnan(row[position]));
    }
  });
}

void reduce_extreme(Call& call, bool is_max) {
  const Rows rows = reduced_rows(call);
  Value y = call.zeros(reduced_shape(call, rows));
  if (y.is_float()) {
    std::fill_n(y.reals().data(), y.size(), is_max ? -kInfinity : kInfinity);
  } else {
    std::fill_n(y.integers().data(), y.size(), (is_max ? lowest_of : highest_of)(y.dtype()));
  }
  find_extremes(rows, is_max, false, [&](std::int64_t row, std::int64_t position, bool is_free) {
    y.copy(row, rows.elements(), row * rows.length() + position);
    y.set_free(row, is_free);
  });
  call.output(std::move(y));
}

void arg_extreme(Call& call, bool is_max) {
  const Rows rows(call.input(0), {call.node.integer("axis")});
  require(rows.length() > 0 || rows.count() == 0, "the axis is empty");
  const bool wants_last = call.node.integer_or("select_last_index", 0) != 0;
  Value y = call.zeros(reduced_shape(call, rows));
  find_extremes(rows, is_max, wants_last, [&](std::int64_t row, std::int64_t position, bool free) {
    y.integers()[row] = position;
    y.set_free(row, free);
  });
  call.output(std::move(y));
}

void hardmax(Call& call) {
  const Rows rows = Rows::of_softmax(call);
  Value y = call.zeros(rows.elements().shape());
  find_extremes(rows, true, false, [&](std::int64_t row, std::int64_t position, bool is_free) {
    y.reals()[row * rows.length() + position] = 1;
    if (is_free) rows.set_row_free(y, row);
  });
  call.output(rows.restore(y));
}

// CumSum with a Sum, and CumProd with a Product.
template <typename Accumulator, typename Combine>
void accumulate(Call& call) {
  const Rows rows(call.input(0), {call.integer(1)});
  const Value& x = rows.elements();
  const bool is_exclusive = call.node.integer("exclusive") != 0;
  const bool is_reversed = call.node.integer("reverse") != 0;
  Inexact y = call.inexact(x.shape());
  for (std::int64_t row = 0; row < rows.count() && x.size() > 0; ++row) {
    Accumulator real(call.arithmetic());
    auto integer = static_cast<std::uint64_t>(real.value());
    bool is_free = false;
    const auto take_in = [&](std::int64_t i) {
      is_free = is_free || x.is_free(i);
      if (x.is_float()) return real.add(x.reals()[i]);
      integer = Combine{}(integer, x.elements<std::uint64_t>()[i]);
    };
    for (std::int64_t step = 0; step < rows.length(); ++step) {
      const std::int64_t i = row * rows.length() + (is_reversed ? rows.length() - 1 - step : step);
      if (!is_exclusive) take_in(i);
      if (x.is_float()) {
        y.set(i, real.value(), y.error.empty() ? 0 : real.error_as_result());
      } else {
        y.value.elements<std::uint64_t>()[i] = integer;
      }
      y.value.set_free(i, is_free);
      if (is_exclusive) take_in(i);
    }
  }
  call.output(rows.restore(std::move(y)));
}

}  // namespace

void add_reduction_operators(Registry& registry) {
  constexpr Flow kFlow = Flow::Tracked;
  const auto add = [&](const char* name, RealReduction of_reals, IntegerReduction of_integers) {
    registry.add(
        name, [=](Call& call) { reduce(call, of_reals, of_integers); }, kFlow);
  };
  add("ReduceL1", real_l1, integer_sum<true>);
  add("ReduceL2", real_l2, through_reals<real_l2, real_sum_square>);
  add("ReduceLogSum", real_log_sum, through_reals<real_log_sum, real_sum>);
  add("ReduceLogSumExp", real_log_sum_exp, through_reals<real_log_sum_exp>);
  add("ReduceMean", real_mean, integer_mean);
  add("ReduceProd", real_product, integer_product);
  add("ReduceSum", real_sum, integer_sum<false>);
  add("ReduceSumSquare", real_sum_square, integer_sum_square);
  registry.add(
      "ReduceMax", [](Call& call) { reduce_extreme(call, true); }, kFlow);
  registry.add(
      "ReduceMin", [](Call& call) { reduce_extreme(call, false); }, kFlow);
  registry.add(
      "ArgMax", [](Call& call) { arg_extreme(call, true); }, kFlow);
  registry.add(
      "ArgMin", [](Call& call) { arg_extreme(call, false); }, kFlow);
  registry.add("Hardmax", hardmax, kFlow, ZeroSign::Fixed);
  registry.add("CumSum", accumulate<Sum, std::plus<>>, kFlow);
  registry.add("CumProd", accumulate<Product, std::multiplies<>>, kFlow);
}

}  // namespace lockstep::reference
