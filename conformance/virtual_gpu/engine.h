#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "conformance/virtual_gpu/allocator.h"
#include "conformance/virtual_gpu/control.h"
#include "conformance/virtual_gpu/footprint.h"
#include "conformance/virtual_gpu/operation.h"

namespace lockstep::virtual_gpu {

using SetConditional = decltype(ptx::LaunchOptions::set_conditional);

// The device itself: it runs one operation at a time, to completion.
class Engine {
 public:
  explicit Engine(Settings settings);

  // Adds what the operation touched to `footprints`, unless that is null. Does nothing once the
  // device has faulted.
  void run(const Operation& operation, std::vector<Footprint>* footprints);
  // Runs anything but a graph launch. `set_conditional` is empty outside a graph.
  void run_single(const Operation& operation, Footprint* footprint,
                  const SetConditional& set_conditional);

  // Each distinct message is passed on once.
  void report(Message kind, const std::string& text);
  // `between` names what lacks an ordering: "graph nodes" or "streams".
  void report_hazard(const Hazard& hazard, const char* between);
  // A seeded choice among `count` alternatives.
  std::size_t choose(std::size_t count);
  bool has(GraphDefect defect) const { return (settings_.defects.graph & defect) != 0; }
  // Whether the defect is on, in which case it is recorded as having fired.
  bool suffers(GraphDefect defect);
  bool records_footprints() const { return settings_.checks || has(kEarlyFree); }
  // The first value that was ever given here for the handle.
  std::uint32_t first_value(std::uint64_t condition, std::uint32_t value) {
    return first_values_.try_emplace(condition, value).first->second;
  }

  ptx::AddressSpace& memory() { return memory_; }
  Allocator& allocator() { return allocator_; }
  Settings& settings() { return settings_; }
  Statistics& statistics() { return statistics_; }
  // The sticky error, or success.
  CUresult fault() const { return fault_; }
  bool in_host_function() const { return in_host_function_; }

 private:
  void run_kernel(const KernelLaunch& launch, Footprint* footprint,
                  const SetConditional& set_conditional);
  void run_copy(const Copy& copy, Footprint* footprint);
  void run_fill(const Fill& fill, Footprint* footprint);
  void run_lifetime(const Lifetime& lifetime, Footprint* footprint);
  bool copy_row(const Copy& copy, Address to, Address from);
  void count(const ptx::LaunchResult& result);
  void fail(CUresult result, const std::string& message);

  Settings settings_;
  Statistics statistics_;
  ptx::AddressSpace memory_;
  Allocator allocator_{memory_};
  ptx::Machine machine_{memory_};
  std::uint64_t random_state_;
  CUresult fault_ = CUDA_SUCCESS;
  bool in_host_function_ = false;
  std::set<std::string> reported_;
  std::set<std::string> racing_pairs_;
  std::map<std::uint64_t, std::uint32_t> first_values_;
};

// Runs one launch of a graph, and leaves a footprint for each node in `footprints` if not null.
void run_graph(Engine& engine, const Snapshot& snapshot, std::vector<Footprint>* footprints);

}  // namespace lockstep::virtual_gpu
