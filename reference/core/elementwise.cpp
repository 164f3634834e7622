#include "reference/core/elementwise.h"

namespace lockstep::reference {

Value aligned_at(const Value& operand, std::size_t axis, std::size_t rank) {
  Shape shape = operand.shape();
  shape.resize(std::max(shape.size(), rank - axis), 1);
  return operand.reshaped(shape);
}

std::pair<Value, Value> broadcast_operands(const Call& call) {
  const Value& a = call.input(0);
  const Value& b = call.input(1);
  if (a.shape() == b.shape()) return {a, b};
  // Before opset 7, `axis` says where the second operand's axes start among the first's.
  if (call.node.version < 7 && call.node.has("axis")) {
    const std::size_t axis = normalize_axis(call.node.integer("axis"), a.rank());
    return {a, broadcast_to(aligned_at(b, axis, a.rank()), a.shape())};
  }
  const Shape shape = broadcast_shapes(a.shape(), b.shape());
  return {broadcast_to(a, shape), broadcast_to(b, shape)};
}

Inexact unwritten(const Call& call, const Shape& shape) {
  Inexact result{Value::uninitialized(call.output_type(), shape)};
  result.error.resize(call.arithmetic().wants_error ? result.value.size() : 0);
  return result;
}

std::optional<std::int64_t> truncate_to(DType type, double value) {
  const double whole = std::trunc(value);
  const auto highest = static_cast<std::uint64_t>(highest_of(type));
  const double past_highest = 2 * static_cast<double>((highest >> 1) + 1);
  if (!(whole >= static_cast<double>(lowest_of(type)) && whole < past_highest)) return std::nullopt;
  if (whole < 0) return static_cast<std::int64_t>(whole);
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(whole));
}

// Multiplying by a rounded reciprocal is a correct division too.
double division_error(const Arithmetic& arithmetic, double a, double b, double quotient) {
  const DType working = arithmetic.working_type();
  const bool is_exact = holds(arithmetic.type, quotient) && std::fma(quotient, b, -a) == 0 &&
                        round_to(working, a * round_to(working, 1 / b)) == quotient;
  return is_exact ? 0 : 3 * arithmetic.working_unit() * std::abs(quotient);
}

}  // namespace lockstep::reference
