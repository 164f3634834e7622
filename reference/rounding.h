#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "program/dtype.h"
#include "reference/vectorized.h"

namespace lockstep::reference {

struct FloatFormat {
  // To nearest even, overflowing to infinity.
  double rounded(double value) const {
    constexpr std::uint64_t kExponent = std::uint64_t{0x7ff} << 52;
    const auto binade = std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & kExponent);
    // Doubles from here up are spaced as this format is around the value, so a sum rounds it.
    const double carrier = std::min(std::max(binade, smallest_normal), largest) * coarseness;
    const double magnitude = (std::abs(value) + carrier) - carrier;
    return std::copysign(magnitude > largest ? INFINITY : magnitude, value);
  }
  // Whether the format has this very number.
  bool holds(double value) const { return rounded(value) == value; }
  // An operator's inner step, made infinite if the format cannot hold it.
  double overflowed(double step) const { return std::abs(step) > largest ? rounded(step) : step; }
  // The error of `count` terms added in this format in any order, from the root of the sum of
  // their squares, their sum, and the error of adding them one by one in f32.
  double sum_error(double count, double norm, double total, double serial_error) const {
    const double root = std::sqrt(count);
    const double flushed = std::min(root * norm, count * smallest_normal) / 2;
    const double uncorrelated = unit * root * (norm + std::abs(total));
    // Equal terms round the same way each time. There is no wider type in which to measure that for
    // f64, but there is room for its worst case.
    const double measured = std::isfinite(serial_error) ? serial_error : 0;
    const double correlated = coarseness == 0 ? unit * count * std::abs(total) / 8 : measured;
    return std::max(uncorrelated, correlated) + flushed;
  }
  // Multiples of `quantum` sum exactly in every order, if their magnitudes add up to at most this.
  double largest_exact_sum(double quantum) const {
    return quantum >= smallest_normal ? std::min(largest, quantum / unit) : -1;
  }

  int precision;  // significand bits, the hidden one included
  double unit;    // the largest relative error of one rounding
  double smallest_normal;
  double smallest;
  double largest;
  double coarseness;  // its spacing as a multiple of f64's, and 0 for f64 itself
};

inline constexpr FloatFormat kF16Format{11, 0x1p-11, 0x1p-14, 0x1p-24, 65504, 0x1p42};
inline constexpr FloatFormat kBF16Format{8, 0x1p-8, 0x1p-126, 0x1p-133, 0x1.fep127, 0x1p45};
inline constexpr FloatFormat kF32Format{24, 0x1p-24, 0x1p-126, 0x1p-149, FLT_MAX, 0x1p29};
// This unit is doubled, because in f64 the reference rounds as much as what it judges.
inline constexpr FloatFormat kF64Format{53, 0x1p-52, DBL_MIN, DBL_TRUE_MIN, DBL_MAX, 0};

constexpr const FloatFormat& format_of(DType type) {
  if (is_half(type)) return type == DType::F16 ? kF16Format : kBF16Format;
  return type == DType::F32 ? kF32Format : kF64Format;
}

inline double round_to(DType type, double value) { return format_of(type).rounded(value); }
inline bool holds(DType type, double value) { return format_of(type).holds(value); }
// Keeps the low bits that an integer type has. Any value but 0 is a true bool.
std::int64_t wrap_to(DType type, std::int64_t value);
// An integer type's range. That of u64 is its bits.
std::int64_t lowest_of(DType type);
std::int64_t highest_of(DType type);
// The largest power of two that divides `value`. Infinite for 0.
inline double lowest_bit(double value) {
  const double magnitude = std::abs(value);
  const auto bits = std::bit_cast<std::uint64_t>(magnitude);
  const bool is_power_of_two = (bits << 12) == 0;
  const double lowest =
      is_power_of_two ? magnitude : magnitude - std::bit_cast<double>(bits & (bits - 1));
  return value == 0 ? INFINITY : lowest;
}

// How a correct implementation computes in one float type.
struct Arithmetic {
  DType type = DType::F32;
  // Errors are read only in perturbed runs, so costly ones are skipped unless this is set.
  bool wants_error = false;
  bool tf32_products = false;
  // As in a fused kernel, where an inner step of a half type stays in f32.
  bool keeps_steps_wide = false;

  DType step_type() const { return keeps_steps_wide ? working_type() : type; }
  // Sums and library functions of f16 and bf16 work in f32.
  DType working_type() const { return type == DType::F64 ? type : DType::F32; }
  double unit() const { return format_of(type).unit; }
  double working_unit() const { return format_of(working_type()).unit; }
  // What taking a variance as E[x²] - E[x]², as the norms' defining graphs do, may add to its
  // error.
  double one_pass_error(double count, double mean, double variance) const;
};

// Combines term(x) of each element in several interleaved chains, which a processor overlaps.
template <typename T, typename Combine, typename Term = std::identity>
T fold(std::span<const T> elements, T neutral, Combine combine, Term term = {}) {
  constexpr std::size_t kChains = 8;
  const std::size_t whole = elements.size() / kChains * kChains;
  T result = neutral;
  if (whole > 0) {
    result = vectorized(std::ssize(elements), [=, x = elements.data()] {
      std::array<T, kChains> chains;
      chains.fill(neutral);
      for (std::size_t i = 0; i < whole; i += kChains) {
#pragma GCC unroll 1  // as a loop, this becomes one vector operation
        for (std::size_t j = 0; j < kChains; ++j) chains[j] = combine(chains[j], term(x[i + j]));
      }
      return std::accumulate(chains.begin(), chains.end(), neutral, combine);
    });
  }
  for (const T x : elements.subspan(whole)) result = combine(result, term(x));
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
      const double part = fold(elements, 0.0, std::plus{}, term);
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
    return may_overflow() ? std::numeric_limits<double>::infinity() : error_as_result();
  }
  // For a sum that is itself the result: infinite only if some orders overflow and others do not.
  double error_as_result() const;

 private:
  friend class Sums;

  // No sum of finite terms overflows at this scale.
  static constexpr double kShrink = 0x1p-64;

  void track(double term) {
    if (!std::isfinite(term)) return;
    ++count_;
    squares_ += term * term;
    gains_ += std::max(term, 0.0);
    losses_ += std::max(-term, 0.0);
    quantum_ = std::min(quantum_, lowest_bit(term));
    serial_ += static_cast<float>(term);
    // The worst so far, since the drift can cancel by luck in this order and not in another.
    serial_error_ = std::max(serial_error_, std::abs(serial_ - total_));
  }
  bool may_overflow() const {
    return gains_ + losses_ > format_of(arithmetic_.working_type()).largest;
  }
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
};

// Many Sums side by side, which take their terms a run at a time.
class Sums {
 public:
  explicit Sums(const Arithmetic& arithmetic) : arithmetic_(arithmetic) {}

  // Starts `count` empty sums.
  void reset(std::int64_t count);
  // Adds term(i) to sum first + i * step, for each i in [0, count).
  template <typename Term>
  void add_run(std::int64_t first, std::int64_t step, std::int64_t count, Term term) {
    if (arithmetic_.wants_error) {
      for (std::int64_t i = 0; i < count; ++i) tracked_[first + i * step].add(term(i));
      return;
    }
    double* const totals = &totals_[first];
    double* const shrunk_totals = &shrunk_totals_[first];
    for_each_element(count, [=](std::int64_t i) {
      const double addend = term(i);
      totals[i * step] += addend;
      shrunk_totals[i * step] += addend * Sum::kShrink;
    });
  }
  Sum operator[](std::int64_t index) const {
    if (arithmetic_.wants_error) return tracked_[index];
    Sum sum(arithmetic_);
    sum.total_ = totals_[index];
    sum.shrunk_total_ = shrunk_totals_[index];
    return sum;
  }

 private:
  Arithmetic arithmetic_;
  std::vector<Sum> tracked_;  // if errors are wanted, and otherwise the next two
  std::vector<double> totals_;
  std::vector<double> shrunk_totals_;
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
