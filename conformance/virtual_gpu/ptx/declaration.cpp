#include "conformance/virtual_gpu/ptx/declaration.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "conformance/virtual_gpu/ptx/decode.h"

namespace lockstep::ptx {
namespace {

constexpr U64 kMaxVariableBytes = U64{1} << 31;
constexpr U64 kMaxAlignment = 1 << 16;
constexpr std::size_t kMaxDimensions = 8;

std::size_t parse_alignment(Lexer& lexer) {
  const U64 alignment = lexer.expect_count(kMaxAlignment, "an alignment");
  if (!std::has_single_bit(alignment)) lexer.fail("an alignment must be a power of two");
  return alignment;
}

// `.ptr .global .align 4` describes what a parameter points to, which is only a hint.
void skip_pointer_attributes(Lexer& lexer) {
  if (!lexer.accept_directive("ptr")) return;
  for (const char* space : {"global", "shared", "const", "local"}) lexer.accept_directive(space);
  if (lexer.accept_directive("align")) parse_alignment(lexer);
}

class InitializerParser {
 public:
  InitializerParser(Lexer& lexer, Builder& builder, const Declaration& declaration,
                    Variable& variable)
      : lexer_(lexer), builder_(builder), declaration_(declaration), variable_(variable) {}

  // Returns the bytes that were given.
  std::size_t parse(std::size_t offset, std::size_t depth) {
    const std::vector<std::size_t>& sizes = declaration_.sizes;
    if (depth + 1 == sizes.size()) {
      parse_element(offset);
      return sizes.back();
    }
    lexer_.expect('{');
    const std::size_t limit = sizes[depth] == 0 ? kMaxVariableBytes : sizes[depth];
    std::size_t given = 0;
    for (; !lexer_.accept('}'); given += sizes[depth + 1]) {
      if (given > 0) lexer_.expect(',');
      if (given + sizes[depth + 1] > limit) lexer_.fail("too many initial values");
      parse(offset + given, depth + 1);
    }
    return given;
  }

 private:
  void parse_element(std::size_t offset) {
    const std::size_t size = declaration_.sizes.back();
    if (lexer_.peek().kind == Token::kName) return parse_address({.offset = offset, .size = size});
    const U64 bits = lexer_.expect_literal().as(declaration_.type);
    if (!lexer_.accept('(')) return store(offset, bits);
    // A mask picks one byte of an address, as in 0xFF00(table).
    parse_address({.offset = offset, .size = 1, .shift = std::countr_zero(bits) % 64});
    lexer_.expect(')');
  }

  void parse_address(Relocation place) {
    std::string_view name = lexer_.expect(Token::kName, "a name");
    if (name == "generic" && lexer_.accept('(')) {
      name = lexer_.expect(Token::kName, "a name");
      lexer_.expect(')');
    }
    if (lexer_.accept('+') || lexer_.at('-')) place.addend = lexer_.expect_literal().bits;
    Program& program = builder_.program();
    const std::optional<Symbol> symbol = builder_.find(name);
    if (symbol && symbol->kind == Symbol::kFunction) {
      return store(place.offset,
                   take_address(program, symbol->index, lexer_.line()) >> place.shift);
    }
    if (!symbol || symbol->kind != Symbol::kVariable ||
        program.variables[symbol->index].space != Space::kGlobal) {
      lexer_.fail(fmt::format("`{}` is not a function or a global variable", name));
    }
    place.variable = symbol->index;
    program.variables[symbol->index].first_use = lexer_.line();
    variable_.relocations.push_back(place);
  }

  void store(std::size_t offset, U64 bits) {
    const std::size_t size = declaration_.sizes.back();
    if (bits == 0) return;
    variable_.initial.resize(offset + size);
    std::memcpy(&variable_.initial[offset], &bits, size);
  }

  Lexer& lexer_;
  Builder& builder_;
  const Declaration& declaration_;
  Variable& variable_;
};

}  // namespace

Type parse_type(Lexer& lexer) {
  std::optional<Type> type;
  if (lexer.peek().kind == Token::kDirective) type = type_named(lexer.peek().text);
  if (!type) lexer.fail_expecting("a supported type");
  lexer.next();
  return *type;
}

Declaration parse_declaration(Lexer& lexer) {
  Declaration declaration;
  U64 lanes = 1;
  for (;;) {
    if (lexer.accept_directive("align")) {
      declaration.alignment = parse_alignment(lexer);
    } else if (lexer.accept_directive("attribute")) {
      lexer.fail("managed and unified variables are not supported");
    } else if (lexer.accept_directive("v2")) {
      lanes = 2;
    } else if (lexer.accept_directive("v4")) {
      lanes = 4;
    } else {
      break;
    }
  }
  declaration.type = parse_type(lexer);
  if (declaration.type == kPred) lexer.fail("only a register can be a predicate");
  skip_pointer_attributes(lexer);
  declaration.name = lexer.expect(Token::kName, "a name");

  std::vector<std::size_t>& sizes = declaration.sizes;
  while (lexer.accept('[')) {
    if (sizes.size() == kMaxDimensions) lexer.fail("the array has too many dimensions");
    sizes.push_back(lexer.at(']') ? 0 : lexer.expect_count(kMaxVariableBytes, "an array's size"));
    if (sizes.back() == 0 && sizes.size() > 1) lexer.fail("only the first size may be left out");
    lexer.expect(']');
  }
  if (lanes > 1) sizes.push_back(lanes);
  sizes.push_back(bit_count(declaration.type) / 8);
  declaration.alignment = std::max<std::size_t>(declaration.alignment, lanes * sizes.back());
  for (std::size_t axis = sizes.size() - 1; axis-- > 0;) {
    sizes[axis] *= sizes[axis + 1];
    if (sizes[axis] > kMaxVariableBytes) lexer.fail("the array is larger than 2 GiB");
  }
  return declaration;
}

void parse_initializer(Lexer& lexer, Builder& builder, const Declaration& declaration,
                       Variable& variable) {
  const std::size_t given = InitializerParser(lexer, builder, declaration, variable).parse(0, 0);
  variable.size = std::max(variable.size, given);
}

}  // namespace lockstep::ptx
