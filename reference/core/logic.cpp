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
  if (!is_float(type) || !call.alternative()) return compare<std::equal_to<>>(call);
  const double nearness = 32 * call.arithmetic(type).working_unit() + 2 * half_unit(type);
  const auto [left, right] = broadcast_operands(call);
  const FloatFormat format = format_of(type);
  call.output(map<double>(call, left, right, [=](double a, double b) -> std::int64_t {
    const bool is_near = std::abs(a - b) < nearness * std::abs(a);
    return a == b || (is_near && !(format.holds(a) && format.holds(b)));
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
  const std::uint64_t width = 8 * size_of(x.dtype());
  Value y = map<std::uint64_t>(call, x, amounts, [=](std::uint64_t bits, std::uint64_t amount) {
    return amount >= width ? 0 : is_left ? bits << amount : bits >> amount;
  });
  free_where(y, [=, amount = amounts.elements<std::uint64_t>()](std::int64_t i) {
    return amount[i] >= width;
  });
  call.output(std::move(y));
}

void is_nan(Call& call) {
  call.output(
      map<double>(call, call.input(0), [](double x) -> std::int64_t { return std::isnan(x); }));
}

void is_inf(Call& call) {
  const double negative = call.node.integer("detect_negative") != 0 ? -kInfinity : kNaN;
  const double positive = call.node.integer("detect_positive") != 0 ? kInfinity : kNaN;
  call.output(map<double>(call, call.input(0), [=](double x) -> std::int64_t {
    return x == negative || x == positive;
  }));
}

void where(Call& call) {
  const Shape shape = broadcast_shapes(
      call.input(0).shape(), broadcast_shapes(call.input(1).shape(), call.input(2).shape()));
  const Value condition = broadcast_to(call.input(0), shape);
  const Value if_true = broadcast_to(call.input(1), shape);
  const Value if_false = broadcast_to(call.input(2), shape);
  Value y = Value::uninitialized(if_true.dtype(), shape);
  for_each_element(
      y.size(), [to = y.integers(), picks = condition.integers(), a = if_true.integers(),
                 b = if_false.integers()](std::int64_t i) { to[i] = picks[i] != 0 ? a[i] : b[i]; });
  const bool has_free = condition.has_free() || if_true.has_free() || if_false.has_free();
  for (std::int64_t i = 0; has_free && i < y.size(); ++i) {
    y.set_free(
        i, condition.is_free(i) || (condition.integers()[i] != 0 ? if_true : if_false).is_free(i));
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
