#include <set>

#include "conformance/faults/catalog.h"
#include "conformance/virtual_gpu/driver_fixture.h"

namespace lockstep::faults {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using virtual_gpu::KernelCall;
using virtual_gpu::kPlainPtx;
using virtual_gpu::kSetterPtx;
using virtual_gpu::ok;

TEST(Devices, NamesRoundTripAndNothingElseParses) {
  for (const char* name : {"virtual:sm_75", "virtual:sm_120", "gpu:0", "gpu:3:sm_80"}) {
    EXPECT_EQ(parse_device(name).value().name(), name);
  }
  for (const char* name : {"", "virtual", "virtual:sm_", "virtual:sm_8", "virtual:sm_080", "gpu",
                           "gpu:-1", "gpu:0:", "gpu:0:sm_80x", "virtual:sm_99999999999"}) {
    EXPECT_EQ(parse_device(name), std::nullopt) << name;
  }
}

TEST(Sessions, RefuseWhatTheyCannotOpen) {
  const Device device{.sm = 80};
  EXPECT_THROW(Session({false, 999}), std::runtime_error);
  EXPECT_THROW(Session(device, {"no-such-fault"}), std::invalid_argument);
  EXPECT_THROW(Session(device, {.defects = {"no-such-defect"}}), std::invalid_argument);
  const Session first(device);
  EXPECT_THROW(Session{device}, std::runtime_error);
}

using Observing = virtual_gpu::DriverFixture;

TEST_F(Observing, RoutesAreThoseThatRan) {
  const CUdeviceptr counter = cell(2);
  ok(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL));
  ok(launch(call("add", counter, 1), stream_));
  CUgraph captured = nullptr;
  ok(cuStreamEndCapture(stream_, &captured));
  add_countdown(graph_, counter);
  CUgraphExec loop = instantiate(graph_);
  run(instantiate(captured));
  EXPECT_THAT(session_->observe().routes, ElementsAre("cuda-graph"));
  run(loop);
  ok(launch(call("add", counter, 1), stream_));
  EXPECT_THAT(session_->observe().routes, ElementsAre("conditional-node", "cuda-graph", "stream"));
}

TEST_F(Observing, CountsAreExact) {
  const CUdeviceptr counter = cell(5, 100);
  add_countdown(graph_, counter);
  run(instantiate(graph_));
  ASSERT_EQ(read(counter), 0);
  ok(cuMemFree(counter));
  cell(0);
  const Counters counters = session_->observe().counters;
  EXPECT_EQ(counters.instantiations, 1);
  EXPECT_EQ(counters.graph_launches, 1);
  EXPECT_EQ(counters.host_synchronizations, 5);
  EXPECT_EQ(counters.allocations, 2);
  EXPECT_EQ(counters.peak_device_bytes, 400);
  EXPECT_EQ(counters.bytes_to_host, 4);
  EXPECT_EQ(counters.distinct_bytes_moved, device_.is_virtual ? 64 : 0);
  EXPECT_EQ(counters.kernels_run, device_.is_virtual ? 11 : 0);
}

TEST_F(Observing, WhatIsNotReleasedIsListed) {
  const CUdeviceptr memory = cell(0);
  EXPECT_THAT(
      session_->observe().live_resources,
      ElementsAre("4 bytes of device memory", "graph", "module", "primary context", "stream"));
  ok(cuMemFree(memory));
  ok(cuGraphDestroy(graph_));
  ok(cuModuleUnload(module_));
  ok(cuStreamDestroy(stream_));
  ok(cuDevicePrimaryCtxRelease(0));
  EXPECT_THAT(session_->observe().live_resources, IsEmpty());
}

TEST_F(Observing, TheDigestFollowsTheCallsAndNotTheirArguments) {
  const auto digest = [&](int value, int cells) {
    open();
    for (int i = 0; i < cells; ++i) cell(value);
    return session_->observe().call_digest;
  };
  EXPECT_EQ(digest(1, 1), digest(2, 1));
  EXPECT_NE(digest(1, 1), digest(1, 2));
}

TEST_F(Observing, TheCallersMemoryIsNeitherSeenNorStruck) {
  const Observations before = session_->observe();
  session_->inject({"out-of-memory"});
  int value = 5;
  const std::uint64_t address = session_->upload(std::as_bytes(std::span(&value, 1)));
  EXPECT_EQ(session_->observe().call_digest, before.call_digest);
  ok(launch(call("add", address, 1), stream_));
  ok(cuStreamSynchronize(stream_));
  session_->download(address, std::as_writable_bytes(std::span(&value, 1)));
  EXPECT_EQ(value, 6);
  EXPECT_EQ(session_->observe().live_resources, before.live_resources);
}

using Faults = virtual_gpu::DriverFixture;

TEST_F(Faults, AMissingConditionalKernelSparesOtherModules) {
  open({"conditional-kernel-missing"});
  EXPECT_FALSE(session_->observe().fault_fired);
  EXPECT_EQ(cuModuleLoadData(&module_, kSetterPtx.c_str()), CUDA_ERROR_NO_BINARY_FOR_GPU);
  EXPECT_TRUE(session_->observe().fault_fired);
}

TEST_F(Faults, AnOldDriverLacksConditionalsOnly) {
  open({"driver-too-old"});
  int version = 0;
  ok(cuDriverGetVersion(&version));
  EXPECT_EQ(version, 12020);
  CUgraphConditionalHandle handle = 0;
  EXPECT_EQ(cuGraphConditionalHandleCreate(&handle, graph_, context_, 0, 0),
            CUDA_ERROR_NOT_SUPPORTED);
  void* address = &address;
  ok(cuGetProcAddress("cuGraphConditionalHandleCreate", &address, version, 0, nullptr));
  EXPECT_EQ(address, nullptr);
  EXPECT_EQ(cuModuleLoadData(&module_, kSetterPtx.c_str()), CUDA_ERROR_INVALID_PTX);
}

TEST_F(Faults, NoDriverFailsFromTheStart) {
  session_.emplace(device_, Injection{"no-driver"});
  int count = 0;
  EXPECT_EQ(cuInit(0), CUDA_ERROR_NO_DEVICE);
  EXPECT_EQ(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
}

TEST_F(Faults, CompileFailureEndsWithTheInjection) {
  session_->inject({"compile-failure"});
  EXPECT_EQ(cuModuleLoadData(&module_, kPlainPtx.c_str()), CUDA_ERROR_INVALID_PTX);
  session_->inject({});
  EXPECT_EQ(cuModuleLoadData(&module_, kPlainPtx.c_str()), CUDA_SUCCESS);
  EXPECT_FALSE(session_->observe().fault_fired);
}

TEST_F(Faults, SomeStrikeOnlyTheChosenCall) {
  const KernelCall kernel = call("add", cell(0), 1);
  CUdeviceptr memory = 0;
  const std::map<std::string_view, std::function<CUresult()>> attempts = {
      {"out-of-memory", [&] { return cuMemAlloc(&memory, 4); }},
      {"instantiate-failure", [&] { return try_instantiate(graph_); }},
      {"launch-failure", [&] { return launch(kernel, stream_); }}};
  for (const Fault& fault : all_faults()) {
    if (!fault.strikes_one_call) continue;
    session_->inject({std::string(fault.name), 1});
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(attempts.at(fault.name)() != CUDA_SUCCESS, i == 1) << fault.name;
      EXPECT_EQ(session_->observe().fault_fired, i >= 1);
    }
    EXPECT_EQ(session_->observe().eligible_calls, 3);
  }
  EXPECT_EQ(read(kernel.first), 2);
}

TEST_F(Faults, ALostDeviceStaysLostAndStillTakesReleases) {
  open({"device-lost"});
  const std::size_t held = session_->observe().live_resources.size();
  const CUdeviceptr memory = cell(0);
  EXPECT_EQ(launch(call("put", memory, 1), stream_), CUDA_SUCCESS);
  session_->inject({});
  EXPECT_EQ(cuStreamSynchronize(stream_), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(cuMemFree(memory), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_EQ(session_->observe().live_resources.size(), held);
  EXPECT_FALSE(session_->process_is_spent());
}

using Defects = virtual_gpu::DriverFixture;

TEST_F(Defects, HaveDistinctNames) {
  std::set<std::string_view> names;
  for (const Defect& defect : all_defects()) EXPECT_TRUE(names.insert(defect.name).second);
  EXPECT_GE(names.size(), 20U);
}

TEST_F(Defects, ChangeTheTripsOfLoops) {
  LOCKSTEP_VIRTUAL_ONLY();
  struct Row {
    std::string defect;
    int outer;
    int expected;
  };
  // Two inner trips for each outer one.
  const Row rows[] = {{"sm86-wrong-shuffle", 3, 6},
                      {"extra-trip", 3, 12},
                      {"missing-trip", 3, 2},
                      {"zero-trip-loop-runs", 0, 2},
                      {"inner-loop-not-rearmed", 3, 2}};
  for (const Row& row : rows) {
    open({.defects = {row.defect}});
    const CUdeviceptr inner = cell(0);
    const CUdeviceptr trips = cell(0);
    CUgraph body = add_countdown(graph_, cell(row.outer)).bodies[0];
    CUgraphNode reset = add(body, call("put", inner, 2));
    add(add_countdown(body, inner, {reset}).bodies[0], call("add", trips, 1));
    run(instantiate(graph_));
    EXPECT_EQ(read(trips), row.expected) << row.defect;
    EXPECT_EQ(session_->observe().defects_fired.contains(row.defect), row.expected != 6);
  }
}

TEST_F(Defects, SpoilReplays) {
  // Uploads 1 and then 20, and each time a graph adds 300, or by an update 4000.
  const std::pair<std::string, int> rows[] = {{"short-copy", 4020},
                                              {"stale-input", 4301},
                                              {"stale-scalar", 4301},
                                              {"stale-pointer", 320},
                                              {"work-left-out", 20}};
  for (const auto& [defect, expected] : rows) {
    open({.defects = {defect}});
    const CUdeviceptr value = cell(0);
    CUgraphNode node = add(graph_, call("add", value, 300));
    CUgraphExec executable = instantiate(graph_);
    for (const int input : {1, 20}) {
      ok(cuMemcpyHtoDAsync(value, &input, sizeof input, stream_));
      run(executable);
      ok(cuGraphExecKernelNodeSetParams(executable, node, call("add", value, 4000).parameters()));
    }
    EXPECT_EQ(read(value), expected) << defect;
    EXPECT_EQ(session_->observe().defects_fired.contains(defect), expected != 4020);
  }
}

}  // namespace
}  // namespace lockstep::faults
