#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "conformance/virtual_gpu/ptx/float_format.h"
#include "conformance/virtual_gpu/ptx/statement.h"

// The decoders, each of which emits the Instructions for one opcode, and the pieces they share.

namespace lockstep::ptx {

struct Opcode {
  std::string_view name;
  void (*decode)(Statement&);
  int min_sm = 0;
};

// An opcode in both of the first two is told apart by its type.
std::span<const Opcode> integer_opcodes();
std::span<const Opcode> float_opcodes();
std::span<const Opcode> bit_opcodes();
std::span<const Opcode> compare_opcodes();
std::span<const Opcode> convert_opcodes();
std::span<const Opcode> memory_opcodes();
std::span<const Opcode> warp_opcodes();

// Parses and emits one instruction, with its guard if `opcode` is the `@` of one.
void decode_instruction(const Token& opcode, Lexer& lexer, Statement& statement);

Address take_address(Program& program, U32 function, int line);

enum Logic : U32 { kAnd, kOr, kXor };

Value combine(Builder& code, Logic logic, Value a, Value b);
Value add(Builder& code, Value a, Value b);
Value negate_predicate(Builder& code, Value predicate);
Value select(Builder& code, Value condition, Value if_true, Value if_false);
Value is_nonzero(Builder& code, Value word);
Value is_less(Builder& code, Value a, Value b, Type type);
Value is_either_nan(Builder& code, Value a, Value b);
Value low_word(Builder& code, Value wide);
Value widen(Builder& code, Value word, bool is_signed);
// Makes the bits of a lane above an 8- or 16-bit type follow from it.
Value extend(Builder& code, Value value, Type type);
// Element `index` of a register's elements of `bits` bits, and the inverse for two of them.
Value unpack(Builder& code, Value value, U32 bits, U32 index);
Value pack(Builder& code, Value low, Value high, U32 bits);

// Halves are computed as floats; these convert to and from them, and pass other types through.
Value half_to_float(Builder& code, Value value, Type type);
Value float_to_half(Builder& code, Value value, Type type);
Value flush(Builder& code, Value value, Type type);
Value clamp_to_unit(Builder& code, Value value);
Value clamp_to_positive(Builder& code, Value value);
std::optional<Rounding> take_rounding(Statement& statement);
// Makes the last Instruction round in this direction.
void set_rounding(Builder& code, Rounding rounding);

// Each lane gets `word` from the lane that `source_lane` names.
Value shuffle_from(Builder& code, Value word, Value source_lane);
void converge_warp(Builder& code);

using Sources = std::array<Value, 3>;

// Sets the result to f(sources), or for a pair type to f of each half of the sources.
template <class F>
void map_elements(Statement& s, Type type, std::size_t source_count, F f) {
  Sources whole;
  for (std::size_t i = 0; i < source_count; ++i) whole[i] = s.source(i + 1, type);
  const U32 bits = bit_count(element_of(type));
  const U32 count = is(type, kPairTypes) ? 2 : 1;
  std::array<Value, 2> results;
  for (U32 half = 0; half < count; ++half) {
    Sources sources = whole;
    for (std::size_t i = 0; i < source_count && count == 2; ++i) {
      sources[i] = unpack(s.code, whole[i], bits, half);
    }
    results[half] = f(sources);
  }
  s.set_result(count == 2 ? pack(s.code, results[0], results[1], bits) : results[0]);
}

// Marks the last Instruction as one that these defects can strike.
inline Value prone_to(DefectSet defects, Builder& code, Value result) {
  code.last().defects = defects;
  return result;
}

// These pick a lambda's instance for two operands of a storage or a type.
template <class F>
Computation by_width(Storage storage, F f) {
  return storage == Storage::k64 ? vectorized<U64, U64>(f) : vectorized<U32, U32>(f);
}

template <class F>
Computation by_sign_and_width(Type type, F f) {
  if (!is_signed(type)) return by_width(storage_of(type), f);
  return bit_count(type) == 64 ? vectorized<S64, S64>(f) : vectorized<S32, S32>(f);
}

template <class F>
Computation by_precision(Storage storage, F f) {
  return storage == Storage::k64 ? vectorized<double, double>(f) : vectorized<float, float>(f);
}

}  // namespace lockstep::ptx
