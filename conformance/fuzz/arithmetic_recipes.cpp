#include "conformance/fuzz/recipes.h"

namespace lockstep::fuzz {
namespace {

struct Domain {
  std::string_view op;
  Interval interval;
};

constexpr Domain kDomains[] = {
    {"Log", {0.125, 100}},     {"Sqrt", {0.125, 100}},    {"Reciprocal", {0.125, 100}},
    {"Acos", {-0.875, 0.875}}, {"Asin", {-0.875, 0.875}}, {"Atanh", {-0.875, 0.875}},
    {"Acosh", {1.125, 100}},   {"Exp", {-20, 5}},         {"Sinh", {-5, 5}},
    {"Cosh", {-5, 5}},         {"Tan", {-1.25, 1.25}},    {"ReduceLogSum", {0.125, 100}}};

const Value& take_in_domain(Builder& b, Call& call, std::int64_t least_rank = 0) {
  const Value* x = &b.pick(call.types(0), least_rank);
  for (const Domain& domain : kDomains) {
    if (domain.op == call.op()) x = &within(b, *x, domain.interval);
  }
  call.in(*x);
  return *x;
}

// All that the operator table says is enough for these: operands that broadcast, and numbers.
const Value& elementwise(Builder& b, Call& call) {
  const Value& x = take_in_domain(b, call);
  const bool variadic = call.schema().inputs.back().presence == Presence::Variadic;
  const std::int64_t count =
      variadic ? b.one_of({1, 2, 2, 2, 3, 4}) : std::ssize(call.schema().inputs);
  for (std::int64_t i = 1; i < count; ++i)
    call.in(b.partner(x.dtype, x.shape, call.op() != "PRelu"));
  for (const AttributeSchema& attribute : call.schema().attributes) {
    if (attribute.kind == AttributeKind::Float)
      call.maybe(attribute.name, b.one_of({0.125, 0.3, 0.5, 1.0, 2.0}));
    if (attribute.kind == AttributeKind::Int) call.toggle(attribute.name);
  }
  return call.word("approximate", {"none", "tanh"}).done();
}

// The newer value on either side.
const Value& binary(Builder& b, Call& call) {
  const Value& x = b.pick(call.types(0));
  const Value& y = b.partner(x.dtype, x.shape);
  return b.chance(0.7) ? call.in(x).in(y).done() : call.in(y).in(x).done();
}

const Value& division(Builder& b, Call& call) {
  const Value& x = call.take();
  const bool negative = !is_unsigned_integer(x.dtype) && b.chance(0.3);
  call.in(b.chance(0.4) ? b.partner(x.dtype, x.shape)
                        : b.fresh(x.dtype, b.broadcastable(x.shape, true),
                                  negative ? Interval{-7, -0.5} : Interval{0.5, 7}));
  // The text gives fmod=1 to floats, and only to them.
  return is_float(x.dtype) ? call.integer("fmod", 1).done() : call.done();
}

const Value& power(Builder& b, Call& call) {
  const Value& x = b.pick(call.types(0));
  const DType exponent = b.chance(0.8) ? x.dtype : b.one_of({DType::I32, DType::I64, DType::F32});
  if (!is_float(x.dtype) || b.chance(0.5)) {
    const auto most = is_float(x.dtype) || !b.theme().special_values ? 3 : 40;
    return call.in(x).in(b.number(exponent, static_cast<double>(b.between(0, most)))).done();
  }
  call.in(within(b, x, {0.25, 4}));
  if (b.chance(0.4))
    return call.in(b.number(exponent, b.one_of({0.5, -0.5, -1.0, -2.0, 1.5}))).done();
  return call.in(b.fresh(exponent, b.broadcastable(x.shape, true), Interval{-2, 2})).done();
}

const Value& bit_shift(Builder& b, Call& call) {
  const Value& x = call.take();
  call.in(
      b.fresh(x.dtype, b.broadcastable(x.shape, true), Interval{0, 8.0 * size_of(x.dtype) - 1}));
  return call.set("direction", b.one_of({"LEFT", "RIGHT"})).done();
}

const Value& where(Builder& b, Call& call) {
  const Value& picked = b.pick(call.types(1));
  const Value& x = picked.dtype == DType::Bool && b.chance(0.9)
                       ? b.partner(b.type_among(call.types(1)), picked.shape)
                       : picked;
  if (picked.dtype == DType::Bool) {
    call.in(picked);
  } else if (b.chance(0.5)) {
    call.in(apply(b, b.chance(0.5) ? "Greater" : "Less", {&x, &b.partner(x.dtype, x.shape)}));
  } else {
    call.in(b.partner(DType::Bool, x.shape));
  }
  const Value& other = b.partner(x.dtype, x.shape);
  return b.chance(0.5) ? call.in(x).in(other).done() : call.in(other).in(x).done();
}

const Value& clip(Builder& b, Call& call) {
  const Value& x = call.take();
  if (b.chance(0.8)) call.operand("min", b.number(x.dtype, b.one_of({-1.0, -0.5, 0.0, 0.0, 1.0})));
  if (b.chance(0.8))
    call.operand("max", b.number(x.dtype, b.one_of({-0.25, 0.0, 1.0, 1.5, 6.0, 100.0})));
  return call.done();
}

const Value& conversion(Builder& b, Call& call) {
  call.take();
  const DType to = b.chance(0.4) ? b.type_among(kAnyType) : b.random().pick(kAllDTypes);
  if (call.op() == "CastLike") return call.in(b.fresh(to, {})).done();
  return call.integer("to", onnx_code(to)).done();
}

const Value& bit_cast(Builder& b, Call& call) {
  const Value& picked = b.pick(call.types(0));
  // The bits of a rounded result are not defined.
  const Value& x = picked.is_rounded() ? b.fresh(picked.dtype, picked.shape) : picked;
  std::vector<DType> types(kAllDTypes.begin(), kAllDTypes.end());
  std::erase_if(types,
                [&](DType to) { return size_of(to) != size_of(x.dtype) || to == DType::Bool; });
  return call.in(x).integer("to", onnx_code(b.random().pick(types))).done();
}

const Value& reduction(Builder& b, Call& call) {
  const Value& x = take_in_domain(b, call);
  const bool needs_floats = call.op() == "ReduceL2" || call.op().starts_with("ReduceLog");
  require(is_float(x.dtype) || !needs_floats);
  if (x.rank() > 0 && b.chance(0.8)) {
    call.set("axes", some_axes(b, x.rank()));
  } else if (call.schema().attribute("axes") == nullptr && b.chance(0.3)) {
    call.set("axes", Shape{});
  }
  if (b.chance(0.2)) call.integer("noop_with_empty_axes", 1);
  return call.toggle("keepdims").done();
}

const Value& along_axis(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const std::int64_t axis = call.axis_of(x);
  require(x.shape[axis].least() > 0 || !call.op().starts_with("Arg"));
  return call.toggle("keepdims").toggle("select_last_index").maybe("p", b.between(1, 2)).done();
}

const Value& cumulative(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const DType index = b.one_of({DType::I32, DType::I64});
  call.in(b.number(index, static_cast<double>(b.between(-x.rank(), x.rank() - 1))));
  return call.toggle("exclusive").toggle("reverse").done();
}

const Value& top_k(Builder& b, Call& call) {
  const Value& x = call.take(1);
  const std::int64_t size = x.shape[call.axis_of(x)].least();
  require(size > 0);
  return call.in(b.integers({b.between(1, size)})).toggle("largest").done(2);
}

const Value& mat_mul(Builder& b, Call& call) {
  const Value& x = b.pick(call.types(0), 1, 4);
  const bool on_left = x.rank() == 1 || b.chance(0.8);
  const Extent inner = x.shape[x.rank() - (on_left ? 1 : 2)];
  Extents shape = {inner};
  if (b.chance(0.88)) {
    shape = b.chance(0.5)
                ? Extents{}
                : b.broadcastable(
                      {x.shape.begin(), x.shape.end() - std::min<std::int64_t>(x.rank(), 2)}, true);
    shape.insert(shape.end(), {inner, b.extent()});
    if (!on_left) std::swap(shape.back(), shape[shape.size() - 2]);
  }
  const Value& y = b.fresh(x.dtype, shape);
  return on_left ? call.in(x).in(y).done() : call.in(y).in(x).done();
}

const Value& gemm(Builder& b, Call& call) {
  const Value& x = call.take(2, 2);
  const bool flip_a = b.chance(0.3);
  const bool flip_b = b.chance(0.4);
  const Extent inner = x.shape[flip_a ? 0 : 1];
  const Extent columns = b.extent();
  call.in(b.fresh(x.dtype, flip_b ? Extents{columns, inner} : Extents{inner, columns}));
  if (b.chance(0.6)) call.in(b.partner(x.dtype, {x.shape[flip_a ? 1 : 0], columns}, false));
  if (flip_a) call.integer("transA", 1);
  if (flip_b) call.integer("transB", 1);
  if (!is_float(x.dtype)) return call.done();
  return call.maybe("alpha", b.one_of({0.5, -1.0, 2.0}))
      .maybe("beta", b.one_of({0.5, -1.0, 2.0}))
      .done();
}

const Value& einsum(Builder& b, Call& call) {
  std::map<char, Extent> sizes;
  std::string equation;
  const Value& x = call.take(1, 4);
  for (const Extent& size : x.shape) {
    const bool diagonal = !equation.empty() && sizes[equation.back()] == size && b.chance(0.3);
    equation += diagonal ? equation.back() : static_cast<char>('a' + equation.size());
    sizes[equation.back()] = size;
  }
  for (std::int64_t operand = b.one_of({0, 1, 1, 1, 2}); operand > 0; --operand) {
    equation += ',';
    Extents shape;
    const Shape letters = b.permutation(5);
    for (std::int64_t i = b.between(1, 3); i-- > 0;) {
      equation += static_cast<char>('a' + letters[i]);
      shape.push_back(sizes.try_emplace(equation.back(), b.extent()).first->second);
    }
    call.in(b.fresh(x.dtype, shape));
  }
  if (b.chance(0.8)) {
    equation += "->";
    for (const std::int64_t letter : b.permutation(5)) {
      if (sizes.contains(static_cast<char>('a' + letter)) && b.chance(0.6))
        equation += static_cast<char>('a' + letter);
    }
  }
  return call.set("equation", equation).done();
}

const Value& determinant(Builder& b, Call& call) {
  const std::int64_t size = b.between(1, 4);
  const Extents shape = b.chance(0.5) ? Extents{size, size} : Extents{b.extent(), size, size};
  return call.in(b.fresh(b.type_among(call.types(0)), shape, Interval{-2, 2})).done();
}

const Value& quantization(Builder& b, Call& call) {
  const Value& x = call.take();
  const bool quantizes = call.op() == "QuantizeLinear";
  require(quantizes ? is_float(x.dtype) : x.dtype != DType::I32);
  Extents shape;
  if (x.rank() > 0 && b.theme().opset >= 13 && b.chance(0.3)) shape = {x.shape[call.axis_of(x)]};
  const DType real = quantizes ? x.dtype : DType::F32;
  call.in(shape.empty() ? b.number(real, b.one_of({0.015625, 0.1, 0.25, 1.0}))
                        : b.fresh(real, shape, Interval{0.05, 1}));
  const DType stored = quantizes ? b.one_of({DType::U8, DType::I8}) : x.dtype;
  if (b.chance(0.8)) call.in(b.fresh(stored, shape, Interval{-20, 127}));
  return call.done();
}

const Value& integer_mat_mul(Builder& b, Call& call) {
  const Value& x = call.take(2, 3);
  const DType other = b.one_of({DType::U8, DType::I8});
  const Value& y = b.fresh(other, {x.shape.back(), b.extent()}, kByteWeights);
  call.in(y);
  if (b.chance(0.5)) call.operand("a_zero_point", b.fresh(x.dtype, {}));
  if (b.chance(0.5)) call.operand("b_zero_point", b.fresh(y.dtype, {}));
  return call.done();
}

const Value& quantized_mat_mul(Builder& b, Call& call) {
  const Value& x = call.take(2, 3);
  add_quantization(b, call, x.dtype, 0.25);
  const DType other = b.chance(0.7) ? x.dtype : DType::I8;
  call.in(b.fresh(other, {x.shape.back(), b.extent()}, kByteWeights));
  add_quantization(b, call, other, 0.125);
  add_quantization(b, call, x.dtype, 2);
  return call.done();
}

const Value& dynamic_quantization(Builder&, Call& call) {
  call.take(1);
  return call.done(3);
}

constexpr Recipe kRecipes[] = {
    {"Abs Neg Relu Sigmoid Tanh Exp Log Sqrt Reciprocal Erf Identity", 24, elementwise},
    {"Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan", 6, elementwise},
    {"Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Selu Shrink Softplus Softsign Swish "
     "ThresholdedRelu",
     10, elementwise},
    {"Ceil Floor Round Sign IsInf IsNaN Not BitwiseNot", 6, elementwise},
    {"Max Min Sum Mean", 8, elementwise},
    {"Add Sub Mul", 30, binary},
    {"Equal Greater GreaterOrEqual Less LessOrEqual", 7, binary},
    {"And Or Xor BitwiseAnd BitwiseOr BitwiseXor", 5, binary},
    {"Div Div Mod", 7, division},
    {"Pow", 3, power},
    {"BitShift", 1, bit_shift},
    {"Where", 5, where},
    {"Clip", 3, clip},
    {"Cast Cast Cast Cast CastLike", 7, conversion},
    {"BitCast", 2, bit_cast},
    {"ReduceSum ReduceMean ReduceMax ReduceMin", 10, reduction},
    {"ReduceProd ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", 5, reduction},
    {"Softmax Softmax LogSoftmax Hardmax ArgMax ArgMin LpNormalization", 8, along_axis},
    {"CumSum CumSum CumProd", 3, cumulative},
    {"TopK", 2, top_k},
    {"MatMul", 6, mat_mul},
    {"Gemm", 3, gemm},
    {"Einsum", 2, einsum},
    {"Det", 1, determinant},
    {"QuantizeLinear DequantizeLinear", 3, quantization},
    {"MatMulInteger", 1, integer_mat_mul},
    {"QLinearMatMul", 1, quantized_mat_mul},
    {"DynamicQuantizeLinear", 1, dynamic_quantization},
};

}  // namespace

std::span<const Recipe> arithmetic_recipes() { return kRecipes; }

}  // namespace lockstep::fuzz
