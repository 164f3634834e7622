#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep::plan {

// Every operation is total: none traps, whatever its operands. Integers wrap. f16 and bf16 are
// computed in f32, and need be rounded only by a Cast or a store.
enum class ScalarOp : std::uint8_t {
  // One operand, of another type than the result.
  Cast,     // rounds once, to nearest even; truncates to integers; nonzero and NaN are true
  Bitcast,  // same width
  // One operand, of any numeric type.
  Neg,
  Abs,
  Not,  // logical for bool, bitwise for integers
  // One float operand.
  Floor,
  Ceil,
  Round,  // halves to even
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  // Two operands of the result's type.
  Add,
  Sub,
  Mul,
  Div,  // integers truncate, and x / 0 is 0
  Rem,  // has the dividend's sign, as fmod; for integers x % 0 is 0
  Pow,  // exact for integers, where a negative exponent gives 0 unless the base is 1 or -1
  Max,  // NaN wins; `or` for bool
  Min,
  And,  // bool or integers
  Or,
  Xor,
  ShiftLeft,  // unsigned; a shift by the width or more gives 0
  ShiftRight,
  // Two operands of one type, and a bool result.
  Equal,
  Less,
  LessEqual,
  // A bool, then two operands of the result's type.
  Select,
};

constexpr int arity(ScalarOp op) {
  return op == ScalarOp::Select ? 3 : op >= ScalarOp::Add ? 2 : 1;
}
constexpr bool is_comparison(ScalarOp op) {
  return op >= ScalarOp::Equal && op <= ScalarOp::LessEqual;
}
// Costs tens of instructions, so it is worth storing and not computing again.
constexpr bool is_expensive(ScalarOp op) {
  return (op >= ScalarOp::Exp && op <= ScalarOp::Erf) || op == ScalarOp::Pow || op == ScalarOp::Rem;
}

// "add", "log1p", "less_equal"
std::string_view name_of(ScalarOp op);

}  // namespace lockstep::plan
