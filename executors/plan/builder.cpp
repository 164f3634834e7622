#include "executors/plan/builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <unordered_map>

#include "executors/plan/simplify.h"
#include "program/errors.h"

namespace lockstep::plan {
namespace {

using Kind = PrimitiveKind;

// Breaking one of these is a fault of the lowering, never of the user's program.
void expect(bool holds, const char* what) {
  if (!holds) throw std::logic_error(fmt::format("internal error in lowering: {}", what));
}

bool is_small_constant(const Primitive& value) {
  return value.kind == Kind::Constant && value.constant.size() <= 1;
}

std::size_t hash_of(const Primitive& value) {
  std::size_t hash = static_cast<std::size_t>(value.kind) * 64 + static_cast<std::size_t>(value.op);
  const auto mix = [&](std::int64_t word) {
    hash = (hash ^ static_cast<std::size_t>(word)) * 0x9E3779B97F4A7C15ULL + (hash >> 29);
  };
  for (const ValueId operand : value.operands) mix(operand);
  for (const std::int64_t size : value.shape) mix(size);
  mix(value.access.offset);
  mix(value.scope);
  mix(value.group);
  for (std::size_t i = 0; is_small_constant(value) && i < value.constant.byte_size(); ++i) {
    mix(static_cast<std::int64_t>(value.constant.bytes()[i]));
  }
  return hash;
}

bool same_value(const Primitive& a, const Primitive& b) {
  return a.kind == b.kind && a.dtype == b.dtype && a.op == b.op && a.index == b.index &&
         a.scope == b.scope && a.group == b.group && a.operands == b.operands &&
         a.shape == b.shape && a.access == b.access && a.before == b.before &&
         (a.kind != Kind::Constant || identical(a.constant, b.constant));
}

bool is_pure(const Primitive& value) {
  return is_small_constant(value) || (value.kind >= Kind::Iota && value.kind <= Kind::Compact);
}

DType accumulator_type(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

Tensor identity_of(ScalarOp op, DType dtype) {
  Tensor identity = Tensor::zeros(dtype, {});
  const bool lowest = op == ScalarOp::Max;
  if (op == ScalarOp::Add || op == ScalarOp::Mul) {
    identity.set_int64(0, op == ScalarOp::Mul ? 1 : 0);
  } else if (is_float(dtype)) {
    identity.set_double(0, (lowest ? -1 : 1) * std::numeric_limits<double>::infinity());
  } else if (is_signed_integer(dtype)) {
    const auto largest = static_cast<std::int64_t>(~std::uint64_t{0} >> (65 - 8 * size_of(dtype)));
    identity.set_int64(0, lowest ? -largest - 1 : largest);
  } else if (!lowest) {
    std::fill_n(identity.bytes(), identity.byte_size(),
                dtype == DType::Bool ? std::byte{1} : std::byte{0xFF});
  }
  return identity;
}

Shape with_matrix(Shape batch, std::int64_t rows, std::int64_t columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

void expect_same_types(const Values& left, const Values& right, const char* what) {
  expect(left.size() == right.size(), "control flow gives another number of values");
  for (std::size_t i = 0; i < left.size(); ++i) {
    expect(left[i].dtype() == right[i].dtype(), "control flow changes an element type");
    if (left[i].shape() != right[i].shape()) {
      throw InputError(fmt::format("{} {} and {}", what, format_shape(left[i].shape()),
                                   format_shape(right[i].shape())));
    }
  }
}

}  // namespace

struct Builder::State {
  struct Nesting {
    ScopeId scope = 0;
    // Nothing leaves a branch: work that is hoisted from a loop is never wasted twice, but a
    // branch exists to skip work.
    ScopeId innermost_branch = 0;
  };

  template <typename Build>
  Values inside(Nesting inner, const Build& build) {
    struct Restore {
      Nesting& nesting;
      Nesting outer;
      ~Restore() { nesting = outer; }
    } restore{nesting, nesting};
    nesting = inner;
    return build();
  }

  ValueSource* source = nullptr;
  std::unordered_multimap<std::size_t, ValueId> by_hash;
  std::unordered_multimap<const std::byte*, ValueId> by_storage;
  Nesting nesting;
  ScopeId next_scope = 1;
  std::int32_t inputs = 0;
  std::int32_t group = 0;
  std::string_view origin;
};

Builder::Builder(ValueSource* source) : state_(std::make_unique<State>()) {
  state_->source = source;
}

Builder::~Builder() = default;

void Builder::begin_operator(std::string_view origin, std::int32_t group) {
  state_->origin = origin;
  state_->group = group;
}

bool Builder::inside_control_flow() const { return state_->nesting.scope != 0; }

Value Builder::add(Primitive primitive) {
  const bool pure = is_pure(primitive);
  if (pure && primitive.kind != Kind::Constant && element_count(primitive.shape) == 0) {
    return constant(Tensor::zeros(primitive.dtype, primitive.shape));
  }
  primitive.origin = state_->origin;
  if (primitive.kind >= Kind::Map && primitive.kind != Kind::View) primitive.group = state_->group;
  primitive.is_constant = pure || primitive.kind == Kind::Constant;
  for (const ValueId operand : primitive.operands) {
    primitive.is_constant = primitive.is_constant && graph_[operand].is_constant;
    primitive.scope = std::max(primitive.scope, graph_[operand].scope);
  }
  if (primitive.kind >= Kind::Carried) {
    primitive.scope = state_->nesting.scope;
  } else if (pure && !primitive.is_constant && primitive.kind != Kind::View) {
    primitive.scope = std::max(primitive.scope, state_->nesting.innermost_branch);
  }
  if (pure) {
    const std::size_t hash = hash_of(primitive);
    for (auto [it, end] = state_->by_hash.equal_range(hash); it != end; ++it) {
      if (same_value(graph_[it->second], primitive)) return {this, it->second};
    }
    state_->by_hash.emplace(hash, graph_.size());
  }
  graph_.values.push_back(std::move(primitive));
  return {this, graph_.size() - 1};
}

Value Builder::filled(DType dtype, const Shape& shape, double value) {
  return broadcast(scalar(dtype, value), shape);
}

Value Builder::input(DType dtype, Shape shape) {
  const std::int32_t index = state_->inputs++;
  if (element_count(shape) == 0) return constant(Tensor::zeros(dtype, shape));
  return add({.kind = Kind::Input, .dtype = dtype, .shape = std::move(shape), .index = index});
}

Value Builder::constant(Tensor tensor) {
  if (tensor.size() > 1) {
    for (auto [it, end] = state_->by_storage.equal_range(tensor.bytes()); it != end; ++it) {
      const Primitive& seen = graph_[it->second];
      if (seen.dtype == tensor.dtype() && seen.shape == tensor.shape()) return {this, it->second};
    }
    state_->by_storage.emplace(tensor.bytes(), graph_.size());
  }
  return add(constant_primitive(std::move(tensor)));
}

Value Builder::scalar(DType dtype, double value) {
  return constant(Tensor::from_doubles(dtype, {}, {&value, 1}));
}

Value Builder::integer(DType dtype, std::int64_t value) {
  return constant(Tensor::from_integers(dtype, {}, {&value, 1}));
}

Value Builder::iota(std::int64_t count) {
  if (count == 1) return reshape(integer(DType::I64, 0), {1});
  return add({.kind = Kind::Iota, .dtype = DType::I64, .shape = {count}});
}

Value Builder::map(ScalarOp op, Values operands) {
  expect(op > ScalarOp::Bitcast && std::ssize(operands) == arity(op), "a map's operand count");
  const DType dtype = operands.back().dtype();
  expect(op == ScalarOp::Select ? operands[0].dtype() == DType::Bool && operands[1].dtype() == dtype
                                : operands[0].dtype() == dtype,
         "a map's operands differ in type");
  Shape shape = operands[0].shape();
  for (const Value& operand : operands) {
    if (operand.shape() != shape) shape = broadcast_shapes(shape, operand.shape());
  }
  std::vector<ValueId> ids;
  for (const Value& operand : operands) ids.push_back(broadcast(operand, shape).id());
  if (const auto same = simplify_map(graph_, op, ids)) return {this, *same};
  if (const auto index = simplify_to_index(graph_, op, ids, shape)) {
    return view(iota(range_of(*index, shape).highest + 1), shape, *index);
  }
  if (op == ScalarOp::Pow) {
    const Tensor* exponent = uniform_constant(graph_, ids[1]);
    if (exponent != nullptr && exponent->as_double(0) == 2) {
      op = ScalarOp::Mul;
      ids[1] = ids[0];
    }
  }
  return add({.kind = Kind::Map,
              .dtype = is_comparison(op) ? DType::Bool : dtype,
              .shape = std::move(shape),
              .operands = std::move(ids),
              .op = op});
}

Value Builder::cast(Value value, DType dtype) {
  if (value.dtype() == dtype) return value;
  return add({Kind::Map, dtype, value.shape(), {value.id()}, ScalarOp::Cast});
}

Value Builder::bitcast(Value value, DType dtype) {
  if (value.dtype() == dtype) return value;
  expect(size_of(dtype) == size_of(value.dtype()), "a bitcast changes the width");
  return add({Kind::Map, dtype, value.shape(), {value.id()}, ScalarOp::Bitcast});
}

Value Builder::view(Value value, Shape shape, Access access) {
  expect(access.strides.size() == shape.size(), "a view needs one stride for each axis");
  if (element_count(shape) == 0) return constant(Tensor::zeros(value.dtype(), shape));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) access.strides[axis] = 0;
  }
  const Interval range = range_of(access, shape);
  expect(range.lowest >= 0 && range.highest < value.size(), "a view is out of range");

  ValueId base = value.id();
  while (graph_[base].kind == Kind::View) {
    auto composed = compose(shape, access, graph_[base].shape, graph_[base].access);
    if (!composed) break;
    access = std::move(*composed);
    base = graph_[base].operands[0];
  }
  if (shape == graph_[base].shape && access == row_major(shape)) return {this, base};
  return add({.kind = Kind::View,
              .dtype = value.dtype(),
              .shape = std::move(shape),
              .operands = {base},
              .access = std::move(access)});
}

Value Builder::reshape(Value value, Shape shape) {
  if (shape == value.shape()) return value;
  if (element_count(shape) != value.size()) {
    throw InputError(
        fmt::format("cannot reshape {} to {}", format_shape(value.shape()), format_shape(shape)));
  }
  Access access = row_major(shape);
  return view(value, std::move(shape), std::move(access));
}

Value Builder::broadcast(Value value, const Shape& shape) {
  if (shape == value.shape()) return value;
  if (broadcast_shapes(value.shape(), shape) != shape) {
    throw InputError(
        fmt::format("cannot broadcast {} to {}", format_shape(value.shape()), format_shape(shape)));
  }
  Access access = row_major(value.shape());
  access.strides.insert(access.strides.begin(), shape.size() - value.rank(), 0);
  return view(value, shape, std::move(access));
}

Value Builder::pad(Value value, const Shape& before, const Shape& after, Value fill) {
  expect(before.size() == value.rank() && after.size() == value.rank(), "a pad's rank");
  expect(fill.dtype() == value.dtype(), "a pad's fill differs in type");
  Shape shape = value.shape();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    expect(before[axis] >= 0 && after[axis] >= 0, "a pad is negative");
    if (__builtin_add_overflow(shape[axis], before[axis], &shape[axis]) ||
        __builtin_add_overflow(shape[axis], after[axis], &shape[axis])) {
      throw InputError("the padded size overflows");
    }
  }
  if (shape == value.shape()) return value;
  fill = broadcast(fill, shape);
  if (value.size() == 0) return fill;
  return add({.kind = Kind::Pad,
              .dtype = value.dtype(),
              .shape = std::move(shape),
              .operands = {value.id(), fill.id()},
              .before = before});
}

Value Builder::take(Value data, Value positions) {
  expect(positions.dtype() == DType::I64, "positions are i64");
  if (data.size() == 0) return filled(data.dtype(), positions.shape(), 0);
  if (data.size() == 1) return broadcast(reshape(data, {}), positions.shape());
  return add({Kind::Take, data.dtype(), positions.shape(), {data.id(), positions.id()}});
}

Value Builder::reduce(ScalarOp op, Value value, std::size_t axes) {
  expect(axes <= value.rank(), "a reduction has too many axes");
  const Shape shape(value.shape().begin(), value.shape().end() - static_cast<std::ptrdiff_t>(axes));
  const DType dtype = accumulator_type(value.dtype());
  if (value.size() == 0) return broadcast(constant(identity_of(op, dtype)), shape);
  value = cast(value, dtype);
  if (value.size() == element_count(shape)) return reshape(value, shape);
  return add({Kind::Reduce, dtype, shape, {value.id()}, op, static_cast<std::int32_t>(axes)});
}

Value Builder::scan(ScalarOp op, Value value, std::size_t axis) {
  expect(axis < value.rank(), "a scan's axis");
  value = cast(value, accumulator_type(value.dtype()));
  return add({Kind::Scan,
              value.dtype(),
              value.shape(),
              {value.id()},
              op,
              static_cast<std::int32_t>(axis)});
}

Value Builder::scatter(Value data, Value positions, Value updates,
                       std::optional<ScalarOp> combine) {
  if (updates.size() == 0) return data;
  expect(positions.dtype() == DType::I64 && updates.size() % positions.size() == 0 &&
             updates.dtype() == data.dtype(),
         "a scatter's operands");
  if (updates.size() / positions.size() > data.size()) return data;
  return add({Kind::Scatter,
              data.dtype(),
              data.shape(),
              {data.id(), positions.id(), updates.id()},
              combine.value_or(ScalarOp::Select)});
}

Value Builder::matmul(Value left, Value right) {
  expect(left.rank() >= 2 && right.rank() >= 2 && left.dtype() == right.dtype(),
         "a product's operands");
  const std::int64_t m = left.shape().end()[-2];
  const std::int64_t k = left.shape().back();
  const std::int64_t n = right.shape().back();
  if (right.shape().end()[-2] != k) {
    throw InputError(fmt::format("cannot multiply {} by {}: the inner sizes differ",
                                 format_shape(left.shape()), format_shape(right.shape())));
  }
  const Shape batch = broadcast_shapes({left.shape().begin(), left.shape().end() - 2},
                                       {right.shape().begin(), right.shape().end() - 2});
  const DType dtype = accumulator_type(left.dtype());
  if (k == 0) return filled(dtype, with_matrix(batch, m, n), 0);
  left = broadcast(left, with_matrix(batch, m, k));
  right = broadcast(right, with_matrix(batch, k, n));
  return add({Kind::MatMul, dtype, with_matrix(batch, m, n), {left.id(), right.id()}});
}

Value Builder::argsort(Value value, bool descending) {
  expect(value.rank() > 0, "a sort needs an axis");
  return add({.kind = Kind::Sort,
              .dtype = DType::I64,
              .shape = value.shape(),
              .operands = {value.id()},
              .index = descending ? 1 : 0});
}

Value Builder::compact(Value mask, std::int64_t count) {
  expect(mask.dtype() == DType::Bool, "a mask is bool");
  return add({Kind::Compact, DType::I64, {count}, {mask.id()}});
}

Values Builder::loop(const Values& initial, const std::function<Values(const Values&)>& body) {
  expect(!initial.empty() && initial[0].dtype() == DType::Bool && initial[0].size() == 1,
         "a loop's condition");
  const ScopeId scope = state_->next_scope++;
  const std::string_view origin = state_->origin;
  Values carried;
  const Values next = state_->inside({scope, state_->nesting.innermost_branch}, [&] {
    for (const Value& value : initial) {
      carried.push_back(value.size() == 0 ? value
                                          : add({.kind = Kind::Carried,
                                                 .dtype = value.dtype(),
                                                 .shape = value.shape(),
                                                 .operands = {value.id()}}));
    }
    return body(carried);
  });
  expect_same_types(carried, next, "a carried value takes the shapes");
  state_->origin = origin;
  return results_of({.kind = Kind::Loop, .index = scope}, carried, next);
}

Values Builder::branch(Value condition, const std::function<Values()>& if_true,
                       const std::function<Values()>& if_false) {
  expect(condition.dtype() == DType::Bool && condition.size() == 1, "a branch's condition");
  const ScopeId scope = state_->next_scope;
  state_->next_scope += 2;
  const std::string_view origin = state_->origin;
  const Values first = state_->inside({scope, scope}, if_true);
  const Values second = state_->inside({scope + 1, scope + 1}, if_false);
  expect_same_types(first, second, "the branches give the shapes");
  state_->origin = origin;
  return results_of({.kind = Kind::Branch, .operands = {condition.id()}, .index = scope}, first,
                    second);
}

Values Builder::results_of(Primitive control, const Values& first, const Values& second) {
  for (const Values* values : {&first, &second}) {
    for (const Value& value : *values) {
      if (value.size() > 0) control.operands.push_back(value.id());
    }
  }
  const ValueId id = add(std::move(control)).id();
  Values results;
  std::int32_t index = 0;
  for (const Value& value : first) {
    results.push_back(value.size() == 0 ? value
                                        : add({.kind = Kind::Result,
                                               .dtype = value.dtype(),
                                               .shape = value.shape(),
                                               .operands = {id},
                                               .index = index++}));
  }
  return results;
}

Tensor Builder::known(Value value) {
  const Primitive& base = graph_[without_reshapes(graph_, value.id())];
  if (base.kind == Kind::Constant) return base.constant.reshaped(value.shape());
  expect(state_->source != nullptr, "nothing supplies values");
  return state_->source->known(value);
}

std::int64_t Builder::measured(Value count, std::int64_t at_most) {
  if (graph_[count.id()].is_constant) return known(count).as_int64(0);
  expect(state_->source != nullptr, "nothing supplies values");
  return state_->source->measured(count, at_most);
}

}  // namespace lockstep::plan
