#pragma once

// For tests that use nothing but the driver API. LOCKSTEP_TEST_DEVICE=gpu:0 points them at a real
// driver, where those of behaviour that hardware leaves undefined are skipped.

#include <cuda.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "conformance/faults/session.h"

namespace lockstep::virtual_gpu {

inline constexpr char kPtxHeader[] = ".version 8.0\n.target sm_75\n.address_size 64\n";

// Each takes two 64-bit words and acts once per thread:
// put(p, v) *p = v; add(p, v) *p += v; bump(p, v) the same atomically; move(p, q) *p = *q.
inline const std::string kPlainPtx = kPtxHeader + std::string(R"(
.visible .global .align 4 .u32 answer = 42;
.visible .entry put(.param .u64 a, .param .u64 b) {
  .reg .b64 %p; .reg .b32 %v;
  ld.param.u64 %p, [a]; ld.param.u32 %v, [b];
  st.global.u32 [%p], %v; ret;
}
.visible .entry add(.param .u64 a, .param .u64 b) {
  .reg .b64 %p; .reg .b32 %v, %w;
  ld.param.u64 %p, [a]; ld.param.u32 %v, [b];
  ld.global.u32 %w, [%p]; add.u32 %w, %w, %v; st.global.u32 [%p], %w; ret;
}
.visible .entry bump(.param .u64 a, .param .u64 b) {
  .reg .b64 %p; .reg .b32 %v;
  ld.param.u64 %p, [a]; ld.param.u32 %v, [b];
  red.global.add.u32 [%p], %v; ret;
}
.visible .entry move(.param .u64 a, .param .u64 b) {
  .reg .b64 %p, %q; .reg .b32 %v;
  ld.param.u64 %p, [a]; ld.param.u64 %q, [b];
  ld.global.u32 %v, [%q]; st.global.u32 [%p], %v; ret;
}
)");

// set(handle, p) sets the handle to *p. The declaration lacks its semicolon, as ptxas allows.
inline const std::string kSetterPtx = kPtxHeader + std::string(R"(
.extern .func cudaGraphSetConditional(.param .b64 h, .param .b32 v)
.visible .entry set(.param .u64 a, .param .u64 b) {
  .reg .b64 %h, %p; .reg .b32 %v;
  ld.param.u64 %h, [a]; ld.param.u64 %p, [b]; ld.global.u32 %v, [%p];
  {
    .param .b64 p0; st.param.b64 [p0+0], %h;
    .param .b32 p1; st.param.b32 [p1+0], %v;
    call.uni cudaGraphSetConditional, (p0, p1);
  }
  ret;
}
)");

inline void ok(CUresult result) {
  if (result != CUDA_SUCCESS) throw std::runtime_error("driver error " + std::to_string(result));
}

using Nodes = std::vector<CUgraphNode>;

struct KernelCall {
  CUfunction function;
  std::uint64_t first;
  std::uint64_t second;
  void* pointers[2] = {};

  const CUDA_KERNEL_NODE_PARAMS* parameters() {
    pointers[0] = &first;
    pointers[1] = &second;
    node = {function, 1, 1, 1, 1, 1, 1, 0, pointers};
    return &node;
  }
  CUDA_KERNEL_NODE_PARAMS node = {};
};

struct Conditional {
  CUresult result;
  CUgraphNode node;
  CUgraph* bodies;
};

#define LOCKSTEP_VIRTUAL_ONLY() \
  if (!device_.is_virtual) GTEST_SKIP() << "a real driver does not promise this"

class DriverFixture : public testing::Test {
 protected:
  void SetUp() override {
    if (const char* name = std::getenv("LOCKSTEP_TEST_DEVICE")) {
      device_ = faults::parse_device(name).value();
    }
    open();
  }

  void TearDown() override {
    if (expects_findings_ || !session_) return;
    EXPECT_THAT(session_->observe().findings, testing::IsEmpty());
  }

  void open(const faults::Injection& injection = {}) {
    session_.reset();
    session_.emplace(device_, injection);
    ok(cuInit(0));
    ok(cuDevicePrimaryCtxRetain(&context_, 0));
    ok(cuCtxSetCurrent(context_));
    ok(cuModuleLoadData(&module_, kPlainPtx.c_str()));
    stream_ = new_stream();
    graph_ = new_graph();
  }

  std::string findings() {
    expects_findings_ = true;
    return testing::PrintToString(session_->observe().findings);
  }

  static CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    ok(cuStreamCreate(&stream, flags));
    return stream;
  }

  static CUgraph new_graph() {
    CUgraph graph = nullptr;
    ok(cuGraphCreate(&graph, 0));
    return graph;
  }

  static CUevent record(CUstream stream) {
    CUevent event = nullptr;
    ok(cuEventCreate(&event, 0));
    ok(cuEventRecord(event, stream));
    return event;
  }

  // Device memory holding one int, or several equal ones.
  static CUdeviceptr cell(int value, std::size_t count = 1) {
    CUdeviceptr address = 0;
    ok(cuMemAlloc(&address, count * sizeof value));
    ok(cuMemsetD32(address, value, count));
    ok(cuCtxSynchronize());
    return address;
  }

  static int* pinned(int value) {
    void* host = nullptr;
    ok(cuMemHostAlloc(&host, sizeof value, CU_MEMHOSTALLOC_DEVICEMAP));
    return new (host) int(value);
  }

  static int read(CUdeviceptr address) {
    int value = 0;
    ok(cuCtxSynchronize());
    ok(cuMemcpyDtoH(&value, address, sizeof value));
    return value;
  }

  KernelCall call(const char* name, std::uint64_t first, std::uint64_t second) const {
    CUmodule module = module_;
    if (name == std::string("set")) ok(cuModuleLoadData(&module, kSetterPtx.c_str()));
    CUfunction function = nullptr;
    ok(cuModuleGetFunction(&function, module, name));
    return {function, first, second};
  }

  static CUresult launch(KernelCall kernel, CUstream stream) {
    return cuLaunchKernel(kernel.function, 1, 1, 1, 1, 1, 1, 0, stream,
                          kernel.parameters()->kernelParams, nullptr);
  }

  static CUgraphNode add(CUgraph graph, KernelCall kernel, const Nodes& after = {}) {
    CUgraphNode node = nullptr;
    ok(cuGraphAddKernelNode(&node, graph, after.data(), after.size(), kernel.parameters()));
    return node;
  }

  static CUDA_MEMCPY3D download(void* to, CUdeviceptr from) {
    return {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
            .srcDevice = from,
            .dstMemoryType = CU_MEMORYTYPE_HOST,
            .dstHost = to,
            .WidthInBytes = sizeof(int),
            .Height = 1,
            .Depth = 1};
  }

  CUgraphNode add(CUgraph graph, const CUDA_MEMCPY3D& copy) const {
    CUgraphNode node = nullptr;
    ok(cuGraphAddMemcpyNode(&node, graph, nullptr, 0, &copy, context_));
    return node;
  }

  CUgraphConditionalHandle new_handle(CUgraph graph, std::optional<unsigned> initial) const {
    CUgraphConditionalHandle handle = 0;
    ok(cuGraphConditionalHandleCreate(&handle, graph, context_, initial.value_or(0),
                                      initial ? CU_GRAPH_COND_ASSIGN_DEFAULT : 0));
    return handle;
  }

  Conditional add_conditional(CUgraph graph, CUgraphConditionalHandle handle, int type,
                              unsigned size = 1, const Nodes& after = {}) const {
    CUgraphNodeParams parameters = {CU_GRAPH_NODE_TYPE_CONDITIONAL};
    parameters.conditional = {handle, static_cast<CUgraphConditionalNodeType>(type), size, nullptr,
                              context_};
    CUgraphNode node = nullptr;
    const CUresult result =
        cuGraphAddNode_v2(&node, graph, after.data(), nullptr, after.size(), &parameters);
    return {result, node, parameters.conditional.phGraph_out};
  }

  // Adds `while (*counter) { --*counter; }`, with a setter ahead of it unless `armed` is false.
  Conditional add_countdown(CUgraph graph, CUdeviceptr counter, Nodes after = {},
                            bool armed = true) const {
    const auto handle = new_handle(graph, 1);
    if (armed) after = {add(graph, call("set", handle, counter), after)};
    const Conditional loop = add_conditional(graph, handle, CU_GRAPH_COND_TYPE_WHILE, 1, after);
    ok(loop.result);
    CUgraphNode step = add(loop.bodies[0], call("add", counter, -1));
    add(loop.bodies[0], call("set", handle, counter), {step});
    return loop;
  }

  static CUresult try_instantiate(CUgraph graph) {
    CUgraphExec executable = nullptr;
    return cuGraphInstantiateWithFlags(&executable, graph, 0);
  }

  static CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec executable = nullptr;
    ok(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
  }

  void run(CUgraphExec executable) const {
    ok(cuGraphLaunch(executable, stream_));
    ok(cuStreamSynchronize(stream_));
  }

  faults::Device device_{.sm = 90};
  std::optional<faults::Session> session_;
  bool expects_findings_ = false;
  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
  CUstream stream_ = nullptr;
  CUgraph graph_ = nullptr;
};

}  // namespace lockstep::virtual_gpu
