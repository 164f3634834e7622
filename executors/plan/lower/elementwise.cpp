#include <limits>
#include <numbers>
#include <utility>

#include "executors/plan/lower/rule.h"
#include "program/errors.h"

namespace lockstep::plan::lower {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <ScalarOp op>
Value unary(const Call& call) {
  return apply(op, call[0]);
}

// Before opset 7, `axis` said where the second operand's axes start among the first's.
Value second_operand(const Call& call) {
  if (call.node.version >= 7 || !call.flag("broadcast") || !call.node.has("axis")) return call[1];
  const std::size_t end = call.axis() + call[1].rank();
  require(end <= call[0].rank(), "{} does not fit {} from axis {}", call[1], call[0], call.axis());
  return reshape(call[1], joined(call[1].shape(), Shape(call[0].rank() - end, 1)));
}

template <ScalarOp op>
Value binary(const Call& call) {
  return apply(op, call[0], second_operand(call));
}

template <ScalarOp op>
Value swapped(const Call& call) {
  return apply(op, second_operand(call), call[0]);
}

template <ScalarOp op>
Value variadic(const Call& call) {
  Value result = call[0];
  for (std::size_t index = 1; index < call.operands.size(); ++index) {
    result = apply(op, result, call[index]);
  }
  return result;
}

// A library's power can be an ULP short of a whole number, and cutting that would lose 1.
Value integer_to_real_power(Value base, Value exponent) {
  const Value real = apply(ScalarOp::Pow, cast(base, DType::F64), exponent);
  const Value nearest = round(real);
  const Value mended = where(abs(real - nearest) < abs(real) * 0x1p-50, nearest, real);
  const Value is_whole = equal(floor(exponent), exponent) & (abs(exponent) < 0x1p62);
  const Value exact =
      apply(ScalarOp::Pow, cast(base, DType::I64), cast(where(is_whole, exponent, 0), DType::I64));
  return where(is_whole, exact, cast(mended, DType::I64));
}

Value power(const Call& call) {
  const Value base = call[0];
  const Value exponent = second_operand(call);
  if (const Tensor* fixed = literal_of(exponent); fixed != nullptr && fixed->size() == 1) {
    const Value factor = broadcast(widen(base), broadcast_shapes(base.shape(), exponent.shape()));
    if (fixed->as_double(0) == 2) return square(factor);
    if (fixed->as_double(0) == 3) return square(factor) * factor;
  }
  if (is_integer(base.dtype()) && is_float(exponent.dtype())) {
    return integer_to_real_power(base, cast(exponent, DType::F64));
  }
  // Mixed types meet in one that holds both.
  DType common = base.dtype();
  if (common != exponent.dtype()) {
    common = is_integer(common) && is_integer(exponent.dtype()) ? DType::I64 : DType::F64;
  }
  return apply(ScalarOp::Pow, cast(base, common), cast(exponent, common));
}

Value sign(const Call& call) {
  const Value x = call[0];
  if (is_unsigned_integer(x.dtype())) return minimum(x, 1);
  return where(x > 0, 1, where(x < 0, -1, abs(x)));
}

Value is_inf(const Call& call) {
  Value result = filled(call.builder, DType::Bool, call[0].shape(), 0);
  if (call.flag("detect_positive")) result = result | equal(call[0], kInfinity);
  if (call.flag("detect_negative")) result = result | equal(call[0], -kInfinity);
  return result;
}

Value clip(const Call& call) {
  Value x = call[0];
  if (call.node.has("min")) x = maximum(widen(x), call.node.real("min"));
  if (call.node.has("max")) x = minimum(widen(x), call.node.real("max"));
  if (call[1]) x = maximum(x, call.scalar(1, "min"));
  if (call[2]) x = minimum(x, call.scalar(2, "max"));
  return x;
}

Value bit_shift(const Call& call) {
  const bool left = call.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return apply(left ? ScalarOp::ShiftLeft : ScalarOp::ShiftRight, call[0], call[1]);
}

Value bit_cast(const Call& call) {
  const DType to = call.node.output_types[0];
  require(size_of(to) == size_of(call[0].dtype()), "{} and {} differ in width", call[0],
          name_of(to));
  if (to == call[0].dtype()) return call[0];
  // A bool holds nothing but 0 and 1.
  if (to == DType::Bool || call[0].dtype() == DType::Bool) return cast(call[0], to);
  return call.builder.bitcast(call[0], to);
}

Value gelu(const Call& call) {
  using std::numbers::inv_sqrtpi;
  using std::numbers::sqrt2;
  const Value x = call[0];
  const Value step = call.choice("approximate", {"none", "tanh"}) == 0
                         ? apply(ScalarOp::Erf, x * (1 / sqrt2))
                         : tanh(sqrt2 * inv_sqrtpi * (x + 0.044715 * square(x) * x));
  return 0.5 * x * (1 + step);
}

Value prelu(const Call& call) {
  const Value x = call[0];
  Value slope = call[1];
  // Before opset 7 a list of slopes had one for each channel.
  if (call.node.version < 7 && slope.rank() == 1 && x.rank() > 1) slope = along(slope, 1, x.rank());
  return where(x < 0, x * broadcast(slope, x.shape()), x);
}

Value selu(const Call& call) {
  const Value x = call[0];
  return call.node.real("gamma") * where(x > 0, x, call.node.real("alpha") * expm1(x));
}

Value celu(const Call& call) {
  const double alpha = call.node.real("alpha");
  return where(call[0] >= 0, call[0], alpha * expm1(call[0] / alpha));
}

Value shrink(const Call& call) {
  const Value x = as_real(call[0]);
  const double limit = call.node.real("lambd");
  const double bias = call.node.real("bias");
  return where(x < -limit, x + bias, where(x > limit, x - bias, 0));
}

Values dropout(const Call& call) {
  const bool training = call[2] && call.known_integer(2, "training_mode") != 0;
  if (training && (!call.scalar(1, "ratio") || call.builder.known(call[1]).as_double(0) != 0)) {
    throw Unsupported("Dropout in training mode is random");
  }
  return {call[0], filled(call.builder, DType::Bool, call[0].shape(), 1)};
}

// lower_node casts it to the output's type.
Value first_operand(const Call& call) { return call[0]; }

using enum Form;
using Op = ScalarOp;

constexpr Rule kRules[] = {
    {"Abs", Primitive, unary<Op::Abs>},
    {"Acos", Primitive, unary<Op::Acos>},
    {"Acosh", Primitive, unary<Op::Acosh>},
    {"Asin", Primitive, unary<Op::Asin>},
    {"Asinh", Primitive, unary<Op::Asinh>},
    {"Atan", Primitive, unary<Op::Atan>},
    {"Atanh", Primitive, unary<Op::Atanh>},
    {"BitwiseNot", Primitive, unary<Op::Not>},
    {"Ceil", Primitive, unary<Op::Ceil>},
    {"Cos", Primitive, unary<Op::Cos>},
    {"Cosh", Primitive, unary<Op::Cosh>},
    {"Exp", Primitive, unary<Op::Exp>},
    {"Floor", Primitive, unary<Op::Floor>},
    {"Log", Primitive, unary<Op::Log>},
    {"Neg", Primitive, unary<Op::Neg>},
    {"Not", Primitive, unary<Op::Not>},
    {"Round", Primitive, unary<Op::Round>},
    {"Sin", Primitive, unary<Op::Sin>},
    {"Sinh", Primitive, unary<Op::Sinh>},
    {"Sqrt", Primitive, unary<Op::Sqrt>},
    {"Tan", Primitive, unary<Op::Tan>},
    {"Tanh", Primitive, unary<Op::Tanh>},
    {"Erf", Composite, [](const Call& c) { return apply(Op::Erf, as_real(c[0])); }},
    {"Reciprocal", Primitive, [](const Call& c) { return 1 / c[0]; }},
    {"Sign", Composite, sign},
    {"IsInf", Composite, is_inf},
    {"IsNaN", Composite, [](const Call& c) { return is_nan(c[0]); }},

    {"Add", Primitive, binary<Op::Add>},
    {"Sub", Primitive, binary<Op::Sub>},
    {"Mul", Primitive, binary<Op::Mul>},
    {"Div", Primitive, binary<Op::Div>},
    {"Mod", Composite,
     [](const Call& c) { return c.flag("fmod") ? c[0] % c[1] : floor_mod(c[0], c[1]); }},
    {"Pow", Composite, power},
    {"And", Primitive, binary<Op::And>},
    {"Or", Primitive, binary<Op::Or>},
    {"Xor", Primitive, binary<Op::Xor>},
    {"BitwiseAnd", Primitive, binary<Op::And>},
    {"BitwiseOr", Primitive, binary<Op::Or>},
    {"BitwiseXor", Primitive, binary<Op::Xor>},
    {"BitShift", Primitive, bit_shift},
    {"Equal", Primitive, binary<Op::Equal>},
    {"Less", Primitive, binary<Op::Less>},
    {"LessOrEqual", Primitive, binary<Op::LessEqual>},
    {"Greater", Primitive, swapped<Op::Less>},
    {"GreaterOrEqual", Primitive, swapped<Op::LessEqual>},

    {"Max", Composite, variadic<Op::Max>},
    {"Min", Composite, variadic<Op::Min>},
    {"Sum", Widened, variadic<Op::Add>},
    {"Mean", Widened, [](const Call& c) { return variadic<Op::Add>(c) / c.operands.size(); }},
    {"Where", Primitive, [](const Call& c) { return where(c[0], c[1], c[2]); }},
    {"Clip", Composite, clip},

    {"Identity", Primitive, first_operand},
    {"Cast", Primitive, first_operand},
    {"CastLike", Primitive, first_operand},
    {"BitCast", Primitive, bit_cast},
    {"Dropout", Primitive, dropout},
    {"OptionalGetElement", Primitive, first_operand},
    {"OptionalHasElement", Primitive,
     [](const Call& c) { return c.builder.integer(DType::Bool, c[0] ? 1 : 0); }},

    {"Relu", Primitive, [](const Call& c) { return maximum(c[0], 0); }},
    {"LeakyRelu", Widened,
     [](const Call& c) { return where(c[0] < 0, c.node.real("alpha") * c[0], c[0]); }},
    {"ThresholdedRelu", Widened,
     [](const Call& c) { return where(c[0] > c.node.real("alpha"), c[0], 0); }},
    {"PRelu", Widened, prelu},
    {"Elu", Widened,
     [](const Call& c) { return where(c[0] < 0, c.node.real("alpha") * expm1(c[0]), c[0]); }},
    {"Selu", Widened, selu},
    {"Celu", Widened, celu},
    {"Gelu", Widened, gelu},
    {"Shrink", Widened, shrink},
    {"Sigmoid", Widened, [](const Call& c) { return sigmoid(c[0]); }},
    {"HardSigmoid", Widened,
     [](const Call& c) { return clamp(c.node.real("alpha") * c[0] + c.node.real("beta"), 0, 1); }},
    {"Swish", Widened, [](const Call& c) { return c[0] * sigmoid(c.node.real("alpha") * c[0]); }},
    {"HardSwish", Widened, [](const Call& c) { return c[0] * clamp((c[0] + 3) * (1. / 6), 0, 1); }},
    {"Softplus", Widened, [](const Call& c) { return softplus(c[0]); }},
    {"Softsign", Widened, [](const Call& c) { return c[0] / (1 + abs(c[0])); }},
    {"Mish", Widened, [](const Call& c) { return c[0] * tanh(softplus(c[0])); }},
};

}  // namespace

Rules elementwise_rules() { return kRules; }

}  // namespace lockstep::plan::lower
