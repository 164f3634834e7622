// cvt, between any two of the integer and float types.

#include <algorithm>
#include <cmath>
#include <limits>

#include "conformance/virtual_gpu/ptx/decode.h"

namespace lockstep::ptx {
namespace {

constexpr TypeSet kIntegers = kIntegerTypes | kU8 | kS8;
constexpr TypeSet kFloats = kF16 | kBf16 | kF32 | kF64;

Narrowing format_of(Type type) {
  switch (type) {
    case kF16:
      return kToF16;
    case kBf16:
      return kToBf16;
    case kTf32:
      return kToTf32;
    case kF32:
      return kToF32;
    default:
      return kToF64;
  }
}

// The value nearest to `value` that the integer type has.
U64 saturate(__int128_t value, Type type) {
  const __int128_t span = __int128_t{1} << bit_count(type);
  const __int128_t least = is_signed(type) ? -span / 2 : 0;
  return static_cast<U64>(std::clamp(value, least, least + span - 1));
}

Value to_wide(Builder& code, Value value, Type type) {
  return value.storage == Storage::k64 ? value : widen(code, value, is_signed(type));
}

Value fit(Builder& code, Value wide, Type type) {
  return bit_count(type) == 64 ? wide : low_word(code, wide);
}

Value to_double(Builder& code, Value value) {
  if (value.storage == Storage::k64) return value;
  return code.compute(vectorized<float>([](float a) -> double { return a; }), value);
}

Value integer_to_integer(Statement& s, Value value, Type to, Type from) {
  Builder& code = s.code;
  if (s.take("sat")) {
    const auto clamp = [](auto a, Mode type) { return saturate(a, static_cast<Type>(type.value)); };
    const Value clamped =
        code.compute(is_signed(from) ? per_lane<S64, Mode>(clamp) : per_lane<U64, Mode>(clamp),
                     to_wide(code, value, from), {}, {}, to);
    return fit(code, clamped, to);
  }
  if (bit_count(to) == 64) return to_wide(code, value, from);
  return extend(code, value.storage == Storage::k64 ? low_word(code, value) : value, to);
}

Value integer_to_float(Statement& s, Value value, Type to, Type from) {
  Builder& code = s.code;
  const std::optional<Rounding> rounding = take_rounding(s);
  if (!rounding) s.fail("needs a rounding modifier");
  if (*rounding == Rounding::kNearestEven && is(to, kF32 | kF64)) {
    const auto of_source = [&](auto f) {
      if (from == kU64) return per_lane<U64>(f);
      if (from == kS64) return per_lane<S64>(f);
      return from == kU32 ? vectorized<U32>(f) : vectorized<S32>(f);
    };
    return code.compute(to == kF32 ? of_source([](auto a) { return static_cast<float>(a); })
                                   : of_source([](auto a) { return static_cast<double>(a); }),
                        value);
  }
  const auto round = [](auto a, Mode how) {
    const bool negative = std::cmp_less(a, 0);
    const auto bits = static_cast<U64>(a);
    return narrow(negative, negative ? -bits : bits, 0, std::bit_cast<Narrowing>(how.value));
  };
  const Value rounded =
      code.compute(is_signed(from) ? per_lane<S64, Mode>(round) : per_lane<U64, Mode>(round),
                   to_wide(code, value, from), {}, {},
                   std::bit_cast<U32>(with_rounding(format_of(to), *rounding)));
  return fit(code, rounded, to);
}

std::optional<Rounding> take_integer_rounding(Statement& s) {
  const std::optional<U32> choice = s.take_any({"rni", "rzi", "rmi", "rpi"});
  return choice ? std::optional(static_cast<Rounding>(*choice)) : std::nullopt;
}

Value round_to_integer(Builder& code, Value value, Rounding rounding) {
  const bool wide = value.storage == Storage::k64;
  const auto emit = [&](auto f) {
    return code.compute(wide ? vectorized<double>(f) : vectorized<float>(f), value);
  };
  switch (rounding) {
    case Rounding::kZero:
      return emit([](auto a) { return std::trunc(a); });
    case Rounding::kDown:
      return emit([](auto a) { return std::floor(a); });
    case Rounding::kUp:
      return emit([](auto a) { return std::ceil(a); });
    default: {
      const Value nearest = emit([](auto a) { return std::nearbyint(a); });
      code.last().size = wide ? 8 : 4;
      return prone_to(kRoundHalfAway, code, nearest);
    }
  }
}

// The result saturates. NaN gives 0, but the sign bit if either type has 64 bits.
Value float_to_integer(Statement& s, Value value, Type to) {
  Builder& code = s.code;
  s.take("sat");
  const std::optional<Rounding> rounding = take_integer_rounding(s);
  if (!rounding) s.fail("needs one of .rni .rzi .rmi .rpi");
  if (*rounding != Rounding::kZero) value = round_to_integer(code, value, *rounding);
  if (to == kS32 && value.storage == Storage::k32) {
    const auto truncate = [](float a) {
      const float above = a > -0x1p31F ? a : -0x1p31F;
      const auto whole = static_cast<S32>(above < 0x1p31F ? above : 0);
      const S32 limited = a >= 0x1p31F ? std::numeric_limits<S32>::max() : whole;
      return a != a ? 0 : limited;
    };
    return code.compute(vectorized<float>(truncate), value);
  }
  const auto truncate = [](auto a, Mode mode) {
    const auto type = static_cast<Type>(mode.value);
    if (std::isnan(a)) {
      if (sizeof(a) == 4 && bit_count(type) < 64) return U64{0};
      return (is_signed(type) ? ~U64{0} : U64{1}) << (bit_count(type) - 1);
    }
    if (std::abs(a) < 0x1p63) return saturate(static_cast<S64>(a), type);
    return saturate(static_cast<__int128_t>(std::clamp<double>(a, -0x1p64, 0x1p64)), type);
  };
  const Computation computation = value.storage == Storage::k64 ? per_lane<double, Mode>(truncate)
                                                                : per_lane<float, Mode>(truncate);
  return fit(code, code.compute(computation, value, {}, {}, to), to);
}

// The modifiers of a conversion between float types.
class FloatConversion {
 public:
  FloatConversion(Statement& s, Type to, Type from)
      : code_(s.code),
        to_(to),
        whole_(take_integer_rounding(s)),
        saturates_(s.take("sat")),
        rectifies_(from == kF32 && s.take("relu")),
        format_(format_of(to)) {
    format_.stay_finite = s.take("satfinite");
    const std::optional<Rounding> rounding =
        to == kTf32 && s.take("rna") ? Rounding::kNearestAway : take_rounding(s);
    const bool loses_precision = format_.fraction_bits < format_of(from).fraction_bits;
    if (loses_precision && !rounding && from != kF16) s.fail("needs a rounding modifier");
    format_.rounding = rounding.value_or(Rounding::kNearestEven);
    if (rectifies_) s.require_sm(80);
    if (to == kTf32 && rounding != Rounding::kNearestAway) s.require_sm(90);
  }

  // From a float or a double.
  Value apply(Value value) const {
    if (whole_) value = round_to_integer(code_, value, *whole_);
    if (saturates_) value = clamp_to_unit(code_, value);
    if (rectifies_) value = clamp_to_positive(code_, value);
    if (to_ == kF64) return to_double(code_, value);
    const bool from_double = value.storage == Storage::k64;
    if (to_ == kF32) return from_double ? double_to_float(value) : value;
    const bool plain = format_.rounding == Rounding::kNearestEven && !format_.stay_finite;
    if (plain && !from_double && to_ != kTf32) return float_to_half(code_, value, to_);
    const auto round = [](double a, Mode how) {
      const auto format = std::bit_cast<Narrowing>(how.value);
      // TF32 fills the upper bits of a float.
      const bool is_tf32 = format.exponent_bits + format.fraction_bits > 15;
      return static_cast<U32>(narrow(a, format) << (is_tf32 ? 13 : 0));
    };
    return code_.compute(per_lane<double, Mode>(round), to_double(code_, value), {}, {},
                         std::bit_cast<U32>(format_));
  }

 private:
  Value double_to_float(Value value) const {
    const Value result =
        code_.compute(vectorized<double>([](double a) { return static_cast<float>(a); }), value);
    set_rounding(code_, format_.rounding);
    return result;
  }

  Builder& code_;
  Type to_;
  std::optional<Rounding> whole_;
  bool saturates_;
  bool rectifies_;
  Narrowing format_;
};

// Two floats to a pair of halves; the first becomes the upper one.
void convert_pair(Statement& s, Type to) {
  s.require_sm(80);
  const FloatConversion conversion(s, element_of(to), s.take_type(kF32));
  const Value high = conversion.apply(s.source(1, kF32));
  s.set_result(pack(s.code, conversion.apply(s.source(2, kF32)), high, 16));
}

void decode_convert(Statement& s) {
  Builder& code = s.code;
  const Type to = s.take_type(kIntegers | kFloats | kTf32 | kF16x2 | kBf16x2);
  if (is(to, kPairTypes)) return convert_pair(s, to);
  const Type from = s.take_type(to == kTf32 ? kF32 : kIntegers | kFloats);
  const bool flushes = (to == kF32 || from == kF32) && s.take("ftz");
  if ((to == kBf16 && from != kF32) || (from == kBf16 && (to != kF32 || flushes))) s.require_sm(90);
  Value value = s.loose_source(s[1], from);
  if (is(from, kIntegers) && is(to, kIntegers)) {
    value = integer_to_integer(s, extend(code, value, from), to, from);
  } else if (is(from, kIntegers)) {
    value = integer_to_float(s, extend(code, value, from), to, from);
    if (is(to, kF32 | kF64) && s.take("sat")) value = clamp_to_unit(code, value);
  } else {
    value = half_to_float(code, flushes && from == kF32 ? flush(code, value, kF32) : value, from);
    value = is(to, kIntegers) ? float_to_integer(s, value, to)
                              : FloatConversion(s, to, from).apply(value);
    if (flushes && to == kF32) value = flush(code, value, kF32);
  }
  s.set_loosely(s[0], value, to);
}

constexpr Opcode kOpcodes[] = {{"cvt", decode_convert}};

}  // namespace

std::span<const Opcode> convert_opcodes() { return kOpcodes; }

Value half_to_float(Builder& code, Value value, Type type) {
  if (type == kF16) return code.compute(vectorized<U32>([](U32 a) { return from_f16(a); }), value);
  if (type == kBf16) return code.compute(vectorized<U32>([](U32 a) { return a << 16; }), value);
  return value;
}

Value float_to_half(Builder& code, Value value, Type type) {
  if (!is(type, kF16 | kBf16)) return value;
  const Computation round = type == kF16 ? vectorized<float>([](float a) { return to_f16(a); })
                                         : vectorized<float>([](float a) { return to_bf16(a); });
  return prone_to(type == kF16 ? kTruncatedF16 : kTruncatedBf16, code, code.compute(round, value));
}

}  // namespace lockstep::ptx
