#pragma once

#include <functional>
#include <string>
#include <vector>

#include "conformance/runner/selection.h"

namespace lockstep::fuzz {

struct CampaignOptions {
  std::uint64_t seed = 1;
  std::int64_t count = INT64_MAX;
  runner::Clock::time_point deadline = runner::Clock::time_point::max();
  int nodes = 10;
  // Each job takes every Nth program, and steers by its own findings.
  int jobs = 1;
  std::string folder;  // for the reduced cases; made when the first is found
  runner::RunnerOptions limits;
};

struct Finding {
  std::string cause;  // see cause_of()
  std::string title;  // "fail in Transpose, Gemm on onnxruntime"
  std::string message;
  std::string conditions;
  std::string path;
  std::string repro;
  std::int64_t program = 0;  // the index of the first that showed it
  std::int64_t count = 1;
};

struct CampaignReport {
  std::int64_t programs = 0;
  reports::Tally cells;
  std::vector<Finding> findings;
  // A job that died or could not go on, through Lockstep's own fault or the set-up's.
  std::vector<std::string> problems;
};

// Runs each program on one random cell of each backend, until the count, the deadline or Ctrl-C.
CampaignReport run_campaign(const std::vector<matrix::BackendMatrix>& backends,
                            const CampaignOptions& options,
                            const std::function<void(const Finding&)>& on_new_finding = {});

}  // namespace lockstep::fuzz
