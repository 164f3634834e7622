#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "conformance/matrix/backend_matrix.h"
#include "conformance/runner/execution.h"
#include "conformance/runner/process.h"

namespace lockstep::runner {

inline constexpr double kDefaultTimeout = 300;
inline constexpr char kCorruptCache[] = "corrupt-cache";

struct RunnerOptions {
  double timeout_seconds = kDefaultTimeout;  // for one request
  std::int64_t trip_limit = kDefaultTripLimit;
  std::string python;
  std::string scratch;  // where to make temporary folders, if not in the system's place
};

// Keeps a worker process for each backend, and replaces one that dies or hangs. Use it from one
// thread, in a process that has not initialized CUDA.
class Runner {
 public:
  explicit Runner(RunnerOptions options = {}) : options_(std::move(options)) {}

  const RunnerOptions& options() const { return options_; }

  // Throws InputError for a backend that is unknown or cannot be loaded.
  const matrix::BackendTraits& traits(const std::string& backend);
  // Whatever the backend does, this returns. A worker is sent each workload once.
  Execution execute(const std::shared_ptr<const Workload>& workload, const Request& request);
  // The cell's next request goes to a fresh process.
  void retire(const reports::Cell& cell);

 private:
  struct Worker {
    std::unique_ptr<Process> process;
    std::shared_ptr<const Workload> workload;
  };

  Execution exchange(const std::shared_ptr<const Workload>& workload, const Request& request);
  Execution execute_on_damaged_cache(const std::shared_ptr<const Workload>& workload,
                                     Request request);

  RunnerOptions options_;
  std::map<std::string, matrix::BackendTraits> traits_;
  std::map<std::string, Worker> workers_;
};

}  // namespace lockstep::runner
