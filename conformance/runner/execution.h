#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "conformance/faults/session.h"
#include "executors/backend.h"
#include "program/case.h"
#include "reports/report.h"

// What is asked of a backend's worker process, and what comes back. Nothing here is a verdict:
// the worker never sees the expected values, and judging happens where no backend runs.
namespace lockstep::runner {

struct Workload {
  Program program;
  // Without `expect`. A fed-back input that `inputs` lacks is the backend's own output.
  std::vector<Run> runs;
};

enum class Job : std::uint8_t { Run, Explain, DigestPlan, DescribeFlags };

struct Request {
  reports::Cell cell;
  Job job = Job::Run;
  Explanation explanation = Explanation::Summary;
  // Which call the cell's fault strikes, from 0.
  int at_call = 0;
  // After the fault's error: lift the fault, repeat the step on the same executable, and end there.
  bool recover = false;
  // After the runs: repeat the first two, with inputs and outputs in new memory on the device.
  bool rebind = false;
  // Lowers the worker's trip limit.
  std::int64_t most_trips = INT64_MAX;
  std::string kernel_cache;
};

enum class Stop : std::uint8_t {
  Finished,
  Unsupported,
  BadInput,
  BackendError,
  Runaway,
  OtherException,
  Crash,
  Timeout
};

struct Execution {
  Stop stop = Stop::Finished;
  std::string error;
  // The error that Request::recover got past.
  std::optional<std::string> recovered_from;

  std::vector<Bindings> outputs;  // of each run that finished
  std::vector<Bindings> rebound_outputs;
  std::set<std::string> routes;
  std::vector<std::string> notices;
  // Changed inputs, changed earlier outputs, sanitizer findings and leaks.
  std::vector<std::string> misconduct;
  std::vector<std::string> flags_read;

  int sm = 0;
  // These two leave out the runs that Request::rebind adds.
  faults::Counters counters;
  std::uint64_t call_digest = 0;
  bool fault_fired = false;
  int eligible_calls = 0;
  bool defect_fired = false;
  std::set<std::string> cache_entries;
  bool process_is_spent = false;

  std::optional<std::string> text;  // an explanation or a plan digest
  std::vector<FlagSpec> flag_specs;
};

// The worker's side: performs requests in this process.
class BackendHost {
 public:
  BackendHost(std::string python, std::int64_t trip_limit)
      : python_(std::move(python)), trip_limit_(trip_limit) {}

  Execution perform(const Workload& workload, const Request& request);

 private:
  std::string python_;
  std::int64_t trip_limit_;
  std::shared_ptr<Backend> kept_;
};

}  // namespace lockstep::runner
