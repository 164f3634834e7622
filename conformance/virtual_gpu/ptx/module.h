#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/virtual_gpu/ptx/address_space.h"

namespace lockstep::ptx {

// What the device and its driver accept. Versions are major * 10 + minor.
struct Target {
  int sm = 90;
  int max_ptx_version = 99;
};

// what() begins "line N: ".
class ParseError : public std::runtime_error {
 public:
  enum class Kind {
    kInvalid,        // malformed or unknown PTX, or an instruction above the module's .target
    kVersionTooNew,  // .version is above Target::max_ptx_version
    kWrongTarget,    // the device cannot run the module's .target
    kUnresolved,     // calls a function that is neither defined nor built in
  };

  ParseError(Kind kind, int line, const std::string& message);
  Kind kind() const { return kind_; }
  int line() const { return line_; }

 private:
  Kind kind_;
  int line_;
};

struct Parameter {
  std::size_t offset = 0;
  std::size_t size = 0;
};

struct Kernel {
  std::string name;
  std::vector<Parameter> parameters;
  std::size_t parameter_bytes = 0;
  std::size_t static_shared_bytes = 0;
  std::size_t local_bytes = 0;
  std::uint32_t max_threads = 1024;                            // per block, from .maxntid
  std::optional<std::array<std::uint32_t, 3>> required_block;  // from .reqntid
  std::uint32_t function = 0;                                  // its index in the Program
};

struct Program;

// Decoded PTX. It is immutable and holds no device state, so it can be cached and shared.
class Module {
 public:
  // Both throw ParseError. `link` resolves each text's .extern names in the others.
  static std::shared_ptr<const Module> parse(std::string_view text, const Target& target);
  static std::shared_ptr<const Module> link(std::span<const std::string_view> texts,
                                            const Target& target);
  explicit Module(std::unique_ptr<const Program> program);
  ~Module();

  int ptx_version() const;
  int target_sm() const;
  const std::vector<Kernel>& kernels() const;
  const Kernel* find_kernel(std::string_view name) const;
  // Whether any of its code calls cudaGraphSetConditional.
  bool sets_conditionals() const;
  const Program& program() const { return *program_; }

 private:
  std::unique_ptr<const Program> program_;
};

// A module with its .global and .const variables allocated and initialized, until destroyed.
class LoadedModule {
 public:
  LoadedModule(std::shared_ptr<const Module> module, AddressSpace& memory);
  ~LoadedModule();
  LoadedModule(const LoadedModule&) = delete;
  LoadedModule& operator=(const LoadedModule&) = delete;

  const Module& module() const { return *module_; }
  std::optional<Allocation> find_variable(std::string_view name) const;
  Address variable_address(std::size_t index) const { return addresses_[index]; }

 private:
  void release_variables();

  std::shared_ptr<const Module> module_;
  AddressSpace& memory_;
  std::vector<Address> addresses_;
};

}  // namespace lockstep::ptx
