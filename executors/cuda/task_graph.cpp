#include "executors/cuda/task_graph.h"

#include <algorithm>

namespace lockstep::cuda {
namespace {

Segment all_of(const Tasks& tasks) { return {&tasks, 0, tasks.size()}; }

}  // namespace

TaskGraph::TaskGraph(const LoadedPlan& plan, Segment segment, const Addresses& addresses,
                     const Cublas* cublas)
    : plan_(plan),
      driver_(plan.device->driver()),
      segment_(segment),
      cublas_(cublas),
      addresses_(addresses) {
  build();
}

void TaskGraph::build() {
  executable_ = {};
  bound_nodes_.clear();
  graph_ = {*plan_.device, [&](CUgraph* graph) { driver_.graph_create(graph, 0); }};
  add_tasks(graph_.get(), segment_);
  executable_ = {*plan_.device, [&](CUgraphExec* executable) {
                   driver_.graph_instantiate_with_flags(executable, graph_.get(), 0);
                 }};
}

void TaskGraph::rebind(const Addresses& addresses) {
  if (addresses == addresses_) return;
  const Addresses before = std::exchange(addresses_, addresses);
  const auto has_moved = [&](plan::BufferId id) { return before[id] != addresses_[id]; };
  for (const BoundNode& bound : bound_nodes_) {
    if (std::ranges::none_of(bound.operands, has_moved)) continue;
    if (!bound.make_call) return build();
    KernelCall call = bound.make_call();
    const CUDA_KERNEL_NODE_PARAMS parameters = call.parameters();
    driver_.graph_exec_kernel_node_set_params(executable_.get(), bound.node, &parameters);
  }
}

void TaskGraph::launch(CUstream stream) const { driver_.graph_launch(executable_.get(), stream); }

TaskGraph::Nodes TaskGraph::add_tasks(CUgraph graph, Segment segment,
                                      CUgraphConditionalHandle loop) {
  Nodes nodes;
  Nodes leaves;
  for (std::size_t index = segment.begin; index < segment.end; ++index) {
    const Task& task = (*segment.tasks)[index];
    Nodes after;
    const auto wait_for = [&](std::size_t earlier) {
      if (earlier < segment.begin) return;
      after.push_back(nodes[earlier - segment.begin]);
      leaves[earlier - segment.begin] = nullptr;
    };
    if (plan_.overlaps) {
      std::ranges::for_each(task.after, wait_for);
    } else if (index > 0) {
      wait_for(index - 1);
    }
    leaves.push_back(nodes.emplace_back(add_task(graph, task, after, loop)));
  }
  std::erase(leaves, nullptr);
  return leaves;
}

CUgraphNode TaskGraph::add_task(CUgraph graph, const Task& task, const Nodes& after,
                                CUgraphConditionalHandle loop) {
  if (const auto* gemm = std::get_if<Gemm>(&task.work)) return add_gemm(graph, after, *gemm);
  if (const auto* inner = std::get_if<LoopTask>(&task.work)) return add_loop(graph, after, *inner);
  if (const auto* branch = std::get_if<BranchTask>(&task.work)) {
    return add_branch(graph, after, *branch);
  }
  const auto& launch = std::get<Launch>(task.work);
  std::vector<plan::BufferId> buffers;
  for (const auto& [kind, value, is_written] : launch.arguments) {
    if (kind == Argument::Kind::Buffer) buffers.push_back(static_cast<plan::BufferId>(value));
  }
  return add_kernel(graph, after, std::move(buffers),
                    [this, &launch, loop] { return KernelCall(plan_, launch, addresses_, loop); });
}

void TaskGraph::watch(CUgraphNode node, std::vector<plan::BufferId> buffers, CallMaker make_call) {
  std::erase_if(buffers, [&](plan::BufferId id) {
    const plan::Buffer::Kind kind = plan_.schedule.buffers[id].kind;
    return kind == plan::Buffer::Kind::Scratch || kind == plan::Buffer::Kind::Constant;
  });
  if (!buffers.empty()) bound_nodes_.push_back({node, std::move(buffers), std::move(make_call)});
}

CUgraphNode TaskGraph::add_kernel(CUgraph graph, const Nodes& after,
                                  std::vector<plan::BufferId> buffers, CallMaker make_call) {
  KernelCall call = make_call();
  const CUDA_KERNEL_NODE_PARAMS parameters = call.parameters();
  CUgraphNode node = nullptr;
  driver_.graph_add_kernel_node(&node, graph, after.data(), after.size(), &parameters);
  watch(node, std::move(buffers), std::move(make_call));
  return node;
}

CUgraphNode TaskGraph::add_gemm(CUgraph graph, const Nodes& after, const Gemm& gemm) {
  // On a stream that waits for the default one, another thread's copy would spoil the capture.
  const Stream stream = make_stream(*plan_.device, CU_STREAM_NON_BLOCKING);
  const auto end_capture = [&] {
    return Graph(*plan_.device,
                 [&](CUgraph* captured) { driver_.stream_end_capture(stream.get(), captured); });
  };
  driver_.stream_begin_capture(stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED);
  try {
    cublas_->enqueue(gemm, plan_.schedule, addresses_, stream.get());
  } catch (...) {
    end_capture();
    throw;
  }
  CUgraphNode node = nullptr;
  driver_.graph_add_child_graph_node(&node, graph, after.data(), after.size(), end_capture().get());
  watch(node, {gemm.a.buffer, gemm.b.buffer, gemm.c}, nullptr);
  return node;
}

// Without a default value, which would apply once a launch and not each time a nested node is
// reached. A kernel sets every handle just before its node.
CUgraphConditionalHandle TaskGraph::make_handle(CUgraph graph) const {
  CUgraphConditionalHandle handle = 0;
  driver_.graph_conditional_handle_create(&handle, graph, plan_.device->context(), 0, 0);
  return handle;
}

CUgraph TaskGraph::add_conditional(CUgraph graph, CUgraphNode& last,
                                   CUgraphConditionalHandle handle,
                                   CUgraphConditionalNodeType type) const {
  // The first member of its union is the largest, so this zeroes every byte.
  CUgraphNodeParams parameters{};
  parameters.type = CU_GRAPH_NODE_TYPE_CONDITIONAL;
  parameters.conditional = {
      .handle = handle, .type = type, .size = 1, .ctx = plan_.device->context()};
  CUgraphNode after = last;
  driver_.graph_add_node(&last, graph, &after, nullptr, 1, &parameters);
  return parameters.conditional.phGraph_out[0];
}

CUgraphNode TaskGraph::add_loop(CUgraph graph, const Nodes& after, const LoopTask& loop) {
  const CUgraphConditionalHandle handle = make_handle(graph);
  const CallMaker set_condition = [this, &loop, handle] {
    return KernelCall(plan_.conditionals->loop,
                      {handle, addresses_[loop.condition], addresses_[plan_.schedule.trips_left]});
  };
  CUgraphNode node = add_kernel(graph, after, {loop.condition}, set_condition);
  CUgraph body = add_conditional(graph, node, handle, CU_GRAPH_COND_TYPE_WHILE);
  const Nodes leaves = add_tasks(body, all_of(loop.body), handle);
  if (!loop.body_sets_handle) add_kernel(body, leaves, {loop.condition}, set_condition);
  return node;
}

// One IF node for each side: IF-ELSE needs driver 12.8, and is unreliable before 13.0.
CUgraphNode TaskGraph::add_branch(CUgraph graph, const Nodes& after, const BranchTask& branch) {
  const CUgraphConditionalHandle if_true = branch.if_true.empty() ? 0 : make_handle(graph);
  const CUgraphConditionalHandle if_false = branch.if_false.empty() ? 0 : make_handle(graph);
  CUgraphNode node = add_kernel(graph, after, {branch.condition}, [=, this, &branch] {
    const unsigned sides = (branch.if_true.empty() ? 0 : 1) | (branch.if_false.empty() ? 0 : 2);
    return KernelCall(plan_.conditionals->branch,
                      {if_true, if_false, addresses_[branch.condition], sides});
  });
  for (const auto& [handle, side] :
       {std::pair(if_true, &branch.if_true), std::pair(if_false, &branch.if_false)}) {
    if (side->empty()) continue;
    add_tasks(add_conditional(graph, node, handle, CU_GRAPH_COND_TYPE_IF), all_of(*side));
  }
  return node;
}

}  // namespace lockstep::cuda
