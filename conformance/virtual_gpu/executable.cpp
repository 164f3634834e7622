#include "conformance/virtual_gpu/executable.h"

#include <algorithm>

namespace lockstep::virtual_gpu {
namespace {

// Numbered here because older headers lack it.
constexpr auto kHandleUnused = static_cast<CUgraphInstantiateResult>(5);
// The ancestor table of a level this large takes 512 MiB.
constexpr std::size_t kMaxBranchingSteps = std::size_t{1} << 16;

[[noreturn]] void fail(const char* reason, const Node* node,
                       CUgraphInstantiateResult detail = CUDA_GRAPH_INSTANTIATE_ERROR,
                       CUresult result = CUDA_ERROR_INVALID_VALUE) {
  throw InstantiationFailure(Refusal(result, reason), detail,
                             node != nullptr ? handle_of(*node) : nullptr);
}

std::size_t words_per_row(const Level& level) { return (level.steps.size() + 63) / 64; }

void tabulate_ancestors(Level& level) {
  if (level.steps.size() > kMaxBranchingSteps) {
    fail("the virtual GPU takes at most 65,536 nodes in a graph with branches", nullptr);
  }
  const std::size_t words = words_per_row(level);
  level.ancestors.resize(words * level.steps.size());
  for (const std::size_t step : level.order) {
    std::uint64_t* row = &level.ancestors[step * words];
    for (const std::size_t dependency : level.steps[step].dependencies) {
      for (std::size_t i = 0; i < words; ++i) row[i] |= level.ancestors[dependency * words + i];
      row[dependency / 64] |= std::uint64_t{1} << (dependency % 64);
    }
  }
}

void sort_steps(Level& level) {
  std::vector<std::size_t> waiting;
  for (std::size_t i = 0; i < level.steps.size(); ++i) {
    const auto& dependencies = level.steps[i].dependencies;
    waiting.push_back(dependencies.size());
    if (dependencies.empty()) level.order.push_back(i);
    for (const std::size_t dependency : dependencies) {
      level.steps[dependency].dependents.push_back(i);
    }
  }
  bool branches = false;
  for (std::size_t next = 0; next < level.order.size(); ++next) {
    branches |= level.order.size() > next + 1;
    for (const std::size_t dependent : level.steps[level.order[next]].dependents) {
      if (--waiting[dependent] == 0) level.order.push_back(dependent);
    }
  }
  if (level.order.size() != level.steps.size()) {
    fail("the graph has a cycle", nullptr, CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE);
  }
  if (branches) tabulate_ancestors(level);
}

void check_inside_body(const Node& node, CUcontext context) {
  const Operation* operation = node.operation.get();
  CUcontext own = node.context();
  if (const auto* launch = std::get_if<KernelLaunch>(operation)) {
    own = launch->function->context();
  } else if (const auto* copy = std::get_if<Copy>(operation)) {
    if (copy->to.place == Place::kPageable || copy->from.place == Place::kPageable) {
      fail("a copy in a conditional body cannot touch pageable memory", &node);
    }
  } else if (operation != nullptr && node.type != CU_GRAPH_NODE_TYPE_MEMSET &&
             node.type != CU_GRAPH_NODE_TYPE_EMPTY) {
    fail("a conditional body cannot hold host, event, allocation or free nodes", &node,
         CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED);
  }
  if (own != nullptr && own != context) {
    fail("a conditional node and its body must share a context", &node,
         CUDA_GRAPH_INSTANTIATE_MULTIPLE_CTXS_NOT_SUPPORTED);
  }
}

// `body_context` is that of the enclosing conditional node, or null outside any.
Level freeze(const Graph& graph, CUcontext body_context, Snapshot& snapshot) {
  for (const auto& condition : graph.conditions) {
    if (!condition->has_node) fail("a conditional handle has no node", nullptr, kHandleUnused);
    snapshot.defaults.emplace(handle_of(*condition), condition->default_value);
  }
  Level level{.first_slot = snapshot.operations.size()};
  level.steps.reserve(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    if (body_context != nullptr) check_inside_body(*node, body_context);
    Step step{.source = handle_of(*node),
              .type = node->type,
              .slot = snapshot.operations.size(),
              .condition = node->condition,
              .conditional_type = node->conditional_type};
    snapshot.operations.push_back(node->operation);
    for (const Node* dependency : node->dependencies) {
      step.dependencies.push_back(dependency->position);
    }
    for (const auto& body : node->bodies) {
      CUcontext context = node->condition != 0 ? node->context() : body_context;
      step.bodies.push_back(freeze(*body, context, snapshot));
    }
    step.slots_end = snapshot.operations.size();
    level.steps.push_back(std::move(step));
  }
  level.slots_end = snapshot.operations.size();
  sort_steps(level);
  return level;
}

std::shared_ptr<Snapshot> take_snapshot(const Graph& graph) {
  if (graph.parent != nullptr) fail("a node's own graph cannot be instantiated", nullptr);
  auto snapshot = std::make_shared<Snapshot>();
  snapshot->root = std::make_shared<Level>(freeze(graph, nullptr, *snapshot));
  snapshot->disabled.resize(snapshot->operations.size());
  return snapshot;
}

void index_slots(const Level& level, std::unordered_map<CUgraphNode, std::size_t>& slots) {
  for (const Step& step : level.steps) {
    slots.emplace(step.source, step.slot);
    for (const Level& body : step.bodies) index_slots(body, slots);
  }
}

bool same_kind_of_memory(const Operand& a, const Operand& b) {
  return a.place == b.place && a.context == b.context;
}

// Why one operation cannot take the place of another of its type, or null if it can.
const char* obstacle_to_update(const Operation& before, const Operation& after) {
  if (const auto* launch = std::get_if<KernelLaunch>(&before)) {
    if (launch->function->context() != std::get<KernelLaunch>(after).function->context()) {
      return "an update cannot change a kernel's context";
    }
  } else if (const auto* copy = std::get_if<Copy>(&before)) {
    const Copy& next = std::get<Copy>(after);
    if (!same_kind_of_memory(copy->to, next.to) || !same_kind_of_memory(copy->from, next.from)) {
      return "an update cannot change the memory type or context of a copy's operands";
    }
    if (!copy->extent.is_linear() || !next.extent.is_linear()) {
      return "only one-dimensional copies can be updated";
    }
  } else if (const auto* fill = std::get_if<Fill>(&before)) {
    const Fill& next = std::get<Fill>(after);
    if (!same_kind_of_memory(fill->to, next.to)) {
      return "an update cannot change the memory type or context of a memset";
    }
    if (fill->extent != next.extent && !(fill->extent.is_linear() && next.extent.is_linear())) {
      return "an update cannot resize a two-dimensional memset";
    }
  }
  return nullptr;
}

CUgraphExecUpdateResultInfo compare(const Level& before, const Level& after,
                                    const Snapshot& old_snapshot, const Snapshot& new_snapshot) {
  if (before.steps.size() != after.steps.size()) {
    return {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED};
  }
  for (std::size_t i = 0; i < before.steps.size(); ++i) {
    const Step& a = before.steps[i];
    const Step& b = after.steps[i];
    if (a.dependencies != b.dependencies) {
      return {CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, b.source};
    }
    if (a.type != b.type) return {CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, b.source};
    const OperationPtr& operation = old_snapshot.operations[a.slot];
    if (a.conditional_type != b.conditional_type || a.bodies.size() != b.bodies.size() ||
        (operation && obstacle_to_update(*operation, *new_snapshot.operations[b.slot]))) {
      return {CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, b.source};
    }
    for (std::size_t body = 0; body < a.bodies.size(); ++body) {
      const auto info = compare(a.bodies[body], b.bodies[body], old_snapshot, new_snapshot);
      if (info.result != CU_GRAPH_EXEC_UPDATE_SUCCESS) return info;
    }
  }
  return {CU_GRAPH_EXEC_UPDATE_SUCCESS};
}

}  // namespace

bool Level::precedes(std::size_t earlier, std::size_t later) const {
  return ((ancestors[later * words_per_row(*this) + earlier / 64] >> (earlier % 64)) & 1) != 0;
}

Executable::Executable(Graph& graph, std::uint64_t flags)
    : snapshot_(take_snapshot(graph)), flags_(flags) {
  if (graph.is_unique() && virtual_gpu::find<Executable>(graph.instantiation) != nullptr) {
    fail("a graph with conditional, allocation or free nodes has one live instantiation", nullptr,
         CUDA_GRAPH_INSTANTIATE_ERROR, CUDA_ERROR_NOT_SUPPORTED);
  }
  index_slots(*snapshot_->root, slots_);
  graph.instantiation = handle_of(*this);
}

void Executable::set_operation(CUgraphNode node, OperationPtr operation) {
  const std::size_t slot = slot_of(node);
  const OperationPtr& current = snapshot_->operations[slot];
  require(current && node_type(*current) == node_type(*operation), "the node is of another type");
  if (const char* obstacle = obstacle_to_update(*current, *operation)) refuse(obstacle);
  own_snapshot().operations[slot] = std::move(operation);
}

void Executable::set_enabled(CUgraphNode node, bool enabled) {
  const CUgraphNodeType type = lookup<Node>(node).type;
  require(type == CU_GRAPH_NODE_TYPE_KERNEL || type == CU_GRAPH_NODE_TYPE_MEMCPY ||
              type == CU_GRAPH_NODE_TYPE_MEMSET,
          "only kernel, memcpy and memset nodes can be disabled");
  own_snapshot().disabled[slot_of(node)] = !enabled;
}

CUgraphExecUpdateResultInfo Executable::update(const Graph& graph) {
  auto next = take_snapshot(graph);
  const auto info = compare(*snapshot_->root, *next->root, *snapshot_, *next);
  if (info.result == CU_GRAPH_EXEC_UPDATE_SUCCESS) {
    next->disabled = snapshot_->disabled;
    snapshot_ = std::move(next);
  }
  return info;
}

std::size_t Executable::slot_of(CUgraphNode node) const {
  lookup<Node>(node);  // it must still be in its graph
  const auto found = slots_.find(node);
  require(found != slots_.end(), "the node was not in the graph when it was instantiated");
  return found->second;
}

Snapshot& Executable::own_snapshot() {
  if (snapshot_.use_count() > 1) snapshot_ = std::make_shared<Snapshot>(*snapshot_);
  return *snapshot_;
}

}  // namespace lockstep::virtual_gpu
