#include "reference/noise.h"

#include <algorithm>
#include <cmath>

#include "reference/vector_loops.h"

namespace lockstep::reference {
namespace {

// SplitMix64's output at position `counter` of the stream `key`.
std::uint64_t random_bits(std::uint64_t key, std::uint64_t counter) {
  std::uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

void keep_in_range(Value& result) {
  const FloatFormat& format = format_of(result.dtype());
  const double largest = format.largest;
  const double vanishing = format.smallest / 2;
  if (!any_outside(result.reals(), vanishing, largest)) return;
  for (double& y : result.reals()) {
    const double magnitude = std::abs(y);
    if (magnitude > largest || magnitude <= vanishing) y = round_to(result.dtype(), y);
  }
}

}  // namespace

Noise::Noise(const Perturbation& perturbation, std::uint64_t site, std::uint64_t evaluation)
    : perturbation_(perturbation),
      site_(site),
      key_(random_bits(random_bits(0, perturbation.seed), site)) {
  if (perturbation.noise == Perturbation::Noise::Fresh) key_ = random_bits(key_, evaluation);
}

double Noise::factor(std::int64_t index) const {
  const bool is_per_node = perturbation_.noise == Perturbation::Noise::PerNode;
  const auto bits = static_cast<std::int64_t>(random_bits(key_, is_per_node ? 0 : index));
  const double within_half = static_cast<double>(bits) * 0x1p-64;
  return perturbation_.scale * (within_half + std::copysign(0.5, within_half));
}

void Noise::add_noise(Value& result, Allowance allowance, std::span<const double> errors) const {
  const DType type = result.dtype();
  const FloatFormat& format = format_of(type);
  const double working_unit = Arithmetic{type}.working_unit();
  // A half type's own library functions are a whole ULP out, not half of one.
  const double own_functions = is_half(type) && allowance.relative > 0 ? format.unit : 0;
  const double relative = allowance.relative * working_unit + own_functions;
  const double absolute = allowance.absolute * working_unit;
  const std::span<double> elements = result.reals();
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const double y = elements[i];
    const double error = absolute + (errors.empty() ? 0 : errors[i]);
    if (!std::isfinite(y)) continue;
    if (!std::isfinite(error)) {
      result.set_free(i);
      continue;
    }
    if (error == 0 && (y == 0 || (relative == 0 && holds(type, y)))) continue;
    if (perturbation_.snaps_to_zero && std::abs(y) <= error) {
      elements[i] = std::copysign(0.0, y * factor(i));
      continue;
    }
    // Below the normal range, the spacing of numbers stops shrinking.
    const double magnitude = std::max(std::abs(y), format.smallest_normal);
    const double step = (error + (relative + format.unit) * magnitude) * factor(i);
    const double moved = std::abs(y) + step;
    elements[i] = std::copysign(1.0, y) * (error == 0 ? std::max(moved, 0.0) : moved);
  }
}

void Noise::disturb(Value& result, Allowance allowance, std::span<const double> errors) const {
  if (perturbation_.scale != 0) add_noise(result, allowance, errors);
  if (perturbation_.rounds) {
    for (double& y : result.reals()) y = round_to(result.dtype(), y);
  } else if (!chooses(perturbation_.ignores_range)) {
    keep_in_range(result);
  }
  if (perturbation_.flushes_subnormals) result = without_subnormals(result);
}

void Noise::flip_zeros(Value& result) const {
  if (perturbation_.scale == 0) return;
  if (std::find(result.reals().begin(), result.reals().end(), 0.0) == result.reals().end()) return;
  result = result.clone();
  const std::span<double> elements = result.reals();
  for (std::size_t i = 0; i < elements.size(); ++i) {
    elements[i] = elements[i] == 0 ? std::copysign(0.0, factor(i)) : elements[i];
  }
}

bool Noise::chooses(Perturbation::Choice choice) const {
  if (choice != Perturbation::Choice::SomeNodes) return choice == Perturbation::Choice::Everywhere;
  return picks(site_);
}

bool Noise::breaks_tie_otherwise(std::uint64_t tie) const {
  return perturbation_.alternatives == Perturbation::Choice::SomeTies && picks(tie);
}

// Four seeds in a row, with both signs, part any two of 16 neighbouring numbers both ways.
bool Noise::picks(std::uint64_t number) const {
  return ((number >> (perturbation_.seed % 4) & 1) != 0) == (perturbation_.scale > 0);
}

Value without_subnormals(const Value& value) {
  const double smallest_normal = format_of(value.dtype()).smallest_normal;
  const auto is_subnormal = [&](double x) { return x != 0 && std::abs(x) < smallest_normal; };
  if (std::none_of(value.reals().begin(), value.reals().end(), is_subnormal)) return value;
  Value flushed = value.clone();
  for (double& x : flushed.reals()) {
    if (is_subnormal(x)) x = std::copysign(0.0, x);
  }
  return flushed;
}

}  // namespace lockstep::reference
