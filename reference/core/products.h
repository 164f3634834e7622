#pragma once

#include "reference/operator.h"

namespace lockstep::reference {

// MatMul, in the operands' type: batches broadcast, and a vector's axis is left out of the result.
Inexact matrix_products(const Value& left, const Value& right, const Arithmetic& arithmetic);

}  // namespace lockstep::reference
