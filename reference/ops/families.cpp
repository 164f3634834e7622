#include "reference/ops/families.h"

namespace lockstep::reference {

void add_tensor_operators(Registry& registry) {
  add_gather_scatter_operators(registry);
  add_generator_operators(registry);
  add_layout_operators(registry);
  add_selection_operators(registry);
  add_shape_operators(registry);
}

}  // namespace lockstep::reference
