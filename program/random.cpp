#include "program/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lockstep {
namespace {

// Made of operations that IEEE 754 rounds one way, unlike std::log.
double portable_log(double value) {
  int exponent = 0;
  const double mantissa = std::frexp(value, &exponent);
  const double ratio = (mantissa - 1) / (mantissa + 1);
  double series = 0;
  for (int power = 21; power >= 1; power -= 2) series = series * (ratio * ratio) + 1.0 / power;
  return 2 * ratio * series + exponent * std::numbers::ln2;
}

}  // namespace

std::int64_t Random::between(std::int64_t low, std::int64_t high) {
  const std::uint64_t width = static_cast<std::uint64_t>(high) - static_cast<std::uint64_t>(low);
  const auto offset = static_cast<std::uint64_t>((bits() * (__uint128_t{width} + 1)) >> 64);
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(low) + offset);
}

double Random::uniform(double low, double high) {
  const double share = fraction();
  return std::clamp(low * (1 - share) + high * share, low, high);
}

// Marsaglia's polar method.
double Random::normal() {
  while (true) {
    const double x = 2 * fraction() - 1;
    const double y = 2 * fraction() - 1;
    const double square = x * x + y * y;
    if (square > 0 && square < 1) return x * std::sqrt(-2 * portable_log(square) / square);
  }
}

Tensor uniform_tensor(DType dtype, Shape shape, double low, double high, Random& random) {
  Tensor tensor = Tensor::uninitialized(dtype, std::move(shape));
  if (is_float(dtype)) {
    for (std::int64_t i = 0; i < tensor.size(); ++i)
      tensor.set_double(i, random.uniform(low, high));
    return tensor;
  }
  const double ends[] = {std::ceil(low), std::max(std::ceil(low), std::floor(high))};
  const auto range = Tensor::from_doubles(dtype, {2}, ends).to_int64s();
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    tensor.set_int64(i, random.between(range[0], range[1]));
  }
  return tensor;
}

Tensor normal_tensor(DType dtype, Shape shape, double mean, double deviation, Random& random) {
  Tensor tensor = Tensor::uninitialized(dtype, std::move(shape));
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    const double value = mean + deviation * random.normal();
    tensor.set_double(i, is_float(dtype) ? value : std::round(value));
  }
  return tensor;
}

}  // namespace lockstep
