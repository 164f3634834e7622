#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "program/program.h"

namespace lockstep {

inline constexpr std::int64_t kDefaultTripLimit = 1'000'000;

// Dense row-major memory that the caller owns, in the device's primary context.
struct DeviceTensor {
  DType dtype = DType::F32;
  Shape shape;
  std::uint64_t address = 0;
};

using DeviceBindings = std::map<std::string, DeviceTensor, std::less<>>;

// One run's inputs and outputs. An executable takes any number of these, from any thread.
struct Context {
  Context() = default;
  explicit Context(Bindings bound) : inputs(std::move(bound)) {}

  // Binding a name twice is an InputError.
  void bind(const std::string& name, Tensor tensor);
  void bind(const std::string& name, DeviceTensor tensor);
  // The run writes this output in place, and leaves it out of `outputs`.
  void bind_output(const std::string& name, DeviceTensor tensor);
  const Tensor& output(std::string_view name) const;

  Bindings inputs;
  DeviceBindings device_inputs;
  DeviceBindings device_outputs;
  // Loop trips in one run, all loops together, before it stops with RunawayLoop.
  std::int64_t trip_limit = kDefaultTripLimit;

  // Set by a run. Each run makes new tensors, so earlier outputs stay intact.
  Bindings outputs;
  std::set<std::string> routes;
  // What the user should hear, such as why a loop ran on the host. An executable says each once.
  std::vector<std::string> notices;
};

// Throws InputError for a missing or unknown input, a wrong type or size, or a symbol with two
// sizes.
void check_bindings(const Program& program, const Context& context);

}  // namespace lockstep
