#include "conformance/virtual_gpu/ptx/register_allocator.h"

#include <array>
#include <vector>

#include "conformance/virtual_gpu/ptx/lexer.h"

namespace lockstep::ptx {
namespace {

constexpr U32 kNone = ~U32{0};
constexpr U32 kMaxBankBytes = 1U << 30;

struct Lifetime {
  U32 stretch = kNone;  // the run of code between branch targets where it first appears
  U32 last_use = 0;     // kNone if it must keep its place throughout
  Operand place = kNone;
  bool is_read = false;
};

// Calls visit(operand, whether it is written) for each numbered register, sources first.
template <class F>
void for_each_register(Program& program, Instruction& instruction, F visit) {
  const auto visit_numbered = [&](Operand& operand, bool written) {
    if ((operand & kBankMask) == kUnassigned) visit(operand, written);
  };
  for (Operand* source : {&instruction.a, &instruction.b, &instruction.c, &instruction.members}) {
    visit_numbered(*source, false);
  }
  for (U32 index = 0; index < instruction.count; ++index) {
    visit_numbered(program.operands[instruction.list + index], instruction.op == Op::kLoad);
  }
  visit_numbered(instruction.d, true);
}

// A register can share its place if one stretch holds all its uses and begins by writing it.
std::vector<Lifetime> find_lifetimes(Program& program, U32 entry, std::size_t register_count) {
  const std::span code = std::span(program.code).subspan(entry);
  std::vector<bool> is_target(code.size());
  for (const Instruction& instruction : code) {
    if (instruction.op == Op::kBranch) is_target[instruction.immediate - entry] = true;
  }
  std::vector<Lifetime> lifetimes(register_count);
  U32 stretch = 0;
  for (U32 index = 0; index < code.size(); ++index) {
    stretch += is_target[index] ? 1 : 0;
    for_each_register(program, code[index], [&](Operand operand, bool written) {
      Lifetime& life = lifetimes[operand >> 2];
      life.is_read |= !written;
      if (life.stretch == kNone && written) life.stretch = stretch;
      life.last_use = life.stretch == stretch && life.last_use != kNone ? index : kNone;
    });
  }
  return lifetimes;
}

// Compilers leave some results unused, such as the predicate of every shuffle.
void skip_if_unused(Instruction& instruction, std::span<const Lifetime> lifetimes) {
  if (instruction.op != Op::kCompute || lifetimes[instruction.d >> 2].is_read) return;
  instruction.function = [](void*, const void*, const void*, const void*, LaneMask, U32) {};
  instruction.defects = 0;
}

// NVRTC makes three aligned loads into one of four elements, whose last may lie past the data. It
// never uses that one, and an aligned access cannot cross into another page.
void trim_if_widened(const Program& program, Instruction& instruction,
                     std::span<const Lifetime> lifetimes) {
  if (instruction.op != Op::kLoad || instruction.space != Space::kGlobal || instruction.count != 4)
    return;
  const Operand last = program.operands[instruction.list + 3];
  if ((last & kBankMask) == kUnassigned && !lifetimes[last >> 2].is_read) instruction.count = 3;
}

class BankLayout {
 public:
  BankLayout(Bank bank, U32 start) : bank_(bank), size_(start) {}

  Operand take(Storage storage, bool may_share) {
    std::vector<Operand>& spare = spare_[static_cast<int>(storage)];
    if (may_share && !spare.empty()) {
      const Operand place = spare.back();
      spare.pop_back();
      return place;
    }
    if (storage != Storage::kPredicate) return add(grow(storage_bytes(storage)), storage);
    if (next_predicate_ % kRow == 0) next_predicate_ = grow(kRow);
    next_predicate_ += sizeof(LaneMask);
    return add(next_predicate_ - sizeof(LaneMask), storage);
  }

  void give_back(Value place) { spare_[static_cast<int>(place.storage)].push_back(place.operand); }
  U32 size() const { return size_; }
  const std::vector<Value>& places() const { return places_; }

 private:
  static constexpr U32 kRow = sizeof(Lanes<U32>);

  U32 grow(U32 bytes) { return (size_ += bytes) - bytes; }
  Operand add(U32 offset, Storage storage) {
    return places_.emplace_back(Value{offset | bank_, storage}).operand;
  }

  Bank bank_;
  U32 size_;
  U32 next_predicate_ = 0;
  std::array<std::vector<Operand>, 3> spare_;
  std::vector<Value> places_;
};

}  // namespace

void allocate_registers(Program& program, Function& function, std::span<const Storage> registers) {
  std::vector<Lifetime> lifetimes = find_lifetimes(program, function.entry, registers.size());
  BankLayout bank = function.is_kernel ? BankLayout(kKernelBank, 0)
                                       : BankLayout(kFunctionBank, program.function_register_bytes);
  std::vector<Value> dead;
  for (U32 index = 0; function.entry + index < program.code.size(); ++index) {
    Instruction& instruction = program.code[function.entry + index];
    skip_if_unused(instruction, lifetimes);
    trim_if_widened(program, instruction, lifetimes);
    for_each_register(program, instruction, [&](Operand& operand, bool) {
      Lifetime& life = lifetimes[operand >> 2];
      const Storage storage = registers[operand >> 2];
      if (life.place == kNone) life.place = bank.take(storage, life.last_use != kNone);
      operand = life.place;
      if (life.last_use == index) {
        dead.push_back({life.place, storage});
        life.last_use = kNone;
      }
    });
    for (const Value place : dead) bank.give_back(place);
    dead.clear();
  }
  if (bank.size() > kMaxBankBytes) fail_at(program.code.back().line, "too many registers");
  if (function.is_kernel) {
    function.register_bytes = bank.size();
  } else {
    program.function_register_bytes = bank.size();
    function.registers = bank.places();
  }
}

}  // namespace lockstep::ptx
