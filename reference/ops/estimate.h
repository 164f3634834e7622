#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "reference/matrix.h"
#include "reference/operator.h"

// Arithmetic that carries its own rounding error, so that an operator of many steps reads like its
// formula. Errors pass on to first order, and independent ones add as the root of their squares.
namespace lockstep::reference {

// std::hypot is slow, and is needed only where the squares leave the range.
inline double root_of_squares(double a, double b) {
  if (a == 0 || b == 0) return std::abs(a + b);
  const double squares = a * a + b * b;
  return std::isnormal(squares) ? std::sqrt(squares) : std::hypot(a, b);
}

struct Estimate {
  Estimate() = default;
  // A constant of a formula.
  Estimate(double constant) : value(constant) {}  // NOLINT(google-explicit-constructor)
  // Steps that use this number may round to the arithmetic's type.
  Estimate(double number, const Arithmetic& arithmetic, double number_error = 0)
      : value(number), error(number_error) {
    if (arithmetic.wants_error) type = arithmetic.type;
  }

  double value = 0;
  double error = 0;
  std::optional<DType> type;  // none where no error is kept
};

using Estimates = std::vector<Estimate>;

// In place of a number that may be anything.
inline Estimate unbounded(Estimate number) {
  number.value = 0;
  number.error = kInfinity;
  return number;
}

// A step's result, which moves with each operand at the slope given. One operand keeps an error.
Estimate with_error(double value, Estimate left, double left_slope, Estimate right,
                    double right_slope, Allowance allowance = Allowance::rounded());

inline Estimate operator+(const Estimate& left, const Estimate& right) {
  const double sum = left.value + right.value;
  return left.type || right.type ? with_error(sum, left, 1, right, 1) : sum;
}
inline Estimate operator-(const Estimate& left, const Estimate& right) {
  const double difference = left.value - right.value;
  return left.type || right.type ? with_error(difference, left, 1, right, 1) : difference;
}
inline Estimate operator*(const Estimate& left, const Estimate& right) {
  const double product = left.value * right.value;
  return left.type || right.type ? with_error(product, left, right.value, right, left.value)
                                 : product;
}
inline Estimate operator/(const Estimate& left, const Estimate& right) {
  const double quotient = left.value / right.value;
  if (!left.type && !right.type) return quotient;
  const bool only_shifts = lowest_bit(right.value) == std::abs(right.value);
  return with_error(quotient, left, 1 / right.value, right, quotient / right.value,
                    Allowance::roundings(only_shifts ? 0 : 3));
}

// `below` and `above` are the function's values at the ends of the argument's error.
Estimate function_result(const Estimate& argument, double result, double below, double above,
                         Allowance allowance);

template <typename Function>
Estimate apply(Function function, const Estimate& x,
               Allowance allowance = Allowance::library_function()) {
  const double result = function(x.value);
  if (!x.type) return result;
  if (x.error == 0) return function_result(x, result, result, result, allowance);
  return function_result(x, result, function(x.value - x.error), function(x.value + x.error),
                         allowance);
}

// A sum of estimates, in any order.
class Total {
 public:
  explicit Total(const Arithmetic& arithmetic) : arithmetic_(arithmetic), sum_(arithmetic) {}

  void add(const Estimate& term) {
    sum_.add(term.value);
    if (!arithmetic_.wants_error) return;
    are_finite_ = are_finite_ && std::isfinite(term.value);
    if (term.error > 0) inherited_ = root_of_squares(inherited_, term.error);
  }
  Estimate result() const { return arithmetic_.wants_error ? with_error() : sum_.value(); }

 private:
  Estimate with_error() const;

  Arithmetic arithmetic_;
  Sum sum_;
  double inherited_ = 0;
  bool are_finite_ = true;
};

Estimate sum_of(std::span<const Estimate> terms, const Arithmetic& arithmetic);
std::vector<double> values_of(std::span<const Estimate> estimates);
// Each less the largest, and their exponentials: the first steps of a softmax.
Estimates below_largest(Estimates scores);
Estimates exponentials(Estimates exponents);

// a * b, where `a` is row-major with `b.rows` columns.
Estimates matrix_product(std::span<const Estimate> a, std::int64_t rows, const Matrix& b,
                         const Arithmetic& arithmetic);

// `count` consecutive elements, taken as exact.
Estimates estimates_of(const Value& value, std::int64_t start, std::int64_t count,
                       const Arithmetic& arithmetic);

inline void store(Inexact& result, std::int64_t index, const Estimate& estimate) {
  result.set(index, estimate.value, estimate.error);
}

// For operators that compute in floats whatever their type. An integer result is cut toward zero,
// or with `may_round` taken to the nearest as well.
Inexact float_result(const Arithmetic& arithmetic, const Shape& shape);
Arithmetic float_arithmetic(const Call& call);
void output_as_declared(Call& call, Inexact result, bool may_round = false);

}  // namespace lockstep::reference
