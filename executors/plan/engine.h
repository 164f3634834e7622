#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "executors/backend.h"
#include "executors/plan/costs.h"
#include "executors/plan/plan.h"

namespace lockstep::plan {

// A tensor that enters or leaves a plan, on the host or on the engine's device.
struct Operand {
  DType dtype = DType::F32;
  Shape shape;
  bool on_device = false;
  Tensor host;
  std::uint64_t address = 0;
  // Keeps device memory alive. Null for memory that the caller owns.
  std::shared_ptr<void> allocation;

  static Operand on_host(Tensor tensor);
};

// One run of a program, across all its stages.
class RunState {
 public:
  virtual ~RunState() = default;
  virtual void took_route(std::string_view route) = 0;
  // The user hears each text once for an executable.
  virtual void notice(const std::string& text) = 0;

  // Throws RunawayLoop once the run has made more trips than it may.
  void count_trips(std::int64_t count);
  std::int64_t trips_left() const { return trip_limit_ - trips_; }

 protected:
  explicit RunState(std::int64_t trip_limit) : trip_limit_(trip_limit) {}

 private:
  std::int64_t trip_limit_;
  std::int64_t trips_ = 0;
};

class CompiledPlan {
 public:
  virtual ~CompiledPlan() = default;

  // Operands go by Buffer::index, and inputs that no buffer names are ignored. Each output comes
  // with its type, shape and `on_device`; unless it also has an address, this fills in new memory.
  // The results are complete on return. Several threads may call this at once.
  virtual void run(std::span<const Operand> inputs, std::span<Operand> outputs,
                   RunState& state) const = 0;
};

// The last step of an executor: all that differs between `cpu` and `cuda`. Thread-safe.
class Engine {
 public:
  virtual ~Engine() = default;

  virtual std::string name() const = 0;
  virtual Costs costs() const { return {}; }
  virtual std::unique_ptr<CompiledPlan> compile(Plan plan, const Flags& flags) const = 0;
  // Summary gives lines on the routes that the plan would take and why; Source and Ptx give the
  // device code. Runs nothing.
  virtual std::string explain(const Plan& plan, const Flags& flags, Explanation kind) const = 0;

  // False where operands are always on the host, and the two copies are never called.
  virtual bool has_device_memory() const = 0;
  virtual Tensor download(const Operand& operand) const = 0;
  virtual void upload(const Tensor& tensor, std::uint64_t address) const = 0;
};

// Partitions, lowers and optimizes programs, and runs them on `device`. `host` folds constants
// and takes what falls back.
std::unique_ptr<Backend> make_planned_backend(std::shared_ptr<const Engine> device,
                                              std::shared_ptr<const Engine> host);

}  // namespace lockstep::plan
