#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "conformance/virtual_gpu/ptx/program.h"

namespace lockstep::ptx {

// Decodes the texts into one Program, whose kernels are yet to be linked. Throws ParseError.
std::unique_ptr<Program> parse_texts(std::span<const std::string_view> texts, const Target& target);

}  // namespace lockstep::ptx
