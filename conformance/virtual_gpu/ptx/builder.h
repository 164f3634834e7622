#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "conformance/virtual_gpu/ptx/computation.h"
#include "conformance/virtual_gpu/ptx/program.h"
#include "conformance/virtual_gpu/ptx/types.h"

namespace lockstep::ptx {

struct Symbol {
  enum Kind : std::uint8_t {
    kRegister,         // `index` is its number
    kVariable,         // `index` is into Program::variables
    kFunction,         // `index` is into Program::functions
    kFrameSlot,        // a .local variable, or a .param of a call; `index` is its offset
    kKernelParameter,  // `index` is its offset
    kLabel,            // `index` is into Program::code
    kBranchTargets,    // `index` is into the Builder's target lists
  };

  Kind kind = kRegister;
  U32 index = 0;
  U32 size = 0;  // in bytes; for a family of registers such as %r<9>, their number
  Type type = kB8;
};

using SymbolTable = std::unordered_map<std::string_view, Symbol>;

// Appends functions to a Program: it keeps their scopes, and makes registers, constants and code.
class Builder {
 public:
  explicit Builder(Program& program) : program_(program) {}

  Program& program() { return program_; }
  Function& function() { return program_.functions[function_]; }
  int line() const { return line_; }

  // The outermost scope is the module's. Names must outlive the Builder.
  void open_scope();
  void close_scope();
  void declare(std::string_view name, Symbol symbol);
  void declare_registers(std::string_view name, Type type, std::optional<U32> family_size);
  void declare_frame_slot(std::string_view name, std::size_t size, std::size_t alignment);
  void declare_label(std::string_view name);
  void declare_branch_targets(std::string_view name, std::vector<std::string_view> labels);
  std::optional<Symbol> find(std::string_view name) const;
  const std::vector<std::string_view>& branch_targets(Symbol list) const {
    return target_lists_[list.index];
  }

  // Opens the function's scope, which end_function closes.
  void begin_function(U32 index);
  void end_function();
  void set_line(int line) { line_ = line; }
  // The next Instruction is the first of a PTX instruction.
  void begin_statement() { weight_ = 1; }

  static Value register_value(Symbol symbol) {
    return {symbol.index << 2 | kUnassigned, storage_of(symbol.type)};
  }
  Value temporary(Storage storage);
  Value constant(U64 bits, Storage storage = Storage::k32);
  Value frame_pointer() { return function().is_kernel ? constant(0) : Value{kFramePointer}; }
  Value carry_flag();

  Instruction& emit(Instruction instruction);
  Instruction& last() { return program_.code.back(); }
  // Emits the instruction with a new temporary as its d.
  Value produce(Instruction instruction, Storage storage);
  Value compute(Computation computation, Value a = {}, Value b = {}, Value c = {}, U32 mode = 0);
  void emit_with_list(Instruction instruction, std::span<const Value> list);
  // Sets a register. A temporary given as `value` must not be used again.
  void assign(Value target, Value value);
  Value copy(Value value);

  void branch(std::string_view label, Value condition, bool negated);
  void leave_function();
  // Lanes where the condition is false skip what is emitted between these two calls.
  std::size_t begin_if(Value condition, bool negated = false);
  void end_if(std::size_t branch);

 private:
  struct Jump {
    std::string_view label;
    std::size_t instruction;
  };
  struct Scope {
    SymbolTable names;
    SymbolTable register_families;
    std::vector<Jump> jumps;  // to labels not yet found
    std::size_t frame_top = 0;
  };

  U32 add_registers(Storage storage, U32 count);
  std::size_t emit_conditional(Op op, Value condition, bool negated);
  void shorten_exits();

  Program& program_;
  std::vector<Scope> scopes_;
  std::array<std::unordered_map<U64, Operand>, 2> constants_;  // of 32 and of 64 bits
  std::vector<std::vector<std::string_view>> target_lists_;
  U32 function_ = 0;
  int line_ = 0;
  std::uint8_t weight_ = 0;
  std::vector<Storage> registers_;
  Operand newest_temporary_ = 0;
  std::optional<Value> carry_;
};

}  // namespace lockstep::ptx
