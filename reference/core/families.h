#pragma once

#include "reference/operator.h"

namespace lockstep::reference {

void add_activation_operators(Registry& registry);
void add_arithmetic_operators(Registry& registry);
void add_cast_operators(Registry& registry);
void add_control_operators(Registry& registry);
void add_logic_operators(Registry& registry);
void add_product_operators(Registry& registry);
void add_reduction_operators(Registry& registry);
void add_softmax_and_norm_operators(Registry& registry);

}  // namespace lockstep::reference
