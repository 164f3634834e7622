#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "conformance/virtual_gpu/ptx/lanes.h"
#include "conformance/virtual_gpu/ptx/machine.h"

// What a module is decoded into. One PTX instruction becomes one or a few Instructions.

namespace lockstep::ptx {

// A byte offset, with the bank that it is in as its low two bits.
using Operand = U32;
enum Bank : U32 {
  kKernelBank,
  kFunctionBank,  // the registers of all .func functions, side by side
  kConstantBank,  // immediates, repeated for every lane
  kUnassigned,    // only while decoding: the offset is a register's number
};
inline constexpr U32 kBankMask = 3;
// Where the running .func's frame starts in local memory. A kernel's starts at 0.
inline constexpr Operand kFramePointer = kFunctionBank;

struct Value {
  Operand operand = 0;
  Storage storage = Storage::k32;
};

enum class Space : std::uint8_t { kGlobal, kShared, kLocal, kParameter, kGeneric };

// The generic addresses of a space other than global: 4 GiB, above every allocation.
constexpr Address window(Space space) {
  return (Address{0x0F000000} + static_cast<U32>(space)) << 32;
}
constexpr Space space_of(Address generic) {
  for (const Space space : {Space::kShared, Space::kLocal, Space::kParameter}) {
    if (generic >> 32 == window(space) >> 32) return space;
  }
  return Space::kGlobal;
}
// A function's address is this plus its index.
inline constexpr Address kFunctionAddresses = Address{0x0E} << 56;

enum class Special : std::uint8_t {
  kThreadIndex,  // these four take an axis
  kBlockSize,
  kBlockIndex,
  kGridSize,
  kWarpIndex,
  kClock,
  kDynamicSharedBytes,
  kTotalSharedBytes,
  kVariableAddress,  // takes a variable's index
};

enum class Op : std::uint8_t {
  kCompute,         // d = function(a, b, c, mode)
  kComputeRounded,  // the same, with the host rounding as `immediate` (FE_*) says
  kSpecial,         // d = the Special `mode`, of `immediate`
  kLoadParameter,   // d = `size` bytes at `immediate` in the kernel's parameters
  kLoad,            // list = memory[a + immediate]
  kStore,           // memory[a + immediate] = list
  kAtomic,          // d = memory[a + immediate], which becomes function(d, b, c, mode)
  kFence,           //
  kMatrixMultiply,  // list holds D, A, B and C; `mode` is a MatrixShape
  kCollective,      // waits for the lanes in `members`, then like kCompute if it has a function
  kBarrier,         // waits at barrier a for b threads (0: all); d = in how many c is set
  kBranch,          // to `immediate`, in lanes where a ^ mode is set
  kExit,            // in lanes where a ^ mode is set
  kCall,            // call site `immediate`, through address a if it is indirect
  kReturn,          //
  kTrap,            //
};

enum Flag : std::uint8_t {
  kSignExtend = 1,  // a load of 8 or 16 bits
  kStrong = 2,      // a volatile or atomic access, which may overlap another such
  kAligned = 4,     // a barrier that every thread must reach at the same instruction
  kArriveOnly = 8,  // a barrier that does not wait
  kReduces = 16,    // a barrier with a result, or a redux
};

struct Instruction {
  Op op = Op::kCompute;
  Storage storage = Storage::k32;  // of d
  std::uint8_t weight = 0;         // 1 in the first of a PTX instruction's Instructions
  std::uint8_t flags = 0;
  Space space = Space::kGlobal;
  std::uint8_t size = 0;   // bytes in an element of a memory access, or in a float operand
  std::uint8_t count = 0;  // operands in the list
  DefectSet defects = 0;   // those that can strike it
  U32 mode = 0;
  LaneFunction function = nullptr;
  Operand d = 0;
  Operand a = 0;
  Operand b = 0;
  Operand c = 0;
  Operand members = 0;
  U32 list = 0;  // where its further operands start in Program::operands
  S64 immediate = 0;
  int line = 0;
};

enum class Builtin : std::uint8_t { kNone, kPrintf, kAssert, kMalloc, kFree, kSetConditional };

struct Function {
  std::string name;
  bool defined = false;
  bool is_kernel = false;
  bool address_taken = false;
  bool calls_indirectly = false;
  Builtin builtin = Builtin::kNone;
  int first_use = 0;  // a line, or 0
  U32 entry = 0;
  // Results, then parameters: places in the frame, or in a kernel's parameter buffer.
  std::vector<Parameter> results;
  std::vector<Parameter> parameters;
  U32 frame_bytes = 0;
  std::vector<Value> registers;  // of a .func, to save when it recurses
  std::vector<U32> callees;
  std::vector<U32> shared_variables;

  // For kernels, and covering all that they call.
  bool has_calls = false;
  U32 register_bytes = 0;
  U32 stack_bytes = 0;
  std::vector<U32> shared_offsets;  // of shared_variables

  std::size_t parameter_bytes() const {
    return parameters.empty() ? 0 : parameters.back().offset + parameters.back().size;
  }
};

struct CallSite {
  static constexpr U32 kIndirect = ~U32{0};

  U32 callee = kIndirect;
  std::vector<Parameter> results;  // places in the caller's frame
  std::vector<Parameter> arguments;
};

// Part of a variable's initial value that is (some bytes of) another variable's address.
struct Relocation {
  std::size_t offset = 0;
  std::size_t size = 8;
  int shift = 0;
  U32 variable = 0;
  U64 addend = 0;
};

struct Variable {
  std::string name;
  Space space = Space::kGlobal;  // .const variables are global too
  bool defined = false;          // an undefined shared variable is the dynamic shared memory
  int first_use = 0;
  std::size_t size = 0;
  std::size_t alignment = 1;
  std::vector<std::byte> initial;  // the rest is zero
  std::vector<Relocation> relocations;
};

struct Program {
  int version = 0;
  int sm = 0;
  std::vector<Instruction> code;
  std::vector<Operand> operands;
  std::vector<Lanes<U32>> constants;
  std::vector<Function> functions;
  std::vector<CallSite> call_sites;
  std::vector<Variable> variables;
  std::vector<Kernel> kernels;
  U32 function_register_bytes = sizeof(Lanes<U32>);  // the frame pointer comes first
};

constexpr std::size_t align_up(std::size_t size, std::size_t alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

}  // namespace lockstep::ptx
