#include "conformance/virtual_gpu/ptx/lexer.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "conformance/virtual_gpu/ptx/module.h"

namespace lockstep::ptx {
namespace {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

constexpr auto kIsWordCharacter = [] {
  std::array<bool, 256> table{};
  for (char c = 0; c < 'z' + 1; ++c) {
    table[c] = is_digit(c) || c >= 'a' || (c >= 'A' && c <= 'Z') || c == '_' || c == '$';
  }
  return table;
}();

bool is_word_character(char c) { return kIsWordCharacter[static_cast<unsigned char>(c)]; }

template <class T, class... Base>
bool parse_all(std::string_view text, T& value, Base... base) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  return error == std::errc() && end == text.data() + text.size();
}

std::optional<Literal> parse_literal(std::string_view text) {
  const char prefix = text.size() > 2 && text[0] == '0' ? static_cast<char>(text[1] | 0x20) : '\0';
  Literal literal;
  bool valid = false;
  if (prefix == 'f' || prefix == 'd') {
    literal.type = prefix == 'f' ? kF32 : kF64;
    valid = text.size() == 2 + bit_count(literal.type) / 4 &&
            parse_all(text.substr(2), literal.bits, 16);
  } else if (prefix != 'x' && text.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    valid = parse_all(text, value);
    literal = {kF64, std::bit_cast<U64>(value)};
  } else {
    if (text.ends_with('U')) text.remove_suffix(1);
    if (prefix == 'x' || prefix == 'b') {
      valid = parse_all(text.substr(2), literal.bits, prefix == 'x' ? 16 : 2);
    } else {
      valid = parse_all(text, literal.bits, text[0] == '0' ? 8 : 10);
    }
  }
  return valid ? std::optional(literal) : std::nullopt;
}

}  // namespace

void fail_at(int line, const std::string& message) {
  throw ParseError(ParseError::Kind::kInvalid, line, message);
}

U64 Literal::as(Type wanted) const {
  if (wanted == kPred) return bits != 0 ? kAllLanes : 0;
  if (wanted == type || !is(wanted, kF32 | kF64)) return bits;
  auto value = static_cast<double>(static_cast<S64>(bits));
  if (type == kF32) value = std::bit_cast<float>(static_cast<U32>(bits));
  if (type == kF64) value = std::bit_cast<double>(bits);
  return wanted == kF64 ? std::bit_cast<U64>(value) : std::bit_cast<U32>(static_cast<float>(value));
}

Lexer::Lexer(std::string_view text) : text_(text.substr(0, text.find('\0'))) { advance(); }

Token Lexer::next() {
  const Token token = token_;
  advance();
  return token;
}

bool Lexer::accept(char punctuation) {
  if (!at(punctuation)) return false;
  advance();
  return true;
}

bool Lexer::accept_directive(std::string_view name) {
  if (token_.kind != Token::kDirective || token_.text != name) return false;
  advance();
  return true;
}

void Lexer::expect(char punctuation) {
  if (!accept(punctuation)) fail_expecting(fmt::format("`{}`", punctuation));
}

std::string_view Lexer::expect(Token::Kind kind, std::string_view what) {
  if (token_.kind != kind) fail_expecting(what);
  return next().text;
}

Literal Lexer::expect_literal() {
  const bool negative = accept('-');
  const bool inverted = accept('~');
  std::optional<Literal> literal;
  if (token_.kind == Token::kNumber) literal = parse_literal(token_.text);
  if (!literal) fail_expecting("a number");
  advance();
  if (inverted) literal->bits = ~literal->bits;
  if (negative) {
    const U64 sign = U64{1} << (bit_count(literal->type) - 1);
    literal->bits = literal->type == kS64 ? -literal->bits : literal->bits ^ sign;
  }
  return *literal;
}

U64 Lexer::expect_count(U64 limit, std::string_view what) {
  const int start = line();
  const Literal literal = expect_literal();
  if (literal.type != kS64 || literal.bits > limit) {
    fail_at(start, fmt::format("{} must be an integer from 0 to {}", what, limit));
  }
  return literal.bits;
}

void Lexer::skip_line() {
  position_ = std::min(text_.find('\n', position_), text_.size());
  advance();
}

void Lexer::fail_expecting(std::string_view what) const {
  if (token_.kind == Token::kEnd) fail(fmt::format("expected {}, but the text ends", what));
  const char* dot = token_.kind == Token::kDirective ? "." : "";
  fail(fmt::format("expected {}, found `{}{}`", what, dot, token_.text.substr(0, 60)));
}

void Lexer::skip_blanks() {
  for (;;) {
    const char c = look();
    if (c == ' ' || c == '\t' || c == '\r' || c == '\n') {
      line_ += c == '\n' ? 1 : 0;
      ++position_;
    } else if (c == '/' && look(1) == '/') {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else if (c == '/' && look(1) == '*') {
      const std::size_t end = text_.find("*/", position_ + 2);
      if (end == std::string_view::npos) fail_at(line_, "the comment never ends");
      line_ += static_cast<int>(std::count(&text_[position_], &text_[end], '\n'));
      position_ = end + 2;
    } else {
      return;
    }
  }
}

void Lexer::skip_word() {
  while (is_word_character(look())) ++position_;
}

void Lexer::skip_number() {
  const std::size_t start = position_;
  while (is_word_character(look()) || look() == '.') ++position_;
  const bool open_exponent = (look() == '+' || look() == '-') &&
                             (text_[position_ - 1] | 0x20) == 'e' &&
                             text_.find_first_not_of("0123456789.", start) == position_ - 1;
  if (open_exponent) {
    ++position_;
    skip_word();
  }
}

void Lexer::skip_string() {
  for (++position_; look() != '"'; position_ += look() == '\\' ? 2 : 1) {
    if (look() == '\0' || look() == '\n') fail_at(line_, "the string never ends");
  }
  ++position_;
}

void Lexer::advance() {
  skip_blanks();
  std::size_t start = position_;
  const char c = look();
  Token::Kind kind = Token::kPunctuation;
  if (c == '\0') {
    kind = Token::kEnd;
  } else if (is_digit(c)) {
    kind = Token::kNumber;
    skip_number();
  } else if (c == '%' || is_word_character(c)) {
    kind = Token::kName;
    ++position_;
    skip_word();
  } else if (c == '.' && is_word_character(look(1))) {
    kind = Token::kDirective;
    start = ++position_;
    for (skip_word(); look() == ':' && look(1) == ':'; skip_word()) position_ += 2;
  } else if (c == '"') {
    kind = Token::kString;
    skip_string();
  } else if (c > ' ' && c <= '~') {
    ++position_;
  } else {
    fail_at(line_, fmt::format("byte {:#04x} is not PTX text", static_cast<unsigned char>(c)));
  }
  token_ = {kind, text_.substr(start, position_ - start), line_};
}

}  // namespace lockstep::ptx
