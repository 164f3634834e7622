#pragma once

#include <memory>

#include "executors/plan/engine.h"

namespace lockstep::cpu {

std::shared_ptr<const plan::Engine> make_engine();

}  // namespace lockstep::cpu
