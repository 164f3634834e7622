#pragma once

#include <cstdint>
#include <optional>

#include "conformance/runner/prepared_case.h"
#include "conformance/runner/runner.h"

// One case on one cell, in an isolated worker:
//
//   Runner runner;
//   PreparedCase prepared(test_case);
//   Verdict verdict = check_cell(runner, prepared, {.backend = "cpu"}).result.verdict;
namespace lockstep::runner {

struct CellOptions {
  // Repeat a failure in a fresh process, and label it if it does not come again.
  bool confirm_failures = false;
  // Strike up to 1,000 calls with a fault, whatever each costs. Otherwise long runs get fewer.
  bool thorough_faults = false;
  // Leave out the runs on device bindings unless `graph` and `async` are both on.
  bool rebind_sparingly = false;
  // Strike just this call, from 1.
  std::optional<int> only_call;
};

struct CheckedCell {
  reports::Result result;  // all but `repro`
  Execution execution;     // the one that decided the verdict
};

// The cell's flags must be ones that its backend knows. Throws InputError if they are not.
CheckedCell check_cell(Runner& runner, PreparedCase& prepared, const reports::Cell& cell,
                       const CellOptions& options = {});

}  // namespace lockstep::runner
