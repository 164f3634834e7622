#include "conformance/virtual_gpu/ptx/builder.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "conformance/virtual_gpu/ptx/lexer.h"
#include "conformance/virtual_gpu/ptx/register_allocator.h"

namespace lockstep::ptx {
namespace {

constexpr std::size_t kMaxScopeDepth = 64;
constexpr std::size_t kMaxRegisters = 1 << 22;
constexpr std::size_t kMaxConstantRows = 1 << 22;
constexpr std::size_t kMaxFrameBytes = std::size_t{512} * 1024;
constexpr std::size_t kFrameAlignment = 32;

void copy_predicate(void* d, const void* a, const void*, const void*, LaneMask, U32) {
  *static_cast<LaneMask*>(d) = *static_cast<const LaneMask*>(a);
}

// Splits %r12 into %r and 12.
std::optional<std::pair<std::string_view, U32>> split_number(std::string_view name) {
  std::size_t digits = name.size();
  while (digits > 0 && name[digits - 1] >= '0' && name[digits - 1] <= '9') --digits;
  U32 number = 0;
  const auto parsed = std::from_chars(name.data() + digits, name.data() + name.size(), number);
  if (parsed.ec != std::errc()) return std::nullopt;
  return std::pair(name.substr(0, digits), number);
}

}  // namespace

void Builder::open_scope() {
  if (scopes_.size() > kMaxScopeDepth) {
    fail_at(line_, fmt::format("blocks nest more than {} deep", kMaxScopeDepth));
  }
  scopes_.push_back({.frame_top = scopes_.empty() ? 0 : scopes_.back().frame_top});
}

void Builder::close_scope() {
  const Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  for (const Jump& jump : scope.jumps) {
    Instruction& branch = program_.code[jump.instruction];
    const auto found = scope.names.find(jump.label);
    if (found != scope.names.end() && found->second.kind == Symbol::kLabel) {
      branch.immediate = found->second.index;
    } else if (scopes_.size() > 1) {
      scopes_.back().jumps.push_back(jump);
    } else {
      fail_at(branch.line, fmt::format("unknown label `{}`", jump.label));
    }
  }
}

void Builder::declare(std::string_view name, Symbol symbol) {
  if (!scopes_.back().names.emplace(name, symbol).second) {
    fail_at(line_, fmt::format("`{}` is declared twice", name));
  }
}

U32 Builder::add_registers(Storage storage, U32 count) {
  const std::size_t first = registers_.size();
  if (first + count > kMaxRegisters) {
    fail_at(line_, fmt::format("the function has more than {} registers", kMaxRegisters));
  }
  registers_.resize(first + count, storage);
  return static_cast<U32>(first);
}

void Builder::declare_registers(std::string_view name, Type type, std::optional<U32> family_size) {
  const U32 count = family_size.value_or(1);
  const Symbol symbol{Symbol::kRegister, add_registers(storage_of(type), count), count, type};
  if (family_size) {
    scopes_.back().register_families[name] = symbol;
  } else {
    declare(name, symbol);
  }
}

void Builder::declare_frame_slot(std::string_view name, std::size_t size, std::size_t alignment) {
  std::size_t& top = scopes_.back().frame_top;
  const std::size_t offset = align_up(top, alignment);
  top = offset + size;
  if (top > kMaxFrameBytes) {
    fail_at(line_, fmt::format("more than {} bytes of local memory", kMaxFrameBytes));
  }
  function().frame_bytes = std::max<U32>(function().frame_bytes, align_up(top, kFrameAlignment));
  declare(name, {Symbol::kFrameSlot, static_cast<U32>(offset), static_cast<U32>(size)});
}

void Builder::declare_label(std::string_view name) {
  declare(name, {Symbol::kLabel, static_cast<U32>(program_.code.size())});
}

void Builder::declare_branch_targets(std::string_view name, std::vector<std::string_view> labels) {
  declare(name, {Symbol::kBranchTargets, static_cast<U32>(target_lists_.size())});
  target_lists_.push_back(std::move(labels));
}

std::optional<Symbol> Builder::find(std::string_view name) const {
  const auto numbered = split_number(name);
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (numbered) {
      const auto family = scope->register_families.find(numbered->first);
      if (family != scope->register_families.end() && numbered->second < family->second.size) {
        Symbol member = family->second;
        member.index += numbered->second;
        return member;
      }
    }
    if (const auto found = scope->names.find(name); found != scope->names.end()) {
      return found->second;
    }
  }
  return std::nullopt;
}

void Builder::begin_function(U32 index) {
  function_ = index;
  function().defined = true;
  function().entry = static_cast<U32>(program_.code.size());
  // Even an empty frame takes room, so that endless recursion overflows the stack.
  if (!function().is_kernel) function().frame_bytes = kFrameAlignment;
  registers_.clear();
  carry_.reset();
  open_scope();
}

void Builder::end_function() {
  leave_function();
  close_scope();
  shorten_exits();
  allocate_registers(program_, function(), registers_);
}

// Lanes that branch to the end leave at once, so those that stay need not preserve their registers.
void Builder::shorten_exits() {
  const Operand always = constant(kAllLanes).operand;
  for (Instruction& instruction : std::span(program_.code).subspan(function().entry)) {
    if (instruction.op != Op::kBranch) continue;
    const Instruction& target = program_.code[instruction.immediate];
    if (target.op == Op::kExit && target.a == always && target.mode == 0) {
      instruction.op = Op::kExit;
    }
  }
}

Value Builder::temporary(Storage storage) {
  return {add_registers(storage, 1) << 2 | kUnassigned, storage};
}

Value Builder::constant(U64 bits, Storage storage) {
  const bool wide = storage == Storage::k64;
  if (!wide) bits = static_cast<U32>(bits);
  std::vector<Lanes<U32>>& rows = program_.constants;
  const std::size_t first = rows.size();
  const auto operand = static_cast<Operand>(first * sizeof(Lanes<U32>)) | kConstantBank;
  const auto [entry, added] = constants_[wide ? 1 : 0].try_emplace(bits, operand);
  if (added) {
    if (first > kMaxConstantRows) fail_at(line_, "the module has too many distinct immediates");
    Lanes<U64> lanes;
    lanes.fill(wide ? bits : bits << 32 | bits);
    rows.resize(first + (wide ? 2 : 1));
    std::memcpy(rows[first].data(), lanes.data(), sizeof(Lanes<U32>));
    rows.back() = rows[first];
  }
  return {entry->second, storage};
}

Value Builder::carry_flag() {
  if (!carry_) carry_ = temporary(Storage::k32);
  return *carry_;
}

Instruction& Builder::emit(Instruction instruction) {
  instruction.line = line_;
  instruction.weight = std::exchange(weight_, 0);
  newest_temporary_ = 0;
  return program_.code.emplace_back(instruction);
}

Value Builder::produce(Instruction instruction, Storage storage) {
  const Value result = temporary(storage);
  instruction.d = result.operand;
  instruction.storage = storage;
  emit(instruction);
  newest_temporary_ = result.operand;
  return result;
}

Value Builder::compute(Computation computation, Value a, Value b, Value c, U32 mode) {
  return produce({.mode = mode,
                  .function = computation.function,
                  .a = a.operand,
                  .b = b.operand,
                  .c = c.operand},
                 computation.result);
}

void Builder::emit_with_list(Instruction instruction, std::span<const Value> list) {
  instruction.list = static_cast<U32>(program_.operands.size());
  instruction.count = static_cast<std::uint8_t>(list.size());
  for (const Value& value : list) program_.operands.push_back(value.operand);
  emit(instruction);
}

Value Builder::copy(Value value) {
  const auto same = [](auto a) { return a; };
  if (value.storage == Storage::kPredicate) return compute({copy_predicate, value.storage}, value);
  return compute(value.storage == Storage::k64 ? vectorized<U64>(same) : vectorized<U32>(same),
                 value);
}

void Builder::assign(Value target, Value value) {
  if (target.storage != value.storage) fail_at(line_, "the result's register has the wrong size");
  if (value.operand != newest_temporary_) copy(value);
  last().d = target.operand;
  newest_temporary_ = 0;
}

std::size_t Builder::emit_conditional(Op op, Value condition, bool negated) {
  emit({.op = op, .mode = negated ? kAllLanes : 0, .a = condition.operand});
  return program_.code.size() - 1;
}

void Builder::branch(std::string_view label, Value condition, bool negated) {
  scopes_.back().jumps.push_back({label, emit_conditional(Op::kBranch, condition, negated)});
}

void Builder::leave_function() {
  emit_conditional(function().is_kernel ? Op::kExit : Op::kReturn, constant(kAllLanes), false);
}

std::size_t Builder::begin_if(Value condition, bool negated) {
  return emit_conditional(Op::kBranch, condition, !negated);
}

void Builder::end_if(std::size_t branch) {
  program_.code[branch].immediate = static_cast<S64>(program_.code.size());
  newest_temporary_ = 0;
}

}  // namespace lockstep::ptx
