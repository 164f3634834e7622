// The driver's rules for symbols, modules, launches, memory and streams.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "conformance/virtual_gpu/driver_fixture.h"
#include "executors/cuda/driver_symbols.h"

namespace lockstep::virtual_gpu {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

class Symbols : public DriverFixture {
 protected:
  void* exported(const char* symbol) const {
    return dlsym(dlopen(session_->driver_library().c_str(), RTLD_NOW), symbol);
  }
};

TEST_F(Symbols, ThoseOfTheExecutorAreExportedUnderTheVersionOfTheirType) {
  const auto check = [&](std::string symbol, const std::string& type) {
    const std::size_t split = type.rfind("_v");
    void* address = nullptr;
    ok(cuGetProcAddress(type.substr(4, split - 4).c_str(), &address,
                        std::stoi(type.substr(split + 2)), 0, nullptr));
    EXPECT_NE(address, nullptr) << symbol;
    EXPECT_EQ(address, exported(symbol.c_str())) << symbol;
  };
#define LOCKSTEP_CHECK(member, symbol, Type) check(symbol, #Type);
  LOCKSTEP_CUDA_SYMBOLS(LOCKSTEP_CHECK)
#undef LOCKSTEP_CHECK
}

TEST_F(Symbols, APlainNameIsTheOldestAbi) {
  const CUdeviceptr value = cell(0);
  KernelCall kernel = call("put", value, 3);
  const CUDA_KERNEL_NODE_PARAMS_v1 old = {
      kernel.function, 1, 1, 1, 1, 1, 1, 0, kernel.parameters()->kernelParams, nullptr};
  using Add = CUresult (*)(CUgraphNode*, CUgraph, void*, std::size_t, const void*);
  using Instantiate = CUresult (*)(CUgraphExec*, CUgraph, CUgraphNode*, char*, std::size_t);
  CUgraphNode node = nullptr;
  CUgraphExec executable = nullptr;
  char log[8];
  ok(reinterpret_cast<Add>(exported("cuGraphAddKernelNode"))(&node, graph_, nullptr, 0, &old));
  ok(reinterpret_cast<Instantiate>(exported("cuGraphInstantiate"))(&executable, graph_, &node, log,
                                                                   sizeof log));
  run(executable);
  EXPECT_EQ(read(value), 3);
}

TEST_F(Symbols, GetProcAddressGoesByVersionAndFlags) {
  struct Row {
    const char* name;
    int version;
    cuuint64_t flags;
    const char* symbol;
    CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
  };
  const Row rows[] = {
      {"cuGraphAddNode", 12020, 0, "cuGraphAddNode"},
      {"cuGraphAddNode", 12040, 0, "cuGraphAddNode_v2"},
      {"cuMemcpyHtoD", 12040, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
       "cuMemcpyHtoD_v2_ptds"},
      {"cuGraphAddNode", 11000, 0, "none", CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT},
      {"cuNoSuchCall", 12040, 0, "none", CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND},
  };
  void* address = nullptr;
  CUdriverProcAddressQueryResult status{};
  for (const Row& row : rows) {
    ok(cuGetProcAddress(row.name, &address, row.version, row.flags, &status));
    EXPECT_EQ(address, exported(row.symbol)) << row.symbol;
    EXPECT_EQ(status, row.status);
  }
  EXPECT_EQ(cuGetProcAddress("cuInit", &address, 99000, 0, &status), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Symbols, AnUnimplementedCallSaysSoByName) {
  LOCKSTEP_VIRTUAL_ONLY();
  EXPECT_EQ(cuTexObjectDestroy(1), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_THAT(session_->observe().notes, Contains(HasSubstr("cuTexObjectDestroy")));
}

TEST_F(Symbols, ErrorsHaveNamesAndWords) {
  const char* text = nullptr;
  ok(cuGetErrorName(CUDA_ERROR_OUT_OF_MEMORY, &text));
  EXPECT_STREQ(text, "CUDA_ERROR_OUT_OF_MEMORY");
  ok(cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text));
  EXPECT_STREQ(text, "out of memory");
}

using Modules = DriverFixture;

TEST_F(Modules, EachKindOfBadImageHasItsOwnError) {
  const std::string kernel = ".visible .entry k() { ret; }";
  const std::pair<std::string, CUresult> rows[] = {
      {".version 9.9\n.target sm_75\n.address_size 64\n" + kernel,
       CUDA_ERROR_UNSUPPORTED_PTX_VERSION},
      {kPtxHeader + std::string(".visible .entry k() { frobnicate; }"), CUDA_ERROR_INVALID_PTX},
      {kPtxHeader + std::string(".visible .entry k(.param .align 4 .b8 p[32768]) { ret; }"),
       CUDA_ERROR_INVALID_PTX},
  };
  for (const auto& [text, expected] : rows) {
    char log[200] = "";
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void* values[] = {log, reinterpret_cast<void*>(sizeof log)};
    CUmodule module = nullptr;
    EXPECT_EQ(cuModuleLoadDataEx(&module, text.c_str(), 2, options, values), expected);
    EXPECT_STRNE(log, "");
  }
  CUfunction function = nullptr;
  EXPECT_EQ(cuModuleGetFunction(&function, module_, "absent"), CUDA_ERROR_NOT_FOUND);
  EXPECT_EQ(cuModuleLoad(&module_, "no/such/file.ptx"), CUDA_ERROR_FILE_NOT_FOUND);
}

TEST_F(Modules, ATargetAboveTheDeviceIsRefusedThoughAnotherDeviceLoadedIt) {
  LOCKSTEP_VIRTUAL_ONLY();
  const char* text = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry k() { ret; }";
  EXPECT_EQ(cuModuleLoadData(&module_, text), CUDA_SUCCESS);
  device_.sm = 80;
  open();
  EXPECT_EQ(cuModuleLoadData(&module_, text), CUDA_ERROR_INVALID_PTX);
}

TEST_F(Modules, EachLoadHasItsOwnVariables) {
  for (int load = 0; load < 2; ++load) {
    ok(cuModuleLoadData(&module_, kPlainPtx.c_str()));
    CUdeviceptr answer = 0;
    ok(cuModuleGetGlobal(&answer, nullptr, module_, "answer"));
    ok(launch(call("add", answer, 1), stream_));
    EXPECT_EQ(read(answer), 43);
  }
}

TEST_F(Modules, TheLinkerJoinsPtxTexts) {
  std::string texts[] = {kPtxHeader, kPtxHeader};
  texts[0] += R"(.visible .func (.param .b32 r) seven() { st.param.b32 [r], 7; ret; })";
  texts[1] += R"(.extern .func (.param .b32 r) seven();
    .visible .entry fetch(.param .u64 a, .param .u64 b) {
      .reg .b64 %p; .reg .b32 %v;
      { .param .b32 r; call.uni (r), seven, (); ld.param.b32 %v, [r]; }
      ld.param.u64 %p, [a]; st.global.u32 [%p], %v; ret;
    })";
  CUlinkState linker = nullptr;
  ok(cuLinkCreate(0, nullptr, nullptr, &linker));
  for (std::string& text : texts) {
    ok(cuLinkAddData(linker, CU_JIT_INPUT_PTX, text.data(), text.size() + 1, "", 0, nullptr,
                     nullptr));
  }
  void* image = nullptr;
  std::size_t size = 0;
  ok(cuLinkComplete(linker, &image, &size));
  ok(cuModuleLoadData(&module_, image));
  ok(cuLinkDestroy(linker));
  const CUdeviceptr value = cell(0);
  ok(launch(call("fetch", value, 0), stream_));
  EXPECT_EQ(read(value), 7);
}

TEST_F(Modules, AGraphThatOutlivesItsModuleIsReported) {
  LOCKSTEP_VIRTUAL_ONLY();
  add(graph_, call("put", cell(0), 1));
  CUgraphExec executable = instantiate(graph_);
  ok(cuModuleUnload(module_));
  EXPECT_THROW(run(executable), std::runtime_error);
  EXPECT_THAT(findings(), HasSubstr("kernel put is launched after its module was unloaded"));
}

using Launches = DriverFixture;

TEST_F(Launches, DimensionsAndSharedMemoryAreLimited) {
  KernelCall kernel = call("bump", cell(0), 1);
  const auto attempt = [&](std::array<unsigned, 7> n) {
    return cuLaunchKernel(kernel.function, n[0], n[1], n[2], n[3], n[4], n[5], n[6], stream_,
                          kernel.parameters()->kernelParams, nullptr);
  };
  const std::array<unsigned, 7> too_much_shared = {1, 1, 1, 1, 1, 1, 48 * 1024 + 1};
  for (const auto& sizes : {too_much_shared,
                            {0, 1, 1, 1, 1, 1},
                            {1U << 31, 1, 1, 1, 1, 1},
                            {1, 65536, 1, 1, 1, 1},
                            {1, 1, 65536, 1, 1, 1},
                            {1, 1, 1, 0, 1, 1},
                            {1, 1, 1, 33, 32, 1},
                            {1, 1, 1, 1, 1, 65}}) {
    EXPECT_EQ(attempt(sizes), CUDA_ERROR_INVALID_VALUE);
  }
  ok(cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 65536));
  EXPECT_EQ(attempt(too_much_shared), CUDA_SUCCESS);
  EXPECT_EQ(attempt({1, 1, 1, 4, 4, 64}), CUDA_SUCCESS);
  EXPECT_EQ(read(kernel.first), 1025);
}

TEST_F(Launches, ParametersMayComeInOneBuffer) {
  const KernelCall kernel = call("put", cell(0), 9);
  std::uint64_t buffer[] = {kernel.first, kernel.second};
  std::size_t size = sizeof buffer;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   CU_LAUNCH_PARAM_END};
  ok(cuLaunchKernel(kernel.function, 1, 1, 1, 1, 1, 1, 0, stream_, nullptr, extra));
  EXPECT_EQ(read(kernel.first), 9);
}

// On a real driver, this spoils the process for any later test.
TEST_F(Launches, AFaultSurfacesLaterAndIsSticky) {
  ok(launch(call("put", cell(0, 2) + 1, 1), stream_));
  EXPECT_EQ(cuStreamSynchronize(stream_), CUDA_ERROR_MISALIGNED_ADDRESS);
  CUdeviceptr memory = 0;
  EXPECT_EQ(cuMemAlloc(&memory, 4), CUDA_ERROR_MISALIGNED_ADDRESS);
  EXPECT_EQ(session_->process_is_spent(), !device_.is_virtual);
  LOCKSTEP_VIRTUAL_ONLY();
  EXPECT_THAT(findings(), HasSubstr("put"));
  open();
  EXPECT_EQ(read(cell(1)), 1);
}

TEST_F(Launches, AForkedChildIsNotInitialized) {
  const pid_t child = fork();
  if (child == 0) _exit(cuInit(0));
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), CUDA_ERROR_NOT_INITIALIZED);
}

using Memory = DriverFixture;

TEST_F(Memory, EmptyAndHugeAllocationsAreRefused) {
  CUdeviceptr memory = 0;
  EXPECT_EQ(cuMemAlloc(&memory, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAlloc(&memory, std::size_t{1} << 50), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Memory, IsPoisonedWhenNew) {
  LOCKSTEP_VIRTUAL_ONLY();
  CUdeviceptr memory = 0;
  ok(cuMemAlloc(&memory, 4));
  EXPECT_EQ(read(memory), -1);
}

TEST_F(Memory, OverrunsAndDoubleFreesAreReported) {
  LOCKSTEP_VIRTUAL_ONLY();
  const CUdeviceptr memory = cell(0);
  EXPECT_EQ(cuMemsetD8(memory, 0, 5), CUDA_ERROR_INVALID_VALUE);
  ok(cuMemFree(memory));
  EXPECT_EQ(cuMemFree(memory), CUDA_ERROR_INVALID_VALUE);
  EXPECT_THAT(findings(), AllOf(HasSubstr("cuMemsetD8"), HasSubstr("cuMemFree")));
}

TEST_F(Memory, AGraphThatCopiesFromFreedMemoryFaults) {
  LOCKSTEP_VIRTUAL_ONLY();
  const CUdeviceptr memory = cell(0);
  add(graph_, download(pinned(0), memory));
  CUgraphExec executable = instantiate(graph_);
  ok(cuMemFree(memory));
  EXPECT_THROW(run(executable), std::runtime_error);
  EXPECT_THAT(findings(), HasSubstr("freed"));
}

TEST_F(Memory, RowsAreCopiedAndSetWithTheirPitch) {
  const CUdeviceptr grid = cell(0, 6);
  ok(cuMemsetD2D32(grid + 4, 12, 7, 1, 2));
  int corner[4] = {};
  const CUDA_MEMCPY2D copy = {.srcXInBytes = 4,
                              .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                              .srcDevice = grid,
                              .srcPitch = 12,
                              .dstMemoryType = CU_MEMORYTYPE_HOST,
                              .dstHost = corner,
                              .dstPitch = 8,
                              .WidthInBytes = 8,
                              .Height = 2};
  ok(cuMemcpy2DUnaligned(&copy));
  EXPECT_THAT(corner, testing::ElementsAre(7, 0, 7, 0));
}

using Streams = DriverFixture;

TEST_F(Streams, WorkRunsOnlyWhenSomethingWaitsForIt) {
  LOCKSTEP_VIRTUAL_ONLY();
  int* early = pinned(0);
  int* late = pinned(0);
  const CUdeviceptr source = cell(5);
  ok(cuMemcpyDtoHAsync(early, source, 4, stream_));
  CUevent event = record(stream_);
  ok(cuMemcpyDtoHAsync(late, source, 4, stream_));
  ok(cuStreamSynchronize(new_stream()));
  EXPECT_EQ(*early, 0);
  ok(cuEventSynchronize(event));
  EXPECT_EQ(std::pair(*early, *late), std::pair(5, 0));
  EXPECT_EQ(cuStreamQuery(stream_), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(cuStreamQuery(stream_), CUDA_SUCCESS);
  EXPECT_EQ(*late, 5);
}

TEST_F(Streams, APageableSourceIsReadDuringTheCall) {
  const CUdeviceptr memory = cell(0);
  int value = 1;
  ok(cuMemcpyHtoDAsync(memory, &value, 4, stream_));
  value = 2;
  EXPECT_EQ(read(memory), 1);
}

TEST_F(Streams, EventsHostWaitsAndTheLegacyStreamOrderWork) {
  const CUdeviceptr sum = cell(0);
  const KernelCall step = call("add", sum, 1);
  CUstream other = new_stream();
  CUstream blocking = new_stream(CU_STREAM_DEFAULT);
  ok(launch(step, stream_));
  ok(cuStreamWaitEvent(other, record(stream_), 0));
  ok(launch(step, other));
  ok(cuStreamSynchronize(other));
  ok(launch(step, nullptr));
  ok(launch(step, blocking));
  ok(cuStreamDestroy(blocking));
  ok(launch(step, nullptr));
  EXPECT_EQ(read(sum), 5);
}

TEST_F(Streams, ARaceIsReportedThoughEachIsWaitedForInTurn) {
  LOCKSTEP_VIRTUAL_ONLY();
  const CUdeviceptr shared = cell(0);
  const KernelCall reader = call("move", cell(0), shared);
  CUstream other = new_stream();
  add(graph_, call("put", shared, 1));
  ok(cuGraphLaunch(instantiate(graph_), stream_));
  ok(launch(reader, other));
  ok(cuStreamSynchronize(stream_));
  ok(cuStreamSynchronize(other));
  EXPECT_THAT(findings(),
              AllOf(HasSubstr("kernel put writes what kernel move reads"), HasSubstr("streams")));
}

TEST_F(Streams, AStaleHandleIsRefusedEvenInALaterSession) {
  LOCKSTEP_VIRTUAL_ONLY();
  CUstream stale = stream_;
  open();
  EXPECT_EQ(cuStreamSynchronize(stale), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_THAT(findings(), HasSubstr("the stream was destroyed"));
}

TEST_F(Streams, AHostFunctionRunsInOrderAndCannotCallTheDriver) {
  LOCKSTEP_VIRTUAL_ONLY();
  CUresult result = CUDA_SUCCESS;
  const CUhostFn function = [](void* out) { *static_cast<CUresult*>(out) = cuCtxSynchronize(); };
  ok(cuLaunchHostFunc(stream_, function, &result));
  ok(cuStreamSynchronize(stream_));
  EXPECT_EQ(result, CUDA_ERROR_NOT_PERMITTED);
}

TEST_F(Streams, EachThreadNeedsItsOwnCurrentContext) {
  const CUdeviceptr sum = cell(0);
  const auto work = [&] {
    CUdeviceptr memory = 0;
    EXPECT_EQ(cuMemAlloc(&memory, 4), CUDA_ERROR_INVALID_CONTEXT);
    ok(cuCtxSetCurrent(context_));
    for (int i = 0; i < 100; ++i) {
      CUstream stream = new_stream();
      ok(launch(call("bump", sum, 1), stream));
      if (i % 3 == 0) ok(cuStreamSynchronize(stream));
      ok(cuStreamDestroy(stream));
    }
  };
  std::thread threads[] = {std::thread(work), std::thread(work), std::thread(work)};
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(read(sum), 300);
}

}  // namespace
}  // namespace lockstep::virtual_gpu
