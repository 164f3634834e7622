#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "conformance/virtual_gpu/ptx/types.h"

namespace lockstep::ptx {

struct Token {
  enum Kind : std::uint8_t { kEnd, kName, kDirective, kNumber, kString, kPunctuation };

  Kind kind = kEnd;
  std::string_view text;  // a directive's has no dot
  int line = 1;
};

struct Literal {
  Type type = kS64;  // or kF32 or kF64
  U64 bits = 0;

  // The bits that it has as an operand or initial value of this type.
  U64 as(Type wanted) const;
};

[[noreturn]] void fail_at(int line, const std::string& message);

// Splits PTX into tokens, one ahead. Modifiers, such as the `.f32` of `add.f32`, are directives.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  const Token& peek() const { return token_; }
  int line() const { return token_.line; }
  Token next();

  bool at(char punctuation) const {
    return token_.kind == Token::kPunctuation && token_.text[0] == punctuation;
  }
  bool accept(char punctuation);
  bool accept_directive(std::string_view name);
  void expect(char punctuation);
  std::string_view expect(Token::Kind kind, std::string_view what);
  Literal expect_literal();
  // A non-negative integer no greater than `limit`.
  U64 expect_count(U64 limit, std::string_view what);
  void skip_line();

  [[noreturn]] void fail(const std::string& message) const { fail_at(line(), message); }
  [[noreturn]] void fail_expecting(std::string_view what) const;

 private:
  char look(std::size_t ahead = 0) const {
    return position_ + ahead < text_.size() ? text_[position_ + ahead] : '\0';
  }
  void skip_blanks();
  void skip_word();
  void skip_number();
  void skip_string();
  void advance();

  std::string_view text_;
  std::size_t position_ = 0;
  int line_ = 1;
  Token token_;
};

}  // namespace lockstep::ptx
