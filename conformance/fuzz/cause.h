#pragma once

#include <string>
#include <vector>

#include "conformance/reduce/reduce.h"

namespace lockstep::fuzz {

// In order of first use, without Constant.
std::vector<std::string> operators_in(const Case& test);

// What two findings share when they are probably one bug. An error goes by its message. Anything
// else goes by the operators left, their modes, and what is unusual about their inputs.
std::string cause_of(const reduce::Reduction& reduction);

}  // namespace lockstep::fuzz
