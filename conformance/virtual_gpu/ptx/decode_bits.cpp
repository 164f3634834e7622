// Moves, logic, shifts and bit fields.

#include <algorithm>
#include <bit>
#include <functional>

#include "conformance/virtual_gpu/ptx/decode.h"

namespace lockstep::ptx {
namespace {

template <class T>
constexpr U32 kBitsIn = 8 * sizeof(T);

template <class T>
constexpr T low_bits(U32 count) {
  return count >= kBitsIn<T> ? ~T{0} : (T{1} << count) - 1;
}

// Picks the lambda's instance for a first operand of this type, followed by `Rest`.
template <class... Rest, class F>
Computation per_lane_of(Type type, F f) {
  return bit_count(type) == 64 ? per_lane<U64, Rest...>(f) : per_lane<U32, Rest...>(f);
}

void decode_move(Statement& s) {
  const Type type = s.take_type(kScalarTypes | kPred);
  const bool packs = s[1].kind == Argument::kVector;
  if (!packs && s[0].kind != Argument::kVector) return s.set_result(s.source(1, type));
  const std::span<const Argument> parts = s.parts(s[packs ? 1 : 0]);
  if ((parts.size() != 2 && parts.size() != 4) || bit_count(type) / parts.size() < 8) {
    s.fail("the vector does not fit the type");
  }
  const U32 bits = bit_count(type) / parts.size();
  if (packs) {
    const auto pair = [&](std::size_t first) {
      const Value low = s.source(parts[first], kB32);
      return pack(s.code, low, s.source(parts[first + 1], kB32), bits);
    };
    const Value low = pair(0);
    return s.set_result(parts.size() == 2 ? low : pack(s.code, low, pair(2), 2 * bits));
  }
  const Value whole = s.source(1, type);
  for (U32 index = 0; index < parts.size(); ++index) {
    if (parts[index].name != "_") s.set(parts[index], unpack(s.code, whole, bits, index));
  }
}

template <class F>
void combine_predicates(void* d, const void* a, const void* b, const void*, LaneMask, U32) {
  *static_cast<LaneMask*>(d) =
      F{}(*static_cast<const LaneMask*>(a), *static_cast<const LaneMask*>(b));
}

template <class F>
Value bitwise(Builder& code, Value a, Value b) {
  const Computation of_predicates{combine_predicates<F>, Storage::kPredicate};
  return code.compute(a.storage == Storage::kPredicate ? of_predicates : by_width(a.storage, F{}),
                      a, b);
}

void decode_logic(Statement& s) {
  const Logic logic = s.opcode() == "and" ? kAnd : s.opcode() == "or" ? kOr : kXor;
  map_elements(s, s.take_type(kBitTypes | kPred), 2,
               [&](Sources x) { return combine(s.code, logic, x[0], x[1]); });
}

void decode_not(Statement& s) {
  const Value a = s.source(1, s.take_type(kBitTypes | kPred));
  s.set_result(combine(s.code, kXor, a, s.code.constant(~U64{0}, a.storage)));
}

void decode_logical_not(Statement& s) {
  const Type type = s.take_type(kBitTypes);
  const auto is_zero = [](auto a) { return static_cast<decltype(a)>(a == 0); };
  s.set_result(s.code.compute(per_lane_of(type, is_zero), extend(s.code, s.source(1, type), type)));
}

void decode_lookup_logic(Statement& s) {
  const auto look_up = [](U32 a, U32 b, U32 c, Mode table) {
    U32 result = 0;
    for (U32 row = 0; row < 8; ++row) {
      if (((table.value >> row) & 1) == 0) continue;
      result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c);
    }
    return result;
  };
  map_elements(s, s.take_type(kB32), 3, [&](Sources x) {
    return s.code.compute(per_lane<U32, U32, U32, Mode>(look_up), x[0], x[1], x[2], s.integer(4));
  });
}

// A shift by the width or more leaves only the sign.
Computation shifter(Type type, bool left) {
  const auto shift_left = [](auto a, U32 count) {
    using T = decltype(a);
    return (a << T{count % kBitsIn<T>}) & (count < kBitsIn<T> ? ~T{0} : T{0});
  };
  const auto shift_right = [](auto a, U32 count) {
    using T = decltype(a);
    const T shifted = a >> static_cast<T>(count < kBitsIn<T> ? count : kBitsIn<T> - 1);
    return shifted & (std::is_signed_v<T> || count < kBitsIn<T> ? ~T{0} : T{0});
  };
  if (bit_count(type) == 64) {
    if (left) return vectorized<U64, U32>(shift_left);
    return is_signed(type) ? vectorized<S64, U32>(shift_right) : vectorized<U64, U32>(shift_right);
  }
  if (left) return vectorized<U32, U32>(shift_left);
  return is_signed(type) ? vectorized<S32, U32>(shift_right) : vectorized<U32, U32>(shift_right);
}

void decode_shift(Statement& s) {
  const bool left = s.opcode() == "shl";
  const Type type = s.take_type(left ? kBitTypes : kBitTypes | kIntegerTypes);
  const Value a = left ? s.source(1, type) : extend(s.code, s.source(1, type), type);
  s.set_result(s.code.compute(shifter(type, left), a, s.source(2, kU32)));
}

void decode_funnel_shift(Statement& s) {
  const U32 mode = s.take_one({"r", "l"}) | s.take_one({"wrap", "clamp"}) << 1;
  const auto funnel = [](U64 low, U64 high, U32 count, Mode how) {
    count = (how.value & 2) != 0 ? std::min(count, 32U) : count % 32;
    return static_cast<U32>((high << 32 | low) >> ((how.value & 1) != 0 ? 32 - count : count));
  };
  map_elements(s, s.take_type(kB32), 3, [&](Sources x) {
    return s.code.compute(per_lane<U32, U32, U32, Mode>(funnel), x[0], x[1], x[2], mode);
  });
}

void decode_count_bits(Statement& s) {
  const Type type = s.take_type(kB32 | kB64);
  const Computation count = s.opcode() == "popc"
                                ? per_lane_of(type, [](auto a) { return std::popcount(a); })
                                : per_lane_of(type, [](auto a) { return std::countl_zero(a); });
  s.set_result(s.code.compute(count, s.source(1, type)));
}

void decode_find_bit(Statement& s) {
  const Type type = s.take_type(kU32 | kS32 | kU64 | kS64);
  const auto find = [](auto a, Mode how) {
    constexpr U32 kTop = kBitsIn<decltype(a)> - 1;
    if ((how.value & 1) != 0 && a >> kTop != 0) a = ~a;
    const U32 zeros = std::countl_zero(a);
    return a == 0 ? ~U32{0} : (how.value & 2) != 0 ? zeros : kTop - zeros;
  };
  const U32 mode = (is_signed(type) ? 1 : 0) | (s.take("shiftamt") ? 2 : 0);
  s.set_result(s.code.compute(per_lane_of<Mode>(type, find), s.source(1, type), {}, {}, mode));
}

void decode_find_nth_bit(Statement& s) {
  const auto find = [](U32 mask, U32 base, S32 offset) {
    if (offset == 0) return base < 32 && ((mask >> base) & 1) != 0 ? base : ~U32{0};
    const int step = offset > 0 ? 1 : -1;
    for (U32 position = base; position < 32; position += step) {
      if (((mask >> position) & 1) != 0 && (offset -= step) == 0) return position;
    }
    return ~U32{0};
  };
  map_elements(s, s.take_type(kB32), 3, [&](Sources x) {
    return s.code.compute(per_lane<U32, U32, S32>(find), x[0], x[1], x[2]);
  });
}

void decode_reverse_bits(Statement& s) {
  const Type type = s.take_type(kB32 | kB64);
  const auto reverse = [](auto a) {
    decltype(a) reversed = 0;
    for (U32 bit = 0; bit < kBitsIn<decltype(a)>; ++bit) reversed = reversed << 1 | (a >> bit & 1);
    return reversed;
  };
  s.set_result(s.code.compute(per_lane_of(type, reverse), s.source(1, type)));
}

template <class T>
T extract_field(T a, U32 position, U32 length, bool is_signed) {
  if (length == 0) return 0;
  const U32 top = std::min(position + length, kBitsIn<T>) - 1;
  const T fill = is_signed && ((a >> top) & 1) != 0 ? ~T{0} : 0;
  if (position > top) return fill;
  const T mask = low_bits<T>(top + 1 - position);
  return ((a >> position) & mask) | (fill & ~mask);
}

void decode_extract_field(Statement& s) {
  const Type type = s.take_type(kU32 | kS32 | kU64 | kS64);
  const auto extract = [](auto a, U32 position, U32 length, Mode sign) {
    return extract_field(a, position % 256, length % 256, sign.value != 0);
  };
  const Sources x = {s.source(1, type), s.source(2, kU32), s.source(3, kU32)};
  s.set_result(s.code.compute(per_lane_of<U32, U32, Mode>(type, extract), x[0], x[1], x[2],
                              is_signed(type) ? 1 : 0));
}

void decode_insert_field(Statement& s) {
  const Type type = s.take_type(kB32 | kB64);
  const Sources x = {s.source(1, type), s.source(2, type), s.source(3, kU32)};
  const Value place = pack(s.code, x[2], s.source(4, kU32), 8);
  const auto insert = [](auto field, auto into, U32 where) {
    using T = decltype(field);
    const U32 position = where % 256;
    if (position >= kBitsIn<T>) return into;
    const T mask = low_bits<T>(where / 256 % 256) << position;
    return (into & ~mask) | ((field << position) & mask);
  };
  s.set_result(s.code.compute(
      type == kB64 ? per_lane<U64, U64, U32>(insert) : per_lane<U32, U32, U32>(insert), x[0], x[1],
      place));
}

U32 wrap_or_clamp(U32 count, Mode how) {
  return (how.value & 1) != 0 ? std::min(count, 32U) : count % 32;
}

void decode_extend_field(Statement& s) {
  const Type type = s.take_type(kU32 | kS32);
  const U32 mode = s.take_one({"wrap", "clamp"}) | (type == kS32 ? 2 : 0);
  const auto extend_from = [](U32 a, U32 length, Mode how) {
    return extract_field(a, 0, wrap_or_clamp(length, how), (how.value & 2) != 0);
  };
  map_elements(s, type, 2, [&](Sources x) {
    return s.code.compute(per_lane<U32, U32, Mode>(extend_from), x[0], x[1], {}, mode);
  });
}

void decode_field_mask(Statement& s) {
  const U32 mode = s.take_one({"wrap", "clamp"});
  const auto mask = [](U32 position, U32 length, Mode how) {
    return static_cast<U32>(low_bits<U64>(wrap_or_clamp(length, how))
                            << wrap_or_clamp(position, how));
  };
  map_elements(s, s.take_type(kB32), 2, [&](Sources x) {
    return s.code.compute(per_lane<U32, U32, Mode>(mask), x[0], x[1], {}, mode);
  });
}

void decode_permute(Statement& s) {
  // What each named mode's selector, 0 to 3, stands for in the general form.
  static constexpr U32 kSelectors[6][4] = {
      {0x3210, 0x4321, 0x5432, 0x6543}, {0x5670, 0x6701, 0x7012, 0x0123},
      {0x0000, 0x1111, 0x2222, 0x3333}, {0x3210, 0x3211, 0x3222, 0x3333},
      {0x0000, 0x1110, 0x2210, 0x3210}, {0x1010, 0x3232, 0x1010, 0x3232}};
  const auto expand = [](U32 selector, Mode row) { return kSelectors[row.value][selector % 4]; };
  const auto permute = [](U32 a, U32 b, U32 selector) {
    const auto byte = [=](U32 nibble) {
      const U32 picked = (((nibble & 4) != 0 ? b : a) >> (nibble % 4 * 8)) & 0xFF;
      return (nibble & 8) != 0 ? (picked >> 7) * 0xFF : picked;
    };
    return byte(selector) | byte(selector >> 4) << 8 | byte(selector >> 8) << 16 |
           byte(selector >> 12) << 24;
  };
  const std::optional<U32> named = s.take_any({"f4e", "b4e", "rc8", "ecl", "ecr", "rc16"});
  map_elements(s, s.take_type(kB32), 3, [&](Sources x) {
    if (named) x[2] = s.code.compute(per_lane<U32, Mode>(expand), x[2], {}, {}, *named);
    return s.code.compute(vectorized<U32, U32, U32>(permute), x[0], x[1], x[2]);
  });
}

constexpr Opcode kOpcodes[] = {
    {"mov", decode_move},
    {"and", decode_logic},
    {"or", decode_logic},
    {"xor", decode_logic},
    {"not", decode_not},
    {"cnot", decode_logical_not},
    {"lop3", decode_lookup_logic},
    {"shl", decode_shift},
    {"shr", decode_shift},
    {"shf", decode_funnel_shift},
    {"popc", decode_count_bits},
    {"clz", decode_count_bits},
    {"bfind", decode_find_bit},
    {"fns", decode_find_nth_bit},
    {"brev", decode_reverse_bits},
    {"bfe", decode_extract_field},
    {"bfi", decode_insert_field},
    {"szext", decode_extend_field, 70},
    {"bmsk", decode_field_mask, 70},
    {"prmt", decode_permute},
};

}  // namespace

std::span<const Opcode> bit_opcodes() { return kOpcodes; }

Value combine(Builder& code, Logic logic, Value a, Value b) {
  if (logic == kAnd) return bitwise<std::bit_and<>>(code, a, b);
  return logic == kOr ? bitwise<std::bit_or<>>(code, a, b) : bitwise<std::bit_xor<>>(code, a, b);
}

Value negate_predicate(Builder& code, Value predicate) {
  return combine(code, kXor, predicate, code.constant(kAllLanes));
}

Value low_word(Builder& code, Value wide) {
  return code.compute(vectorized<U64>([](U64 a) { return static_cast<U32>(a); }), wide);
}

Value widen(Builder& code, Value word, bool is_signed) {
  const auto as_wide = [](auto a) { return static_cast<U64>(a); };
  return code.compute(is_signed ? vectorized<S32>(as_wide) : vectorized<U32>(as_wide), word);
}

Value extend(Builder& code, Value value, Type type) {
  if (bit_count(type) >= 32) return value;
  const auto refill = [](auto a, Mode spare) { return a << spare.value >> spare.value; };
  return code.compute(
      is_signed(type) ? vectorized<S32, Mode>(refill) : vectorized<U32, Mode>(refill), value, {},
      {}, 32 - bit_count(type));
}

Value unpack(Builder& code, Value value, U32 bits, U32 index) {
  const auto shifted = [](auto a, Mode shift) { return static_cast<U32>(a >> shift.value); };
  return code.compute(value.storage == Storage::k64 ? vectorized<U64, Mode>(shifted)
                                                    : vectorized<U32, Mode>(shifted),
                      value, {}, {}, bits * index);
}

Value pack(Builder& code, Value low, Value high, U32 bits) {
  const auto words = [](U64 a, U64 b) { return a | b << 32; };
  const auto parts = [](U32 a, U32 b, Mode size) {
    return (a & ((U32{1} << size.value) - 1)) | b << size.value;
  };
  return code.compute(bits == 32 ? vectorized<U32, U32>(words) : vectorized<U32, U32, Mode>(parts),
                      low, high, {}, bits);
}

}  // namespace lockstep::ptx
