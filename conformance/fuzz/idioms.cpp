// Neighbours that optimizers fold, fuse or move past each other. Each is drawn with random options,
// so that most are near misses, which a rewrite must notice and leave alone.

#include "conformance/fuzz/recipes.h"

namespace lockstep::fuzz {
namespace {

// Each node reads the one before. "A|B" is either.
constexpr std::string_view kChains[] = {
    "Transpose Transpose|Reshape|MatMul|Gemm",
    "Transpose Add|Relu|Softmax|ReduceSum|ReduceMax|ArgMax|Where|Gather Transpose",
    "Transpose Concat|Split|Slice|Pad|Tile|Squeeze|Unsqueeze Transpose",
    "Transpose Cast MatMul",
    "MatMul|Gemm Add|Mul|Div|Sum|Transpose|Relu Relu|Gelu|Sigmoid|LeakyRelu|Add",
    "Mul|Div MatMul Mul|Div",
    "Conv BatchNormalization|Add|Mul Relu|Clip|HardSigmoid|Tanh|Add",
    "Pad Conv|MaxPool|AveragePool",
    "Cast Cast Cast|Add|Where",
    "Relu|Clip|Max|Min Clip|Relu|Min|QuantizeLinear",
    "QuantizeLinear DequantizeLinear MatMul|Add|Relu|Sigmoid|Softmax QuantizeLinear",
    "DequantizeLinear Transpose|Reshape|MaxPool|Concat|Identity QuantizeLinear DequantizeLinear",
    "Equal|Less|Greater Not Where",
    "Div|Reciprocal Mul|Div",
    "Add|Sub|Mul|Div Add|Sub|Mul|Div",
    "Neg|Abs|Exp|Log|Sqrt Neg|Abs|Exp|Log|Pow",
    "Reshape|Flatten|Squeeze|Unsqueeze Reshape|Flatten|Squeeze|Unsqueeze",
    "Slice|Concat|Pad|Expand|Tile Slice|Concat|Gather|Split|ReduceSum",
    "Expand|ConstantOfShape|Where Add|Mul|Where",
    "Add Softmax|LayerNormalization|Gelu|Dropout",
    "Softmax Log|ArgMax|MatMul",
    "ReduceSum|ReduceMax|ReduceMean ReduceSum|ReduceMax|Squeeze|Sub",
    "Identity|Dropout Identity|Add",
    "Greater NonZero|Compress Cast|Transpose|Shape",
};

void chain(Builder& b) {
  for (std::string_view choices : words_of(b.random().pick(kChains))) {
    for (auto skipped = b.between(0, std::count(choices.begin(), choices.end(), '|')); skipped > 0;
         --skipped) {
      choices.remove_prefix(choices.find('|') + 1);
    }
    b.focus_on(add_operator(b, choices.substr(0, choices.find('|'))));
  }
}

// Common subexpressions that differ, if at all, only in an option.
void twins(Builder& b) {
  const Value& x = b.pick(kAnyType, 1);
  const std::string_view op = b.one_of(
      {"Gather", "Slice", "LeakyRelu", "ReduceSum", "Softmax", "Transpose", "Cast", "Add"});
  for (auto count = b.between(2, 3); count > 0; --count) {
    b.focus_on(x);
    add_operator(b, op);
  }
}

const Value& with_number(Builder& b, std::string_view op, const Value& x, double usual) {
  return apply(b, op, {&x, &b.number(x.dtype, b.chance(0.9) ? usual : 1.5 * usual)});
}

const Value& reduced(Builder& b, std::string_view op, const Value& x, const Shape& axes) {
  return Call(b, op).in(x).set("axes", axes).done();
}

Shape usually_last_axis(Builder& b, const Value& x) {
  return b.chance(0.7) ? Shape{-1} : some_axes(b, x.rank());
}

void spelled_out_normalization(Builder& b) {
  const Value& x = b.pick(kFloats, 1);
  const Shape axes = usually_last_axis(b, x);
  const bool centres = b.chance(0.5);
  const Value& centred = centres ? apply(b, "Sub", {&x, &reduced(b, "ReduceMean", x, axes)}) : x;
  const Value& variance =
      reduced(b, "ReduceMean", with_number(b, "Pow", centred, 2), b.chance(0.9) ? axes : Shape{0});
  const Value& spread =
      apply(b, "Sqrt", {&with_number(b, "Add", variance, b.one_of({1e-3, 0.25}))});
  const auto factor = [&] {
    return b.chance(0.6) ? &b.fresh(x.dtype, {x.shape.back()}) : &b.partner(x.dtype, x.shape);
  };
  const Value& scaled = apply(b, "Mul", {&apply(b, "Div", {&centred, &spread}), factor()});
  if (centres) apply(b, "Add", {&scaled, factor()});
}

void spelled_out_gelu(Builder& b) {
  const Value& x = b.pick(kFloats);
  if (b.chance(0.4)) {
    apply(
        b, "Mul",
        {&x, &apply(b, "Sigmoid",
                    {b.chance(0.5) ? &x : &apply(b, "Mul", {&x, &b.partner(x.dtype, x.shape)})})});
    return;
  }
  const Value& gate =
      with_number(b, "Add", apply(b, "Erf", {&with_number(b, "Div", x, 1.4142135381698608)}), 1);
  with_number(b, "Mul", apply(b, "Mul", {&x, &gate}), 0.5);
}

void spelled_out_softmax(Builder& b) {
  const Value& x = b.pick(kFloats, 1);
  const Shape axes = usually_last_axis(b, x);
  const Value& weights =
      apply(b, "Exp", {&apply(b, "Sub", {&x, &reduced(b, "ReduceMax", x, axes)})});
  apply(b, "Div", {&weights, &reduced(b, "ReduceSum", weights, b.chance(0.8) ? axes : Shape{0})});
}

// As exporters write x.reshape(x.shape[axis], -1).
void computed_shape(Builder& b) {
  const Value& x = b.pick(kAnyType, 1);
  const Value& size =
      apply(b, "Gather",
            {&apply(b, "Shape", {&x}),
             &b.number(DType::I64, static_cast<double>(b.between(-1, x.rank() - 1)))});
  const Value& listed = Call(b, "Unsqueeze").in(size).set("axes", Shape{0}).done();
  apply(b, "Reshape",
        {&x, &Call(b, "Concat").in(listed).in(b.integers({-1})).integer("axis", 0).done()});
}

}  // namespace

void add_idiom(Builder& b) {
  if (b.chance(0.8)) return chain(b);
  b.one_of({twins, twins, spelled_out_normalization, spelled_out_gelu, spelled_out_softmax,
            computed_shape})(b);
}

}  // namespace lockstep::fuzz
