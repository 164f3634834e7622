#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "executors/plan/engine.h"
#include "executors/plan/stages/layout.h"

namespace lockstep::plan {

// The longest run of nodes, from some position, that one plan can hold for the shapes at hand.
struct Stage {
  enum class Ending : std::uint8_t {
    Partition,  // the next node, if any, runs elsewhere
    Question,   // the next node needs the last output, to know a shape
    Driven,     // the next node is control flow that the host must drive
  };

  struct Input {
    Slot slot = kNoSlot;
    DType dtype = DType::F32;
    Shape shape;
    // If defined, the plan holds only for these elements.
    Tensor guard;
  };

  struct Output {
    Slot slot = kNoSlot;
    DType dtype = DType::F32;
    Shape shape;
  };

  // What the first node's earlier questions were answered with.
  std::vector<Tensor> answers;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  // Results that need no plan.
  std::vector<std::pair<Slot, Tensor>> constants;
  Plan plan;

  std::size_t end = 0;
  Ending ending = Ending::Partition;
  // Question: for a size measured from data, its largest value.
  std::optional<std::int64_t> at_most;
  // Driven: why.
  std::string reason;
  bool folded_control_flow = false;
};

struct StageRequest {
  const Layout& layout;
  std::size_t begin;
  std::span<const Operand> slots;
  const std::vector<Tensor>& answers;
  // A slot's elements, or an undefined tensor if nothing has computed them.
  std::function<Tensor(Slot)> elements_of;
  // Of the engine that will run it.
  Costs costs;
};

Stage make_stage(const StageRequest& request, const Flags& flags, const Engine& host);

}  // namespace lockstep::plan
