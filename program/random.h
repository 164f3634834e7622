#pragma once

#include <cstdint>

#include "program/tensor.h"

namespace lockstep {

// SplitMix64. Every draw is the same on every machine: it uses neither the standard library's
// distributions nor its mathematical functions, which vary.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }

  // Both ends included. A pair of u64 values may be passed by their bits.
  std::int64_t between(std::int64_t low, std::int64_t high);
  // In [0, 1).
  double fraction() { return static_cast<double>(bits() >> 11) * 0x1p-53; }
  bool chance(double probability) { return fraction() < probability; }
  double uniform(double low, double high);
  double normal();

  template <typename Container>
  const auto& pick(const Container& choices) {
    return *(std::begin(choices) + between(0, static_cast<std::int64_t>(std::size(choices)) - 1));
  }

 private:
  std::uint64_t state_;
};

// Integer types draw whole numbers, both ends included.
Tensor uniform_tensor(DType dtype, Shape shape, double low, double high, Random& random);
// Integer types round, and saturate.
Tensor normal_tensor(DType dtype, Shape shape, double mean, double deviation, Random& random);

}  // namespace lockstep
