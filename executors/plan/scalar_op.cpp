#include "executors/plan/scalar_op.h"

#include <array>

namespace lockstep::plan {

std::string_view name_of(ScalarOp op) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"cast",  "bitcast",    "neg",   "abs",  "not",   "floor",      "ceil",        "round",
       "sqrt",  "exp",        "expm1", "log",  "log1p", "sin",        "cos",         "tan",
       "asin",  "acos",       "atan",  "sinh", "cosh",  "tanh",       "asinh",       "acosh",
       "atanh", "erf",        "add",   "sub",  "mul",   "div",        "rem",         "pow",
       "max",   "min",        "and",   "or",   "xor",   "shift_left", "shift_right", "equal",
       "less",  "less_equal", "select"});
  static_assert(kNames.size() == static_cast<std::size_t>(ScalarOp::Select) + 1);
  return kNames[static_cast<std::size_t>(op)];
}

}  // namespace lockstep::plan
