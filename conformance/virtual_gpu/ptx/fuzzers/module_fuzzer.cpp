// A libFuzzer entry point: any bytes are either refused, or run without harm to the host.
// docs/ptx.md has the command that builds it.

#include <algorithm>
#include <cstring>
#include <vector>

#include "conformance/virtual_gpu/ptx/machine.h"
#include "conformance/virtual_gpu/ptx/program.h"

namespace lockstep::ptx {
namespace {

constexpr std::size_t kBufferBytes = 1 << 16;

void run_kernels(const std::shared_ptr<const Module>& parsed) {
  const std::vector<Variable>& variables = parsed->program().variables;
  const auto is_large = [](const Variable& variable) { return variable.size > kBufferBytes; };
  if (std::any_of(variables.begin(), variables.end(), is_large)) return;
  AddressSpace memory;
  const LoadedModule module(parsed, memory);
  Machine machine(memory);
  const Address buffer = memory.allocate(kBufferBytes);
  for (const Kernel& kernel : parsed->kernels()) {
    const std::vector<Address> pointers(kernel.parameter_bytes / sizeof(Address) + 1, buffer);
    machine.launch(module, kernel, {{1}, {40}, 256, std::as_bytes(std::span(pointers))},
                   {.block_instruction_limit = 1000});
  }
}

}  // namespace
}  // namespace lockstep::ptx

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  namespace ptx = lockstep::ptx;
  try {
    ptx::run_kernels(ptx::Module::parse({reinterpret_cast<const char*>(data), size}, {.sm = 120}));
  } catch (const ptx::ParseError&) {
    // Refusal is the right answer to most inputs.
  }
  return 0;
}
