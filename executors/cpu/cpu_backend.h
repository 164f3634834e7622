#pragma once

#include <memory>

#include "executors/backend.h"

namespace lockstep {

std::unique_ptr<Backend> make_cpu_backend();

}  // namespace lockstep
