#include "conformance/virtual_gpu/ptx/launch_state.h"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::ptx {
namespace {

constexpr std::size_t kMaxFindings = 16;

}  // namespace

std::string LaunchState::thread_name(U32 thread) const {
  const Dim3 size = launch.block;
  return fmt::format("thread ({},{},{})", thread % size.x, thread / size.x % size.y,
                     thread / size.x / size.y);
}

void LaunchState::fail(Fault::Kind kind, Culprit culprit, const std::string& problem) const {
  throw Fault{kind, locate(culprit, problem)};
}

bool LaunchState::claim_line(int line) {
  if (!options.checks || lines_reported.size() == kMaxFindings ||
      std::find(lines_reported.begin(), lines_reported.end(), line) != lines_reported.end()) {
    return false;
  }
  lines_reported.push_back(line);
  return true;
}

std::string LaunchState::locate(Culprit culprit, const std::string& problem) const {
  return fmt::format("kernel {}, block ({},{},{}), {}, PTX line {}: {}", kernel.name, block[0],
                     block[1], block[2], thread_name(culprit.thread), culprit.instruction.line,
                     problem);
}

}  // namespace lockstep::ptx
