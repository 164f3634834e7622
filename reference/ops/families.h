#pragma once

#include "reference/operator.h"

// One for each file of operators in this folder.
namespace lockstep::reference {

void add_attention_operators(Registry& registry);
void add_convolution_operators(Registry& registry);
void add_gather_scatter_operators(Registry& registry);
void add_generator_operators(Registry& registry);
void add_layout_operators(Registry& registry);
void add_linear_algebra_operators(Registry& registry);
void add_loss_operators(Registry& registry);
void add_normalization_operators(Registry& registry);
void add_pooling_operators(Registry& registry);
void add_quantization_operators(Registry& registry);
void add_recurrent_operators(Registry& registry);
void add_resize_operators(Registry& registry);
void add_sampling_operators(Registry& registry);
void add_selection_operators(Registry& registry);
void add_shape_operators(Registry& registry);
void add_signal_operators(Registry& registry);

}  // namespace lockstep::reference
