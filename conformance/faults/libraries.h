#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "conformance/faults/setup.h"

namespace lockstep::faults {

// In ../lib/lockstep from the running program.
const std::filesystem::path& fault_layer_library();

// Where the system's libcuda.so.1 lies, if there is one.
std::optional<std::string> real_driver_library();

// Throws std::exception for a GPU that is absent or below the SM asked of it, and for an unknown
// fault or defect.
Setup setup_for(const Device& device, const Injection& injection);

}  // namespace lockstep::faults
