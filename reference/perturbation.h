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
  // Where a run takes the second of two courses that are both correct.
  enum class Choice : std::uint8_t { Nowhere, Everywhere, SomeNodes, SomeTies };

  // Each result moves by its allowance times this, times a random factor in ±[0.5, 1].
  double scale = 0;
  std::uint64_t seed = 0;
  Noise noise = Noise::Fresh;
  Choice alternatives = Choice::Nowhere;
  // Round every result to its declared type, so that it can be equal to something.
  bool rounds = false;
  // Make a result zero if that is within its allowance, as cancellation and saturation do.
  bool snaps_to_zero = false;
  bool flushes_subnormals = false;
  // Let results leave their declared type's range, as they may inside a fused kernel.
  Choice ignores_range = Choice::Nowhere;
  bool tf32_products = false;

  // Whether this is anything but the reference's own run.
  bool strays() const {
    return scale != 0 || alternatives != Choice::Nowhere || rounds || flushes_subnormals ||
           ignores_range != Choice::Nowhere;
  }
};

}  // namespace lockstep::reference
