// An ordinary driver-API program: fill an array with 32 * i, then halve it until it holds i.
// Usage: graph_client by-hand|capture|overrun|missing-edge [IMAGE]

#include <cuda.h>
#include <nvrtc.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

namespace {

constexpr int kCount = 100;
constexpr unsigned kThreads = 128;

void check(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  cuGetErrorName(result, &name);
  std::printf("failed with %s\n", name);
  std::exit(3);
}

int sm_of(CUdevice device) {
  int major = 0;
  int minor = 0;
  check(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  check(cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  return major * 10 + minor;
}

std::string compile_kernels(int sm) {
  std::ifstream file(KERNELS);
  const std::string source(std::istreambuf_iterator<char>(file), {});
  const std::string target = "-arch=compute_" + std::to_string(sm);
  const char* options[] = {target.c_str()};
  nvrtcProgram program = nullptr;
  nvrtcCreateProgram(&program, source.c_str(), "kernels.cu", 0, nullptr, nullptr);
  if (nvrtcCompileProgram(program, 1, options) != NVRTC_SUCCESS) std::abort();
  std::size_t size = 0;
  nvrtcGetPTXSize(program, &size);
  std::string ptx(size, '\0');
  nvrtcGetPTX(program, ptx.data());
  nvrtcDestroyProgram(&program);
  return ptx;
}

struct Client {
  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  CUdeviceptr values = 0;
  int count = kCount;
  CUgraphConditionalHandle handle = 0;
  void* arguments[2] = {&values, &count};
  void* decide_arguments[2] = {&values, &handle};

  CUDA_KERNEL_NODE_PARAMS kernel(const std::string& name) {
    CUfunction function = nullptr;
    check(cuModuleGetFunction(&function, module, name.c_str()));
    if (name == "decide") return {function, 1, 1, 1, 1, 1, 1, 0, decide_arguments};
    return {function, 1, 1, 1, kThreads, 1, 1, 0, arguments};
  }

  CUgraphNode add(CUgraph to, const std::string& name, CUgraphNode after) {
    const CUDA_KERNEL_NODE_PARAMS parameters = kernel(name);
    CUgraphNode node = nullptr;
    check(cuGraphAddKernelNode(&node, to, &after, after != nullptr ? 1 : 0, &parameters));
    return node;
  }

  void launch(const std::string& name) {
    const CUDA_KERNEL_NODE_PARAMS k = kernel(name);
    check(cuLaunchKernel(k.func, 1, 1, 1, k.blockDimX, 1, 1, 0, stream, k.kernelParams, nullptr));
  }

  // Returns the loop's body.
  CUgraph add_loop(CUgraphNode after) {
    check(cuGraphConditionalHandleCreate(&handle, graph, context, 1, CU_GRAPH_COND_ASSIGN_DEFAULT));
    CUgraphNodeParams parameters = {CU_GRAPH_NODE_TYPE_CONDITIONAL};
    parameters.conditional = {handle, CU_GRAPH_COND_TYPE_WHILE, 1, nullptr, context};
    CUgraphNode node = nullptr;
    check(cuGraphAddNode_v2(&node, graph, &after, nullptr, after != nullptr ? 1 : 0, &parameters));
    return parameters.conditional.phGraph_out[0];
  }

  void build_by_hand(bool with_edge) {
    check(cuGraphCreate(&graph, 0));
    CUgraphNode fill = add(graph, "fill", nullptr);
    CUgraph body = add_loop(with_edge ? fill : nullptr);
    add(body, "decide", add(body, "halve", nullptr));
  }

  void build_by_capture() {
    check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch("fill");
    CUstreamCaptureStatus status{};
    const CUgraphNode* last = nullptr;
    std::size_t last_count = 0;
    check(cuStreamGetCaptureInfo_v3(stream, &status, nullptr, &graph, &last, nullptr, &last_count));
    CUgraph body = add_loop(*last);
    check(cuStreamEndCapture(stream, &graph));
    check(cuStreamBeginCaptureToGraph(stream, body, nullptr, nullptr, 0,
                                      CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch("halve");
    launch("decide");
    check(cuStreamEndCapture(stream, &body));
  }
};

}  // namespace

int main(int argc, char** argv) {
  const std::string mode = argc > 1 ? argv[1] : "by-hand";
  Client client;
  CUdevice device = 0;
  check(cuInit(0));
  check(cuDeviceGet(&device, 0));
  check(cuDevicePrimaryCtxRetain(&client.context, device));
  check(cuCtxSetCurrent(client.context));
  check(argc > 2 ? cuModuleLoad(&client.module, argv[2])
                 : cuModuleLoadData(&client.module, compile_kernels(sm_of(device)).c_str()));
  check(cuStreamCreate(&client.stream, CU_STREAM_NON_BLOCKING));
  check(cuMemAlloc(&client.values, kCount * sizeof(float)));

  if (mode == "overrun") ++client.count;
  if (mode == "capture") {
    client.build_by_capture();
  } else {
    client.build_by_hand(mode != "missing-edge");
  }
  CUgraphExec executable = nullptr;
  check(cuGraphInstantiateWithFlags(&executable, client.graph, 0));
  check(cuGraphLaunch(executable, client.stream));
  check(cuStreamSynchronize(client.stream));

  std::vector<float> values(kCount);
  check(cuMemcpyDtoH(values.data(), client.values, kCount * sizeof(float)));
  int wrong = 0;
  for (int i = 0; i < kCount; ++i) wrong += values[i] != static_cast<float>(i) ? 1 : 0;
  std::printf("%d wrong values on sm_%d\n", wrong, sm_of(device));
}
