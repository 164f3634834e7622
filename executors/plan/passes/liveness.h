#pragma once

#include <vector>

#include "executors/plan/primitive.h"

namespace lockstep::plan {

// Dead code elimination: the values that the outputs need. A carried value that neither a result
// nor another live value reads is dead too.
std::vector<bool> live_values(const PrimitiveGraph& graph);

// How many values a Loop carries or a Branch gives.
std::size_t result_count(const Primitive& control);

}  // namespace lockstep::plan
