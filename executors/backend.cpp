#include "executors/backend.h"

#include "program/errors.h"

namespace lockstep {

std::string Executable::explain(const Context&, Explanation) const {
  throw Unsupported("this backend does not explain its plans");
}

}  // namespace lockstep
