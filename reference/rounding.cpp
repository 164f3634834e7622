#include "reference/rounding.h"

namespace lockstep::reference {
namespace {

int unused_bits(DType type) { return 64 - 8 * static_cast<int>(size_of(type)); }

}  // namespace

std::int64_t wrap_to(DType type, std::int64_t value) {
  if (type == DType::Bool) return value != 0;
  const int unused = unused_bits(type);
  const std::uint64_t raised = static_cast<std::uint64_t>(value) << unused;
  if (is_signed_integer(type)) return static_cast<std::int64_t>(raised) >> unused;
  return static_cast<std::int64_t>(raised >> unused);
}

std::int64_t lowest_of(DType type) { return is_signed_integer(type) ? -highest_of(type) - 1 : 0; }

std::int64_t highest_of(DType type) {
  return is_signed_integer(type) ? INT64_MAX >> unused_bits(type) : wrap_to(type, -1);
}

double Arithmetic::one_pass_error(double count, double mean, double variance) const {
  // That of a mean of 32 deviations. Past it, the two passes of the specification's text bind.
  constexpr double kLargestCancellation = 1024;
  const double cancelled = std::min(mean * mean, kLargestCancellation * variance);
  return cancelled * (working_unit() * std::sqrt(count) + 2 * unit());
}

double Sum::extreme_over(double divisor) const {
  const double quotient = shrunk_total_ / divisor / kShrink;
  // The terms of the other sign may overflow to the other infinity.
  const double opposed = shrunk_total_ > 0 ? losses_ : gains_;
  const bool may_clash = opposed > format_of(arithmetic_.working_type()).largest;
  return std::isinf(quotient) && may_clash ? NAN : quotient;
}

double Sum::error_as_result() const {
  const double magnitude = gains_ + losses_;
  const FloatFormat& working = format_of(arithmetic_.working_type());
  const bool may_flush = magnitude < working.smallest_normal;
  if (count_ <= 1) return may_flush ? magnitude / 2 : 0;
  if (magnitude <= working.largest_exact_sum(quantum_)) return 0;
  const bool cancels = std::abs(value()) < magnitude;
  if (may_overflow() && cancels) return std::numeric_limits<double>::infinity();
  // The squares of f64 terms can leave its range.
  const double norm = std::isnormal(squares_) ? std::sqrt(squares_) : magnitude;
  return working.sum_error(count_, norm, total_, serial_error_);
}

void Sums::reset(std::int64_t count) {
  if (arithmetic_.wants_error) return tracked_.assign(count, Sum(arithmetic_));
  totals_.assign(count, 0);
  shrunk_totals_.assign(count, 0);
}

void Product::add(double factor) {
  const double product = fraction_ * factor;
  if (std::abs(product) > 0x1p-500 && std::abs(product) < 0x1p500) {
    fraction_ = product;
  } else {
    int of_factor = 0;
    int carry = 0;
    fraction_ = std::frexp(fraction_ * std::frexp(factor, &of_factor), &carry);
    exponent_ += of_factor + carry;
  }
  if (arithmetic_.wants_error && factor != 0) track(std::abs(factor));
}

double Product::value() const {
  // The other factors may vanish before they meet an infinite one.
  const bool underflows = lowest_ < format_of(arithmetic_.working_type()).smallest_normal;
  return std::isinf(fraction_) && underflows ? NAN : std::scalbln(fraction_, exponent_);
}

double Product::error_as_result() const {
  const FloatFormat& format = format_of(arithmetic_.working_type());
  const double magnitude = std::abs(value());
  const bool overflows = highest_ > format.largest;
  const bool underflows = lowest_ < format.smallest_normal;
  // Part of the product leaves the range, in some orders, where the whole does not.
  if (overflows && (underflows || magnitude <= format.largest)) return INFINITY;
  if (underflows && magnitude >= format.smallest_normal) return INFINITY;
  if (count_ <= 1) return 0;
  // A subnormal partial product has few digits, and the later factors magnify what it lost.
  const double lost =
      underflows ? std::min(magnitude, highest_ * format.smallest * std::sqrt(count_) / 2) : 0;
  if (significands_ <= 1 / format.unit) return lost;
  // Equal factors can round the same way each time.
  return lost + format.unit * magnitude * (std::sqrt(count_) + count_ / 8);
}

void Product::track(double magnitude) {
  ++count_;
  significands_ *= magnitude / lowest_bit(magnitude);
  const bool may_skip = count_ <= kFewFactors;
  rising_ = std::max(rising_ * magnitude, may_skip ? rising_ : 1);
  falling_ = std::min(falling_ * magnitude, may_skip ? falling_ : 1);
  highest_ = std::max(highest_, rising_);
  lowest_ = std::min(lowest_, falling_);
}

}  // namespace lockstep::reference
