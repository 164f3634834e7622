#pragma once

#include <cstdint>

#include "reference/operator.h"

namespace lockstep::reference {

enum class Library : std::uint8_t {
  Acos,
  Acosh,
  Asin,
  Asinh,
  Atan,
  Atanh,
  Cos,
  Cosh,
  Erf,
  Erfc,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Sinh,
  Tan,
  Tanh,
};

// The C library's function of each element of a float value.
Value of_each(const Call& call, Library function, const Value& x);

}  // namespace lockstep::reference
