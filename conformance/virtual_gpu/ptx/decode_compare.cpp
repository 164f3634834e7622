// Comparisons and selection.

#include <cmath>
#include <functional>
#include <utility>

#include "conformance/virtual_gpu/ptx/decode.h"

namespace lockstep::ptx {
namespace {

// In the order of take_relation's list.
enum Relation : U32 {
  kEq,
  kNe,
  kLt,
  kLe,
  kGt,
  kGe,
  kEqu,
  kNeu,
  kLtu,
  kLeu,
  kGtu,
  kGeu,
  kNum,
  kNan
};

Relation take_relation(Statement& s, Type type) {
  if (is(type, kBitTypes)) return static_cast<Relation>(s.take_one({"eq", "ne"}));
  if (is(type, kFloatTypes)) {
    return static_cast<Relation>(s.take_one({"eq", "ne", "lt", "le", "gt", "ge", "equ", "neu",
                                             "ltu", "leu", "gtu", "geu", "num", "nan"}));
  }
  if (!is_signed(type)) {
    if (const auto other = s.take_any({"lo", "ls", "hi", "hs"})) return Relation(kLt + *other);
  }
  return static_cast<Relation>(s.take_one({"eq", "ne", "lt", "le", "gt", "ge"}));
}

Computation integer_relation(Relation relation, Type type) {
  if (relation == kEq) return by_width(storage_of(type), std::equal_to());
  if (relation == kNe) return by_width(storage_of(type), std::not_equal_to());
  return relation == kLt ? by_sign_and_width(type, std::less())
                         : by_sign_and_width(type, std::less_equal());
}

Computation float_relation(Relation relation, Storage storage) {
  const auto of = [=](auto f) { return by_precision(storage, f); };
  switch (relation) {
    case kEq:
      return of(std::equal_to());
    case kNe:
      return of([](auto a, auto b) { return std::islessgreater(a, b); });
    case kLt:
      return of(std::less());
    case kLe:
      return of(std::less_equal());
    case kEqu:
      return of([](auto a, auto b) { return !std::islessgreater(a, b); });
    case kNeu:
      return of(std::not_equal_to());
    case kLtu:
      return of([](auto a, auto b) { return !(a >= b); });
    case kLeu:
      return of([](auto a, auto b) { return !(a > b); });
    case kNum:
      return of([](auto a, auto b) { return !std::isunordered(a, b); });
    default:
      return of([](auto a, auto b) { return std::isunordered(a, b); });
  }
}

Value compare(Builder& code, Relation relation, Value a, Value b, Type type) {
  if (relation == kGt || relation == kGe || relation == kGtu || relation == kGeu) {
    std::swap(a, b);
    relation = static_cast<Relation>(relation - 2);
  }
  if (!is(type, kFloatTypes)) return code.compute(integer_relation(relation, type), a, b);
  const Value result = code.compute(float_relation(relation, a.storage), a, b);
  code.last().size = a.storage == Storage::k64 ? 8 : 4;
  return prone_to(kIgnoredNan, code, result);
}

// The modifiers and sources that set and setp share.
class Comparison {
 public:
  Comparison(Statement& s, Type type)
      : code_(s.code),
        type_(type),
        relation_(take_relation(s, type)),
        flushes_(is(type, kF32 | kF16 | kF16x2) && s.take("ftz")),
        logic_(s.take_any({"and", "or", "xor"})),
        sources_{s.source(1, type), s.source(2, type), logic_ ? s.source(3, kPred) : Value{}} {
    if (is(type, kBf16 | kBf16x2)) s.require_sm(90);
  }

  // The second result is that of the upper halves of a pair, or else the opposite of the first.
  Value result(U32 index) {
    const Value a = operand(0, index);
    Value holds = compare(code_, relation_, a, operand(1, index), element_of(type_));
    if (index == 1 && !is(type_, kPairTypes)) holds = negate_predicate(code_, holds);
    return logic_ ? combine(code_, static_cast<Logic>(*logic_), holds, sources_[2]) : holds;
  }

 private:
  Value operand(U32 side, U32 half) {
    const Type element = element_of(type_);
    Value value = element == type_ ? sources_[side] : unpack(code_, sources_[side], 16, half);
    if (!is(element, kFloatTypes)) return extend(code_, value, element);
    if (flushes_) value = flush(code_, value, element);
    return half_to_float(code_, value, element);
  }

  Builder& code_;
  Type type_;
  Relation relation_;
  bool flushes_;
  std::optional<U32> logic_;
  Sources sources_;
};

void decode_set_predicate(Statement& s) {
  Comparison comparison(s, s.take_type(kScalarTypes | kHalfTypes));
  const Value first = comparison.result(0);
  if (s[0].kind != Argument::kPair) return s.set_result(first);
  s.set(s.parts(s[0])[1], comparison.result(1));
  s.set(s.parts(s[0])[0], first);
}

void decode_set(Statement& s) {
  const Type result = s.take_type(kU16 | kS16 | kU32 | kS32 | kF32 | kHalfTypes);
  const Type type = s.take_type(kScalarTypes | kHalfTypes);
  const Type element = element_of(result);
  const U32 one = element == kF32 ? 0x3F800000 : element == kF16 ? 0x3C00 : 0x3F80;
  const Value if_true = s.code.constant(is(result, kFloatTypes) ? one : ~U32{0});
  Comparison comparison(s, type);
  const auto half = [&](U32 index) {
    return select(s.code, comparison.result(index), if_true, s.code.constant(0));
  };
  const Value low = half(0);
  s.set_result(is(type, kPairTypes) ? pack(s.code, low, half(1), 16) : low);
}

void decode_select(Statement& s) {
  map_elements(s, s.take_type(kScalarTypes), 2,
               [&](Sources x) { return select(s.code, s.source(3, kPred), x[0], x[1]); });
}

void decode_select_by_sign(Statement& s) {
  const Type type = s.take_type(kScalarTypes);
  const Type tested = s.take_type(kS32 | kF32);
  Value sign = s.source(3, tested);
  if (tested == kF32 && s.take("ftz")) sign = flush(s.code, sign, kF32);
  const Value condition = compare(s.code, kGe, sign, s.code.constant(0), tested);
  map_elements(s, type, 2, [&](Sources x) { return select(s.code, condition, x[0], x[1]); });
}

void decode_test(Statement& s) {
  const U32 property =
      s.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = s.take_type(kF32 | kF64);
  const auto test = [](auto a, Mode which) {
    const std::array answers = {std::isfinite(a),
                                std::isinf(a),
                                !std::isnan(a),
                                std::isnan(a),
                                std::isnormal(a) || a == 0,
                                std::fpclassify(a) == FP_SUBNORMAL};
    return answers[which.value];
  };
  s.set_result(
      s.code.compute(type == kF64 ? per_lane<double, Mode>(test) : per_lane<float, Mode>(test),
                     s.source(1, type), {}, {}, property));
}

constexpr Opcode kOpcodes[] = {
    {"setp", decode_set_predicate},  {"set", decode_set},    {"selp", decode_select},
    {"slct", decode_select_by_sign}, {"testp", decode_test},
};

}  // namespace

std::span<const Opcode> compare_opcodes() { return kOpcodes; }

Value select(Builder& code, Value condition, Value if_true, Value if_false) {
  const auto choose = [](auto a, auto b, bool first) {
    const auto mask = first ? ~decltype(a){0} : 0;
    return (a & mask) | (b & ~mask);
  };
  return code.compute(if_true.storage == Storage::k64 ? vectorized<U64, U64, bool>(choose)
                                                      : vectorized<U32, U32, bool>(choose),
                      if_true, if_false, condition);
}

Value is_nonzero(Builder& code, Value word) {
  return compare(code, kNe, word, code.constant(0), kU32);
}

Value is_less(Builder& code, Value a, Value b, Type type) { return compare(code, kLt, a, b, type); }

Value is_either_nan(Builder& code, Value a, Value b) { return compare(code, kNan, a, b, kF32); }

}  // namespace lockstep::ptx
