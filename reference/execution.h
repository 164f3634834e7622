#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "reference/noise.h"
#include "reference/schedule.h"

namespace lockstep::reference {

// One run of a schedule.
class Execution {
 public:
  Execution(const Schedule& schedule, const Perturbation& perturbation, std::int64_t trip_limit);

  // Gives the block's outputs.
  std::vector<Value> run(const Block& block, std::vector<Value> inputs);

  std::int64_t trips() const { return trips_; }
  bool has_latitude() const { return has_latitude_; }
  bool may_trap() const { return may_trap_; }

 private:
  friend class Call;
  friend class Body;

  const Value* find(const Operand& operand) const;
  void run_step(std::size_t site, std::vector<const Value*>& operands);
  void evaluate(const Operator& op, Call& call);
  Noise noise_for(const Call& call) const;
  void finish(const Call& call, Value& result, Allowance allowance, std::span<const double> errors);

  const Schedule& schedule_;
  Perturbation perturbation_;
  std::int64_t trip_limit_;
  std::vector<Value> slots_;
  std::int64_t trips_ = 0;
  std::uint64_t evaluations_ = 0;
  bool has_latitude_ = false;
  bool may_trap_ = false;
};

// A graph attribute, for the operator that holds it to run.
class Body {
 public:
  Body(Call& call, std::string_view attribute);

  const Graph& graph() const { return *block_->graph; }
  std::vector<Value> run(std::vector<Value> inputs) const;
  // The same, as one trip of a loop. Throws RunawayLoop past the trip limit.
  std::vector<Value> run_trip(std::vector<Value> inputs) const;
  // Runs a body that the program does not, to learn its outputs' shapes. Nothing if that fails.
  std::vector<Value> rehearse(std::vector<Value> inputs) const;
  // Declares that control depends on a free element, which frees every result.
  void steer_by_free() const { call_.steered_by_free_ = true; }

 private:
  Call& call_;
  const Block* block_ = nullptr;
};

}  // namespace lockstep::reference
