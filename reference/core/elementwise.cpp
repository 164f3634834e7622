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

Truncation::Truncation(DType type)
    : lowest_(static_cast<double>(lowest_of(type))),
      past_highest_(2 *
                    static_cast<double>((static_cast<std::uint64_t>(highest_of(type)) >> 1) + 1)) {}

std::optional<std::int64_t> truncate_to(DType type, double value) {
  const Truncation truncation(type);
  return truncation.fits(value) ? std::optional(truncation(value)) : std::nullopt;
}

}  // namespace lockstep::reference
