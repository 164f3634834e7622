// Integer arithmetic. Types of 16 bits are extended where it matters and computed in 32.

#include <algorithm>
#include <functional>
#include <limits>

#include "conformance/virtual_gpu/ptx/decode.h"

namespace lockstep::ptx {
namespace {

constexpr TypeSet kWordTypes = kU32 | kS32 | kU64 | kS64;

Value subtract(Builder& code, Value a, Value b) {
  return code.compute(by_width(a.storage, std::minus()), a, b);
}

Value multiply(Builder& code, Value a, Value b) {
  return code.compute(by_width(a.storage, std::multiplies()), a, b);
}

Value add_saturating(Builder& code, Value a, Value b, bool subtracts) {
  const auto clamped = [](S64 x, S64 y, Mode minus) {
    return static_cast<S32>(
        std::clamp<S64>(minus.value != 0 ? x - y : x + y, INT32_MIN, INT32_MAX));
  };
  return code.compute(per_lane<S32, S32, Mode>(clamped), a, b, {}, subtracts ? 1 : 0);
}

// a + b + carry or a - b - borrow, for the instructions with .cc or a final c in their name.
Value add_with_carry(Statement& s, Value a, Value b, bool subtracts) {
  Builder& code = s.code;
  const Value carry = s.opcode().ends_with('c') ? code.carry_flag() : code.constant(0);
  const auto exact = [](__int128_t x, __int128_t y, U32 in, Mode minus) {
    return minus.value != 0 ? x - y - in : x + y + in;
  };
  using Exact = decltype(exact);
  const auto sum = [](auto x, auto y, U32 in, Mode minus) {
    return static_cast<decltype(x)>(Exact{}(x, y, in, minus));
  };
  const auto overflow = [](auto x, auto y, U32 in, Mode minus) {
    return static_cast<U32>(Exact{}(x, y, in, minus) >> (8 * sizeof(x))) & 1;
  };
  const auto emit = [&](auto f) {
    return code.compute(a.storage == Storage::k64 ? per_lane<U64, U64, U32, Mode>(f)
                                                  : per_lane<U32, U32, U32, Mode>(f),
                        a, b, carry, subtracts ? 1 : 0);
  };
  const Value result = emit(sum);
  if (s.take("cc")) code.assign(code.carry_flag(), emit(overflow));
  return result;
}

Value add_or_subtract(Statement& s, Type type, Value a, Value b, bool subtracts) {
  if (type == kS32 && s.take("sat")) return add_saturating(s.code, a, b, subtracts);
  if (is(type, kWordTypes) && (s.opcode().ends_with('c') || s.has("cc"))) {
    return add_with_carry(s, a, b, subtracts);
  }
  return subtracts ? subtract(s.code, a, b) : add(s.code, a, b);
}

void decode_add(Statement& s) {
  const Type type = s.take_type(kIntegerTypes | kU16x2 | kS16x2);
  map_elements(s, type, 2, [&](Sources x) {
    return add_or_subtract(s, type, x[0], x[1], s.opcode().starts_with("sub"));
  });
}

Computation high_product(Type type) {
  const auto of_words = [](auto a, auto b) {
    using Wide = std::conditional_t<std::is_signed_v<decltype(a)>, S64, U64>;
    return static_cast<U32>((Wide{a} * b) >> 32);
  };
  switch (type) {
    case kU32:
      return vectorized<U32, U32>(of_words);
    case kS32:
      return vectorized<S32, S32>(of_words);
    case kU64:
      return per_lane<U64, U64>([](__uint128_t a, U64 b) { return U64((a * b) >> 64); });
    case kS64:
      return per_lane<S64, S64>([](__int128_t a, S64 b) { return U64((a * b) >> 64); });
    default:
      return vectorized<U32, U32>([](U32 a, U32 b) { return (a * b) >> 16; });
  }
}

enum Part : U32 { kLow, kHigh, kWide };

Value product(Statement& s, Type type, U32 part) {
  Builder& code = s.code;
  Value a = s.source(1, type);
  Value b = s.source(2, type);
  if (part == kLow) {
    return prone_to(bit_count(type) == 64 ? kNarrowInt64 : DefectSet{}, code, multiply(code, a, b));
  }
  a = extend(code, a, type);
  b = extend(code, b, type);
  if (part == kHigh) return code.compute(high_product(type), a, b);
  if (bit_count(type) == 64) s.fail("a 64-bit product cannot be .wide");
  if (bit_count(type) == 16) return multiply(code, a, b);
  return code.compute(type == kS32 ? vectorized<S32, S32>([](S64 x, S64 y) { return x * y; })
                                   : vectorized<U32, U32>([](U64 x, U64 y) { return x * y; }),
                      a, b);
}

void decode_multiply(Statement& s) {
  const Type type = s.take_type(kIntegerTypes);
  s.set_result(product(s, type, s.take_one({"lo", "hi", "wide"})));
}

void decode_multiply_add(Statement& s) {
  const Type type = s.take_type(kIntegerTypes);
  const U32 part = s.take_one({"lo", "hi", "wide"});
  if (part == kLow && bit_count(type) < 64 && s.opcode() == "mad" && !s.has("cc")) {
    const auto mad = vectorized<U32, U32, U32>([](U32 a, U32 b, U32 c) { return a * b + c; });
    return map_elements(s, type, 3,
                        [&](Sources x) { return s.code.compute(mad, x[0], x[1], x[2]); });
  }
  const Value term = product(s, type, part);
  const Value addend = s.source(3, term.storage == Storage::k64 ? kB64 : kB32);
  s.set_result(add_or_subtract(s, type, term, addend, false));
}

void decode_multiply_24(Statement& s) {
  const Type type = s.take_type(kU32 | kS32);
  const auto product_24 = [](auto a, auto b, Mode shift) {
    return static_cast<U32>((S64{a << 8 >> 8} * (b << 8 >> 8)) >> shift.value);
  };
  const Value a = s.source(1, type);
  const Value b = s.source(2, type);
  const Value term = s.code.compute(
      type == kS32 ? per_lane<S32, S32, Mode>(product_24) : per_lane<U32, U32, Mode>(product_24), a,
      b, {}, s.take_one({"lo", "hi"}) * 16);
  s.set_result(s.opcode() == "mul24" ? term
                                     : add_or_subtract(s, type, term, s.source(3, type), false));
}

// Hardware leaves x / 0 unspecified and does not trap. Here the quotient has every bit set.
template <class T>
T quotient(T a, T b) {
  using Unsigned = std::make_unsigned_t<T>;
  const bool negates = std::is_signed_v<T> && b == T(-1);
  const T divisor = b == 0 || negates ? 1 : b;
  T result = 0;
  if constexpr (sizeof(T) == 4) {
    // Exact, and unlike integer division it vectorizes.
    result = static_cast<T>(static_cast<double>(a) / static_cast<double>(divisor));
  } else {
    result = a / divisor;
  }
  result = negates ? static_cast<T>(-static_cast<Unsigned>(a)) : result;
  return b == 0 ? T(-1) : result;
}

void decode_divide(Statement& s) {
  const Type type = s.take_type(kIntegerTypes);
  const auto divide = [](auto a, auto b, Mode remainder) {
    using Unsigned = std::make_unsigned_t<decltype(a)>;
    const auto whole = static_cast<Unsigned>(quotient(a, b));
    return remainder.value != 0 ? Unsigned(a) - whole * Unsigned(b) : whole;
  };
  const Computation computation = type == kU64      ? per_lane<U64, U64, Mode>(divide)
                                  : type == kS64    ? per_lane<S64, S64, Mode>(divide)
                                  : is_signed(type) ? vectorized<S32, S32, Mode>(divide)
                                                    : vectorized<U32, U32, Mode>(divide);
  const DefectSet defects = (is_signed(type) ? kFlooredDivision : DefectSet{}) |
                            (bit_count(type) == 64 ? kNarrowInt64 : DefectSet{});
  map_elements(s, type, 2, [&](Sources x) {
    const Value a = extend(s.code, x[0], type);
    const Value b = extend(s.code, x[1], type);
    return prone_to(defects, s.code,
                    s.code.compute(computation, a, b, {}, s.opcode() == "rem" ? 1 : 0));
  });
}

Value extremum(Builder& code, Value a, Value b, Type type, bool greatest) {
  return code.compute(greatest
                          ? by_sign_and_width(type, [](auto x, auto y) { return x > y ? x : y; })
                          : by_sign_and_width(type, [](auto x, auto y) { return x < y ? x : y; }),
                      a, b);
}

void decode_extremum(Statement& s) {
  const Type type = s.take_type(kIntegerTypes | kU16x2 | kS16x2);
  const Type element = element_of(type);
  const bool relu = is(type, kS32 | kS16x2) && s.take("relu");
  if (relu) s.require_sm(90);
  map_elements(s, type, 2, [&](Sources x) {
    const Value a = extend(s.code, x[0], element);
    const Value result =
        extremum(s.code, a, extend(s.code, x[1], element), element, s.opcode() == "max");
    return relu ? extremum(s.code, result, s.code.constant(0), element, true) : result;
  });
}

void decode_sign_change(Statement& s) {
  const Type type = s.take_type(kSignedTypes);
  const Value a = extend(s.code, s.source(1, type), type);
  const Value negated = subtract(s.code, s.code.constant(0, a.storage), a);
  s.set_result(s.opcode() == "neg" ? negated : extremum(s.code, a, negated, type, true));
}

void decode_sum_of_differences(Statement& s) {
  const Type type = s.take_type(kIntegerTypes);
  map_elements(s, type, 3, [&](Sources x) {
    const Value a = extend(s.code, x[0], type);
    const Value b = extend(s.code, x[1], type);
    const Value larger = extremum(s.code, a, b, type, true);
    return add(s.code, subtract(s.code, larger, extremum(s.code, a, b, type, false)), x[2]);
  });
}

void decode_dot_product(Statement& s) {
  const bool halves = s.opcode() == "dp2a";
  const U32 first_byte = halves ? 2 * s.take_one({"lo", "hi"}) : 0;
  const bool a_signed = s.take_type(kU32 | kS32) == kS32;
  const Type a_type = halves ? (a_signed ? kS16 : kU16) : (a_signed ? kS8 : kU8);
  const Type b_type = s.take_type(kU32 | kS32) == kS32 ? kS8 : kU8;
  const auto element = [&](Value word, Type type, U32 index) {
    return extend(s.code, unpack(s.code, word, bit_count(type), index), type);
  };
  map_elements(s, kB32, 3, [&](Sources x) {
    for (U32 i = 0; i < (halves ? 2 : 4); ++i) {
      const Value a = element(x[0], a_type, i);
      x[2] = add(s.code, multiply(s.code, a, element(x[1], b_type, first_byte + i)), x[2]);
    }
    return x[2];
  });
}

constexpr Opcode kOpcodes[] = {
    {"add", decode_add},
    {"addc", decode_add},
    {"sub", decode_add},
    {"subc", decode_add},
    {"mul", decode_multiply},
    {"mad", decode_multiply_add},
    {"madc", decode_multiply_add},
    {"mul24", decode_multiply_24},
    {"mad24", decode_multiply_24},
    {"div", decode_divide},
    {"rem", decode_divide},
    {"min", decode_extremum},
    {"max", decode_extremum},
    {"abs", decode_sign_change},
    {"neg", decode_sign_change},
    {"sad", decode_sum_of_differences},
    {"dp2a", decode_dot_product, 61},
    {"dp4a", decode_dot_product, 61},
};

}  // namespace

std::span<const Opcode> integer_opcodes() { return kOpcodes; }

Value add(Builder& code, Value a, Value b) {
  return code.compute(by_width(a.storage, std::plus()), a, b);
}

}  // namespace lockstep::ptx
