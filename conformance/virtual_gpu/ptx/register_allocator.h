#pragma once

#include <span>

#include "conformance/virtual_gpu/ptx/program.h"

namespace lockstep::ptx {

// Gives the numbered registers of the Program's last function their places in a bank. Compilers
// use a new register for every value; letting short-lived ones share keeps a warp in cache.
void allocate_registers(Program& program, Function& function, std::span<const Storage> registers);

}  // namespace lockstep::ptx
