#include "reference/operator.h"

namespace lockstep::reference {

void add_tensor_operators(Registry& /*registry*/) {}

}  // namespace lockstep::reference
