#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "conformance/faults/session.h"

namespace lockstep::exec {

struct Request {
  std::vector<std::string> command;
  faults::Device device;
  faults::Injection injection;
  std::uint64_t seed = 0;
  bool checks = true;
  std::string trace_file;
};

// What happened in the command and every process that it started. No entry is repeated.
struct Outcome {
  int status = 0;  // as a shell gives it: 128 + N after signal N
  bool used_driver = false;
  std::vector<std::string> findings;
  std::vector<std::string> notes;
  std::vector<std::string> fired;  // faults and defects
};

// Runs a command with the fault layer standing in as libcuda.so.1 and libcuda.so.
// Throws std::exception if it cannot be started.
Outcome run(const Request& request);

}  // namespace lockstep::exec
