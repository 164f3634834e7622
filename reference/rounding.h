#pragma once

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>

#include "program/dtype.h"

namespace lockstep::reference {

struct FloatFormat {
  int precision;  // significand bits, the hidden one included
  double unit;    // the largest relative error of one rounding
  double smallest_normal;
  double smallest;
  double largest;
};

inline constexpr FloatFormat kF16Format{11, 0x1p-11, 0x1p-14, 0x1p-24, 65504};
inline constexpr FloatFormat kBF16Format{8, 0x1p-8, 0x1p-126, 0x1p-133, 0x1.fep127};
inline constexpr FloatFormat kF32Format{24, 0x1p-24, 0x1p-126, 0x1p-149, FLT_MAX};
// This unit is doubled, because in f64 the reference rounds as much as what it judges.
inline constexpr FloatFormat kF64Format{53, 0x1p-52, DBL_MIN, DBL_TRUE_MIN, DBL_MAX};

constexpr const FloatFormat& format_of(DType type) {
  if (is_half(type)) return type == DType::F16 ? kF16Format : kBF16Format;
  return type == DType::F32 ? kF32Format : kF64Format;
}

double round_to_half(DType type, double value);
// To nearest even, overflowing to infinity.
inline double round_to(DType type, double value) {
  if (is_half(type)) return round_to_half(type, value);
  return type == DType::F32 ? static_cast<float>(value) : value;
}
// Whether the type holds this very number.
inline bool holds(DType type, double value) { return round_to(type, value) == value; }
// Keeps the low bits that an integer type has. Any value but 0 is a true bool.
std::int64_t wrap_to(DType type, std::int64_t value);
// An integer type's range. That of u64 is its bits.
std::int64_t lowest_of(DType type);
std::int64_t highest_of(DType type);
// The largest power of two that divides `value`. Infinite for 0.
double lowest_bit(double value);

// How a correct implementation computes in one float type.
struct Arithmetic {
  DType type = DType::F32;
  // Errors are read only in perturbed runs, so costly ones are skipped unless this is set.
  bool wants_error = false;
  bool tf32_products = false;

  // Sums and library functions of f16 and bf16 work in f32.
  DType working_type() const { return type == DType::F64 ? type : DType::F32; }
  double unit() const { return format_of(type).unit; }
  double working_unit() const { return format_of(working_type()).unit; }
  // An operator's inner step, made infinite if the type cannot hold it.
  double overflowed(double step) const {
    return std::abs(step) > format_of(type).largest ? round_to(type, step) : step;
  }
  // The error of `count` terms added in any order, from the root of the sum of their squares,
  // their sum, and the error of adding them one by one in f32.
  double sum_error(double count, double norm, double total, double serial_error) const;
  // What taking a variance as E[x²] - E[x]², as the norms' defining graphs do, may add to its
  // error.
  double one_pass_error(double count, double mean, double variance) const;
  // Whether every partial sum is exact, for multiples of `quantum` whose magnitudes add up to
  // `magnitude`.
  bool sums_exactly(double magnitude, double quantum) const;
};

// Combines term(x) of each element in several interleaved chains, which a processor overlaps.
template <typename Combine, typename Term = std::identity>
double fold(std::span<const double> elements, double neutral, Combine combine, Term term = {}) {
  std::array<double, 8> chains;
  chains.fill(neutral);
  std::size_t i = 0;
  for (; i + chains.size() <= elements.size(); i += chains.size()) {
#pragma GCC unroll 8
    for (std::size_t j = 0; j < chains.size(); ++j)
      chains[j] = combine(chains[j], term(elements[i + j]));
  }
  double result = neutral;
  for (const double chain : chains) result = combine(result, chain);
  for (; i < elements.size(); ++i) result = combine(result, term(elements[i]));
  return result;
}

// A sum of terms, and how far a correct evaluation in any order can stray from it.
class Sum {
 public:
  explicit Sum(const Arithmetic& arithmetic) : arithmetic_(arithmetic) {}

  void add(double term) {
    total_ += term;
    shrunk_total_ += term * kShrink;
    if (arithmetic_.wants_error && term != 0) track(term);
  }
  // Adds term(x) for each element.
  template <typename Term>
  void add_each(std::span<const double> elements, Term term) {
    if (!arithmetic_.wants_error) {
      const double part = fold(elements, 0, std::plus{}, term);
      if (std::isfinite(part)) return add(part);
    }
    for (const double x : elements) add(term(x));
  }
  double value() const { return over(1); }
  // The quotient can be in range where the sum is not.
  double over(double divisor) const {
    return std::isfinite(total_) ? total_ / divisor : extreme_over(divisor);
  }
  // Zero if every order is exact. Infinite if any may overflow, since what an operator goes on to
  // compute from the sum is then undefined.
  double error() const {
    return may_overflow_ ? std::numeric_limits<double>::infinity() : error_as_result();
  }
  // For a sum that is itself the result: infinite only if some orders overflow and others do not.
  double error_as_result() const;

 private:
  // No sum of finite terms overflows at this scale.
  static constexpr double kShrink = 0x1p-64;

  void track(double term);
  double extreme_over(double divisor) const;

  Arithmetic arithmetic_;
  double total_ = 0;
  double shrunk_total_ = 0;
  double count_ = 0;
  double squares_ = 0;
  double gains_ = 0;   // the finite terms above zero
  double losses_ = 0;  // the magnitudes of those below
  double quantum_ = std::numeric_limits<double>::infinity();
  float serial_ = 0;
  double serial_error_ = 0;
  bool may_overflow_ = false;  // the finite terms' magnitudes add up to more than the type holds
};

// A product of factors, and how far a correct evaluation in any order can stray from it.
class Product {
 public:
  explicit Product(const Arithmetic& arithmetic) : arithmetic_(arithmetic) {}

  void add(double factor);
  double value() const;
  double error_as_result() const;

 private:
  // Any few factors can meet in one partial product, but of many only neighbours do.
  static constexpr double kFewFactors = 32;

  void track(double magnitude);

  Arithmetic arithmetic_;
  // Kept apart, so that no partial product leaves the range of f64.
  double fraction_ = 1;
  long exponent_ = 0;
  double count_ = 0;
  double significands_ = 1;
  double rising_ = 1;
  double falling_ = 1;
  double highest_ = 1;
  double lowest_ = 1;
};

}  // namespace lockstep::reference
