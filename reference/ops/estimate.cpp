#include "reference/ops/estimate.h"

#include <algorithm>

#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

// An error through a slope. Neither none nor an unbounded one changes.
double scaled(double error, double slope) {
  return error == 0 || std::isinf(error) ? error : error * std::abs(slope);
}

// One step's result, with the error it inherits and its own.
Estimate stepped(double value, std::optional<DType> type, double inherited,
                 Allowance allowance = Allowance::rounded()) {
  Estimate result(value);
  result.type = type;
  if (!type || !std::isfinite(value)) return result;
  const FloatFormat& format = format_of(*type);
  const FloatFormat& working = format_of(Arithmetic{.type = *type}.working_type());
  double own = working.unit * (allowance.relative * std::abs(value) + allowance.absolute);
  if (inherited > 0 || own > 0 || !holds(*type, value)) {
    own += format.unit * std::abs(value) + std::max(format.smallest, working.smallest_normal);
  }
  // Another arrangement of a formula has steps a few times larger.
  const bool is_unbounded =
      std::abs(value) > std::min(format.largest, working.largest / 4) || std::isnan(inherited);
  result.error = is_unbounded ? kInfinity : root_of_squares(inherited, own);
  return result;
}

// What the errors of `a` add to each element of a * b.
std::vector<double> inherited_errors(std::span<const Estimate> a, std::int64_t rows,
                                     const Matrix& b) {
  std::vector<double> errors(rows * b.columns);
  const auto is_exact = [](const Estimate& each) { return each.error == 0; };
  if (std::all_of(a.begin(), a.end(), is_exact)) return errors;
  std::vector<double> variances;
  for (const Estimate& each : a) variances.push_back(each.error * each.error);
  std::vector<double> squares(b.rows * b.columns);
  for (std::int64_t i = 0; i < b.rows; ++i) {
    for (std::int64_t j = 0; j < b.columns; ++j)
      squares[i * b.columns + j] = b.at(i, j) * b.at(i, j);
  }
  multiply(Matrix::row_major(variances.data(), rows, b.rows),
           Matrix::row_major(squares.data(), b.rows, b.columns), {}, errors.data(), nullptr);
  for (double& error : errors) error = std::sqrt(error);
  return errors;
}

}  // namespace

Estimate with_error(double value, Estimate left, double left_slope, Estimate right,
                    double right_slope, Allowance allowance) {
  // An operand that may be anything may be an infinity, or a zero.
  if (!std::isfinite(value) && (std::isinf(left.error) || std::isinf(right.error)) &&
      !std::isnan(left.value) && !std::isnan(right.value)) {
    return unbounded(left.type ? left : right);
  }
  const double inherited =
      root_of_squares(scaled(left.error, left_slope), scaled(right.error, right_slope));
  return stepped(value, left.type ? left.type : right.type, inherited, allowance);
}

Estimate function_result(const Estimate& argument, double result, double below, double above,
                         Allowance allowance) {
  const double inherited = std::isinf(argument.error)
                               ? kInfinity
                               : std::fmax(std::abs(below - result), std::abs(above - result));
  return stepped(result, argument.type, inherited, allowance);
}

Estimate Total::with_error() const {
  if (std::isinf(sum_.value()) && (std::isinf(inherited_) || are_finite_))
    return unbounded({0, arithmetic_});
  return stepped(sum_.value(), arithmetic_.type, root_of_squares(inherited_, sum_.error()));
}

Estimate sum_of(std::span<const Estimate> terms, const Arithmetic& arithmetic) {
  Total total(arithmetic);
  for (const Estimate& term : terms) total.add(term);
  return total.result();
}

std::vector<double> values_of(std::span<const Estimate> estimates) {
  std::vector<double> values(estimates.size());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = estimates[i].value;
  return values;
}

Estimates below_largest(Estimates scores) {
  double largest = -kInfinity;
  for (const Estimate& score : scores) largest = std::max(largest, score.value);
  for (Estimate& score : scores) score = score - largest;
  return scores;
}

Estimates exponentials(Estimates exponents) {
  for (Estimate& each : exponents) each = apply([](double x) { return std::exp(x); }, each);
  return exponents;
}

Estimates matrix_product(std::span<const Estimate> a, std::int64_t rows, const Matrix& b,
                         const Arithmetic& arithmetic) {
  const std::vector<double> values = values_of(a);
  std::vector<double> product(scratch_count({rows, b.columns}));
  std::vector<double> errors(arithmetic.wants_error ? product.size() : 0);
  multiply(Matrix::row_major(values.data(), rows, b.rows), b, arithmetic, product.data(),
           arithmetic.wants_error ? errors.data() : nullptr);
  Estimates result(product.begin(), product.end());
  if (!arithmetic.wants_error) return result;
  const std::vector<double> inherited = inherited_errors(a, rows, b);
  for (std::size_t i = 0; i < result.size(); ++i) {
    result[i] = stepped(product[i], arithmetic.type, root_of_squares(errors[i], inherited[i]));
  }
  return result;
}

Estimates estimates_of(const Value& value, std::int64_t start, std::int64_t count,
                       const Arithmetic& arithmetic) {
  Estimates estimates(count, {0, arithmetic});
  for (std::int64_t i = 0; i < count; ++i) estimates[i].value = value.number(start + i);
  return estimates;
}

Inexact float_result(const Arithmetic& arithmetic, const Shape& shape) {
  Inexact result{.value = Value(arithmetic.type, shape)};
  if (arithmetic.wants_error) result.error.resize(result.value.size());
  return result;
}

Arithmetic float_arithmetic(const Call& call) {
  if (is_float(call.output_type())) return call.arithmetic();
  // Whether an integer is in doubt depends on the error, in every run.
  return {.type = DType::F32, .wants_error = true};
}

void output_as_declared(Call& call, Inexact result, bool may_round) {
  const DType type = call.output_type();
  if (is_float(type)) return call.output(std::move(result));
  Value integers = call.zeros(result.value.shape());
  for (std::int64_t i = 0; i < integers.size(); ++i) {
    const double value = result.value.reals()[i];
    const double error = result.error[i];
    const double whole =
        may_round ? either(call, std::trunc(value + std::copysign(0.5 + error, value)),
                           std::trunc(value - std::copysign(error, value)))
                  : either_side(call, value, error, [](double x) { return std::trunc(x); });
    integers.integers()[i] = saturate(type, whole);
    if (!(error < 0.5) || !std::isfinite(value) || result.value.is_free(i)) integers.set_free(i);
  }
  call.output(std::move(integers));
}

}  // namespace lockstep::reference
