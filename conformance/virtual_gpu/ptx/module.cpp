#include "conformance/virtual_gpu/ptx/module.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "conformance/virtual_gpu/ptx/parser.h"
#include "conformance/virtual_gpu/ptx/program.h"

namespace lockstep::ptx {
namespace {

// On top of one frame for each function that a kernel can reach.
constexpr std::size_t kRecursionBytes = std::size_t{16} * 1024;
constexpr std::size_t kMaxStackBytes = std::size_t{1024} * 1024;
constexpr std::size_t kMaxSharedBytes = std::size_t{1024} * 1024;

[[noreturn]] void fail_unresolved(const std::string& name, int line) {
  throw ParseError(ParseError::Kind::kUnresolved, line, fmt::format("`{}` is not defined", name));
}

Builtin builtin_named(std::string_view name) {
  if (name == "vprintf") return Builtin::kPrintf;
  if (name == "__assertfail") return Builtin::kAssert;
  if (name == "malloc") return Builtin::kMalloc;
  if (name == "free") return Builtin::kFree;
  return name == "cudaGraphSetConditional" ? Builtin::kSetConditional : Builtin::kNone;
}

void resolve_externs(Program& program) {
  for (Function& function : program.functions) {
    if (function.defined || function.first_use == 0) continue;
    function.builtin = builtin_named(function.name);
    if (function.builtin == Builtin::kNone) fail_unresolved(function.name, function.first_use);
  }
  for (const Variable& variable : program.variables) {
    if (!variable.defined && variable.space == Space::kGlobal && variable.first_use != 0) {
      fail_unresolved(variable.name, variable.first_use);
    }
  }
}

// The kernel's function, then all that it may call.
std::vector<U32> reachable_functions(const Program& program, U32 kernel) {
  std::vector<U32> found = {kernel};
  std::vector<bool> seen(program.functions.size());
  const auto reach = [&](U32 index) {
    const Function& function = program.functions[index];
    if (!seen[index] && function.defined && !function.is_kernel) found.push_back(index);
    seen[index] = true;
  };
  bool indirect = false;
  for (std::size_t next = 0; next < found.size(); ++next) {
    const Function& caller = program.functions[found[next]];
    for (const U32 callee : caller.callees) reach(callee);
    if (!caller.calls_indirectly || std::exchange(indirect, true)) continue;
    for (U32 index = 0; index < program.functions.size(); ++index) {
      if (program.functions[index].address_taken) reach(index);
    }
  }
  return found;
}

// Static variables come first. Every undefined one names the dynamic memory after them.
std::size_t lay_out_shared(const Program& program, Function& kernel, std::vector<U32> used) {
  std::sort(used.begin(), used.end());
  used.erase(std::unique(used.begin(), used.end()), used.end());
  std::size_t end = 0;
  std::size_t dynamic_alignment = 1;
  for (const U32 index : used) {
    const Variable& variable = program.variables[index];
    if (variable.defined) {
      end = align_up(end, variable.alignment) + variable.size;
    } else {
      dynamic_alignment = std::max(dynamic_alignment, variable.alignment);
    }
    if (end > kMaxSharedBytes) {
      throw ParseError(ParseError::Kind::kInvalid, variable.first_use, "too much shared memory");
    }
    kernel.shared_offsets.push_back(static_cast<U32>(end - variable.size));
  }
  end = align_up(end, dynamic_alignment);
  for (std::size_t i = 0; i < used.size(); ++i) {
    if (!program.variables[used[i]].defined) kernel.shared_offsets[i] = static_cast<U32>(end);
  }
  kernel.shared_variables = std::move(used);
  return end;
}

void link_kernel(Program& program, Kernel& kernel) {
  Function& function = program.functions[kernel.function];
  const std::vector<U32> reached = reachable_functions(program, kernel.function);
  std::vector<U32> shared;
  for (const U32 index : reached) {
    const Function& part = program.functions[index];
    shared.insert(shared.end(), part.shared_variables.begin(), part.shared_variables.end());
    kernel.local_bytes += part.frame_bytes;
  }
  function.has_calls = reached.size() > 1;
  function.stack_bytes = static_cast<U32>(
      std::min(kernel.local_bytes + (function.has_calls ? kRecursionBytes : 0), kMaxStackBytes));
  kernel.static_shared_bytes = lay_out_shared(program, function, std::move(shared));
  kernel.parameters = function.parameters;
  kernel.parameter_bytes = function.parameter_bytes();
}

}  // namespace

ParseError::ParseError(Kind kind, int line, const std::string& message)
    : std::runtime_error(fmt::format("line {}: {}", line, message)), kind_(kind), line_(line) {}

std::shared_ptr<const Module> Module::parse(std::string_view text, const Target& target) {
  return link({&text, 1}, target);
}

std::shared_ptr<const Module> Module::link(std::span<const std::string_view> texts,
                                           const Target& target) {
  std::unique_ptr<Program> program = parse_texts(texts, target);
  resolve_externs(*program);
  for (Kernel& kernel : program->kernels) link_kernel(*program, kernel);
  return std::make_shared<const Module>(std::move(program));
}

Module::Module(std::unique_ptr<const Program> program) : program_(std::move(program)) {}
Module::~Module() = default;

int Module::ptx_version() const { return program_->version; }
int Module::target_sm() const { return program_->sm; }
const std::vector<Kernel>& Module::kernels() const { return program_->kernels; }

const Kernel* Module::find_kernel(std::string_view name) const {
  for (const Kernel& kernel : program_->kernels) {
    if (kernel.name == name) return &kernel;
  }
  return nullptr;
}

bool Module::sets_conditionals() const {
  return std::any_of(program_->functions.begin(), program_->functions.end(),
                     [](const Function& f) { return f.builtin == Builtin::kSetConditional; });
}

LoadedModule::LoadedModule(std::shared_ptr<const Module> module, AddressSpace& memory)
    : module_(std::move(module)), memory_(memory) {
  const std::vector<Variable>& variables = module_->program().variables;
  addresses_.resize(variables.size());
  try {
    for (std::size_t i = 0; i < variables.size(); ++i) {
      if (variables[i].defined && variables[i].space == Space::kGlobal) {
        addresses_[i] = memory.allocate(variables[i].size);
      }
    }
  } catch (...) {
    release_variables();
    throw;
  }
  // These writes cannot fail: the parser keeps initial values inside their variable.
  for (std::size_t i = 0; i < variables.size(); ++i) {
    const Variable& variable = variables[i];
    if (addresses_[i] == 0) continue;
    std::ignore = memory.fill(addresses_[i], 0, 1, variable.size);
    std::ignore = memory.write(addresses_[i], variable.initial.data(), variable.initial.size());
    for (const Relocation& place : variable.relocations) {
      const Address value = (addresses_[place.variable] + place.addend) >> place.shift;
      std::ignore = memory.write(addresses_[i] + place.offset, &value, place.size);
    }
  }
}

LoadedModule::~LoadedModule() { release_variables(); }

void LoadedModule::release_variables() {
  for (const Address address : addresses_) {
    if (address != 0) memory_.release(address);
  }
}

std::optional<Allocation> LoadedModule::find_variable(std::string_view name) const {
  const std::vector<Variable>& variables = module_->program().variables;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (addresses_[i] != 0 && variables[i].name == name) {
      return Allocation{addresses_[i], variables[i].size};
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::ptx
