#include "conformance/oracle/tally.h"

#include <algorithm>
#include <cmath>

#include "reference/rounding.h"

namespace lockstep::oracle {
namespace {

using reference::format_of;
using reference::Value;

// A few runs measure a spread roughly, so early stages accept fewer spreads than kSpreadLimit, and
// take an element as checked only if a tolerance several times wider would still check it.
struct Caution {
  double spreads;
  double widening;
};
constexpr Caution kCautions[] = {{2, 8}, {3, 2}, {3.5, 2}, {kSpreadLimit, 1}};

// Outcomes take less room than their summary, so a few are kept as they are. That is enough for the
// probes, after which most results have passed.
constexpr std::size_t kMostRecent = 2;

// An outcome this many tolerances from the value did not get there smoothly.
constexpr double kJumpTolerances = 4;
// The outcomes seen may miss some that are possible by this share of their range.
constexpr double kUnseenShare = 0.25;
// An element is checked if its tolerance is within this share of the values.
constexpr double kCheckedFloatShare = 1.0 / 4;
constexpr double kCheckedIntegerShare = 1.0 / 128;
// This many times that tolerance, and no further run will make an element worth checking.
constexpr double kHopelessTolerances = 2;

// The upper quartile of the magnitudes other than zero, from an even sample.
double typical_magnitude(const Value& value) {
  constexpr std::int64_t kSamples = 251;
  std::vector<double> magnitudes;
  const std::int64_t step = value.size() / kSamples | 1;
  for (std::int64_t i = 0; value.is_float() && i < value.size(); i += step) {
    const double magnitude = std::abs(value.reals()[i]);
    if (std::isnormal(magnitude) && !value.is_free(i)) magnitudes.push_back(magnitude);
  }
  if (magnitudes.empty()) return 0;
  const auto quartile = magnitudes.begin() + (magnitudes.size() - 1) * 3 / 4;
  std::nth_element(magnitudes.begin(), quartile, magnitudes.end());
  return *quartile;
}

}  // namespace

void Tally::Range::include(double position) {
  low = std::min(low, position);
  high = std::max(high, position);
}

Tally::Tally(Value value)
    : value_(std::move(value)),
      format_(format_of(value_.dtype())),
      typical_magnitude_(typical_magnitude(value_)),
      shapes_{.least_shape = value_.shape(), .greatest_shape = value_.shape()} {
  add(value_, Role::Anchor);
}

double Tally::in_range(double position) const {
  const bool overflows = value_.is_float() && std::abs(position) > format_.largest;
  return overflows ? format_.rounded(position) : position;
}

double Tally::centre(std::int64_t index) const {
  return value_.is_float() ? value_.reals()[index] : 0;
}

[[gnu::flatten]] void Tally::add(const Value& outcome, Role role) {
  if (outcome.shape_is_free()) {
    shapes_.shape_varies = shapes_.rank_varies = shapes_.may_be_undefined = true;
    return;
  }
  if (outcome.shape() != value_.shape()) return record_shape(outcome.shape());
  if (role == Role::Anchor) return anchors_.push_back(outcome);
  spread_runs_ += role == Role::Spread;
  recent_.emplace_back(outcome, role);
  if (recent_.size() <= kMostRecent) return;
  earlier_.resize(value_.size());
  for (std::int64_t i = 0; i < value_.size(); ++i) earlier_[i] = noisy_element_at(i);
  recent_.clear();
}

void Tally::record(Element& element, const Value& outcome, std::int64_t index, Role role) const {
  if (outcome.is_free(index)) {
    element.becomes_free = true;
  } else {
    record(element, centre(index), in_range(position_of(outcome, value_, index)), role);
  }
}

Tally::Element Tally::noisy_element_at(std::int64_t index) const {
  Element element{earlier_.empty() ? Summary{} : earlier_[index]};
  for (const auto& [outcome, role] : recent_) record(element, outcome, index, role);
  return element;
}

Tally::Element Tally::element_at(std::int64_t index) const {
  Element element = noisy_element_at(index);
  element.becomes_free |= shapes_.may_be_undefined;
  for (const Value& anchor : anchors_) record(element, anchor, index, Role::Anchor);
  return element;
}

void Tally::record_shape(const Shape& shape) {
  shapes_.shape_varies = true;
  shapes_.rank_varies = shapes_.rank_varies || shape.size() != value_.rank();
  for (std::size_t axis = 0; axis < shape.size() && !shapes_.rank_varies; ++axis) {
    shapes_.least_shape[axis] = std::min(shapes_.least_shape[axis], shape[axis]);
    shapes_.greatest_shape[axis] = std::max(shapes_.greatest_shape[axis], shape[axis]);
  }
}

void Tally::record(Element& element, double middle, double position, Role role) {
  element.specials |= special_of(position);
  if (!std::isfinite(position)) return;
  Range& all = element.all;
  element.has_many_outcomes |= all.low < all.high && position != all.low && position != all.high;
  all.include(position);
  if (role == Role::Anchor) return element.anchors.include(position);

  // At the edge of a function's domain, no spread says how large a result may be.
  element.becomes_free |= std::isnan(middle) && role == Role::Spread;
  if (!std::isfinite(middle)) return;
  const double distance = std::abs(position - middle);
  if (role == Role::Reach) {
    element.nearest_reach = std::min(element.nearest_reach, distance);
    return;
  }
  element.near.include(position);
  if (role == Role::Faint) return;
  // Relative to the value where there is one, so that the square stays within f64's range.
  const double relative = distance / (middle == 0 ? 1 : std::abs(middle));
  element.squares += relative * relative;
  ++element.spread_runs;
}

Tally::Range Tally::accepted_range(const Element& element, double middle, double spread,
                                   Stage stage) const {
  const Range& all = element.all;
  const double unseen = kUnseenShare * all.high - kUnseenShare * all.low;
  const Range reachable{all.low - unseen, all.high + unseen};
  if (!value_.is_float() || !std::isfinite(middle)) {
    return stage == Stage::Final ? reachable : element.anchors;
  }
  const double tolerance = kCautions[static_cast<int>(stage)].spreads * spread;
  Range range{element.anchors.low - tolerance, element.anchors.high + tolerance};
  if (stage == Stage::Final) {
    // A jump that few runs take hardly shows in the spread, and is accepted outright.
    range.low = std::min(range.low, element.near.low - tolerance / kSpreadLimit);
    range.high = std::max(range.high, element.near.high + tolerance / kSpreadLimit);
    if (all.low < middle - kJumpTolerances * tolerance) range.low = reachable.low;
    if (all.high > middle + kJumpTolerances * tolerance) range.high = reachable.high;
  }
  // A jump that many runs take inflates the spread, past anything that noise can reach.
  return {std::max(range.low, reachable.low), std::min(range.high, reachable.high)};
}

double Tally::largest_useful_tolerance(std::int64_t index, const Element& element) const {
  const double magnitude = std::abs(value_.number(index));
  if (!value_.is_float()) return kCheckedIntegerShare * magnitude;
  const double scale = std::isfinite(magnitude) ? std::max(magnitude, typical_magnitude_)
                                                : std::abs(element.all.high);
  // Whatever is known to be subnormal is known as well as it can be.
  return std::max(kCheckedFloatShare * scale, 4 * format_.smallest_normal);
}

Worth Tally::worth_of(std::int64_t index, const Element& element, const Bounds& bounds,
                      Stage stage) const {
  if (value_.is_free(index)) return Worth::Free;
  const double middle = centre(index);
  const bool escapes = std::isfinite(middle) &&
                       (element.specials & (kNotANumber | kPlusInfinity | kMinusInfinity)) != 0;
  if (element.becomes_free || (escapes && 4 * element.spread_runs <= spread_runs_)) {
    return Worth::Unbounded;
  }
  if (!(element.all.low < element.all.high)) return Worth::Checked;

  const Range range = stage == Stage::Final ? Range{bounds.low, bounds.high} : element.all;
  const double tolerance =
      (range.high / 2 - range.low / 2) * kCautions[static_cast<int>(stage)].widening;
  if (tolerance <= largest_useful_tolerance(index, element)) return Worth::Checked;
  if (!element.has_many_outcomes) return Worth::Ambiguous;
  // Beside a pole that noise reaches, no finite outcome bounds the others.
  return std::isfinite(middle) && !escapes ? Worth::Vague : Worth::Unbounded;
}

double Tally::spread_of(const Element& element, double middle, Stage stage) {
  if (element.spread_runs > 0) {
    return std::sqrt(element.squares / element.spread_runs) * (middle == 0 ? 1 : std::abs(middle));
  }
  const bool is_probed = std::isfinite(element.nearest_reach) && stage == Stage::Probe;
  return is_probed ? element.nearest_reach / kSpreadLimit : 0;
}

Bounds Tally::bounds_of(std::int64_t index, const Element& element, double spread,
                        Stage stage) const {
  const double middle = centre(index);
  Bounds bounds{.specials = element.specials, .only_ends = !element.has_many_outcomes};
  const Range range =
      bounds.only_ends ? element.all : accepted_range(element, middle, spread, stage);
  bounds.low = range.low;
  bounds.high = range.high;
  if (value_.is_float() && !range.is_empty()) {
    const auto rounded = [&](double x) { return format_.rounded(x); };
    if (bounds.only_ends) {
      bounds.low = rounded(range.low);
      bounds.high = rounded(range.high);
    } else {
      // However small the spread, a rounded anchor is right.
      const Range& sure = element.anchors.is_empty() ? element.all : element.anchors;
      bounds.low = std::min(range.low, rounded(sure.low));
      bounds.high = std::max(range.high, rounded(sure.high));
    }
    // What is too small for the type becomes a zero of either sign.
    const bool is_always_zero = middle == 0 && element.all.low == 0 && element.all.high == 0;
    if (!is_always_zero) bounds.specials |= kPlusZero | kMinusZero;
  }
  bounds.worth = worth_of(index, element, bounds, stage);
  return bounds;
}

[[gnu::flatten]] Envelope Tally::envelope(Stage stage) const {
  Envelope envelope = shapes_;
  envelope.elements.reserve(value_.size());
  if (stage == Stage::Final) envelope.spreads.reserve(value_.size());
  std::int64_t hopeless = 0;
  for (std::int64_t i = 0; i < value_.size(); ++i) {
    const Element element = element_at(i);
    const double spread = spread_of(element, centre(i), stage);
    if (stage == Stage::Final) envelope.spreads.push_back(spread);
    const Bounds& bounds = envelope.elements.emplace_back(bounds_of(i, element, spread, stage));
    envelope.census.count(bounds.worth);
    hopeless += bounds.worth == Worth::Vague &&
                kSpreadLimit * spread > kHopelessTolerances * largest_useful_tolerance(i, element);
  }
  envelope.is_hopeless = 2 * hopeless > value_.size();
  return envelope;
}

}  // namespace lockstep::oracle
