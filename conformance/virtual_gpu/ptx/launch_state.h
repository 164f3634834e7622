#pragma once

#include <array>
#include <string>
#include <vector>

#include "conformance/virtual_gpu/ptx/machine.h"
#include "conformance/virtual_gpu/ptx/program.h"
#include "conformance/virtual_gpu/ptx/warp.h"

namespace lockstep::ptx {

// The thread and instruction that a fault or a finding is about.
struct Culprit {
  U32 thread;
  const Instruction& instruction;
};

// What every part of the interpreter needs to know about the running launch, and what it has found.
struct LaunchState {
  const LoadedModule& module;
  const Program& program;
  const Kernel& kernel;
  const Function& function;
  const Launch& launch;
  const LaunchOptions& options;

  LaunchResult result;
  std::array<U32, 3> block{};
  std::vector<int> lines_reported;

  bool has(Defect defect) const { return (options.defects & defect) != 0; }
  U32 threads() const { return launch.block.x * launch.block.y * launch.block.z; }
  std::size_t shared_bytes() const {
    return kernel.static_shared_bytes + launch.dynamic_shared_bytes;
  }
  std::byte* stack_of(const Warp& warp, int lane) const {
    return warp.local + std::size_t{function.stack_bytes} * lane;
  }
  std::string thread_name(U32 thread) const;

  // Throws the Fault, which ends the launch.
  [[noreturn]] void fail(Fault::Kind kind, Culprit culprit, const std::string& problem) const;

  // Adds a finding with the text that describe() returns, unless its line already has one.
  template <class F>
  void report(Culprit culprit, F describe) {
    if (claim_line(culprit.instruction.line))
      result.findings.push_back(locate(culprit, describe()));
  }

  bool claim_line(int line);
  std::string locate(Culprit culprit, const std::string& problem) const;
};

}  // namespace lockstep::ptx
