#pragma once

#include <nvrtc.h>

#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/virtual_gpu/ptx/machine.h"

// What the tests and benchmarks use in place of a driver.

namespace lockstep::ptx {

inline std::string compile_to_ptx(const std::string& source, int sm, const char* option = "-w") {
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, source.c_str(), "test.cu", 0, nullptr, nullptr);
  const std::string architecture = "-arch=compute_" + std::to_string(sm);
  const char* options[] = {architecture.c_str(), "-std=c++17", "-default-device", option};
  const bool compiled = nvrtcCompileProgram(program, 4, options) == NVRTC_SUCCESS;
  std::size_t size = 0;
  (compiled ? nvrtcGetPTXSize : nvrtcGetProgramLogSize)(program, &size);
  std::string text(size, '\0');
  (compiled ? nvrtcGetPTX : nvrtcGetProgramLog)(program, text.data());
  nvrtcDestroyProgram(&program);
  if (!compiled) throw std::runtime_error(text);
  return text;
}

// The oldest SM, one with tensor cores for every type, and the newest, which has its own compiler.
inline std::vector<int> sms_to_test() {
  int count = 0;
  nvrtcGetNumSupportedArchs(&count);
  std::vector<int> supported(count);
  nvrtcGetSupportedArchs(supported.data());
  return {75, 80, supported.back()};
}

// A kernel `k(a, b)` of two pointers, in %a and %b, with the thread's index in %t.
inline std::string kernel_around(std::string_view body, int sm = 90) {
  return ".version 8.4\n.target sm_" + std::to_string(sm) +
         "\n.address_size 64\n"
         ".entry k(.param .u64 a, .param .u64 b) { .reg .pred p<8>; .reg .b16 h<8>; "
         ".reg .b32 r<16>, %t; .reg .b64 d<8>, %a, %b; "
         "ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; mov.u32 %t, %tid.x;\n" +
         std::string(body) + "\n}\n";
}

class TestDevice {
 public:
  explicit TestDevice(std::string_view text) : TestDevice(Module::parse(text, {.sm = 1000})) {}
  explicit TestDevice(std::shared_ptr<const Module> parsed) : module(std::move(parsed), memory) {}

  template <class T>
  Address upload(const std::vector<T>& values) {
    const Address address = memory.allocate(values.size() * sizeof(T));
    std::ignore = memory.write(address, values.data(), values.size() * sizeof(T));
    return address;
  }

  template <class T>
  std::vector<T> download(Address address) const {
    std::vector<T> values(memory.find(address).value().size / sizeof(T));
    std::ignore = memory.read(values.data(), address, values.size() * sizeof(T));
    return values;
  }

  // Each argument gives as many of its low bytes as the parameter has.
  LaunchResult run(std::string_view name, Dim3 grid, Dim3 block,
                   const std::vector<std::uint64_t>& arguments = {0, 0}) {
    const Kernel* kernel = module.module().find_kernel(name);
    if (kernel == nullptr) throw std::runtime_error("no kernel " + std::string(name));
    std::vector<std::byte> parameters(kernel->parameter_bytes);
    for (std::size_t i = 0; i < kernel->parameters.size(); ++i) {
      const Parameter place = kernel->parameters[i];
      std::memcpy(&parameters[place.offset], &arguments.at(i), place.size);
    }
    return machine.launch(module, *kernel, {grid, block, dynamic_shared_bytes, parameters},
                          options);
  }

  AddressSpace memory;
  LoadedModule module;
  Machine machine{memory};
  LaunchOptions options;
  std::size_t dynamic_shared_bytes = 0;
};

// The fault and findings of a launch, one a line.
inline std::string complaints(const LaunchResult& result) {
  std::string text = result.fault ? result.fault->message + "\n" : "";
  for (const std::string& finding : result.findings) text += finding + "\n";
  return text;
}

}  // namespace lockstep::ptx
