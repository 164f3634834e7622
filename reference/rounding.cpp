#include "reference/rounding.h"

#include <bit>

#include "program/half.h"

namespace lockstep::reference {
namespace {

int unused_bits(DType type) { return 64 - 8 * static_cast<int>(size_of(type)); }

}  // namespace

double round_to_half(DType type, double value) {
  return type == DType::F16 ? f16_to_double(double_to_f16(value))
                            : bf16_to_double(double_to_bf16(value));
}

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

double lowest_bit(double value) {
  if (value == 0) return std::numeric_limits<double>::infinity();
  const double magnitude = std::abs(value);
  const auto bits = std::bit_cast<std::uint64_t>(magnitude);
  const bool is_power_of_two = (bits << 12) == 0;
  return is_power_of_two ? magnitude : magnitude - std::bit_cast<double>(bits & (bits - 1));
}

double Arithmetic::sum_error(double count, double norm, double total, double serial_error) const {
  const FloatFormat& format = format_of(working_type());
  const double root = std::sqrt(count);
  const double flushed = std::min(root * norm, count * format.smallest_normal) / 2;
  const double uncorrelated = format.unit * root * (norm + std::abs(total));
  // Equal terms round the same way each time. There is no wider type in which to measure that for
  // f64, but there is room for its worst case.
  const double correlated = working_type() == DType::F64
                                ? format.unit * count * std::abs(total) / 8
                                : (std::isfinite(serial_error) ? serial_error : 0);
  return std::max(uncorrelated, correlated) + flushed;
}

double Arithmetic::one_pass_error(double count, double mean, double variance) const {
  // That of a mean of 32 deviations. Past it, the two passes of the specification's text bind.
  constexpr double kLargestCancellation = 1024;
  const double cancelled = std::min(mean * mean, kLargestCancellation * variance);
  return cancelled * (working_unit() * std::sqrt(count) + 2 * unit());
}

bool Arithmetic::sums_exactly(double magnitude, double quantum) const {
  const FloatFormat& format = format_of(working_type());
  return quantum >= format.smallest_normal && magnitude <= format.largest &&
         magnitude / quantum <= 1 / format.unit;
}

void Sum::track(double term) {
  if (!std::isfinite(term)) return;
  ++count_;
  squares_ += term * term;
  magnitude_ += std::abs(term);
  may_overflow_ = magnitude_ > format_of(arithmetic_.working_type()).largest;
  quantum_ = std::min(quantum_, lowest_bit(term));
  serial_ += static_cast<float>(term);
  // The worst so far, since the drift can cancel by luck in this order and not in another.
  serial_error_ = std::max(serial_error_, std::abs(serial_ - total_));
}

double Sum::error_as_result() const {
  const bool may_flush = magnitude_ < format_of(arithmetic_.working_type()).smallest_normal;
  if (count_ <= 1) return may_flush ? magnitude_ / 2 : 0;
  if (arithmetic_.sums_exactly(magnitude_, quantum_)) return 0;
  const bool has_both_signs = std::abs(total_) < magnitude_;
  if (may_overflow_ && has_both_signs) return std::numeric_limits<double>::infinity();
  // The squares of f64 terms can leave its range.
  const double norm = std::isnormal(squares_) ? std::sqrt(squares_) : magnitude_;
  return arithmetic_.sum_error(count_, norm, total_, serial_error_);
}

double Product::error_as_result() const {
  const FloatFormat& format = format_of(arithmetic_.working_type());
  const double magnitude = std::abs(total_);
  const bool overflows = highest_ > format.largest;
  const bool underflows = lowest_ < format.smallest_normal;
  // Part of the product leaves the range, in some orders, where the whole does not.
  if (overflows && (underflows || magnitude <= format.largest)) return INFINITY;
  if (underflows && magnitude >= format.smallest_normal) return INFINITY;
  if (count_ <= 1 || significands_ <= 1 / format.unit) return 0;
  // Equal factors can round the same way each time.
  return format.unit * magnitude * (std::sqrt(count_) + count_ / 8);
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
