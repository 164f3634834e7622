#include "conformance/virtual_gpu/ptx/parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "conformance/virtual_gpu/ptx/declaration.h"
#include "conformance/virtual_gpu/ptx/decode.h"

namespace lockstep::ptx {
namespace {

constexpr std::size_t kMaxParameterBytes = 32764;
constexpr U64 kMaxFamilySize = 1 << 21;

enum class Linkage { kPrivate, kExtern, kVisible, kWeak };

// Reads the digits at the front of `text`, and drops them from it.
int take_number(std::string_view& text) {
  std::uint16_t number = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  text.remove_prefix(end - text.data());
  return number;
}

// Parses one text. `exported` holds the names that texts share.
class Parser {
 public:
  Parser(std::string_view text, const Target& target, Builder& builder, SymbolTable& exported)
      : lexer_(text),
        target_(target),
        builder_(builder),
        program_(builder.program()),
        exported_(exported),
        statement_(builder) {}

  void parse_module() {
    parse_version();
    parse_target();
    if (!lexer_.accept_directive("address_size") || lexer_.expect_literal().bits != 64) {
      lexer_.fail("only `.address_size 64` is supported");
    }
    builder_.open_scope();
    while (lexer_.peek().kind != Token::kEnd) {
      builder_.set_line(lexer_.line());
      if (!skip_annotation()) parse_module_item();
    }
    builder_.close_scope();
  }

 private:
  void parse_version() {
    const int line = lexer_.line();
    if (!lexer_.accept_directive("version")) lexer_.fail_expecting("`.version`");
    std::string_view text = lexer_.expect(Token::kNumber, "a version");
    const int major = take_number(text);
    if (text.size() != 2 || text[0] != '.') fail_at(line, "a version looks like 8.4");
    text.remove_prefix(1);
    const int version = 10 * major + take_number(text);
    if (const int newest = target_.max_ptx_version; version > newest) {
      throw ParseError(ParseError::Kind::kVersionTooNew, line,
                       fmt::format("PTX {}.{} is newer than the driver's {}.{}", version / 10,
                                   version % 10, newest / 10, newest % 10));
    }
    program_.version = std::max(program_.version, version);
  }

  void parse_target() {
    const int line = lexer_.line();
    if (!lexer_.accept_directive("target")) lexer_.fail_expecting("`.target`");
    const std::string_view name = lexer_.expect(Token::kName, "a target");
    std::string_view suffix = name.substr(name.starts_with("sm_") ? 3 : 0);
    const int sm = program_.sm = take_number(suffix);
    if (sm == 0 || (!suffix.empty() && suffix != "a" && suffix != "f")) {
      fail_at(line, fmt::format("unknown target `{}`", name));
    }
    // An `a` target runs on its own SM only, and an `f` target within its family.
    if (sm > target_.sm || (suffix == "a" && sm != target_.sm) ||
        (suffix == "f" && sm / 10 != target_.sm / 10)) {
      throw ParseError(ParseError::Kind::kWrongTarget, line,
                       fmt::format("an sm_{} device cannot run .target {}", target_.sm, name));
    }
    while (lexer_.accept(',')) lexer_.expect(Token::kName, "a target option");
  }

  void skip_past(char punctuation) {
    while (!lexer_.accept(punctuation)) {
      if (lexer_.next().kind == Token::kEnd) lexer_.expect(punctuation);
    }
  }

  // Debugging information and optimizer hints.
  bool skip_annotation() {
    const Token& token = lexer_.peek();
    if (token.kind != Token::kDirective) return false;
    if (token.text == "loc" || token.text == "file") {
      lexer_.skip_line();
    } else if (token.text == "pragma") {
      skip_past(';');
    } else if (token.text == "section") {
      skip_past('}');
    } else {
      return false;
    }
    return true;
  }

  Linkage parse_linkage() {
    if (lexer_.accept_directive("extern")) return Linkage::kExtern;
    if (lexer_.accept_directive("visible")) return Linkage::kVisible;
    const bool weak = lexer_.accept_directive("weak") || lexer_.accept_directive("common");
    return weak ? Linkage::kWeak : Linkage::kPrivate;
  }

  void parse_module_item() {
    const Linkage linkage = parse_linkage();
    if (lexer_.accept_directive("entry")) return parse_function(linkage, true);
    if (lexer_.accept_directive("func")) return parse_function(linkage, false);
    if (!parse_variable(linkage, true)) lexer_.fail_expecting("a function or a variable");
  }

  // The index that a module-level name has, or else `fresh`, which it then gets.
  U32 resolve(std::string_view name, Symbol::Kind kind, Linkage linkage, std::size_t fresh) {
    std::optional<Symbol> symbol = builder_.find(name);
    if (!symbol) {
      symbol = {kind, static_cast<U32>(fresh)};
      if (linkage != Linkage::kPrivate) symbol = exported_.try_emplace(name, *symbol).first->second;
      builder_.declare(name, *symbol);
    }
    if (symbol->kind != kind) fail_defined_twice(name);
    return symbol->index;
  }

  [[noreturn]] void fail_defined_twice(std::string_view name) const {
    fail_at(builder_.line(), fmt::format("`{}` is defined twice", name));
  }

  bool parse_variable(Linkage linkage, bool in_module_scope) {
    const bool shared = lexer_.accept_directive("shared");
    if (!shared && !lexer_.accept_directive("global") && !lexer_.accept_directive("const")) {
      return false;
    }
    const Declaration declaration = parse_declaration(lexer_);
    Variable variable{.name = std::string(declaration.name),
                      .space = shared ? Space::kShared : Space::kGlobal,
                      .defined = linkage != Linkage::kExtern,
                      .size = declaration.size(),
                      .alignment = declaration.alignment};
    std::vector<Variable>& variables = program_.variables;
    auto index = static_cast<U32>(variables.size());
    if (in_module_scope) {
      index = resolve(declaration.name, Symbol::kVariable, linkage, index);
    } else {
      builder_.declare(declaration.name, {Symbol::kVariable, index});
    }
    if (index == variables.size()) variables.push_back({.space = variable.space});
    if (!shared && lexer_.accept('=')) parse_initializer(lexer_, builder_, declaration, variable);
    lexer_.expect(';');
    Variable& known = variables[index];
    const bool redefines = known.defined && variable.defined && linkage != Linkage::kWeak;
    if (redefines || known.space != variable.space) fail_defined_twice(declaration.name);
    variable.first_use = known.first_use;
    if (!known.defined) known = std::move(variable);
    return true;
  }

  std::vector<Declaration> parse_parameters() {
    std::vector<Declaration> parameters;
    if (!lexer_.accept('(')) return parameters;
    while (!lexer_.accept(')')) {
      if (!parameters.empty()) lexer_.expect(',');
      if (!lexer_.accept_directive("param")) lexer_.fail_expecting("`.param`");
      parameters.push_back(parse_declaration(lexer_));
    }
    return parameters;
  }

  std::array<U32, 3> parse_dimensions() {
    std::array<U32, 3> sizes = {1, 1, 1};
    for (U32& size : sizes) {
      size = static_cast<U32>(lexer_.expect_count(1 << 16, "a block's size"));
      if (!lexer_.accept(',')) break;
    }
    return sizes;
  }

  void parse_function_directives(Kernel& kernel) {
    for (;;) {
      if (lexer_.accept_directive("maxntid")) {
        const auto [x, y, z] = parse_dimensions();
        kernel.max_threads = static_cast<U32>(std::min<U64>(U64{x} * y * z, kernel.max_threads));
      } else if (lexer_.accept_directive("reqntid")) {
        kernel.required_block = parse_dimensions();
      } else if (lexer_.accept_directive("minnctapersm") || lexer_.accept_directive("maxnreg") ||
                 lexer_.accept_directive("maxnctapersm")) {
        lexer_.expect_literal();
      } else if (!lexer_.accept_directive("noreturn") && !skip_annotation()) {
        return;
      }
    }
  }

  void parse_function(Linkage linkage, bool is_kernel) {
    const std::vector<Declaration> results =
        is_kernel ? std::vector<Declaration>() : parse_parameters();
    const std::string_view name = lexer_.expect(Token::kName, "the function's name");
    const std::vector<Declaration> parameters = parse_parameters();
    Kernel kernel{.name = std::string(name)};
    parse_function_directives(kernel);

    std::vector<Function>& functions = program_.functions;
    U32 index = resolve(name, Symbol::kFunction, linkage, functions.size());
    if (index == functions.size()) functions.push_back({.name = kernel.name});
    if (!lexer_.at('{')) {
      // ptxas lets an .extern declaration go without its semicolon.
      if (!lexer_.accept(';') && linkage != Linkage::kExtern) lexer_.fail_expecting("`{` or `;`");
      return;
    }
    const bool duplicate = functions[index].defined;
    if (duplicate) {
      if (linkage != Linkage::kWeak) fail_defined_twice(name);
      index = static_cast<U32>(functions.size());
      functions.push_back({.name = kernel.name});
    }
    functions[index].is_kernel = is_kernel;
    builder_.begin_function(index);
    functions[index].results = declare_parameters(results, false);
    functions[index].parameters = declare_parameters(parameters, is_kernel);
    parse_block();
    builder_.end_function();
    kernel.function = index;
    if (is_kernel && !duplicate) program_.kernels.push_back(std::move(kernel));
  }

  std::vector<Parameter> declare_parameters(const std::vector<Declaration>& declarations,
                                            bool of_kernel) {
    std::vector<Parameter> places;
    std::size_t end = 0;
    for (const Declaration& parameter : declarations) {
      if (of_kernel) {
        const std::size_t offset = align_up(end, parameter.alignment);
        end = offset + parameter.size();
        if (end > kMaxParameterBytes) {
          fail_at(builder_.line(), fmt::format("parameters exceed {} bytes", kMaxParameterBytes));
        }
        builder_.declare(parameter.name, {Symbol::kKernelParameter, static_cast<U32>(offset)});
      } else {
        builder_.declare_frame_slot(parameter.name, parameter.size(), parameter.alignment);
      }
      places.push_back({builder_.find(parameter.name)->index, parameter.size()});
    }
    return places;
  }

  void parse_block() {
    lexer_.expect('{');
    builder_.open_scope();
    while (!lexer_.accept('}')) {
      builder_.set_line(lexer_.line());
      if (lexer_.at('{')) {
        parse_block();
      } else if (lexer_.peek().kind == Token::kDirective) {
        parse_block_directive();
      } else if (lexer_.peek().kind == Token::kName || lexer_.at('@')) {
        const Token first = lexer_.next();
        if (first.kind == Token::kName && lexer_.accept(':')) {
          parse_label(first.text);
        } else {
          decode_instruction(first, lexer_, statement_);
        }
      } else if (!lexer_.accept(';')) {
        lexer_.fail_expecting("an instruction");
      }
    }
    builder_.close_scope();
  }

  void parse_block_directive() {
    if (lexer_.accept_directive("reg")) return parse_registers();
    if (lexer_.accept_directive("local") || lexer_.accept_directive("param")) {
      const Declaration slot = parse_declaration(lexer_);
      builder_.declare_frame_slot(slot.name, slot.size(), slot.alignment);
      lexer_.expect(';');
    } else if (!skip_annotation() && !parse_variable(parse_linkage(), false)) {
      lexer_.fail_expecting("a declaration");
    }
  }

  void parse_registers() {
    const Type type = parse_type(lexer_);
    do {
      const std::string_view name = lexer_.expect(Token::kName, "a register's name");
      std::optional<U32> family_size;
      if (lexer_.accept('<')) {
        family_size = lexer_.expect_count(kMaxFamilySize, "the number of registers");
        lexer_.expect('>');
      }
      builder_.declare_registers(name, type, family_size);
    } while (lexer_.accept(','));
    lexer_.expect(';');
  }

  void parse_label(std::string_view name) {
    if (lexer_.accept_directive("branchtargets")) {
      std::vector<std::string_view> labels;
      do {
        labels.push_back(lexer_.expect(Token::kName, "a label"));
      } while (lexer_.accept(','));
      lexer_.expect(';');
      builder_.declare_branch_targets(name, std::move(labels));
    } else if (lexer_.accept_directive("callprototype") || lexer_.accept_directive("calltargets")) {
      skip_past(';');  // a call is checked against the function that it reaches
    } else {
      builder_.declare_label(name);
    }
  }

  Lexer lexer_;
  const Target& target_;
  Builder& builder_;
  Program& program_;
  SymbolTable& exported_;
  Statement statement_;
};

}  // namespace

std::unique_ptr<Program> parse_texts(std::span<const std::string_view> texts,
                                     const Target& target) {
  auto program = std::make_unique<Program>();
  Builder builder(*program);
  SymbolTable exported;
  int highest_sm = 0;
  for (const std::string_view text : texts) {
    Parser(text, target, builder, exported).parse_module();
    highest_sm = std::max(highest_sm, program->sm);
  }
  program->sm = highest_sm;
  program->code.shrink_to_fit();
  return program;
}

}  // namespace lockstep::ptx
