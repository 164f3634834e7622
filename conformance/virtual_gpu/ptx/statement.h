#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/virtual_gpu/ptx/builder.h"
#include "conformance/virtual_gpu/ptx/lexer.h"

namespace lockstep::ptx {

// An operand as written.
struct Argument {
  enum Kind : std::uint8_t {
    kName,     // %r1, !%p1, %tid.x or table+8
    kLiteral,  //
    kAddress,  // [name+8] or [8]
    kVector,   // {a, b}
    kList,     // (a, b)
    kPair,     // a|b
  };

  Kind kind = kName;
  bool negated = false;
  std::string_view name;
  std::string_view component;
  Literal literal;  // or the offset from the name
  U32 first_part = 0;
  U32 part_count = 0;
};

// One PTX instruction. Its decoder takes the modifiers and operands that it understands, and
// whatever is left over is an error.
class Statement {
 public:
  explicit Statement(Builder& builder) : code(builder) {}

  // Reads from after the opcode to after the semicolon.
  void parse(std::string_view opcode, Lexer& lexer);
  void check_all_taken() const;

  std::string_view opcode() const { return opcode_; }
  [[noreturn]] void fail(const std::string& problem) const;
  void require_sm(int sm) const;

  bool has(std::string_view modifier) const;
  bool take(std::string_view modifier);
  // The position in `choices` of the one that is there.
  std::optional<U32> take_any(std::initializer_list<std::string_view> choices);
  U32 take_one(std::initializer_list<std::string_view> choices);
  void take_all_starting(std::string_view prefix);
  // Whether the first type is one of these.
  bool has_type(TypeSet types) const { return !types_.empty() && is(types_[0], types); }
  Type take_type(TypeSet allowed);

  std::size_t size() const { return arguments_.size(); }
  const Argument& operator[](std::size_t index);
  // The members of a vector, list or pair; anything else is its own only part.
  std::span<const Argument> parts(const Argument& argument) const;
  Symbol symbol(const Argument& argument) const;
  U64 integer(std::size_t index);

  Value source(const Argument& argument, Type type);
  Value source(std::size_t index, Type type) { return source((*this)[index], type); }
  // For ld, st and cvt, whose registers may be wider than their type.
  Value loose_source(const Argument& argument, Type type);
  // The address of a variable, function or parameter, in its own space.
  Value address_of(const Argument& argument, Storage storage);
  // A register, or a temporary of the given storage for the sink `_`.
  Value target(const Argument& argument, Storage sink);
  void set(const Argument& argument, Value value) {
    code.assign(target(argument, value.storage), value);
  }
  void set_result(Value value) { set((*this)[0], value); }
  // `value` is already extended to 32 bits as its type says.
  void set_loosely(const Argument& argument, Value value, Type type);

  Builder& code;

 private:
  Argument parse_simple(Lexer& lexer);
  Argument parse_argument(Lexer& lexer);
  Argument parse_parts(Lexer& lexer, Argument::Kind kind, char closer);
  Value untyped_source(const Argument& argument, Type type);

  std::string_view opcode_;
  std::vector<std::string_view> spelling_;
  std::vector<std::string_view> modifiers_;  // not yet taken
  std::vector<Type> types_;
  std::size_t types_taken_ = 0;
  std::vector<Argument> arguments_;
  std::size_t arguments_taken_ = 0;
  std::vector<Argument> parts_;
};

}  // namespace lockstep::ptx
