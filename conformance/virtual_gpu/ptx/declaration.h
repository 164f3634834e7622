#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "conformance/virtual_gpu/ptx/builder.h"
#include "conformance/virtual_gpu/ptx/lexer.h"

namespace lockstep::ptx {

// What follows a state space, as in `.align 8 .u32 table[4][2]`.
struct Declaration {
  Type type = kB8;
  std::size_t alignment = 1;
  std::string_view name;
  // The bytes in the whole, then in each row of it, and so on down to one element.
  std::vector<std::size_t> sizes;

  std::size_t size() const { return sizes.front(); }  // 0 for `name[]`
};

Type parse_type(Lexer& lexer);
Declaration parse_declaration(Lexer& lexer);
// Parses what follows the `=` of a variable's declaration.
void parse_initializer(Lexer& lexer, Builder& builder, const Declaration& declaration,
                       Variable& variable);

}  // namespace lockstep::ptx
