#pragma once

// Instantiated graphs.

#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "conformance/virtual_gpu/graph.h"
#include "conformance/virtual_gpu/stream_queues.h"

namespace lockstep::virtual_gpu {

struct Level;

// A node. Every node at every depth has a slot, and a node's bodies fill the slots after its own.
struct Step {
  CUgraphNode source = nullptr;
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  std::size_t slot = 0;
  std::size_t slots_end = 0;
  std::vector<std::size_t> dependencies;  // positions in the level
  std::vector<std::size_t> dependents;
  std::vector<Level> bodies;
  Condition::Handle condition = 0;
  CUgraphConditionalNodeType conditional_type = CU_GRAPH_COND_TYPE_IF;
};

// The nodes of one graph or body.
struct Level {
  std::vector<Step> steps;
  std::size_t first_slot = 0;
  std::size_t slots_end = 0;
  std::vector<std::size_t> order;  // one that respects the edges
  // A row of bits for each step. Empty if the edges allow one order only.
  std::vector<std::uint64_t> ancestors;

  bool is_chain() const { return ancestors.empty(); }
  bool precedes(std::size_t earlier, std::size_t later) const;
};

using ConditionValues = std::map<Condition::Handle, std::optional<std::uint32_t>>;

// What one launch runs. An update makes a new one, so queued launches keep theirs.
struct Snapshot {
  std::shared_ptr<const Level> root;
  std::vector<OperationPtr> operations;  // by slot
  std::vector<bool> disabled;            // by slot
  ConditionValues defaults;
};

struct InstantiationFailure : Refusal {
  InstantiationFailure(const Refusal& cause, CUgraphInstantiateResult detail, CUgraphNode node)
      : Refusal(cause), detail(detail), node(node) {}

  CUgraphInstantiateResult detail;
  CUgraphNode node;
};

class Executable final : public Object {
 public:
  using Handle = CUgraphExec;
  static constexpr auto kNoun = "executable graph";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_VALUE;

  // Throws InstantiationFailure.
  Executable(Graph& graph, std::uint64_t flags);

  std::shared_ptr<const Snapshot> snapshot() const { return snapshot_; }
  std::uint64_t flags() const { return flags_; }

  void set_operation(CUgraphNode node, OperationPtr operation);
  void set_enabled(CUgraphNode node, bool enabled);
  bool is_enabled(CUgraphNode node) const { return !snapshot_->disabled[slot_of(node)]; }
  // Takes every parameter from a graph of the same topology, or changes nothing and says why.
  CUgraphExecUpdateResultInfo update(const Graph& graph);

  Clock last_launch;

 private:
  std::size_t slot_of(CUgraphNode node) const;
  Snapshot& own_snapshot();

  std::shared_ptr<Snapshot> snapshot_;
  std::unordered_map<CUgraphNode, std::size_t> slots_;
  std::uint64_t flags_;
};

}  // namespace lockstep::virtual_gpu
