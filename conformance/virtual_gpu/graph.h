#pragma once

// Graphs as clients build them.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "conformance/virtual_gpu/operation.h"

namespace lockstep::virtual_gpu {

struct Graph;

struct Condition final : Object {
  using Handle = std::uintptr_t;
  static constexpr auto kNoun = "conditional handle";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_VALUE;
  using Object::Object;

  const Graph* owner = nullptr;
  std::optional<std::uint32_t> default_value;
  bool has_node = false;
};

struct Node final : Object {
  using Handle = CUgraphNode;
  static constexpr auto kNoun = "graph node";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_VALUE;
  using Object::Object;

  Graph* owner = nullptr;
  std::size_t position = 0;  // in the owner
  CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
  std::vector<Node*> dependencies;
  OperationPtr operation;  // null for a child-graph or conditional node

  std::vector<std::unique_ptr<Graph>> bodies;
  std::vector<CUgraph> body_handles;
  Condition::Handle condition = 0;
  CUgraphConditionalNodeType conditional_type = CU_GRAPH_COND_TYPE_IF;

  Graph& add_body();
};

struct Graph final : Object {
  using Handle = CUgraph;
  static constexpr auto kNoun = "graph";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_VALUE;

  const Node* parent = nullptr;  // which owns this graph, if the client does not
  std::vector<std::unique_ptr<Node>> nodes;
  std::vector<std::unique_ptr<Condition>> conditions;
  CUgraphExec instantiation = nullptr;  // the latest, which may have been destroyed

  Node& add(OperationPtr operation, std::span<const CUgraphNode> dependencies);
  Node& add_child(const Graph& child, std::span<const CUgraphNode> dependencies);
  // Fills in parameters.phGraph_out.
  Node& add_conditional(CUDA_CONDITIONAL_NODE_PARAMS& parameters,
                        std::span<const CUgraphNode> dependencies);
  void remove(Node& node);
  Node& member(CUgraphNode handle) const;

  // Whether it holds conditional, allocation or free nodes, which tie it to one instantiation.
  bool is_unique() const;
  void copy_from(const Graph& original);
};

CUgraphNodeType node_type(const Operation& operation);

}  // namespace lockstep::virtual_gpu
