// Building and inspecting graphs.

#include <algorithm>

#include "conformance/virtual_gpu/api/entry.h"

namespace lockstep::virtual_gpu {
namespace {

OperationPtr share(Operation operation) {
  return std::make_shared<const Operation>(std::move(operation));
}

// Every version of the kernel node's parameters begins with the fields of the first.
template <class Parameters>
OperationPtr launch_operation(const Parameters& p) {
  CUfunction function = p.func != nullptr ? p.func : reinterpret_cast<CUfunction>(p.kern);
  return share(make_launch({function, p.gridDimX, p.gridDimY, p.gridDimZ, p.blockDimX, p.blockDimY,
                            p.blockDimZ, p.sharedMemBytes, p.kernelParams, p.extra}));
}

OperationPtr event_operation(bool records, CUevent event) {
  return share(EventUse{records, handle_of(lookup<Event>(event))});
}

template <class Parameters>
OperationPtr allocation_operation(Parameters& parameters) {
  Lifetime lifetime = make_graph_allocation(parameters.bytesize);
  parameters.dptr = lifetime.address;
  return share(std::move(lifetime));
}

// The member of the union, after a check that every byte outside it is zero.
template <class Member>
Member& sole_member(const CUgraphNodeParams& parameters, Member& member) {
  const auto is_zero = [](const void* begin, const void* end) {
    return std::all_of(static_cast<const char*>(begin), static_cast<const char*>(end),
                       [](char byte) { return byte == 0; });
  };
  require(is_zero(parameters.reserved0, &member) && is_zero(&member + 1, &parameters + 1),
          "the unused bytes of CUgraphNodeParams must be zero");
  return member;
}

void add_operation(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                   std::size_t count, OperationPtr operation) {
  required(node);
  *node = handle_of(lookup<Graph>(graph).add(std::move(operation), array_of(dependencies, count)));
}

template <class... Parameters>
void add_typed(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, std::size_t count,
               Parameters... parameters) {
  add_operation(node, graph, dependencies, count, node_operation(parameters...));
}

template <bool records>
void add_event(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, std::size_t count,
               CUevent event) {
  add_operation(node, graph, dependencies, count, event_operation(records, event));
}

void add_child(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, std::size_t count,
               CUgraph child) {
  required(node);
  *node = handle_of(
      lookup<Graph>(graph).add_child(lookup<Graph>(child), array_of(dependencies, count)));
}

void add_node(CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
              const CUgraphEdgeData* edges, std::size_t count, CUgraphNodeParams* parameters) {
  required(node);
  check_edges(edges, count);
  CUgraphNodeParams& p = required(parameters);
  if (p.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    *node = handle_of(lookup<Graph>(graph).add_conditional(sole_member(p, p.conditional),
                                                           array_of(dependencies, count)));
  } else if (p.type == CU_GRAPH_NODE_TYPE_GRAPH) {
    add_child(node, graph, dependencies, count, sole_member(p, p.graph.graph));
  } else {
    add_typed(node, graph, dependencies, count, parameters);
  }
}

template <class... Parameters>
void set_parameters(CUgraphNode handle, Parameters... parameters) {
  Node& node = lookup<Node>(handle);
  OperationPtr operation = node_operation(parameters...);
  require(node.operation && node_type(*operation) == node.type, "the node is of another type");
  node.operation = std::move(operation);
}

template <class Parameters>
void set_in_current_context(CUgraphNode node, const Parameters* parameters) {
  set_parameters(node, parameters, gpu().current_handle());
}

void create_graph(CUgraph* graph, unsigned flags) {
  required(graph);
  require(flags == 0, "the flags must be 0");
  *graph = handle_of(gpu().create<Graph>());
}

void destroy_graph(CUgraph handle) {
  const Graph& graph = lookup<Graph>(handle);
  require(graph.parent == nullptr, "the graph belongs to a node, which destroys it");
  for (const auto& capture : gpu().captures) {
    require(capture->graph != handle, "the graph is being captured", CUDA_ERROR_ILLEGAL_STATE);
  }
  gpu().destroy(graph);
}

void clone_graph(CUgraph* handle, CUgraph original) {
  required(handle);
  auto clone = std::make_unique<Graph>();
  clone->copy_from(lookup<Graph>(original));
  *handle = handle_of(*clone);
  gpu().adopt(std::move(clone));
}

void create_condition(CUgraphConditionalHandle* handle, CUgraph owner, CUcontext context,
                      unsigned default_value, unsigned flags) {
  required(handle);
  Graph& graph = lookup<Graph>(owner);
  lookup<Context>(context);
  require(flags == 0 || flags == CU_GRAPH_COND_ASSIGN_DEFAULT, "the flags are unknown");
  Condition& condition = *graph.conditions.emplace_back(std::make_unique<Condition>(context));
  condition.owner = &graph;
  if (flags != 0) condition.default_value = default_value;
  *handle = handle_of(condition);
}

template <bool adds>
void change_edges(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                  const CUgraphEdgeData* edges, std::size_t count) {
  const Graph& graph = lookup<Graph>(handle);
  check_edges(edges, count);
  for (std::size_t i = 0; i < count; ++i) {
    Node* source = &graph.member(array_of(from, count)[i]);
    Node& target = graph.member(array_of(to, count)[i]);
    auto& dependencies = target.dependencies;
    const auto found = std::find(dependencies.begin(), dependencies.end(), source);
    if (adds) {
      require(found == dependencies.end() && source != &target, "the edge exists or is a loop");
      dependencies.push_back(source);
    } else {
      require(found != dependencies.end(), "there is no such edge");
      dependencies.erase(found);
    }
  }
}

template <bool adds>
void change_plain_edges(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                        std::size_t count) {
  change_edges<adds>(graph, from, to, nullptr, count);
}

// With no array, gives the count. With one, fills it, padding with nulls.
void list_nodes(const std::vector<const Node*>& nodes, CUgraphNode* array, CUgraphEdgeData* edges,
                std::size_t* count) {
  const std::size_t capacity = required(count);
  *count = array == nullptr ? nodes.size() : std::min(capacity, nodes.size());
  for (std::size_t i = 0; array != nullptr && i < capacity; ++i) {
    array[i] = i < nodes.size() ? handle_of(*nodes[i]) : nullptr;
    if (edges != nullptr) edges[i] = {};
  }
}

template <class Predicate>
std::vector<const Node*> nodes_where(const Graph& graph, Predicate predicate) {
  std::vector<const Node*> nodes;
  for (const auto& node : graph.nodes) {
    if (predicate(node->dependencies)) nodes.push_back(node.get());
  }
  return nodes;
}

void get_nodes(CUgraph graph, CUgraphNode* nodes, std::size_t* count) {
  list_nodes(nodes_where(lookup<Graph>(graph), [](auto&) { return true; }), nodes, nullptr, count);
}

void get_roots(CUgraph graph, CUgraphNode* nodes, std::size_t* count) {
  list_nodes(nodes_where(lookup<Graph>(graph), [](auto& before) { return before.empty(); }), nodes,
             nullptr, count);
}

void get_dependencies(CUgraphNode node, CUgraphNode* nodes, CUgraphEdgeData* edges,
                      std::size_t* count) {
  const auto& dependencies = lookup<Node>(node).dependencies;
  list_nodes({dependencies.begin(), dependencies.end()}, nodes, edges, count);
}

void get_dependents(CUgraphNode handle, CUgraphNode* nodes, CUgraphEdgeData* edges,
                    std::size_t* count) {
  const Node& node = lookup<Node>(handle);
  const auto follows = [&](auto& before) {
    return std::find(before.begin(), before.end(), &node) != before.end();
  };
  list_nodes(nodes_where(*node.owner, follows), nodes, edges, count);
}

template <auto get>
void without_edges(CUgraphNode node, CUgraphNode* nodes, std::size_t* count) {
  get(node, nodes, nullptr, count);
}

void get_edges(CUgraph graph, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* edges,
               std::size_t* count) {
  std::vector<const Node*> sources;
  std::vector<const Node*> targets;
  for (const auto& node : lookup<Graph>(graph).nodes) {
    sources.insert(sources.end(), node->dependencies.begin(), node->dependencies.end());
    targets.resize(sources.size(), node.get());
  }
  std::size_t capacity = required(count);
  list_nodes(sources, from, edges, &capacity);
  list_nodes(targets, to, nullptr, count);
}

void get_child(CUgraphNode handle, CUgraph* graph) {
  const Node& node = lookup<Node>(handle);
  require(node.type == CU_GRAPH_NODE_TYPE_GRAPH, "the node is of another type");
  required(graph) = node.body_handles.front();
}

}  // namespace

void check_edges(const CUgraphEdgeData* edges, std::size_t count) {
  for (std::size_t i = 0; edges != nullptr && i < count; ++i) {
    require(edges[i].from_port == 0 && edges[i].to_port == 0 && edges[i].type == 0,
            "programmatic dependencies are not modelled", CUDA_ERROR_NOT_SUPPORTED);
  }
}

OperationPtr node_operation(const CUDA_KERNEL_NODE_PARAMS_v1* parameters) {
  return share(make_launch(required(parameters)));
}

OperationPtr node_operation(const CUDA_KERNEL_NODE_PARAMS_v2* parameters) {
  return launch_operation(required(parameters));
}

OperationPtr node_operation(const CUDA_MEMCPY3D* parameters, CUcontext context) {
  lookup<Context>(context);
  Copy copy = make_copy(required(parameters));
  require(copy.extent.bytes() != 0, "a memcpy node cannot be empty");
  return share(std::move(copy));
}

OperationPtr node_operation(const CUDA_MEMSET_NODE_PARAMS* parameters, CUcontext context) {
  lookup<Context>(context);
  const Fill fill = make_fill(required(parameters));
  require(fill.extent.bytes() != 0, "a memset node cannot be empty");
  return share(fill);
}

OperationPtr node_operation(const CUDA_HOST_NODE_PARAMS* parameters) {
  const CUDA_HOST_NODE_PARAMS& host = required(parameters);
  return share(make_host_call(host.fn, host.userData));
}

OperationPtr node_operation(CUgraphNodeParams* parameters) {
  CUgraphNodeParams& p = required(parameters);
  switch (p.type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return share(Nothing{});
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return launch_operation(sole_member(p, p.kernel));
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return node_operation(&sole_member(p, p.memcpy).copyParams, p.memcpy.copyCtx);
    case CU_GRAPH_NODE_TYPE_MEMSET: {
      const auto& m = sole_member(p, p.memset);
      const CUDA_MEMSET_NODE_PARAMS fill{m.dst, m.pitch, m.value, m.elementSize, m.width, m.height};
      return node_operation(&fill, m.ctx);
    }
    case CU_GRAPH_NODE_TYPE_HOST:
      return share(make_host_call(sole_member(p, p.host).fn, p.host.userData));
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return event_operation(true, sole_member(p, p.eventRecord).event);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return event_operation(false, sole_member(p, p.eventWait).event);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return allocation_operation(sole_member(p, p.alloc));
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return share(make_graph_free(sole_member(p, p.free).dptr));
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      refuse("a conditional node's parameters cannot change");
    default:
      refuse("this type of node is not modelled here", CUDA_ERROR_NOT_SUPPORTED);
  }
}

std::vector<Entry> graph_entries() {
  using KernelV1 = const CUDA_KERNEL_NODE_PARAMS_v1*;
  return {
      LOCKSTEP_ENTRY(GraphCreate, 10000, create_graph),
      LOCKSTEP_ENTRY(GraphDestroy, 10000, destroy_graph),
      LOCKSTEP_ENTRY(GraphClone, 10000, clone_graph),
      LOCKSTEP_ENTRY(GraphConditionalHandleCreate, 12030, create_condition),
      LOCKSTEP_ENTRY(GraphAddNode, 12030, add_node),
      LOCKSTEP_OTHER_ABI(GraphAddNode, 12020,
                         [](CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                            std::size_t count, CUgraphNodeParams* parameters) {
                           add_node(node, graph, dependencies, nullptr, count, parameters);
                         }),
      LOCKSTEP_ENTRY(GraphAddKernelNode, 12000, add_typed),
      LOCKSTEP_OTHER_ABI(
          GraphAddKernelNode, 10000,
          [](CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, std::size_t count,
             KernelV1 kernel) { add_typed(node, graph, dependencies, count, kernel); }),
      LOCKSTEP_ENTRY(GraphAddMemcpyNode, 10000, add_typed),
      LOCKSTEP_ENTRY(GraphAddMemsetNode, 10000, add_typed),
      LOCKSTEP_ENTRY(GraphAddHostNode, 10000, add_typed),
      LOCKSTEP_ENTRY(GraphAddChildGraphNode, 10000, add_child),
      LOCKSTEP_ENTRY(GraphAddEventRecordNode, 11010, add_event<true>),
      LOCKSTEP_ENTRY(GraphAddEventWaitNode, 11010, add_event<false>),
      LOCKSTEP_ENTRY(GraphAddEmptyNode, 10000,
                     [](auto node, auto graph, auto dependencies, auto count) {
                       add_operation(node, graph, dependencies, count, share(Nothing{}));
                     }),
      LOCKSTEP_ENTRY(GraphAddMemAllocNode, 11040,
                     [](auto node, auto graph, auto dependencies, auto count, auto parameters) {
                       add_operation(node, graph, dependencies, count,
                                     allocation_operation(required(parameters)));
                     }),
      LOCKSTEP_ENTRY(GraphAddMemFreeNode, 11040,
                     [](auto node, auto graph, auto dependencies, auto count, auto address) {
                       add_operation(node, graph, dependencies, count,
                                     share(make_graph_free(address)));
                     }),
      LOCKSTEP_ENTRY(
          GraphDestroyNode, 10000,
          [](CUgraphNode node) { lookup<Node>(node).owner->remove(lookup<Node>(node)); }),
      LOCKSTEP_ENTRY(GraphNodeSetParams, 12020, set_parameters),
      LOCKSTEP_ENTRY(GraphKernelNodeSetParams, 12000, set_parameters),
      LOCKSTEP_OTHER_ABI(GraphKernelNodeSetParams, 10000,
                         [](CUgraphNode node, KernelV1 kernel) { set_parameters(node, kernel); }),
      LOCKSTEP_ENTRY(GraphHostNodeSetParams, 10000, set_parameters),
      LOCKSTEP_ENTRY(GraphMemcpyNodeSetParams, 10000, set_in_current_context),
      LOCKSTEP_ENTRY(GraphMemsetNodeSetParams, 10000, set_in_current_context),
      LOCKSTEP_ENTRY(GraphAddDependencies, 12030, change_edges<true>),
      LOCKSTEP_OTHER_ABI(GraphAddDependencies, 10000, change_plain_edges<true>),
      LOCKSTEP_ENTRY(GraphRemoveDependencies, 12030, change_edges<false>),
      LOCKSTEP_OTHER_ABI(GraphRemoveDependencies, 10000, change_plain_edges<false>),
      LOCKSTEP_ENTRY(GraphGetNodes, 10000, get_nodes),
      LOCKSTEP_ENTRY(GraphGetRootNodes, 10000, get_roots),
      LOCKSTEP_ENTRY(GraphGetEdges, 12030, get_edges),
      LOCKSTEP_OTHER_ABI(GraphGetEdges, 10000,
                         [](CUgraph graph, CUgraphNode* from, CUgraphNode* to, std::size_t* count) {
                           get_edges(graph, from, to, nullptr, count);
                         }),
      LOCKSTEP_ENTRY(GraphNodeGetDependencies, 12030, get_dependencies),
      LOCKSTEP_OTHER_ABI(GraphNodeGetDependencies, 10000, without_edges<get_dependencies>),
      LOCKSTEP_ENTRY(GraphNodeGetDependentNodes, 12030, get_dependents),
      LOCKSTEP_OTHER_ABI(GraphNodeGetDependentNodes, 10000, without_edges<get_dependents>),
      LOCKSTEP_ENTRY(GraphNodeGetType, 10000,
                     [](CUgraphNode node, CUgraphNodeType* type) {
                       required(type) = lookup<Node>(node).type;
                     }),
      LOCKSTEP_ENTRY(GraphChildGraphNodeGetGraph, 10000, get_child),
  };
}

}  // namespace lockstep::virtual_gpu
