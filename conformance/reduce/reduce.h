#pragma once

#include <string>

#include "conformance/runner/cell_check.h"

namespace lockstep::reduce {

// What must stay the same while a case shrinks: the verdict and, but for a wrong output, the end
// of the message without its names and numbers.
std::string failure_gist(const reports::Result& result);

struct Options {
  runner::Clock::time_point deadline = runner::Clock::time_point::max();
  // How often a candidate runs before it counts as passing: more than once for a flaky failure.
  int attempts = 1;
  // Leave attributes, shapes and values as they are.
  bool nodes_only = false;
  // Follow any failure, not just the first: an error may only be the echo of a wrong shape.
  bool any_failure = false;
};

struct Reduction {
  Case reduced;
  reports::Result result;  // its failure, on a cell with only the flags that it needs
  int trials = 0;          // how many cases the backend ran
  bool ran_out_of_time = false;
};

// `failure` is what check_cell said of `original`. It may also be `unsupported`.
Reduction reduce(runner::Runner& runner, const Case& original, const reports::Result& failure,
                 const Options& options = {});

// "fails only with fuse=true, on sm_80 and up", from trying each flag and SM in turn.
std::string describe_conditions(runner::Runner& runner, const Reduction& reduction);

// Writes the case as JSON, and returns the command that shows its failure.
std::string save_reduction(const std::string& path, Reduction reduction,
                           const std::string& conditions, const runner::RunnerOptions& options);

}  // namespace lockstep::reduce
