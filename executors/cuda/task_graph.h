#pragma once

#include <functional>
#include <vector>

#include "executors/cuda/cublas.h"
#include "executors/cuda/loaded_plan.h"

namespace lockstep::cuda {

// A segment as one instantiated CUDA graph. Control flow in it becomes conditional nodes.
class TaskGraph {
 public:
  // `cublas` may be null if the schedule has no Gemm.
  TaskGraph(const LoadedPlan& plan, Segment segment, const Addresses& addresses,
            const Cublas* cublas);

  // Points the nodes at operands that have moved. The graph is kept, unless cuBLAS recorded one.
  void rebind(const Addresses& addresses);
  void launch(CUstream stream) const;

 private:
  using Nodes = std::vector<CUgraphNode>;
  using CallMaker = std::function<KernelCall()>;

  // A node that names an input or an output. A Gemm has no `make_call`.
  struct BoundNode {
    CUgraphNode node;
    std::vector<plan::BufferId> operands;
    CallMaker make_call;
  };

  void build();
  // Gives the nodes that nothing waits for.
  Nodes add_tasks(CUgraph graph, Segment segment, CUgraphConditionalHandle loop = 0);
  CUgraphNode add_task(CUgraph graph, const Task& task, const Nodes& after,
                       CUgraphConditionalHandle loop);
  CUgraphNode add_kernel(CUgraph graph, const Nodes& after, std::vector<plan::BufferId> buffers,
                         CallMaker make_call);
  CUgraphNode add_gemm(CUgraph graph, const Nodes& after, const Gemm& gemm);
  CUgraphNode add_loop(CUgraph graph, const Nodes& after, const LoopTask& loop);
  CUgraphNode add_branch(CUgraph graph, const Nodes& after, const BranchTask& branch);
  CUgraphConditionalHandle make_handle(CUgraph graph) const;
  // Replaces `last` with the new node, and gives its body.
  CUgraph add_conditional(CUgraph graph, CUgraphNode& last, CUgraphConditionalHandle handle,
                          CUgraphConditionalNodeType type) const;
  void watch(CUgraphNode node, std::vector<plan::BufferId> buffers, CallMaker make_call);

  const LoadedPlan& plan_;
  const Driver& driver_;
  Segment segment_;
  const Cublas* cublas_;
  // As the instantiated graph has them.
  Addresses addresses_;
  std::vector<BoundNode> bound_nodes_;
  // Updates name their nodes in the source graph, so it has to stay.
  Graph graph_;
  GraphExec executable_;
};

}  // namespace lockstep::cuda
