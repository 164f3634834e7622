#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "executors/plan/primitive.h"

namespace lockstep::plan {

class Builder;

// A handle on a primitive's result. The default one stands for a skipped operand.
class Value {
 public:
  Value() = default;
  Value(Builder* builder, ValueId id) : builder_(builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  ValueId id() const { return id_; }
  DType dtype() const;
  const Shape& shape() const;
  std::size_t rank() const { return shape().size(); }
  std::int64_t size() const { return element_count(shape()); }

 private:
  Builder* builder_ = nullptr;
  ValueId id_ = -1;
};

using Values = std::vector<Value>;

// Supplies values that lowering needs in order to know a shape. It may throw to end the stage, and
// the node is then lowered again, with the answer at hand.
class ValueSource {
 public:
  virtual ~ValueSource() = default;
  virtual Tensor known(Value value) = 0;
  virtual std::int64_t measured(Value count, std::int64_t at_most) = 0;
};

// Makes primitives. Empty tensors need no care: an empty result is a constant, and reducing or
// multiplying over nothing gives the identity. Equal primitives are made once, and each is placed
// outside every loop that it does not depend on. Shapes that do not fit throw InputError.
class Builder {
 public:
  explicit Builder(ValueSource* source = nullptr);
  ~Builder();

  Value input(DType dtype, Shape shape);
  Value constant(Tensor tensor);
  // Of shape [].
  Value scalar(DType dtype, double value);
  Value integer(DType dtype, std::int64_t value);
  // i64[count]: 0, 1, 2, ...
  Value iota(std::int64_t count);

  // Operands broadcast against each other.
  Value map(ScalarOp op, Values operands);
  Value cast(Value value, DType dtype);
  Value bitcast(Value value, DType dtype);

  // result[point] = the element at row-major position access(point), which must be in range.
  // Costs nothing. It is reshape, transpose, slice, broadcast and sliding window in one.
  Value view(Value value, Shape shape, Access access);
  Value reshape(Value value, Shape shape);
  Value broadcast(Value value, const Shape& shape);
  // Sizes are not negative. `fill` broadcasts to the result, so nested pads concatenate.
  Value pad(Value value, const Shape& before, const Shape& after, Value fill);
  // result[point] = the element at row-major position positions[point] (i64), clamped into range.
  Value take(Value data, Value positions);

  // Add, Mul, Max or Min over the last `axes` axes, which it removes. f16 and bf16 accumulate in
  // f32 and give f32.
  Value reduce(ScalarOp op, Value value, std::size_t axes);
  // The inclusive running Add or Mul along an axis. f16 and bf16 give f32.
  Value scan(ScalarOp op, Value value, std::size_t axis);
  // A copy of `data` with `updates` put in, or combined with what is there by Add, Mul, Max or Min.
  // Each row-major position (i64) starts an equal run of the updates, which is skipped unless all
  // of it is in range. Where replacements collide, any one may win.
  Value scatter(Value data, Value positions, Value updates, std::optional<ScalarOp> combine = {});
  // [..., m, k] by [..., k, n], with batch axes that broadcast. f16 and bf16 give f32. Integers
  // have 32 or 64 bits.
  Value matmul(Value left, Value right);
  // The i64 indices that sort the last axis, stably either way. NaN counts as the largest.
  Value argsort(Value value, bool descending);
  // i64[count]: the row-major positions of the true elements, of which there are `count`.
  Value compact(Value mask, std::int64_t count);

  // while (carried[0]) carried = body(carried); where carried[0] is one bool. Gives the last
  // values. The body keeps every type and shape.
  Values loop(const Values& initial, const std::function<Values(const Values&)>& body);
  // Both sides give the same types and shapes.
  Values branch(Value condition, const std::function<Values()>& if_true,
                const std::function<Values()>& if_false);

  // The elements of a value that acts as a shape, such as Reshape's second operand. The plan is
  // specialised on them, so never ask for data.
  Tensor known(Value value);
  // An i64 size that is computed from data, such as NonZero's count. The stage ends here, and
  // the next one allocates the output.
  std::int64_t measured(Value count, std::int64_t at_most);

  // For whoever drives lowering.
  void begin_operator(std::string_view origin, std::int32_t group);
  bool inside_control_flow() const;
  PrimitiveGraph& graph() { return graph_; }

 private:
  struct State;

  Value add(Primitive primitive);
  Value filled(DType dtype, const Shape& shape, double value);
  Values results_of(Primitive control, const Values& first, const Values& second);

  PrimitiveGraph graph_;
  std::unique_ptr<State> state_;
};

inline DType Value::dtype() const { return builder_->graph()[id_].dtype; }
inline const Shape& Value::shape() const { return builder_->graph()[id_].shape; }

}  // namespace lockstep::plan
