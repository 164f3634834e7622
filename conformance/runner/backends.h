#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "executors/backend.h"
#include "executors/cuda/cuda_backend.h"

namespace lockstep::runner {

// What a worker process has at hand to make a backend.
struct BackendSetup {
  std::string argument;  // FILE in `plugin:FILE`
  std::string python;    // the user's --python, if any
  CudaOptions cuda;      // for a backend on a device: the driver behind the fault layer
};

struct BackendKind {
  // "cpu", or "plugin:FILE.so" for one that takes an argument.
  std::string name;
  std::string summary;
  // Runs on a CUDA device, so it meets devices, faults and the loop policy. It is made anew for
  // each cell, whereas any other is made once in a worker.
  bool on_device = false;
  // Takes the built-in flags and reads them only through Flags' accessors. Any other backend is
  // asked for its flags, and none of its cells stands for another.
  bool built_in = false;
  std::function<std::unique_ptr<Backend>(const BackendSetup&)> make;
};

inline constexpr char kReferenceBackend[] = "reference";

std::span<const BackendKind> backend_kinds();
// For a program that embeds the harness. Call it before any worker starts.
void add_backend_kind(BackendKind kind);
// Throws InputError, with a suggestion.
const BackendKind& find_backend_kind(const std::string& backend);
// "" for "cpu", "a.so" for "plugin:a.so".
std::string backend_argument(const std::string& backend);

}  // namespace lockstep::runner
