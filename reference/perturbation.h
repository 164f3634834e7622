#pragma once

#include <cstdint>

namespace lockstep::reference {

// How one run strays from the value, as some correct implementation might. The default does not.
struct Perturbation {
  // Which results are moved by the same random factor.
  enum class Noise : std::uint8_t {
    Fresh,       // none
    PerElement,  // an element of a node, on every trip of a loop
    PerNode,     // all of a node's elements, on every trip
  };
  // What a run does where the specification allows two results.
  enum class Choice : std::uint8_t { First, Second, PerNode };

  // Each result moves by its allowance times this, times a random factor in ±[0.5, 1].
  double scale = 0;
  std::uint64_t seed = 0;
  Noise noise = Noise::Fresh;
  Choice choice = Choice::First;
  // Round every result to its declared type, so that it can be equal to something.
  bool rounds = false;
  bool flushes_subnormals = false;
  // Let results leave their declared type's range, as they may inside a fused kernel.
  bool ignores_range = false;
  bool tf32_products = false;

  // Whether this is anything but the reference's own run.
  bool strays() const {
    return scale != 0 || choice != Choice::First || rounds || flushes_subnormals || ignores_range;
  }
};

}  // namespace lockstep::reference
