#include "conformance/runner/runner.h"

#include <fmt/core.h>

#include <filesystem>

#include "conformance/runner/backends.h"
#include "conformance/runner/scratch_folder.h"
#include "conformance/runner/wire.h"
#include "program/errors.h"
#include "program/files.h"

namespace lockstep::runner {
namespace {

namespace fs = std::filesystem;

// Each request follows its workload, or an empty message if that has not changed.
void serve(const RunnerOptions& options, const Channel& parent) {
  BackendHost host(options.python, options.trip_limit);
  Workload workload;
  while (std::optional<std::string> bytes = parent.receive()) {
    if (!bytes->empty()) workload = decode<Workload>(*bytes);
    bytes = parent.receive();
    if (!bytes) return;
    const Execution execution = host.perform(workload, decode<Request>(*bytes));
    std::fflush(nullptr);
    parent.send(encode(execution));
  }
}

// A real driver stays loaded for good, so each real device has its own worker.
std::string worker_key(const reports::Cell& cell) {
  return cell.device.starts_with("gpu") ? cell.target() : cell.backend;
}

// A changed digit is the worst damage, as the code may still load and compute something else.
std::string damaged(std::string bytes, int kind) {
  const std::size_t digit = bytes.find_first_of("0123456789", bytes.size() / 2);
  switch (kind % 3) {
    case 0:
      if (digit == std::string::npos) return "damaged";
      bytes[digit] ^= 1;
      return bytes;
    case 1:
      return bytes.substr(0, bytes.size() / 2);
    default:
      return "";
  }
}

std::size_t copy_entries(const std::set<std::string>& entries, const fs::path& folder) {
  std::size_t copied = 0;
  for (const fs::path entry : entries) {
    const fs::path copy = folder / entry.lexically_relative(default_kernel_cache());
    std::error_code error;
    fs::create_directories(copy.parent_path(), error);
    copied += fs::copy_file(entry, copy, error) ? 1 : 0;
  }
  return copied;
}

}  // namespace

const matrix::BackendTraits& Runner::traits(const std::string& backend) {
  if (const auto known = traits_.find(backend); known != traits_.end()) return known->second;
  const BackendKind& kind = find_backend_kind(backend);
  matrix::BackendTraits traits{
      .name = backend, .on_device = kind.on_device, .built_in = kind.built_in};
  if (!kind.built_in) {
    Execution described =
        exchange(nullptr, {.cell = {.backend = backend}, .job = Job::DescribeFlags});
    if (described.stop != Stop::Finished)
      throw InputError(fmt::format("{}: {}", backend, described.error));
    traits.flag_specs = std::move(described.flag_specs);
  } else if (backend != kReferenceBackend) {
    traits.flag_specs.assign(flag_registry().begin(), flag_registry().end());
  }
  return traits_.emplace(backend, std::move(traits)).first->second;
}

Execution Runner::execute(const std::shared_ptr<const Workload>& workload, const Request& request) {
  return request.cell.fault == kCorruptCache ? execute_on_damaged_cache(workload, request)
                                             : exchange(workload, request);
}

void Runner::retire(const reports::Cell& cell) { workers_.erase(worker_key(cell)); }

Execution Runner::exchange(const std::shared_ptr<const Workload>& workload,
                           const Request& request) {
  Worker& worker = workers_[worker_key(request.cell)];
  if (!worker.process) {
    worker.process =
        std::make_unique<Process>([&](const Channel& parent) { serve(options_, parent); });
  }
  const Channel& channel = worker.process->channel();
  channel.send_together(
      {workload && workload != worker.workload ? encode(*workload) : "", encode(request)});
  worker.workload = workload;

  const Clock::time_point deadline = deadline_after(options_.timeout_seconds);
  // A worker that reports a crash of its own child can go on. One that does not answer cannot.
  Execution execution{.stop = Stop::Crash, .process_is_spent = true};
  if (const std::optional<std::string> reply = channel.receive(deadline)) {
    try {
      execution = decode<Execution>(*reply);
    } catch (const std::exception&) {
      execution.error = "the backend's process sent a garbled reply";
    }
  } else if (Clock::now() < deadline) {
    execution.error = "the backend's process " + worker.process->stop().describe();
  } else {
    execution.stop = Stop::Timeout;
    execution.error =
        fmt::format("the backend was stopped after {} s (--timeout)", options_.timeout_seconds);
  }
  if (execution.process_is_spent) retire(request.cell);
  return execution;
}

// The user's own cache is only read. `at_call` picks the kind of damage.
Execution Runner::execute_on_damaged_cache(const std::shared_ptr<const Workload>& workload,
                                           Request request) {
  request.cell.fault.clear();
  Execution primed = exchange(workload, request);
  if (primed.stop != Stop::Finished || primed.counters.module_loads == 0) return primed;

  const ScratchFolder cache(options_.scratch);
  request.kernel_cache = cache.path();
  if (copy_entries(primed.cache_entries, cache.path()) == 0) exchange(workload, request);
  std::vector<std::string> copies;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(cache.path())) {
    if (entry.is_regular_file()) copies.push_back(entry.path());
  }
  for (const std::string& copy : copies)
    write_file_atomically(copy, damaged(read_file(copy), request.at_call));

  Execution struck = exchange(workload, request);
  struck.fault_fired =
      !copies.empty() && (struck.stop != Stop::Finished || !struck.cache_entries.empty());
  return struck;
}

}  // namespace lockstep::runner
