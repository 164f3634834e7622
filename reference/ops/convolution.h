#pragma once

#include "reference/operator.h"

namespace lockstep::reference {

// Conv with the node's attributes, on floats. `bias` may be null.
Inexact convolve(const Node& node, const Value& x, const Value& weights, const Value* bias,
                 const Arithmetic& arithmetic);

}  // namespace lockstep::reference
