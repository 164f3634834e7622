// The driver's rules for graphs, conditional nodes and capture.

#include <set>
#include <thread>

#include "conformance/virtual_gpu/driver_fixture.h"

namespace lockstep::virtual_gpu {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr int kIf = CU_GRAPH_COND_TYPE_IF;
constexpr int kWhile = CU_GRAPH_COND_TYPE_WHILE;
constexpr int kSwitch = 2;

class Conditionals : public DriverFixture {
 protected:
  CUgraph new_body() { return add_conditional(graph_, new_handle(graph_, 1), kIf).bodies[0]; }
};

TEST_F(Conditionals, WorkBelowSm90) {
  LOCKSTEP_VIRTUAL_ONLY();
  device_.sm = 75;
  open();
  const CUdeviceptr counter = cell(3);
  add_countdown(graph_, counter);
  run(instantiate(graph_));
  EXPECT_EQ(read(counter), 0);
}

TEST_F(Conditionals, UnusedParameterBytesMustBeZero) {
  CUgraphNodeParams parameters = {CU_GRAPH_NODE_TYPE_CONDITIONAL};
  parameters.conditional = {new_handle(graph_, 1), CU_GRAPH_COND_TYPE_IF, 1, nullptr, context_};
  CUgraphNode node = nullptr;
  for (long long* word : {&parameters.reserved1[20], &parameters.reserved2}) {
    *word = 1;
    EXPECT_NE(cuGraphAddNode_v2(&node, graph_, nullptr, nullptr, 0, &parameters), CUDA_SUCCESS);
    *word = 0;
  }
  EXPECT_EQ(cuGraphAddNode_v2(&node, graph_, nullptr, nullptr, 0, &parameters), CUDA_SUCCESS);
}

TEST_F(Conditionals, TheDriverOwnsBodies) {
  LOCKSTEP_VIRTUAL_ONLY();
  CUgraph body = new_body();
  EXPECT_EQ(cuGraphDestroy(body), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(try_instantiate(body), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Conditionals, NodeHandleAndBodyShareAContext) {
  LOCKSTEP_VIRTUAL_ONLY();
  const KernelCall foreign = call("put", cell(0), 1);
  const auto foreign_handle = new_handle(new_graph(), 1);
  const auto unusable = new_handle(graph_, 1);
  void* create = nullptr;
  ok(cuGetProcAddress("cuCtxCreate", &create, 3020, 0, nullptr));
  ok(reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(create)(&context_, 0, 0));
  EXPECT_NE(add_conditional(graph_, unusable, kIf).result, CUDA_SUCCESS);
  EXPECT_NE(add_conditional(graph_, foreign_handle, kIf).result, CUDA_SUCCESS);
  graph_ = new_graph();
  add(new_body(), foreign);
  EXPECT_NE(try_instantiate(graph_), CUDA_SUCCESS);
}

TEST_F(Conditionals, BodyCountsAreChecked) {
  for (const auto& [type, size] : {std::pair{kWhile, 2}, {kWhile, 0}, {kIf, 3}, {kSwitch, 0}}) {
    EXPECT_NE(add_conditional(graph_, new_handle(graph_, 1), type, size).result, CUDA_SUCCESS);
  }
}

TEST_F(Conditionals, IfElseAndSwitchChooseOneBodyOrNone) {
  int version = 0;
  ok(cuDriverGetVersion(&version));
  struct Row {
    int type, value, expected;
  };
  for (const Row row : {Row{kIf, 7, 10}, {kIf, 0, 11}, {kSwitch, 1, 11}, {kSwitch, 2, -1}}) {
    CUgraph graph = new_graph();
    const Conditional choice = add_conditional(graph, new_handle(graph, row.value), row.type, 2);
    ASSERT_EQ(choice.result == CUDA_SUCCESS, version >= 12080);
    if (version < 12080) continue;
    const CUdeviceptr taken = cell(-1);
    for (const int body : {0, 1}) add(choice.bodies[body], call("put", taken, 10 + body));
    run(instantiate(graph));
    EXPECT_EQ(read(taken), row.expected);
  }
}

TEST_F(Conditionals, WhileTestsBeforeEveryPass) {
  const CUdeviceptr counter = cell(0);
  const CUdeviceptr trips = cell(0);
  add(add_countdown(graph_, counter).bodies[0], call("add", trips, 1));
  CUgraphExec executable = instantiate(graph_);
  run(executable);
  EXPECT_EQ(read(trips), 0);
  ok(launch(call("put", counter, 100), stream_));
  run(executable);
  EXPECT_EQ(read(trips), 100);
}

TEST_F(Conditionals, AHandleServesOneNodeInItsOwnGraphOrBelow) {
  const auto handle = new_handle(graph_, 1);
  EXPECT_NE(add_conditional(new_graph(), handle, kIf).result, CUDA_SUCCESS);
  EXPECT_EQ(add_conditional(new_body(), handle, kIf).result, CUDA_SUCCESS);
  EXPECT_NE(add_conditional(graph_, handle, kIf).result, CUDA_SUCCESS);
}

TEST_F(Conditionals, AnUnusedHandleFailsInstantiation) {
  LOCKSTEP_VIRTUAL_ONLY();
  new_handle(graph_, 1);
  EXPECT_EQ(try_instantiate(graph_), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Conditionals, HandleFlagsAreChecked) {
  CUgraphConditionalHandle handle = 0;
  EXPECT_EQ(cuGraphConditionalHandleCreate(&handle, graph_, context_, 0, 2),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Conditionals, ReadingAnUnsetHandleIsReported) {
  LOCKSTEP_VIRTUAL_ONLY();
  add_conditional(graph_, new_handle(graph_, std::nullopt), kIf);
  run(instantiate(graph_));
  EXPECT_THAT(findings(), HasSubstr("has no default and was not set"));
}

TEST_F(Conditionals, TheDefaultDoesNotRearmAnInnerLoop) {
  for (const auto& [armed, expected] : {std::pair{true, 6}, {false, 2}}) {
    CUgraph graph = new_graph();
    const CUdeviceptr inner = cell(0);
    const CUdeviceptr trips = cell(0);
    CUgraph body = add_countdown(graph, cell(3)).bodies[0];
    CUgraphNode reset = add(body, call("put", inner, 2));
    add(add_countdown(body, inner, {reset}, armed).bodies[0], call("add", trips, 1));
    run(instantiate(graph));
    EXPECT_EQ(read(trips), expected);
  }
}

TEST_F(Conditionals, ASetterThatRacesWithItsNodeIsReported) {
  LOCKSTEP_VIRTUAL_ONLY();
  const auto handle = new_handle(graph_, 0);
  add(graph_, call("set", handle, cell(1)));
  add_conditional(graph_, handle, kIf);
  run(instantiate(graph_));
  EXPECT_THAT(findings(), HasSubstr("kernel set writes what a conditional node reads"));
}

TEST_F(Conditionals, SettingAHandleOutsideItsGraphFaults) {
  LOCKSTEP_VIRTUAL_ONLY();
  ok(launch(call("set", new_handle(graph_, 0), cell(1)), stream_));
  EXPECT_NE(cuStreamSynchronize(stream_), CUDA_SUCCESS);
  EXPECT_THAT(findings(), HasSubstr("set"));
}

TEST_F(Conditionals, BodiesRefuseHostAndEventNodesAtAnyDepth) {
  const CUDA_HOST_NODE_PARAMS host = {[](void*) {}, nullptr};
  CUgraphNode node = nullptr;
  CUgraph child = new_graph();
  ok(cuGraphAddHostNode(&node, child, nullptr, 0, &host));
  EXPECT_TRUE(cuGraphAddChildGraphNode(&node, new_body(), nullptr, 0, child) != CUDA_SUCCESS ||
              try_instantiate(graph_) != CUDA_SUCCESS);
  graph_ = new_graph();
  EXPECT_TRUE(cuGraphAddEventWaitNode(&node, new_body(), nullptr, 0, record(stream_)) ||
              try_instantiate(graph_) != CUDA_SUCCESS);
}

TEST_F(Conditionals, BodiesCopyToPinnedMemoryButNotPageable) {
  int* host = pinned(0);
  CUgraph body = new_body();
  add(body, download(host, cell(5)));
  CUgraphExec executable = instantiate(graph_);
  run(executable);
  EXPECT_EQ(*host, 5);
  ok(cuGraphExecDestroy(executable));
  int pageable = 0;
  const CUDA_MEMCPY3D copy = download(&pageable, cell(5));
  CUgraphNode node = nullptr;
  EXPECT_TRUE(cuGraphAddMemcpyNode(&node, body, nullptr, 0, &copy, context_) != CUDA_SUCCESS ||
              try_instantiate(graph_) != CUDA_SUCCESS);
}

TEST_F(Conditionals, ACapturedAllocationInABodyFailsAtInstantiation) {
  CUgraph body = new_body();
  ok(cuStreamBeginCaptureToGraph(stream_, body, nullptr, nullptr, 0,
                                 CU_STREAM_CAPTURE_MODE_GLOBAL));
  CUdeviceptr scratch = 0;
  ok(cuMemAllocAsync(&scratch, 64, stream_));
  ok(cuMemFreeAsync(scratch, stream_));
  ok(cuStreamEndCapture(stream_, &body));
  EXPECT_EQ(try_instantiate(graph_), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Conditionals, TheirGraphIsNeitherClonedNorNestedNorInstantiatedTwice) {
  add(new_body(), call("put", cell(0), 1));
  CUgraph clone = nullptr;
  CUgraphNode node = nullptr;
  EXPECT_NE(cuGraphClone(&clone, graph_), CUDA_SUCCESS);
  EXPECT_NE(cuGraphAddChildGraphNode(&node, new_graph(), nullptr, 0, graph_), CUDA_SUCCESS);
  CUgraphExec first = instantiate(graph_);
  EXPECT_NE(try_instantiate(graph_), CUDA_SUCCESS);
  ok(cuGraphExecDestroy(first));
  EXPECT_EQ(try_instantiate(graph_), CUDA_SUCCESS);
}

TEST_F(Conditionals, CannotBeAddedToAChildGraphAfterwards) {
  CUgraphNode node = nullptr;
  CUgraph child = new_graph();
  ok(cuGraphAddChildGraphNode(&node, graph_, nullptr, 0, child));
  ok(cuGraphChildGraphNodeGetGraph(node, &child));
  EXPECT_TRUE(add_conditional(child, new_handle(graph_, 1), kIf).result != CUDA_SUCCESS ||
              try_instantiate(graph_) != CUDA_SUCCESS);
}

TEST_F(Conditionals, NodesInBodiesCanBeUpdated) {
  const CUdeviceptr value = cell(0);
  CUgraphNode node = add(new_body(), call("put", value, 1));
  CUgraphExec executable = instantiate(graph_);
  ok(cuGraphExecKernelNodeSetParams(executable, node, call("put", value, 2).parameters()));
  run(executable);
  EXPECT_EQ(read(value), 2);
}

using Graphs = DriverFixture;

TEST_F(Graphs, MemsetElementsAreOneTwoOrFourBytes) {
  CUgraphNode node = nullptr;
  for (const unsigned size : {1, 2, 3, 4, 8}) {
    const CUDA_MEMSET_NODE_PARAMS fill = {cell(0, 2), 0, 1, size, 1, 1};
    EXPECT_EQ(cuGraphAddMemsetNode(&node, graph_, nullptr, 0, &fill, context_) == CUDA_SUCCESS,
              size != 3 && size != 8);
  }
}

TEST_F(Graphs, UpdateNeedsTheSameTopologyInTheSameOrder) {
  const CUdeviceptr value = cell(0);
  const auto build = [&](int result, bool swapped) {
    CUgraph graph = new_graph();
    Nodes roots = {add(graph, call("put", cell(0), 1)), add(graph, call("put", cell(0), 1))};
    if (swapped) std::swap(roots[0], roots[1]);
    add(graph, call("put", value, result), roots);
    return graph;
  };
  CUgraphExec executable = instantiate(build(1, false));
  CUgraphExecUpdateResultInfo info = {};
  EXPECT_EQ(cuGraphExecUpdate(executable, build(2, false), &info), CUDA_SUCCESS);
  for (CUgraph other : {build(3, true), graph_}) {
    EXPECT_EQ(cuGraphExecUpdate(executable, other, &info), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    EXPECT_EQ(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
  }
  run(executable);
  EXPECT_EQ(read(value), 2);
}

TEST_F(Graphs, ACopyCannotChangeItsMemoryType) {
  CUDA_MEMCPY3D copy = download(pinned(0), cell(1));
  CUgraphNode node = add(graph_, copy);
  copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.dstDevice = cell(0);
  EXPECT_EQ(cuGraphExecMemcpyNodeSetParams(instantiate(graph_), node, &copy, context_),
            CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Graphs, ArgumentsAreCopiedAndUpdatesAffectLaterLaunchesOnly) {
  const CUdeviceptr sum = cell(0);
  CUgraphNode node = add(graph_, call("add", sum, 1));
  CUgraphExec executable = instantiate(graph_);
  ok(cuGraphLaunch(executable, stream_));
  ok(cuGraphExecKernelNodeSetParams(executable, node, call("add", sum, 10).parameters()));
  // On another stream, which is safe only because launches of one executable take turns.
  ok(cuGraphLaunch(executable, new_stream()));
  ok(cuGraphExecDestroy(executable));
  EXPECT_EQ(read(sum), 11);
}

TEST_F(Graphs, AnUpdateNeedsTheSourceNode) {
  LOCKSTEP_VIRTUAL_ONLY();
  KernelCall kernel = call("put", cell(0), 1);
  CUgraphNode node = add(graph_, kernel);
  CUgraphExec executable = instantiate(graph_);
  ok(cuGraphDestroy(graph_));
  EXPECT_EQ(cuGraphExecKernelNodeSetParams(executable, node, kernel.parameters()),
            CUDA_ERROR_INVALID_VALUE);
  EXPECT_THAT(findings(), HasSubstr("the graph node was destroyed"));
}

TEST_F(Graphs, ACycleFailsInstantiation) {
  CUgraphNode first = add(graph_, call("put", cell(0), 1));
  CUgraphNode second = add(graph_, call("put", cell(0), 1), {first});
  ok(cuGraphAddDependencies_v2(graph_, &second, &first, nullptr, 1));
  EXPECT_EQ(try_instantiate(graph_), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Graphs, IndependentNodesRunInASeededShuffledOrder) {
  LOCKSTEP_VIRTUAL_ONLY();
  const auto winners = [&] {
    open();
    const CUdeviceptr last = cell(0);
    for (const int value : {1, 2, 3}) add(graph_, call("put", last, value));
    CUgraphExec executable = instantiate(graph_);
    std::vector<int> seen;
    for (int i = 0; i < 30; ++i) {
      run(executable);
      seen.push_back(read(last));
    }
    return seen;
  };
  const std::vector<int> seen = winners();
  EXPECT_EQ(std::set(seen.begin(), seen.end()).size(), 3U);
  EXPECT_EQ(winners(), seen);
  EXPECT_THAT(findings(), HasSubstr("kernel put writes what kernel put writes"));
}

TEST_F(Graphs, ARaceWithALoopNamesTheKernelInItsBody) {
  LOCKSTEP_VIRTUAL_ONLY();
  const CUdeviceptr counter = cell(2);
  add_countdown(graph_, counter);
  add(graph_, call("move", cell(0), counter));
  run(instantiate(graph_));
  EXPECT_THAT(findings(), AllOf(HasSubstr("kernel add writes what kernel move reads"),
                                HasSubstr("byte 0 of a 4-byte allocation")));
}

TEST_F(Graphs, NeighboursSharedReadsAndAtomicsDoNotRace) {
  const CUdeviceptr row = cell(0, 3);
  const CUdeviceptr source = cell(7);
  for (const int i : {0, 1}) {
    add(graph_, call("move", row + i * sizeof(int), source));
    add(graph_, call("bump", row + 2 * sizeof(int), 1));
  }
  run(instantiate(graph_));
  EXPECT_EQ(read(row + 2 * sizeof(int)), 2);
}

// In every graph of four nodes, the first and last race unless a path joins them.
TEST_F(Graphs, ARaceIsReportedExactlyWhenTheEdgesAllowTwoOrders) {
  LOCKSTEP_VIRTUAL_ONLY();
  for (unsigned edges = 0; edges < 64; ++edges) {
    open();
    const CUdeviceptr shared = cell(0);
    Nodes nodes;
    bool reaches_last = false;
    std::vector<bool> follows_first = {true};
    for (unsigned i = 0, bit = 0; i < 4; ++i) {
      Nodes after;
      reaches_last = false;
      for (unsigned j = 0; j < i; ++j) {
        if ((edges >> bit++ & 1) == 0) continue;
        after.push_back(nodes[j]);
        reaches_last = reaches_last || follows_first[j];
      }
      if (i > 0) follows_first.push_back(reaches_last);
      nodes.push_back(add(graph_, call("put", i % 3 == 0 ? shared : cell(0), 1), after));
    }
    run(instantiate(graph_));
    EXPECT_EQ(findings().find("race") == std::string::npos, reaches_last) << edges;
  }
}

class Capture : public DriverFixture {
 protected:
  void begin(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
    ok(cuStreamBeginCapture(stream_, mode));
  }
  CUresult end() { return cuStreamEndCapture(stream_, &graph_); }
};

TEST_F(Capture, RecordsAForkAndJoinWithoutRunningThem) {
  const CUdeviceptr left = cell(1);
  const CUdeviceptr right = cell(2);
  CUstream side = new_stream();
  begin();
  ok(cuStreamWaitEvent(side, record(stream_), 0));
  ok(launch(call("add", right, 10), side));
  ok(launch(call("add", left, 10), stream_));
  ok(cuStreamWaitEvent(stream_, record(side), 0));
  ok(launch(call("move", left, right), stream_));
  ok(end());
  EXPECT_EQ(read(left), 1);
  run(instantiate(graph_));
  EXPECT_EQ(read(left), 12);
}

TEST_F(Capture, CannotStartOnTheLegacyStream) {
  EXPECT_NE(cuStreamBeginCapture(nullptr, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
}

TEST_F(Capture, AForbiddenCallInvalidatesIt) {
  const KernelCall kernel = call("put", cell(0), 1);
  begin();
  CUdeviceptr memory = 0;
  EXPECT_EQ(cuMemAlloc(&memory, 4), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(launch(kernel, stream_), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  begin(CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_EQ(cuMemAlloc(&memory, 4), CUDA_SUCCESS);
  EXPECT_EQ(cuStreamSynchronize(stream_), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(Capture, AForkMustBeJoined) {
  const KernelCall kernel = call("put", cell(0), 1);
  CUstream side = new_stream();
  begin();
  ok(cuStreamWaitEvent(side, record(stream_), 0));
  ok(launch(kernel, side));
  EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST_F(Capture, TheLegacyStreamCannotDependOnIt) {
  const KernelCall kernel = call("put", cell(0), 1);
  stream_ = new_stream(CU_STREAM_DEFAULT);
  begin();
  EXPECT_EQ(launch(kernel, nullptr), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(Capture, EndsOnItsOwnThreadUnlessRelaxed) {
  begin(CU_STREAM_CAPTURE_MODE_RELAXED);
  std::thread([&] { EXPECT_EQ(end(), CUDA_SUCCESS); }).join();
  begin();
  std::thread([&] { EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD); }).join();
}

TEST_F(Capture, AGraphsAllocationServesEveryLaunch) {
  const CUdeviceptr sum = cell(0);
  CUdeviceptr scratch = 0;
  begin();
  ok(cuMemAllocAsync(&scratch, 4, stream_));
  ok(launch(call("move", scratch, sum), stream_));
  ok(launch(call("add", scratch, 5), stream_));
  ok(launch(call("move", sum, scratch), stream_));
  ok(cuMemFreeAsync(scratch, stream_));
  ok(end());
  CUgraphExec executable = instantiate(graph_);
  run(executable);
  run(executable);
  EXPECT_EQ(read(sum), 10);
}

}  // namespace
}  // namespace lockstep::virtual_gpu
