#pragma once

#include <cstdint>

namespace lockstep {

// For files and the reference. Executors have their own conversions.
double f16_to_double(std::uint16_t bits);
double bf16_to_double(std::uint16_t bits);
// One rounding, to nearest even.
std::uint16_t double_to_f16(double value);
std::uint16_t double_to_bf16(double value);

}  // namespace lockstep
