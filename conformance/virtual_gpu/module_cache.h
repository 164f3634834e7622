#pragma once

#include <memory>
#include <span>
#include <string>

#include "conformance/virtual_gpu/ptx/module.h"

namespace lockstep::virtual_gpu {

// Decodes and links PTX, or finds the result of doing so before, in this or an earlier session.
// Throws ptx::ParseError. Guarded by the driver's lock.
std::shared_ptr<const ptx::Module> decode_module(std::span<const std::string> texts, int sm);

}  // namespace lockstep::virtual_gpu
