#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "conformance/faults/session.h"

namespace lockstep::faults {

// All that the fault layer needs to stand in front of a driver.
struct Setup {
  std::string driver_library;
  bool is_virtual = true;
  int ordinal = 0;
  int sm = 90;  // to report
  Injection injection;
  std::uint64_t seed = 0;
  bool checks = true;
  // Files to append to, or empty. The log has a line "KIND TEXT" for each finding, note, and
  // fault or defect that fires; the trace has a line for each call.
  std::string log_file;
  std::string trace_file;
};

// How a setup reaches the layer in another program.
std::map<std::string, std::string> to_environment(const Setup& setup);
std::optional<Setup> setup_from_environment();

// What the layer's shared library offers beside the driver API.
class Layer {
 public:
  // Throws std::exception if the driver cannot be opened or the injection is unknown.
  virtual void open(const Setup& setup) = 0;
  virtual void close() = 0;
  virtual void inject(const Injection& injection) = 0;
  virtual Observations observe() = 0;
  virtual std::uint64_t upload(std::span<const std::byte> bytes) = 0;
  virtual void download(std::uint64_t address, std::span<std::byte> bytes) = 0;
  virtual bool real_driver_is_spent() = 0;

 protected:
  ~Layer() = default;
};

}  // namespace lockstep::faults

extern "C" lockstep::faults::Layer* lockstep_fault_layer();
