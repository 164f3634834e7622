#pragma once

#include "reference/operator.h"

// One for each file of operators in this folder.
namespace lockstep::reference {

void add_gather_scatter_operators(Registry& registry);
void add_generator_operators(Registry& registry);
void add_layout_operators(Registry& registry);
void add_selection_operators(Registry& registry);
void add_shape_operators(Registry& registry);

}  // namespace lockstep::reference
