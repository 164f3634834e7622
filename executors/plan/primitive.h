#pragma once

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "executors/plan/access.h"
#include "executors/plan/scalar_op.h"
#include "program/tensor.h"

namespace lockstep::plan {

using ValueId = std::int32_t;
using ScopeId = std::int32_t;

// Builder says what each computes.
enum class PrimitiveKind : std::uint8_t {
  Input,
  Constant,
  Iota,
  Map,
  View,
  Pad,
  Take,
  Reduce,
  Scan,
  Scatter,
  MatMul,
  Sort,
  Compact,
  Carried,  // a loop's value at the start of a trip; its operand is the initial value
  Loop,     // operands: each Carried, then each next value
  Branch,   // operands: the condition, each value if true, then each value if false
  Result,   // operand: a Loop or a Branch, which its results directly follow
};

// One value in SSA form, with a fixed shape. Operands come before their users.
struct Primitive {
  PrimitiveKind kind = PrimitiveKind::Input;
  DType dtype = DType::F32;
  Shape shape;
  std::vector<ValueId> operands;
  ScalarOp op = ScalarOp::Add;  // Map, Reduce, Scan; for Scatter, Select means "replace"
  // Input, Result: which one. Reduce: how many trailing axes. Scan: the axis. Sort: 1 descends.
  // Loop: the body's scope. Branch: the scope if true; the next one is the scope if false.
  std::int32_t index = 0;
  Access access;  // View
  Shape before;   // Pad
  Tensor constant;

  // The loop body or branch that computes it. Scope 0 is the top level.
  ScopeId scope = 0;
  // Primitives of one nonzero group are a stock kernel: fused with each other and nothing else.
  std::int32_t group = 0;
  // The operator that it came from.
  std::string_view origin;
  // Follows from constants alone.
  bool is_constant = false;
};

struct PrimitiveGraph {
  std::deque<Primitive> values;
  std::vector<ValueId> outputs;

  const Primitive& operator[](ValueId id) const { return values[static_cast<std::size_t>(id)]; }
  Primitive& operator[](ValueId id) { return values[static_cast<std::size_t>(id)]; }
  ValueId size() const { return static_cast<ValueId>(values.size()); }
};

}  // namespace lockstep::plan
