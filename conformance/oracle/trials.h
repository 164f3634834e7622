#pragma once

#include <span>

#include "reference/perturbation.h"

namespace lockstep::oracle {

// An output passes within this many spreads of the value.
inline constexpr double kSpreadLimit = 4;

// What one perturbed run is for.
enum class Role {
  // Noise at the allowance, to measure the spread.
  Spread,
  // Noise at the acceptance limit, to find the jumps within reach.
  Reach,
  // Faint noise, to land on a nearby number that an equality test may be waiting for.
  Faint,
  // No noise: a result that a plain correct implementation really gives.
  Anchor,
};

struct Trial {
  Role role;
  reference::Perturbation perturbation;
};

// The oracle looks harder only while it is in doubt. Only the last stage can fail a result.
enum class Stage { Probe, Sample, LargerSample, Final };

// The runs that a stage adds to those of the stages before it. They are the same everywhere.
std::span<const Trial> trials_of(Stage stage);

}  // namespace lockstep::oracle
