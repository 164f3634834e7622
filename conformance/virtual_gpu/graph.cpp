#include "conformance/virtual_gpu/graph.h"

#include <algorithm>

namespace lockstep::virtual_gpu {
namespace {

// Numbered here because headers before 12.8 lack it.
constexpr int kSwitchNode = 2;
constexpr unsigned kMaxBodies = 1U << 16;

Node& append(Graph& graph, CUgraphNodeType type, std::span<const CUgraphNode> dependencies,
             CUcontext context = nullptr) {
  auto node = std::make_unique<Node>(context);
  for (CUgraphNode handle : dependencies) node->dependencies.push_back(&graph.member(handle));
  std::vector<Node*> sorted = node->dependencies;
  std::sort(sorted.begin(), sorted.end());
  require(std::adjacent_find(sorted.begin(), sorted.end()) == sorted.end(),
          "a dependency is listed twice");
  node->owner = &graph;
  node->position = graph.nodes.size();
  node->type = type;
  return *graph.nodes.emplace_back(std::move(node));
}

void check_body_count(const CUDA_CONDITIONAL_NODE_PARAMS& parameters) {
  const int type = parameters.type;
  const unsigned size = parameters.size;
  require(CUDA_VERSION >= 12080 || (type != kSwitchNode && size == 1),
          "IF-ELSE and SWITCH nodes need a 12.8 driver");
  if (type == CU_GRAPH_COND_TYPE_WHILE) {
    require(size == 1, "a WHILE node has one body");
  } else if (type == CU_GRAPH_COND_TYPE_IF) {
    require(size == 1 || size == 2, "an IF node has one or two bodies");
  } else {
    require(type == kSwitchNode, "the conditional node's type is unknown");
    require(size >= 1 && size <= kMaxBodies, "a SWITCH node has 1 to 65,536 bodies");
  }
}

bool is_within(const Graph* graph, const Graph* ancestor) {
  while (graph != ancestor && graph->parent != nullptr) graph = graph->parent->owner;
  return graph == ancestor;
}

void require_copyable(const Graph& graph) {
  require(!graph.is_unique(),
          "a graph with conditional, allocation or free nodes cannot be cloned or be a child",
          CUDA_ERROR_NOT_SUPPORTED);
}

}  // namespace

CUgraphNodeType node_type(const Operation& operation) {
  if (std::holds_alternative<KernelLaunch>(operation)) return CU_GRAPH_NODE_TYPE_KERNEL;
  if (std::holds_alternative<Copy>(operation)) return CU_GRAPH_NODE_TYPE_MEMCPY;
  if (std::holds_alternative<Fill>(operation)) return CU_GRAPH_NODE_TYPE_MEMSET;
  if (std::holds_alternative<HostCall>(operation)) return CU_GRAPH_NODE_TYPE_HOST;
  if (const auto* lifetime = std::get_if<Lifetime>(&operation)) {
    return lifetime->begins ? CU_GRAPH_NODE_TYPE_MEM_ALLOC : CU_GRAPH_NODE_TYPE_MEM_FREE;
  }
  if (const auto* use = std::get_if<EventUse>(&operation)) {
    return use->records ? CU_GRAPH_NODE_TYPE_EVENT_RECORD : CU_GRAPH_NODE_TYPE_WAIT_EVENT;
  }
  return CU_GRAPH_NODE_TYPE_EMPTY;
}

Graph& Node::add_body() {
  Graph& body = *bodies.emplace_back(std::make_unique<Graph>());
  body.parent = this;
  body_handles.push_back(handle_of(body));
  return body;
}

Node& Graph::add(OperationPtr operation, std::span<const CUgraphNode> dependencies) {
  Node& node = append(*this, node_type(*operation), dependencies);
  node.operation = std::move(operation);
  return node;
}

Node& Graph::add_child(const Graph& child, std::span<const CUgraphNode> dependencies) {
  require_copyable(child);
  require(!is_within(this, &child), "a graph cannot be its own child");
  Node& node = append(*this, CU_GRAPH_NODE_TYPE_GRAPH, dependencies);
  node.add_body().copy_from(child);
  return node;
}

Node& Graph::add_conditional(CUDA_CONDITIONAL_NODE_PARAMS& parameters,
                             std::span<const CUgraphNode> dependencies) {
  check_body_count(parameters);
  require(parent == nullptr || parent->type != CU_GRAPH_NODE_TYPE_GRAPH,
          "a child graph cannot hold conditional nodes", CUDA_ERROR_NOT_SUPPORTED);
  Condition& condition = lookup<Condition>(parameters.handle);
  require(!condition.has_node, "a conditional handle serves one node");
  require(is_within(this, condition.owner),
          "a conditional node must be in its handle's graph or a descendant of it");
  require(parameters.ctx == condition.context(),
          "a conditional node and its handle must share a context");
  Node& node = append(*this, CU_GRAPH_NODE_TYPE_CONDITIONAL, dependencies, parameters.ctx);
  node.condition = handle_of(condition);
  node.conditional_type = parameters.type;
  for (unsigned i = 0; i < parameters.size; ++i) node.add_body();
  parameters.phGraph_out = node.body_handles.data();
  condition.has_node = true;
  return node;
}

void Graph::remove(Node& node) {
  if (auto* condition = virtual_gpu::find<Condition>(node.condition)) condition->has_node = false;
  const std::size_t position = node.position;
  for (const auto& other : nodes) {
    std::erase(other->dependencies, &node);
    if (other->position > position) --other->position;
  }
  nodes.erase(nodes.begin() + static_cast<std::ptrdiff_t>(position));
}

Node& Graph::member(CUgraphNode handle) const {
  Node& node = lookup<Node>(handle);
  require(node.owner == this, "the node belongs to another graph");
  return node;
}

bool Graph::is_unique() const {
  return std::any_of(nodes.begin(), nodes.end(), [](const auto& node) {
    return node->type == CU_GRAPH_NODE_TYPE_CONDITIONAL ||
           node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC || node->type == CU_GRAPH_NODE_TYPE_MEM_FREE;
  });
}

void Graph::copy_from(const Graph& original) {
  require_copyable(original);
  for (const auto& node : original.nodes) {
    Node& copy = append(*this, node->type, {});
    copy.operation = node->operation;
    for (const auto& body : node->bodies) copy.add_body().copy_from(*body);
  }
  for (const auto& node : original.nodes) {
    for (const Node* dependency : node->dependencies) {
      nodes[node->position]->dependencies.push_back(nodes[dependency->position].get());
    }
  }
}

}  // namespace lockstep::virtual_gpu
