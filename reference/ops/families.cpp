#include "reference/ops/families.h"

namespace lockstep::reference {

void add_tensor_operators(Registry& registry) {
  add_attention_operators(registry);
  add_convolution_operators(registry);
  add_gather_scatter_operators(registry);
  add_generator_operators(registry);
  add_layout_operators(registry);
  add_linear_algebra_operators(registry);
  add_loss_operators(registry);
  add_normalization_operators(registry);
  add_pooling_operators(registry);
  add_quantization_operators(registry);
  add_recurrent_operators(registry);
  add_resize_operators(registry);
  add_sampling_operators(registry);
  add_selection_operators(registry);
  add_shape_operators(registry);
  add_signal_operators(registry);
}

}  // namespace lockstep::reference
