#include "conformance/oracle/comparison.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/indexing.h"
#include "reference/rounding.h"

namespace lockstep::oracle {
namespace {

using reference::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The tolerance of ONNX's own test runner, for the outputs that its test folders store.
bool is_within_onnx_tolerance(DType type, double actual, double stored) {
  const double relative = type == DType::BF16 ? 0x1p-6 : 1e-3;
  return std::isfinite(stored) && std::abs(actual - stored) <= 1e-7 + relative * std::abs(stored);
}

double ulp_at(DType type, double number) {
  const reference::FloatFormat& format = reference::format_of(type);
  const double magnitude = std::max(std::abs(number), format.smallest_normal);
  return std::ldexp(1.0, std::ilogb(magnitude) + 1 - format.precision);
}

std::string describe(const Mismatch& mismatch, bool is_against_expect) {
  std::string text = fmt::format("output '{}' at {}: expected {}{}, actual {}", mismatch.output,
                                 format_shape(mismatch.index), mismatch.expected,
                                 is_against_expect ? " (the case's expect)" : "", mismatch.actual);
  if (mismatch.spreads) {
    text +=
        fmt::format(", off by {:.3g} spreads and {:.3g} ULPs", *mismatch.spreads, *mismatch.ulps);
  } else if (mismatch.ulps) {
    text += fmt::format(", off by {:.3g} ULPs in an exact result (spread 0)", *mismatch.ulps);
  }
  return text +
         fmt::format("; {} of {} elements wrong", mismatch.wrong_count, mismatch.element_count);
}

}  // namespace

Comparison::Comparison(std::string name, const Value& value, const Tensor& rounded_value,
                       const Tensor& actual, const Tensor* expected, bool expected_is_rounded)
    : name_(std::move(name)),
      value_(value),
      rounded_value_(rounded_value),
      actual_(actual),
      expected_(expected),
      expected_is_rounded_(expected_is_rounded),
      is_identical_(identical(actual, target())) {
  if (is_identical_ || !is_comparable()) return;
  actual_elements_ = Value::from(actual);
  target_elements_ = expected != nullptr ? Value::from(*expected) : value;
}

bool Comparison::is_comparable() const {
  const auto fits = [&](const Tensor& tensor) {
    return tensor.dtype() == value_.dtype() && tensor.shape() == value_.shape();
  };
  return fits(actual_) && fits(target());
}

bool Comparison::matches_expected(std::int64_t index) const {
  if (!value_.is_float()) {
    return actual_elements_.integers()[index] == target_elements_.integers()[index];
  }
  const double actual = actual_elements_.reals()[index];
  const double expected = target_elements_.reals()[index];
  if (std::isnan(expected)) return std::isnan(actual);
  // People write 0 for either zero, but -0 only when they mean it.
  if (special_of(expected) == kMinusZero && special_of(actual) == kPlusZero) return false;
  return actual == expected ||
         (expected_is_rounded_ && is_within_onnx_tolerance(value_.dtype(), actual, expected));
}

bool Comparison::reproduces_stored_output() const {
  if (!expected_is_rounded_ || !is_comparable() || value_.has_free()) return false;
  for (std::int64_t i = 0; !is_identical_ && i < value_.size(); ++i) {
    if (!matches_expected(i)) return false;
  }
  return true;
}

Fit Comparison::fit_of(const Envelope& envelope, std::int64_t index) const {
  const Bounds& bounds = envelope.elements[index];
  Fit fit = bounds.fit(position_of(actual_elements_, value_, index));
  if (expected_ != nullptr) {
    if (matches_expected(index)) return Fit::Within;
    // Two different results agree if both are correct.
    const double expected = position_of(target_elements_, value_, index);
    const Fit of_expected = special_of(expected) == kPlusZero
                                ? std::min(bounds.fit(0.0), bounds.fit(-0.0))
                                : bounds.fit(expected);
    fit = std::max(fit, of_expected);
  }
  // When elements can come and go, one place can hold what was seen in another.
  return fit == Fit::Outside && envelope.shape_varies ? Fit::Plausible : fit;
}

Finding Comparison::find_by_type(const Envelope& envelope) const {
  if (actual_.dtype() != target().dtype()) return {Fit::Outside};
  if (value_.shape_is_free()) return {Fit::Within, {.free = 1}};
  const auto is_possible = [&](const Tensor& tensor) {
    return tensor.shape() == value_.shape() || envelope.can_reach(tensor.shape());
  };
  const bool is_plausible =
      actual_.dtype() == value_.dtype() && is_possible(actual_) && is_possible(target());
  return {is_plausible ? Fit::Plausible : Fit::Outside};
}

Finding Comparison::find(const Envelope& envelope) const {
  if (!is_comparable() || value_.shape_is_free()) return find_by_type(envelope);
  Finding finding{Fit::Within, envelope.census};
  for (std::int64_t i = 0; !is_identical_ && i < value_.size(); ++i) {
    finding.fit = std::max(finding.fit, fit_of(envelope, i));
    if (finding.fit == Fit::Outside) break;
  }
  return finding;
}

double Comparison::distance_at(std::int64_t index) const {
  const double offset = position_of(actual_elements_, target_elements_, index);
  return std::abs(value_.is_float() ? offset - target_elements_.reals()[index] : offset);
}

double Comparison::relative_error(const Envelope& envelope, std::int64_t index) const {
  const Bounds& bounds = envelope.elements[index];
  const double distance = distance_at(index);
  const double centre = position_of(value_, value_, index);
  const bool is_below = position_of(actual_elements_, value_, index) < centre;
  const double allowed = is_below ? centre - bounds.low : bounds.high - centre;
  const double ratio = allowed > 0 && std::isfinite(distance) ? distance / allowed : kInfinity;
  if (fit_of(envelope, index) == Fit::Outside) return std::max(ratio, 1.001);
  return std::isfinite(ratio) && bounds.worth != Worth::Free ? std::min(ratio, 1.0) : 0;
}

std::vector<float> Comparison::relative_errors(const Envelope& envelope) const {
  std::vector<float> errors(is_comparable() ? value_.size() : 0);
  for (std::size_t i = 0; i < errors.size() && !is_identical_; ++i) {
    errors[i] = static_cast<float>(relative_error(envelope, static_cast<std::int64_t>(i)));
  }
  return errors;
}

void Comparison::explain(const Envelope& envelope, Judgement& judgement) const {
  if (!is_comparable()) {
    const bool target_differs =
        actual_.dtype() != target().dtype() || actual_.shape() != target().shape();
    judgement.message +=
        fmt::format("output '{}': expected {}, actual {}", name_,
                    (target_differs ? target() : rounded_value_).type_name(), actual_.type_name());
    return;
  }
  Mismatch mismatch{.output = name_, .element_count = value_.size()};
  std::int64_t worst = 0;
  std::pair<double, double> worst_error{0, 0};
  for (std::int64_t i = 0; i < value_.size(); ++i) {
    if (fit_of(envelope, i) != Fit::Outside) continue;
    ++mismatch.wrong_count;
    const double distance = distance_at(i);
    const std::pair error{relative_error(envelope, i), std::isnan(distance) ? kInfinity : distance};
    if (error > worst_error) std::tie(worst, worst_error) = std::pair(i, error);
  }
  mismatch.index = reference::index_of(worst, value_.shape());
  mismatch.expected = target().format_element(worst);
  mismatch.actual = actual_.format_element(worst);
  const double distance = worst_error.second;
  if (value_.is_float() && std::isfinite(distance) && distance > 0) {
    mismatch.ulps = distance / ulp_at(value_.dtype(), target_elements_.reals()[worst]);
    const double spread = envelope.spreads[worst];
    if (spread > 0) mismatch.spreads = distance / spread;
  }
  judgement.message += describe(mismatch, expected_ != nullptr);
  judgement.mismatches.push_back(std::move(mismatch));
}

}  // namespace lockstep::oracle
