#include "executors/plan/simplify.h"

#include <cmath>

namespace lockstep::plan {
namespace {

// Whether op(x, constant) is x.
bool is_right_identity(ScalarOp op, const Tensor& constant) {
  const double value = constant.as_double(0);
  const bool is_bool = constant.dtype() == DType::Bool;
  switch (op) {
    case ScalarOp::Add:  // -0 + 0 is +0, so only -0 leaves every float alone
      return value == 0 && (!is_float(constant.dtype()) || std::signbit(value));
    case ScalarOp::Sub:
      return value == 0 && !std::signbit(value);
    case ScalarOp::Mul:
    case ScalarOp::Div:
    case ScalarOp::Pow:
      return value == 1;
    case ScalarOp::And:
      return is_bool && value == 1;
    case ScalarOp::Or:
    case ScalarOp::Xor:
      return value == 0;
    default:
      return false;
  }
}

bool commutes(ScalarOp op) {
  return op == ScalarOp::Add || op == ScalarOp::Mul || op == ScalarOp::And || op == ScalarOp::Or ||
         op == ScalarOp::Xor;
}

// Keeps products of two such values far from overflow.
constexpr std::int64_t kLargestIndex = std::int64_t{1} << 31;

std::optional<Access> as_index(const PrimitiveGraph& graph, ValueId id) {
  const Primitive& value = graph[id];
  std::optional<Access> access;
  if (is_index(graph, id)) {
    access = value.kind == PrimitiveKind::Iota ? row_major(value.shape) : value.access;
  } else if (const Tensor* constant = uniform_constant(graph, id)) {
    access = {constant->as_int64(0), Shape(value.shape.size(), 0)};
  }
  if (!access) return access;
  const Interval range = range_of(*access, value.shape);
  return range.lowest > -kLargestIndex && range.highest < kLargestIndex ? access : std::nullopt;
}

}  // namespace

bool is_index(const PrimitiveGraph& graph, ValueId id) {
  if (graph[id].kind == PrimitiveKind::View) id = graph[id].operands[0];
  return graph[id].kind == PrimitiveKind::Iota;
}

std::optional<Access> simplify_to_index(const PrimitiveGraph& graph, ScalarOp op,
                                        const std::vector<ValueId>& operands, const Shape& shape) {
  if (op < ScalarOp::Add || op > ScalarOp::Mul || graph[operands[0]].dtype != DType::I64)
    return std::nullopt;
  std::optional<Access> left = as_index(graph, operands[0]);
  const std::optional<Access> right = as_index(graph, operands[1]);
  if (!left || !right) return std::nullopt;
  const std::int64_t sign = op == ScalarOp::Sub ? -1 : 1;
  if (op == ScalarOp::Mul && !uniform_constant(graph, operands[0]) &&
      !uniform_constant(graph, operands[1])) {
    return std::nullopt;
  }
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t& stride = left->strides[axis];
    stride = op == ScalarOp::Mul ? stride * right->offset + right->strides[axis] * left->offset
                                 : stride + sign * right->strides[axis];
  }
  left->offset =
      op == ScalarOp::Mul ? left->offset * right->offset : left->offset + sign * right->offset;
  const Interval range = range_of(*left, shape);
  return range.lowest >= 0 && range.lowest < range.highest ? left : std::nullopt;
}

Primitive constant_primitive(Tensor tensor) {
  Primitive value{.kind = PrimitiveKind::Constant,
                  .dtype = tensor.dtype(),
                  .shape = tensor.shape(),
                  .is_constant = true};
  value.constant = std::move(tensor);
  return value;
}

const Tensor* uniform_constant(const PrimitiveGraph& graph, ValueId id) {
  while (graph[id].kind == PrimitiveKind::View) id = graph[id].operands[0];
  const Primitive& value = graph[id];
  return value.kind == PrimitiveKind::Constant && value.constant.size() == 1 ? &value.constant
                                                                             : nullptr;
}

bool is_reshape(const PrimitiveGraph& graph, const Primitive& view) {
  return view.kind == PrimitiveKind::View &&
         element_count(view.shape) == element_count(graph[view.operands[0]].shape) &&
         view.access == row_major(view.shape);
}

ValueId without_reshapes(const PrimitiveGraph& graph, ValueId id) {
  while (is_reshape(graph, graph[id])) id = graph[id].operands[0];
  return id;
}

std::optional<ValueId> simplify_map(const PrimitiveGraph& graph, ScalarOp op,
                                    const std::vector<ValueId>& operands) {
  if (op == ScalarOp::Neg || op == ScalarOp::Not) {
    const Primitive& inner = graph[operands[0]];
    if (inner.kind == PrimitiveKind::Map && inner.op == op) return inner.operands[0];
  } else if (op == ScalarOp::Select) {
    if (operands[1] == operands[2]) return operands[1];
    if (const Tensor* condition = uniform_constant(graph, operands[0])) {
      return operands[condition->as_int64(0) != 0 ? 1 : 2];
    }
  } else if (arity(op) == 2) {
    const Tensor* right = uniform_constant(graph, operands[1]);
    if (right != nullptr && is_right_identity(op, *right)) return operands[0];
    const Tensor* left = commutes(op) ? uniform_constant(graph, operands[0]) : nullptr;
    if (left != nullptr && is_right_identity(op, *left)) return operands[1];
  }
  return std::nullopt;
}

}  // namespace lockstep::plan
