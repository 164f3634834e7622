#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "conformance/matrix/schedule.h"
#include "conformance/runner/selection.h"
#include "program/case.h"
#include "reports/report.h"

namespace lockstep::runner {

struct Progress {
  std::size_t cases_done = 0;
  std::size_t case_count = 0;
  std::size_t results = 0;
  std::size_t failures = 0;
  double seconds = 0;
};

struct CheckOptions {
  std::vector<CaseSource> cases;  // sorted by name
  Selection selection;
  matrix::Level level = matrix::Level::Pairwise;
  reports::Shard shard;
  RunnerOptions runner;
  int jobs = 1;
  bool dedup = true;
  std::optional<int> only_call;
  // The run fails unless it reaches every route and fault.
  bool must_cover = false;
  // Where to write a bundle for each failure.
  std::string bundle_folder;
  // Cases that an earlier run finished. The others get the cells that they would have had.
  std::set<std::string> finished;

  std::function<void(const std::string& warning)> on_warning;
  // Several times a second. False ends the run with a partial report.
  std::function<bool(const Progress&)> on_progress;
  // With all that is known of a case, when it ends.
  std::function<void(const reports::Report& one_case)> on_case;
};

// "0.1.0"
std::string lockstep_version();

// The report that a check would start from: its environment and scope, and no results.
reports::Report outline(const CheckOptions& options);

// Runs the matrix over the cases, and judges every cell. Throws InputError for a bad selection. A
// bad case goes into the report, and the rest still run.
reports::Report check(const CheckOptions& options);

}  // namespace lockstep::runner
