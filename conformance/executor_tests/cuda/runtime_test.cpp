#include <filesystem>
#include <thread>

#include "conformance/executor_tests/cuda/rig.h"
#include "executors/cuda/device.h"
#include "executors/cuda/gates.h"
#include "executors/cuda/kernel_cache.h"
#include "executors/cuda/nvrtc.h"
#include "program/files.h"
#include "program/random.h"

namespace lockstep::cuda {
namespace {

using faults::Counters;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

// Two independent chains and a constant.
Case two_chains() {
  return make_case(R"("inputs": {"x": "f32[n,100]"}, "outputs": ["y", "z"],
      "constants": {"w": {"type": "f32[100]", "uniform": [1, 2], "seed": 1}},
      "nodes": [{"op": "Mul", "in": ["x", "w"], "out": ["y"]},
                {"op": "ReduceSum", "in": ["x"], "out": ["z"], "attrs": {"keepdims": 0}}])");
}

Bindings random_rows(std::int64_t rows, std::uint64_t seed) {
  Random random(seed);
  return {{"x", uniform_tensor(DType::F32, {rows, 100}, 1, 2, random)}};
}

// A caller's own device memory, which starts `shift` floats into an allocation and ends with it.
class CallerTensor {
 public:
  CallerTensor(const Device& device, const Tensor& contents, std::size_t shift) : device_(device) {
    const CurrentContext current(device);
    memory_ = allocate(device, contents.byte_size() + shift * sizeof(float));
    binding = {DType::F32, contents.shape(), memory_.get() + shift * sizeof(float)};
    copy_to_device(device, binding.address, contents.bytes(), contents.byte_size());
  }

  Tensor read() const {
    const CurrentContext current(device_);
    Tensor tensor = Tensor::uninitialized(binding.dtype, binding.shape);
    device_.driver().memcpy_dtoh(tensor.bytes(), binding.address, tensor.byte_size());
    return tensor;
  }

  DeviceTensor binding;

 private:
  const Device& device_;
  DeviceBuffer memory_;
};

class TemporaryFolder {
 public:
  TemporaryFolder() { EXPECT_NE(::mkdtemp(path.data()), nullptr); }
  ~TemporaryFolder() { std::filesystem::remove_all(path); }

  std::string path = testing::TempDir() + "lockstep-XXXXXX";
};

TEST(Replay, NewDataCompilesNothingAndLeavesEarlierOutputsIntact) {
  const Case test_case = two_chains();
  // The larger inputs do not go through the staging area.
  for (const std::int64_t rows : {3, 700}) {
    Rig rig(90);
    const auto executable = rig.compile(test_case);
    const Context first = run_checked(*executable, test_case, random_rows(rows, 1));
    const Counters before = rig.counters();
    run_checked(*executable, test_case, random_rows(rows, 2));
    const Counters after = rig.counters();
    EXPECT_EQ(after.module_loads, 1);
    EXPECT_EQ(after.instantiations, 1);
    EXPECT_EQ(after.allocations, before.allocations);
    EXPECT_EQ(after.graph_launches, 2);
    expect_right(test_case, first.inputs, first.outputs);
  }
}

TEST(Replay, ConstantsAreUploadedOnceForAllShapes) {
  const Case test_case = make_case(R"("inputs": {"x": "f32[n,100]"}, "outputs": ["y"],
      "constants": {"w": {"type": "f32[100,50]", "uniform": [1, 2], "seed": 1}},
      "nodes": [{"op": "MatMul", "in": ["x", "w"], "out": ["y"]}])");
  Rig rig(90);
  const auto executable = rig.compile(test_case);
  for (const std::int64_t rows : {1, 2, 3})
    run_checked(*executable, test_case, random_rows(rows, 1));
  EXPECT_THAT(rig.counters().bytes_to_device, AllOf(testing::Gt(20000), testing::Lt(24000)));
}

TEST(Replay, EveryMixOfGraphAndAsyncRunsTheSameKernels) {
  const Case test_case = suite_case("replay/diamonds_reuse_memory");
  std::set<std::int64_t> kernels;
  for (const bool graph : {true, false}) {
    for (const bool async : {true, false}) {
      Rig rig(90);
      const auto executable = rig.compile(
          test_case,
          {fmt::format("graph={}", graph), fmt::format("async={}", async), "fuse=false"});
      const Context context = run_checked(*executable, test_case);
      const faults::Observations seen = rig.session.observe();
      EXPECT_THAT(seen.routes, testing::ElementsAre(graph ? "cuda-graph" : "stream"));
      EXPECT_THAT(context.routes, Contains(*seen.routes.begin()));
      EXPECT_EQ(seen.counters.host_synchronizations > seen.counters.kernels_run, !graph && !async);
      kernels.insert(seen.counters.kernels_run);
    }
  }
  EXPECT_EQ(kernels.size(), 1);
}

TEST(DeviceBindings, CostNoCopyAtAnyElementAlignedAddress) {
  const Case test_case = two_chains();
  Rig rig(90);
  const Device device(rig.options.driver_library, 0);
  const auto executable = rig.compile(test_case);
  run_checked(*executable, test_case, random_rows(7, 0));
  for (const std::size_t shift : {0, 1, 2, 3, 4}) {
    const Bindings inputs = random_rows(7, shift);
    const CallerTensor x(device, inputs.at("x"), shift);
    const CallerTensor y(device, Tensor::zeros(DType::F32, {7, 100}), shift / 2);
    const CallerTensor z(device, Tensor::zeros(DType::F32, {}), shift);
    Context context;
    context.bind("x", x.binding);
    context.bind_output("y", y.binding);
    context.bind_output("z", z.binding);
    const Counters before = rig.counters();
    executable->run(context);
    const Counters after = rig.counters();
    EXPECT_EQ(after.bytes_to_device, before.bytes_to_device);
    EXPECT_EQ(after.bytes_to_host, before.bytes_to_host);
    EXPECT_EQ(after.module_loads, 1);
    EXPECT_EQ(after.instantiations, 1);
    expect_right(test_case, inputs, {{"y", y.read()}, {"z", z.read()}});
  }
  run_checked(*executable, test_case, random_rows(7, 9));
}

TEST(DeviceBindings, MayBeMisalignedForEveryKindOfPack) {
  const Case test_case =
      make_case(R"("inputs": {"x": "f32[n,100]"}, "outputs": ["a", "b", "c", "d"],
      "constants": {"first": {"type": "i64[1]", "data": 0}, "last": {"type": "i64[]", "data": 1}},
      "nodes": [{"op": "Transpose", "in": ["x"], "out": ["a"]},
                {"op": "Softmax", "in": ["x"], "out": ["b"], "attrs": {"axis": 0}},
                {"op": "CumSum", "in": ["x", "first"], "out": ["c"]},
                {"op": "CumSum", "in": ["x", "last"], "out": ["d"]}])");
  Rig rig(90);
  const Device device(rig.options.driver_library, 0);
  const Bindings inputs = random_rows(168, 0);
  const CallerTensor x(device, inputs.at("x"), 1);
  Context context;
  context.bind("x", x.binding);
  std::map<std::string, CallerTensor> bound;
  for (const std::string& name : test_case.program.graph.outputs) {
    const Tensor zeros = Tensor::zeros(DType::F32, name == "a" ? Shape{100, 168} : Shape{168, 100});
    context.bind_output(name, bound.try_emplace(name, device, zeros, 3).first->second.binding);
  }
  rig.compile(test_case)->run(context);
  Bindings outputs;
  for (const auto& [name, tensor] : bound) outputs[name] = tensor.read();
  expect_right(test_case, inputs, outputs);
}

TEST(DeviceBindings, ThatTradePlacesInALoopEndUpWithTheResult) {
  // Each trip moves the rows down, so it cannot write in place.
  const Case test_case =
      make_case(R"("inputs": {"x": "f32[n,100]", "trips": "i64[]"}, "outputs": ["y"],
      "constants": {"down": {"type": "i64[4]", "data": [1, 0, -1, 0]}},
      "nodes": [{"op": "Loop", "in": ["trips", "", "x"], "out": ["y"], "attrs": {"body": {
        "inputs": ["trip", "go", "old"], "outputs": ["go", "new"],
        "nodes": [{"op": "Pad", "in": ["old", "down"], "out": ["moved"]},
                  {"op": "Add", "in": ["moved", "old"], "out": ["new"]}]}}}])");
  for (const char* flag : {"graph=true", "device_loops=false", "graph=false", "fuse=false"}) {
    Rig rig(90);
    const Device device(rig.options.driver_library, 0);
    const auto executable = rig.compile(test_case, {flag});
    for (const std::int64_t trips : {3, 0, 1, 2}) {
      SCOPED_TRACE(fmt::format("{}, {} trips", flag, trips));
      Context context(random_rows(60, trips));
      context.inputs["trips"] = Tensor::from_integers(DType::I64, {}, {&trips, 1});
      const CallerTensor y(device, context.inputs.at("x"), trips);
      context.bind_output("y", y.binding);
      executable->run(context);
      expect_right(test_case, context.inputs, {{"y", y.read()}});
      if (std::string_view(flag) == "fuse=false") continue;
      EXPECT_THAT(executable->explain(context, Explanation::Summary), HasSubstr("_swap"));
    }
  }
}

TEST(DeviceBindings, MoveInsideLoopBodies) {
  const Case test_case = suite_case("examples/nested_loops");
  for (const int sm : {80, 90}) {
    Rig rig(sm);
    const Device device(rig.options.driver_library, 0);
    const auto executable = rig.compile(test_case);
    Bindings inputs = test_case.runs[0].inputs;
    // Each run's total is the next one's step.
    const CallerTensor both[] = {{device, inputs.at("step"), 0}, {device, inputs.at("step"), 1}};
    for (const int run : {0, 1, 0}) {
      inputs["step"] = both[run].read();
      Context context({{"passes", inputs.at("passes")}});
      context.bind("step", both[run].binding);
      context.bind_output("total", both[1 - run].binding);
      executable->run(context);
      expect_right(test_case, inputs, {{"total", both[1 - run].read()}});
    }
  }
}

TEST(DeviceBindings, ThatTheDeviceCannotReachAreRefused) {
  const Case test_case = two_chains();
  Rig rig(90);
  const Device device(rig.options.driver_library, 0);
  const auto executable = rig.compile(test_case);
  const Bindings inputs = random_rows(1, 0);
  const CallerTensor x(device, inputs.at("x"), 0);
  const auto host = reinterpret_cast<std::uint64_t>(inputs.at("x").bytes());
  for (const std::uint64_t address : {host, x.binding.address + 2, x.binding.address + 4}) {
    Context context;
    context.bind("x", DeviceTensor{DType::F32, {1, 100}, address});
    EXPECT_THROW(executable->run(context), InputError);
  }
  run_checked(*executable, test_case, inputs);
}

TEST(Threads, ShareOneExecutable) {
  const Case test_case = suite_case("examples/halve_until_small");
  for (const char* flag : {"graph=true", "graph=false"}) {
    Rig rig(90);
    const auto executable = rig.compile(test_case, {flag});
    std::vector<std::jthread> threads;
    for (std::uint64_t seed = 0; seed < 4; ++seed) {
      threads.emplace_back([&, seed] {
        Random random(seed);
        for (int run = 0; run < 10; ++run) {
          const Tensor x = uniform_tensor(DType::F32, {2 + run % 2}, 0, 1000, random);
          run_checked(*executable, test_case, {{"x", x}});
        }
      });
    }
  }
}

TEST(Faults, AtEachCallGiveAnErrorLeakNothingAndLeaveAWorkingRun) {
  const Case test_case = suite_case("examples/halve_until_small");
  for (const std::string fault : {"out-of-memory", "compile-failure", "instantiate-failure",
                                  "launch-failure", "device-lost"}) {
    for (const char* flag : {"graph=true", "device_loops=false", "graph=false"}) {
      for (int call = 0, calls = 1; call < calls; ++call) {
        SCOPED_TRACE(fmt::format("{} at call {} with {}", fault, call, flag));
        Rig rig(90, {fault, call});
        const auto executable = rig.compile(test_case, {flag});
        try {
          run_checked(*executable, test_case);
          EXPECT_FALSE(rig.session.observe().fault_fired);
        } catch (const BackendError& error) {
          EXPECT_THAT(error.what(), HasSubstr("CUDA_ERROR_"));
          calls += fault != "compile-failure";
        }
        if (fault == "device-lost") continue;
        rig.session.inject({});
        run_checked(*executable, test_case);
      }
    }
  }
}

TEST(Faults, WithoutADriverTheErrorHasTheRemedy) {
  const auto names_a_virtual_device = ThrowsMessage<BackendError>(HasSubstr("virtual:sm_90"));
  EXPECT_THAT([] { make_cuda_backend({"no-such-libcuda.so"}); }, names_a_virtual_device);
  EXPECT_THAT([] { make_cuda_backend({"libm.so.6"}); }, names_a_virtual_device);
  const Rig rig(90, {"no-driver"});
  EXPECT_THAT([&] { make_cuda_backend(rig.options); }, names_a_virtual_device);
}

Case product_of(std::string_view type) {
  return make_case(fmt::format(R"("inputs": {{"a": "{0}[33,40]", "b": "{0}[40,24]"}},
      "nodes": [{{"op": "MatMul", "in": ["a", "b"], "out": ["y"]}}], "outputs": ["y"])",
                               type));
}

TEST(Gates, EachTakesItsNativeRouteFromItsLineAndItsFallbackBelow) {
  const auto one_node = [](std::string_view type, std::string_view node) {
    return make_case(
        fmt::format(R"("inputs": {{"x": "{}"}}, "nodes": [{{"out": ["y"], {}}}], "outputs": ["y"])",
                    type, node));
  };
  const std::map<std::string_view, std::pair<Case, const char*>> programs = {
      {"device-loops", {suite_case("examples/nested_loops"), "cudaGraphSetConditional"}},
      {"bf16-conversion",
       {one_node("f32[9]", R"("op": "Cast", "in": ["x"], "attrs": {"to": 16})"),
        "cvt.rn.bf16.f32"}},
      {"bf16-arithmetic", {one_node("bf16[9]", R"("op": "Mul", "in": ["x", "x"])"), "mul.rn.bf16"}},
      {"warp-reduction", {one_node("f32[300]", R"("op": "ReduceMax", "in": ["x"])"), "redux.sync"}},
      {"f16-matmul", {product_of("f16"), "f32.f16.f16.f32"}},
      {"bf16-matmul", {product_of("bf16"), "f32.bf16.bf16.f32"}},
      {"tf32", {product_of("f32"), "f32.tf32.tf32.f32"}}};
  for (const Gate& gate : kGates) {
    const auto& [test_case, instruction] = programs.at(gate.name);
    for (const bool is_native : {true, false}) {
      SCOPED_TRACE(fmt::format("{}, native: {}", gate.name, is_native));
      Rig rig(Nvrtc::get().target_for(gate.min_sm - (is_native ? 0 : 1)));
      const auto executable = rig.compile(test_case, {"tf32=true"});
      const Context context = run_checked(*executable, test_case);
      EXPECT_EQ(context.routes.contains(std::string(gate.native_route)), is_native);
      EXPECT_EQ(context.routes.contains(std::string(gate.fallback_route)), !is_native);
      const std::string ptx = executable->explain(context, Explanation::Ptx);
      EXPECT_EQ(ptx.find(instruction) != std::string::npos, is_native);
    }
  }
}

TEST(Gates, Tf32AndCublasStayOffUnlessAskedForAndPossible) {
  const Case small = product_of("f32");
  Rig rig(90);
  EXPECT_THAT(run_checked(*rig.compile(small), small).routes, Not(Contains("tf32")));
  const Case large = make_case(R"("inputs": {"a": "f32[256,256]"}, "outputs": ["y"],
      "nodes": [{"op": "MatMul", "in": ["a", "a"], "out": ["y"]}])");
  EXPECT_THAT(rig.compile(large, {"cublas=true"})->explain(Context(large.runs[0].inputs), {}),
              AllOf(HasSubstr("f32-matmul-plain"), Not(HasSubstr("route cublas"))));
}

TEST(Nvrtc, ServesAnUnknownSmFromTheOneBelowAndReportsItsLog) {
  const Nvrtc& nvrtc = Nvrtc::get();
  EXPECT_EQ(nvrtc.target_for(990), nvrtc.supported_sms().back());
  EXPECT_THROW(nvrtc.target_for(30), BackendError);
  EXPECT_THAT([&] { nvrtc.compile({"nonsense x;"}, 90, ImageKind::Ptx); },
              ThrowsMessage<BackendError>(HasSubstr("nonsense")));
  EXPECT_THAT(nvrtc.compile({"__global__ void k() {}"}, 90, ImageKind::Cubin),
              testing::StartsWith("\177ELF"));
}

TEST(KernelCache, MakesADamagedEntryAgainAndSurvivesAnUnusableFolder) {
  const TemporaryFolder folder;
  std::string entry;
  int made = 0;
  const auto get = [&](const std::string& where) {
    KernelCache cache(where, [&](const std::string& path) { entry = path; }, {});
    return cache.get("recipe", [&] { return ++made, std::string("im\0age", 6); });
  };
  const std::string image = get(folder.path);
  EXPECT_EQ(get(folder.path), image);
  EXPECT_EQ(made, 1);
  const std::string whole = read_file(entry);
  for (const std::string& damaged :
       {std::string(), whole.substr(0, 35), whole + "x", "x" + whole}) {
    write_file_atomically(entry, damaged);
    EXPECT_EQ(get(folder.path), image);
    EXPECT_EQ(read_file(entry), whole);
  }
  EXPECT_EQ(get(entry + "/below-a-file"), image);
}

TEST(KernelCache, StaysWithinItsLimitsUnderThreadsAndLeavesOtherFilesAlone) {
  const TemporaryFolder folder;
  write_file_atomically(folder.path + "/weights.bin", std::string(5000, 'w'));
  KernelCache cache(folder.path, {},
                    {.entries_in_memory = 2, .bytes_on_disk = 1000, .writes_per_trim = 1});
  const auto fill = [&] {
    for (char letter = 'a'; letter <= 'z'; ++letter) {
      const std::string image(168, letter);
      EXPECT_EQ(cache.get({letter}, [&] { return image; }), image);
    }
  };
  { const std::jthread threads[] = {std::jthread(fill), std::jthread(fill)}; }
  cache.get("last", [] { return std::string(168, '.'); });
  EXPECT_EQ(list_folder(folder.path).size(), 5 + 1);
  EXPECT_EQ(read_file(folder.path + "/weights.bin").size(), 5000);
}

}  // namespace
}  // namespace lockstep::cuda
