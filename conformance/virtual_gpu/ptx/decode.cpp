// The opcode table, guards and control flow.

#include "conformance/virtual_gpu/ptx/decode.h"

#include <fmt/core.h>

#include <unordered_map>

namespace lockstep::ptx {
namespace {

Value always(Builder& code) { return code.constant(kAllLanes, Storage::kPredicate); }

void decode_branch(Statement& s, Value condition, bool negated) {
  s.take("uni");
  if (s[0].kind != Argument::kName) s.fail("expected a label");
  s.code.branch(s[0].name, condition, negated);
}

void decode_indexed_branch(Statement& s) {
  s.take_one({"idx"});
  s.take("uni");
  const Value index = s.source(0, kU32);
  const Symbol list = s.symbol(s[1]);
  if (list.kind != Symbol::kBranchTargets) s.fail("expected a .branchtargets list");
  U32 bound = 0;
  for (const std::string_view label : s.code.branch_targets(list)) {
    s.code.branch(label, is_less(s.code, index, s.code.constant(++bound), kU32), false);
  }
  s.code.emit({.op = Op::kTrap});
}

std::vector<Parameter> call_parameters(Statement& s, std::size_t& position) {
  std::vector<Parameter> places;
  if (position == s.size() || s[position].kind != Argument::kList) return places;
  for (const Argument& argument : s.parts(s[position++])) {
    const Symbol slot = s.symbol(argument);
    if (slot.kind != Symbol::kFrameSlot) s.fail("only .param variables can be passed");
    places.push_back({slot.index, slot.size});
  }
  return places;
}

void decode_call(Statement& s) {
  s.take("uni");
  Program& program = s.code.program();
  Instruction call{.op = Op::kCall, .immediate = static_cast<S64>(program.call_sites.size())};
  CallSite site;
  std::size_t position = 0;
  site.results = call_parameters(s, position);
  const Argument& callee = s[position++];
  site.arguments = call_parameters(s, position);
  if (const Symbol symbol = s.symbol(callee); symbol.kind == Symbol::kFunction) {
    site.callee = symbol.index;
    Function& function = program.functions[symbol.index];
    if (function.first_use == 0) function.first_use = s.code.line();
    s.code.function().callees.push_back(symbol.index);
  } else {
    call.a = s.source(callee, kU64).operand;
    if (s[position].kind != Argument::kName) s.fail("an indirect call needs a prototype");
    s.code.function().calls_indirectly = true;
  }
  program.call_sites.push_back(std::move(site));
  s.code.emit(call);
}

void decode_return(Statement& s) {
  s.take("uni");
  s.code.leave_function();
}

void decode_exit(Statement& s) { s.code.emit({.op = Op::kExit, .a = always(s.code).operand}); }
void decode_trap(Statement& s) { s.code.emit({.op = Op::kTrap}); }
// Time is not modelled, and a spinning thread gives way to the others by itself.
void decode_sleep(Statement& s) { s.code.copy(s.source(0, s.take_type(kU32))); }

constexpr Opcode kControlOpcodes[] = {
    {"brx", decode_indexed_branch},  {"call", decode_call}, {"ret", decode_return},
    {"exit", decode_exit},           {"trap", decode_trap}, {"brkpt", decode_trap},
    {"nanosleep", decode_sleep, 70},
};

struct Decoders {
  const Opcode* general = nullptr;
  const Opcode* for_floats = nullptr;
};

const Opcode& find_opcode(const Statement& s) {
  static const auto table = [] {
    std::unordered_map<std::string_view, Decoders> rows;
    for (const auto family :
         {integer_opcodes(), bit_opcodes(), compare_opcodes(), convert_opcodes(), memory_opcodes(),
          warp_opcodes(), std::span<const Opcode>(kControlOpcodes)}) {
      for (const Opcode& opcode : family) rows[opcode.name].general = &opcode;
    }
    for (const Opcode& opcode : float_opcodes()) rows[opcode.name].for_floats = &opcode;
    return rows;
  }();
  const auto found = table.find(s.opcode());
  if (found == table.end()) s.fail("unknown or unsupported instruction");
  const auto [general, for_floats] = found->second;
  const bool is_float = for_floats != nullptr && (general == nullptr || s.has_type(kFloatTypes));
  return is_float ? *for_floats : *general;
}

}  // namespace

Address take_address(Program& program, U32 function, int line) {
  Function& taken = program.functions[function];
  taken.address_taken = true;
  if (taken.first_use == 0) taken.first_use = line;
  return kFunctionAddresses + function;
}

void decode_instruction(const Token& opcode, Lexer& lexer, Statement& statement) {
  Builder& code = statement.code;
  std::string_view name = opcode.text;
  std::optional<Argument> guard;
  bool negated = false;
  if (opcode.kind == Token::kPunctuation) {
    negated = lexer.accept('!');
    guard = Argument{.name = lexer.expect(Token::kName, "a predicate")};
    name = lexer.expect(Token::kName, "an instruction");
  }
  statement.parse(name, lexer);
  code.begin_statement();
  if (name == "bra") {
    decode_branch(statement, guard ? statement.source(*guard, kPred) : always(code), negated);
  } else {
    const Opcode& row = find_opcode(statement);
    statement.require_sm(row.min_sm);
    // Compilers guard little but branches, so any other guard becomes a branch too.
    const std::size_t skip = guard ? code.begin_if(statement.source(*guard, kPred), negated) : 0;
    row.decode(statement);
    if (guard) code.end_if(skip);
  }
  statement.check_all_taken();
}

}  // namespace lockstep::ptx
