#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "executors/plan/engine.h"
#include "executors/plan/stages/layout.h"
#include "executors/plan/stages/stage.h"

namespace lockstep::plan {

struct Target {
  Flags flags;
  std::shared_ptr<const Engine> device;
  std::shared_ptr<const Engine> host;

  const Engine& engine(bool on_host) const { return on_host ? *host : *device; }
  Tensor elements_of(const Operand& operand) const {
    return operand.host.defined() ? operand.host : device->download(operand);
  }
};

// Runs one graph as a sequence of stages, which it plans and compiles as their shapes turn up.
class Block {
 public:
  enum class Placement : std::uint8_t { Device, Host, Partitioned };

  // The graph and the target must outlive it.
  Block(const Graph& graph, const Target& target, Placement placement,
        std::span<const Tensor> captured_constants = {});
  ~Block();

  // `arguments` are the graph's inputs and then its captures. Each of `wishes` says where that
  // output is best put, by its `on_device` and `address`; it may still come back elsewhere.
  std::vector<Operand> run(std::vector<Operand> arguments, std::span<const Operand> wishes,
                           RunState& state) const;

  // The slots as a run starts.
  std::vector<Operand> slots_for(std::vector<Operand> arguments) const;
  const Layout& layout() const { return layout_; }
  const Target& target() const { return target_; }
  // One of the graphs of the control flow at a position.
  const Block& nested(std::size_t position, const Graph& graph) const;

 private:
  struct Compiled;
  struct Site {
    std::mutex mutex;
    std::list<std::shared_ptr<const Compiled>> stages;  // the last used comes first
    std::vector<std::unique_ptr<Block>> nested;
  };

  std::shared_ptr<const Compiled> stage_at(std::size_t position, std::vector<Operand>& slots,
                                           const std::vector<Tensor>& answers) const;
  Operand destination_of(const Stage::Output& output, bool on_host,
                         std::span<const Operand> wishes) const;
  // Gives the answer to the stage's question, if it has one.
  Tensor run_stage(const Compiled& compiled, std::vector<Operand>& slots,
                   std::span<const Operand> wishes, RunState& state) const;
  void drive(const Stage& stage, std::vector<Operand>& slots, RunState& state) const;

  const Target& target_;
  Layout layout_;
  mutable std::vector<Site> sites_;
  // Constants that are read outside any stage: as outputs, or by control flow that the host drives.
  std::vector<Slot> constants_in_use_;
};

}  // namespace lockstep::plan
