#pragma once

#include "program/case.h"

namespace lockstep {

// Generates the inputs that the case's runs leave out, and the runs too if there are none. The
// values depend only on the program, the input's name and the run's position.
void complete_runs(Case& test_case);

}  // namespace lockstep
