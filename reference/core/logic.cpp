#include <cmath>
#include <functional>

#include "reference/core/elementwise.h"
#include "reference/core/families.h"

namespace lockstep::reference {
namespace {

template <typename Predicate>
void compare(Call& call) {
  const std::pair operands = broadcast_operands(call);
  with_element_type(operands.first.dtype(), [&]<typename T>(T) {
    call.output(map<T>(call, operands.first, operands.second,
                       [](T a, T b) -> std::int64_t { return Predicate{}(a, b); }));
  });
}

// Noise seldom lands two numbers on each other, so inexact ones a few roundings apart may be equal.
void equal(Call& call) {
  const DType type = call.input(0).dtype();
  if (!is_float(type)) return compare<std::equal_to<>>(call);
  const double nearness = 32 * call.arithmetic(type).working_unit() + 2 * half_unit(type);
  const auto [left, right] = broadcast_operands(call);
  call.output(map<double>(call, left, right, [&](double a, double b) -> std::int64_t {
    const bool is_near = std::abs(a - b) < nearness * std::abs(a);
    return a == b || (is_near && !(holds(type, a) && holds(type, b)) && call.alternative());
  }));
}

// Booleans are 0 or 1, so this serves them too.
template <typename Function>
void bitwise(Call& call) {
  const auto [a, b] = broadcast_operands(call);
  call.output(map<std::int64_t>(call, a, b, Function{}));
}

void logical_not(Call& call) {
  call.output(map<std::int64_t>(call, call.input(0), [](std::int64_t x) { return x ^ 1; }));
}

void bitwise_not(Call& call) {
  call.output(map<std::int64_t>(call, call.input(0), std::bit_not{}));
}

// A shift by the type's width or more is undefined: processors disagree on it.
void bit_shift(Call& call) {
  const auto [x, amounts] = broadcast_operands(call);
  const std::string direction = call.node.text("direction");
  const bool is_left = direction == "LEFT";
  require(is_left || direction == "RIGHT", "direction is LEFT or RIGHT, not '{}'", direction);
  Value y = call.zeros(x.shape());
  for (std::int64_t i = 0; i < y.size(); ++i) {
    const std::uint64_t bits = x.elements<std::uint64_t>()[i];
    const std::uint64_t amount = amounts.elements<std::uint64_t>()[i];
    if (amount >= 8 * size_of(x.dtype())) {
      y.set_free(i);
    } else {
      y.elements<std::uint64_t>()[i] = is_left ? bits << amount : bits >> amount;
    }
  }
  call.output(std::move(y));
}

void is_nan(Call& call) {
  call.output(
      map<double>(call, call.input(0), [](double x) -> std::int64_t { return std::isnan(x); }));
}

void is_inf(Call& call) {
  const bool negative = call.node.integer("detect_negative") != 0;
  const bool positive = call.node.integer("detect_positive") != 0;
  call.output(map<double>(call, call.input(0), [&](double x) -> std::int64_t {
    return std::isinf(x) && (x < 0 ? negative : positive);
  }));
}

void where(Call& call) {
  const Shape shape = broadcast_shapes(
      call.input(0).shape(), broadcast_shapes(call.input(1).shape(), call.input(2).shape()));
  const Value condition = broadcast_to(call.input(0), shape);
  const Value if_true = broadcast_to(call.input(1), shape);
  const Value if_false = broadcast_to(call.input(2), shape);
  Value y = Value::uninitialized(if_true.dtype(), shape);
  for (std::int64_t i = 0; i < y.size(); ++i) {
    y.copy(i, condition.integers()[i] != 0 ? if_true : if_false, i);
    if (condition.is_free(i)) y.set_free(i);
  }
  call.output(std::move(y));
}

}  // namespace

void add_logic_operators(Registry& registry) {
  constexpr Flow kFlow = Flow::Elementwise;
  registry.add("Equal", equal, kFlow);
  registry.add("Greater", compare<std::greater<>>, kFlow);
  registry.add("GreaterOrEqual", compare<std::greater_equal<>>, kFlow);
  registry.add("Less", compare<std::less<>>, kFlow);
  registry.add("LessOrEqual", compare<std::less_equal<>>, kFlow);
  for (const std::string prefix : {"", "Bitwise"}) {
    registry.add(prefix + "And", bitwise<std::bit_and<>>, kFlow);
    registry.add(prefix + "Or", bitwise<std::bit_or<>>, kFlow);
    registry.add(prefix + "Xor", bitwise<std::bit_xor<>>, kFlow);
  }
  registry.add("Not", logical_not, kFlow);
  registry.add("BitwiseNot", bitwise_not, kFlow);
  registry.add("BitShift", bit_shift, kFlow);
  registry.add("IsInf", is_inf, kFlow);
  registry.add("IsNaN", is_nan, kFlow);
  registry.add("Where", where, Flow::Moves);
}

}  // namespace lockstep::reference
