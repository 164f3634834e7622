#include "reference/noise.h"

#include <algorithm>
#include <cmath>

#include "reference/vectorized.h"

namespace lockstep::reference {
namespace {

// SplitMix64's output at position `counter` of the stream `key`.
std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

template <typename Test>
bool any_real(const Value& value, Test test) {
  const std::span<const double> x = value.reals();
  return any_element(value.size(), [=](std::int64_t i) { return test(x[i]); });
}

template <typename Function>
void replace_each(Value& value, Function function) {
  const std::span<double> y = value.reals();
  for_each_element(value.size(), [=](std::int64_t i) { y[i] = function(y[i]); });
}

void keep_in_range(Value& result) {
  const FloatFormat format = format_of(result.dtype());
  const auto is_outside = [=](double y) {
    return std::abs(y) > format.largest || (std::abs(y) <= format.smallest / 2 && y != 0);
  };
  if (!any_real(result, is_outside)) return;
  replace_each(result, [=](double y) { return is_outside(y) ? format.rounded(y) : y; });
}

}  // namespace

Noise::Noise(const Perturbation& perturbation, std::uint64_t site, std::uint64_t evaluation)
    : perturbation_(perturbation),
      site_(site),
      key_(random_bits(random_bits(0, perturbation.seed), site)) {
  if (perturbation.noise == Perturbation::Noise::Fresh) key_ = random_bits(key_, evaluation);
}

auto Noise::factors() const {
  const std::int64_t index_mask = perturbation_.noise == Perturbation::Noise::PerNode ? 0 : -1;
  return [index_mask, key = key_, scale = perturbation_.scale](std::int64_t index) {
    const auto bits = static_cast<std::int64_t>(random_bits(key, index & index_mask));
    const double within_half = static_cast<double>(bits) * 0x1p-64;
    return scale * (within_half + std::copysign(0.5, within_half));
  };
}

void Noise::add_noise(Value& result, Allowance allowance, std::span<const double> errors) const {
  const DType type = result.dtype();
  const FloatFormat format = format_of(type);
  const double working_unit = Arithmetic{type}.working_unit();
  // A half type's own library functions are a whole ULP out, not half of one.
  const double own_functions = is_half(type) && allowance.relative > 0 ? format.unit : 0;
  const double relative = allowance.relative * working_unit + own_functions;
  const double absolute = allowance.absolute * working_unit;
  const double snapping = perturbation_.snaps_to_zero ? 1 : kNaN;
  const double least_snapped =
      perturbation_.alternatives == Perturbation::Choice::SomeTies ? 0 : -kInfinity;
  const auto moved = [=](double y, double error, double factor) {
    // Below the normal range, the spacing of numbers stops shrinking.
    const double magnitude = std::max(std::abs(y), format.smallest_normal);
    const double distance = std::abs(y) + (error + (relative + format.unit) * magnitude) * factor;
    const double noisy = std::copysign(1.0, y) * std::max(distance, error == 0 ? 0.0 : -kInfinity);
    const double snapped = std::abs(y) <= snapping * error && factor >= least_snapped
                               ? std::copysign(0.0, y * factor)
                               : noisy;
    const bool is_exact = error == 0 && (y == 0 || relative + std::abs(format.rounded(y) - y) == 0);
    return is_exact || !std::isfinite(y) || !std::isfinite(error) ? y : snapped;
  };
  const std::span<double> y = result.reals();
  const auto factor = factors();
  if (errors.empty()) {
    return for_each_element(result.size(),
                            [=](std::int64_t i) { y[i] = moved(y[i], absolute, factor(i)); });
  }
  for_each_element(result.size(),
                   [=](std::int64_t i) { y[i] = moved(y[i], absolute + errors[i], factor(i)); });
  const bool is_unbounded =
      any_element(result.size(), [=](std::int64_t i) { return !std::isfinite(errors[i]); });
  for (std::int64_t i = 0; is_unbounded && i < result.size(); ++i) {
    if (std::isfinite(y[i]) && !std::isfinite(errors[i])) result.set_free(i);
  }
}

void Noise::disturb(Value& result, Allowance allowance, std::span<const double> errors) const {
  if (perturbation_.scale != 0) add_noise(result, allowance, errors);
  if (perturbation_.rounds) {
    replace_each(result,
                 [format = format_of(result.dtype())](double y) { return format.rounded(y); });
  } else if (!chooses(perturbation_.ignores_range)) {
    keep_in_range(result);
  }
  if (perturbation_.flushes_subnormals) result = without_subnormals(result);
}

void Noise::flip_zeros(Value& result) const {
  if (perturbation_.scale == 0 || !any_real(result, [](double y) { return y == 0; })) return;
  result = result.clone();
  for_each_element(result.size(), [y = result.reals(), factor = factors()](std::int64_t i) {
    y[i] = y[i] == 0 ? std::copysign(0.0, factor(i)) : y[i];
  });
}

bool Noise::chooses(Perturbation::Choice choice) const {
  // The same eight runs each single out one of eight neighbouring nodes.
  if (choice == Perturbation::Choice::SomeTies)
    return site_ % 8 == perturbation_.seed % 4 * 2 + (perturbation_.scale > 0 ? 1 : 0);
  if (choice != Perturbation::Choice::SomeNodes) return choice == Perturbation::Choice::Everywhere;
  return picks(site_);
}

bool Noise::breaks_tie_otherwise(std::uint64_t tie) const {
  return perturbation_.alternatives == Perturbation::Choice::SomeTies ? picks(tie)
                                                                      : takes_alternative();
}

// Four seeds in a row, with both signs, part any two of 16 neighbouring numbers both ways.
bool Noise::picks(std::uint64_t number) const {
  return ((number >> (perturbation_.seed % 4) & 1) != 0) == (perturbation_.scale > 0);
}

Value without_subnormals(const Value& value) {
  const double smallest_normal = format_of(value.dtype()).smallest_normal;
  const auto is_subnormal = [=](double x) { return x != 0 && std::abs(x) < smallest_normal; };
  if (!any_real(value, is_subnormal)) return value;
  Value flushed = value.clone();
  replace_each(flushed, [=](double x) { return is_subnormal(x) ? std::copysign(0.0, x) : x; });
  return flushed;
}

}  // namespace lockstep::reference
