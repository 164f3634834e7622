// Instantiating, updating and launching graphs.

#include "conformance/virtual_gpu/executable.h"

#include "conformance/virtual_gpu/api/entry.h"

namespace lockstep::virtual_gpu {
namespace {

void instantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  required(executable);
  gpu().current_context();
  require((flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) == 0,
          "launching graphs from the device is not modelled", CUDA_ERROR_NOT_SUPPORTED);
  *executable = handle_of(gpu().create<Executable>(lookup<Graph>(graph), flags));
}

void instantiate_with_parameters(CUgraphExec* executable, CUgraph graph,
                                 CUDA_GRAPH_INSTANTIATE_PARAMS* parameters) {
  required(parameters).result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  parameters->hErrNode_out = nullptr;
  try {
    instantiate(executable, graph, parameters->flags);
  } catch (const InstantiationFailure& failure) {
    parameters->result_out = failure.detail;
    parameters->hErrNode_out = failure.node;
    throw;
  }
  parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
}

void instantiate_with_log(CUgraphExec* executable, CUgraph graph, CUgraphNode* bad_node, char* log,
                          std::size_t capacity) {
  const auto write_log = [=](std::string_view text) {
    if (log != nullptr && capacity != 0) log[text.copy(log, capacity - 1)] = '\0';
  };
  write_log("");
  try {
    instantiate(executable, graph, 0);
  } catch (const InstantiationFailure& failure) {
    if (bad_node != nullptr) *bad_node = failure.node;
    write_log(failure.what());
    throw;
  }
}

template <class... Parameters>
void set_parameters(CUgraphExec executable, CUgraphNode node, Parameters... parameters) {
  lookup<Executable>(executable).set_operation(node, node_operation(parameters...));
}

void check_update(const CUgraphExecUpdateResultInfo& info) {
  require(info.result == CU_GRAPH_EXEC_UPDATE_SUCCESS,
          "the graph's topology, node types or fixed parameters differ",
          CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
}

void update(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  required(info) = {CU_GRAPH_EXEC_UPDATE_ERROR};
  *info = lookup<Executable>(executable).update(lookup<Graph>(graph));
  check_update(*info);
}

void update_v1(CUgraphExec executable, CUgraph graph, CUgraphNode* bad_node,
               CUgraphExecUpdateResult* result) {
  const auto info = lookup<Executable>(executable).update(lookup<Graph>(graph));
  required(result) = info.result;
  if (bad_node != nullptr) *bad_node = info.errorNode;
  check_update(info);
}

// Event nodes act on the launch as a whole: waits come before it, and records after.
std::vector<Event*> events_of(const Snapshot& snapshot, bool records) {
  std::vector<Event*> events;
  for (const OperationPtr& operation : snapshot.operations) {
    const auto* use = std::get_if<EventUse>(operation.get());
    if (use != nullptr && use->records == records) events.push_back(&lookup<Event>(use->event));
  }
  return events;
}

void launch(CUgraphExec handle, CUstream stream_handle) {
  Executable& executable = lookup<Executable>(handle);
  Stream& stream = gpu().stream(stream_handle);
  gpu().forbid_under_capture(stream);
  const auto snapshot = executable.snapshot();
  const std::vector<Event*> recorded = events_of(*snapshot, true);
  StreamQueues& queues = gpu().queues;
  for (const Event* event : events_of(*snapshot, false)) {
    queues.order_after(stream.queue, event->moment);
  }
  queues.order_after(stream.queue, executable.last_launch);
  gpu().submit(stream, GraphLaunch{snapshot});
  executable.last_launch = queues.end_of(stream.queue);
  for (Event* event : recorded) {
    event->moment = executable.last_launch;
    event->capture = nullptr;
  }
}

}  // namespace

std::vector<Entry> executable_entries() {
  return {
      LOCKSTEP_ENTRY(GraphInstantiateWithFlags, 11040, instantiate),
      LOCKSTEP_OTHER_ABI(GraphInstantiateWithParams, 12000, instantiate_with_parameters),
      LOCKSTEP_OTHER_ABI(GraphInstantiate, 10000, instantiate_with_log),
      LOCKSTEP_OTHER_ABI(GraphInstantiate, 11000, instantiate_with_log),
      LOCKSTEP_ENTRY(GraphExecDestroy, 10000,
                     [](CUgraphExec executable) { gpu().destroy(lookup<Executable>(executable)); }),
      LOCKSTEP_ENTRY(GraphLaunch, 10000, launch),
      LOCKSTEP_ENTRY(GraphUpload, 11010,
                     [](CUgraphExec executable, CUstream stream) {
                       lookup<Executable>(executable);
                       gpu().forbid_under_capture(gpu().stream(stream));
                     }),
      LOCKSTEP_ENTRY(GraphExecUpdate, 12000, update),
      LOCKSTEP_OTHER_ABI(GraphExecUpdate, 10020, update_v1),
      LOCKSTEP_ENTRY(GraphExecNodeSetParams, 12020, set_parameters),
      LOCKSTEP_ENTRY(GraphExecKernelNodeSetParams, 12000, set_parameters),
      LOCKSTEP_OTHER_ABI(
          GraphExecKernelNodeSetParams, 10010,
          [](CUgraphExec executable, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS_v1* kernel) {
            set_parameters(executable, node, kernel);
          }),
      LOCKSTEP_ENTRY(GraphExecMemcpyNodeSetParams, 10020, set_parameters),
      LOCKSTEP_ENTRY(GraphExecMemsetNodeSetParams, 10020, set_parameters),
      LOCKSTEP_ENTRY(GraphExecHostNodeSetParams, 10020, set_parameters),
      LOCKSTEP_ENTRY(GraphNodeSetEnabled, 11060,
                     [](CUgraphExec executable, CUgraphNode node, unsigned enabled) {
                       lookup<Executable>(executable).set_enabled(node, enabled != 0);
                     }),
      LOCKSTEP_ENTRY(GraphNodeGetEnabled, 11060,
                     [](CUgraphExec executable, CUgraphNode node, unsigned* enabled) {
                       required(enabled) = lookup<Executable>(executable).is_enabled(node) ? 1 : 0;
                     }),
      LOCKSTEP_OTHER_ABI(GraphExecGetFlags, 12000,
                         [](CUgraphExec executable, cuuint64_t* flags) {
                           required(flags) = lookup<Executable>(executable).flags();
                         }),
  };
}

}  // namespace lockstep::virtual_gpu
