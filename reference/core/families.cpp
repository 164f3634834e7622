#include "reference/core/families.h"

namespace lockstep::reference {

void add_core_operators(Registry& registry) {
  add_activation_operators(registry);
  add_arithmetic_operators(registry);
  add_cast_operators(registry);
  add_control_operators(registry);
  add_logic_operators(registry);
  add_product_operators(registry);
  add_reduction_operators(registry);
  add_softmax_and_norm_operators(registry);
}

}  // namespace lockstep::reference
