// What can be known of speed without a GPU: exact counts from the virtual one, and ptxas's report.
// `cuda_test --gtest_filter='Efficiency*'` prints the figures of docs/cuda.md.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "conformance/executor_tests/cuda/rig.h"
#include "executors/cuda/conditional_kernels.h"
#include "executors/cuda/nvrtc.h"
#include "executors/cuda/schedule.h"
#include "program/files.h"
#include "program/random.h"

namespace lockstep::cuda {
namespace {

using faults::Counters;
using testing::HasSubstr;

bool has_ptxas() { return ::access(LOCKSTEP_PTXAS, X_OK) == 0; }

// Each number that follows `marker`.
std::vector<std::int64_t> numbers_after(const std::string& text, std::string_view marker) {
  std::vector<std::int64_t> numbers;
  for (std::size_t at = 0; (at = text.find(marker, at)) != std::string::npos;) {
    at += marker.size();
    numbers.push_back(std::atoll(text.c_str() + at));
  }
  return numbers;
}

// Assembles each module of the text, and gives ptxas's report.
std::string assemble(const std::string& ptx, int sm) {
  const std::string stem = fmt::format("{}lockstep-ptxas-{}", testing::TempDir(), ::getpid());
  std::string report;
  for (std::size_t at = ptx.find("\n.version"); at != std::string::npos;) {
    const std::size_t begin = std::exchange(at, ptx.find("\n.version", at + 1));
    write_file_atomically(stem + ".ptx", ptx.substr(begin, at - begin));
    const std::string command = fmt::format(
        "'{0}' -v -arch=sm_{1} -o /dev/null '{2}.ptx' > '{2}.log' 2>&1", LOCKSTEP_PTXAS, sm, stem);
    const int status = std::system(command.c_str());
    report += read_file(stem + ".log");
    EXPECT_EQ(status, 0) << report;
  }
  for (const char* ending : {".ptx", ".log"}) std::remove((stem + ending).c_str());
  return report;
}

// Sizes are the symbols m and n, and the output is y.
Case sized_case(std::string_view inputs, std::string_view nodes) {
  return make_case(fmt::format(R"("inputs": {{{}}}, "nodes": [{}], "outputs": ["y"], "constants": {{
      "first": {{"type": "i64[1]", "data": 0}}, "last": {{"type": "i64[]", "data": 1}}}})",
                               inputs, nodes));
}

// For explain(), which reads no input, so they can be of any size.
Context unread_inputs(const Program& program, std::int64_t m, std::int64_t n) {
  Context context;
  for (std::size_t index = 0; index < program.input_types.size(); ++index) {
    DeviceTensor tensor{program.input_types[index].dtype, {}, 256};
    for (const Dimension& axis : *program.input_types[index].dimensions) {
      tensor.shape.push_back(axis.symbol == "m" ? m : n);
    }
    context.bind(program.graph.inputs[index], tensor);
  }
  return context;
}

Bindings random_inputs(const Program& program, std::int64_t m, std::int64_t n) {
  Random random(1);
  Bindings inputs;
  for (const auto& [name, tensor] : unread_inputs(program, m, n).device_inputs) {
    inputs[name] = is_float(tensor.dtype)
                       ? normal_tensor(tensor.dtype, tensor.shape, 0, 1, random)
                       : uniform_tensor(tensor.dtype, tensor.shape, 0, 99, random);
  }
  return inputs;
}

struct Workload {
  const char* name;
  const char* inputs;
  const char* nodes;
  // Least share of bytes in 16-byte accesses, in percent.
  int packed = 95;
  const char* flag = "tf32=false";
};

constexpr char kMatrix[] = R"("x": "f32[m,n]")";
constexpr char kTranspose[] = R"({"op": "Transpose", "in": ["x"], "out": ["y"]})";
constexpr char kProduct[] = R"({"op": "MatMul", "in": ["a", "b"], "out": ["y"]})";

class Workloads : public testing::TestWithParam<Workload> {};

INSTANTIATE_TEST_SUITE_P(
    Efficiency, Workloads,
    testing::Values(
        Workload{"ChainOfTen", kMatrix, R"(
            {"op": "Abs", "in": ["x"], "out": ["a"]}, {"op": "Sqrt", "in": ["a"], "out": ["b"]},
            {"op": "Add", "in": ["b", "x"], "out": ["c"]}, {"op": "Tanh", "in": ["c"], "out": ["d"]},
            {"op": "Mul", "in": ["d", "a"], "out": ["e"]}, {"op": "Neg", "in": ["e"], "out": ["f"]},
            {"op": "Sigmoid", "in": ["f"], "out": ["g"]}, {"op": "Sub", "in": ["g", "b"], "out": ["h"]},
            {"op": "Relu", "in": ["h"], "out": ["i"]}, {"op": "Exp", "in": ["i"], "out": ["y"]})"},
        Workload{"Softmax", kMatrix, R"({"op": "Softmax", "in": ["x"], "out": ["y"]})"},
        Workload{"LayerNormalization", R"("x": "f32[m,n]", "g": "f32[n]", "b": "f32[n]")",
                 R"({"op": "LayerNormalization", "in": ["x", "g", "b"], "out": ["y"]})"},
        Workload{"BiasGeluResidual", R"("x": "f16[m,n]", "b": "f16[n]", "r": "f16[m,n]")",
                 R"({"op": "Add", "in": ["x", "b"], "out": ["s"]},
                    {"op": "Gelu", "in": ["s"], "out": ["g"]},
                    {"op": "Add", "in": ["g", "r"], "out": ["y"]})"},
        Workload{"SumOfAll", kMatrix, R"({"op": "ReduceSum", "in": ["x"], "out": ["y"]})"},
        Workload{"SumOfColumns", kMatrix,
                 R"({"op": "ReduceSum", "in": ["x", "first"], "out": ["y"]})"},
        Workload{"SoftmaxOfColumns", R"("x": "f32[m,n]")",
                 R"({"op": "Softmax", "in": ["x"], "out": ["y"], "attrs": {"axis": 0}})"},
        Workload{"Transpose", kMatrix, kTranspose},
        Workload{"TransposeU8", R"("x": "u8[m,n]")", kTranspose},
        Workload{"TransposeF16", R"("x": "f16[m,n]")", kTranspose},
        Workload{"TransposeF64", R"("x": "f64[m,n]")", kTranspose},
        Workload{"CumSum", kMatrix, R"({"op": "CumSum", "in": ["x", "last"], "out": ["y"]})"},
        Workload{"CumSumOfColumns", kMatrix,
                 R"({"op": "CumSum", "in": ["x", "first"], "out": ["y"]})"},
        Workload{"MatrixTimesVector", R"("a": "f32[m,n]", "b": "f32[n]")", kProduct},
        Workload{"VectorTimesMatrix", R"("a": "f32[m]", "b": "f32[m,n]")", kProduct, 75},
        Workload{"MatMulF32", R"("a": "f32[m,n]", "b": "f32[n,m]")", kProduct, 90},
        Workload{"MatMulTf32", R"("a": "f32[m,n]", "b": "f32[n,m]")", kProduct, 90, "tf32=true"},
        Workload{"MatMulF16", R"("a": "f16[m,n]", "b": "f16[n,m]")", kProduct, 90}),
    [](const auto& info) { return info.param.name; });

std::int64_t bytes_of(const Bindings& tensors) {
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : tensors) bytes += static_cast<std::int64_t>(tensor.byte_size());
  return bytes;
}

TEST_P(Workloads, MoveFewBytesInWideAccessesWithoutBankConflicts) {
  const Workload& workload = GetParam();
  const Case test_case = sized_case(workload.inputs, workload.nodes);
  Rig rig(90);
  const Context context = run_checked(*rig.compile(test_case, {workload.flag}), test_case,
                                      random_inputs(test_case.program, 128, 512));
  const Counters counts = rig.counters();
  const std::int64_t accessed = counts.bytes_loaded + counts.bytes_stored;
  const std::int64_t packed = 100 * counts.bytes_in_16_byte_accesses / accessed;
  const auto least = static_cast<double>(bytes_of(context.inputs) + bytes_of(context.outputs));
  const double moved = static_cast<double>(counts.distinct_bytes_moved) / least;
  EXPECT_LE(moved, 1.2);
  EXPECT_EQ(counts.kernels_run, 1);
  EXPECT_GE(packed, workload.packed);
  EXPECT_EQ(counts.bank_conflicts, 0);
  fmt::print("{}: {} kernels, {:.2f}x the least bytes, {}% in 16-byte accesses\n", workload.name,
             counts.kernels_run, moved, packed);
}

TEST_P(Workloads, FillAnH100WithoutSpills) {
  const Workload& workload = GetParam();
  if (!has_ptxas()) GTEST_SKIP() << "ptxas is not installed";
  const Case test_case = sized_case(workload.inputs, workload.nodes);
  Rig rig(90);
  const auto executable = rig.compile(test_case, {workload.flag});
  const Context context = unread_inputs(test_case.program, 8192, 4096);
  const auto blocks = numbers_after(executable->explain(context, Explanation::Summary), "grid ");
  const std::string report = assemble(executable->explain(context, Explanation::Ptx), 90);
  ASSERT_THAT(blocks, testing::Each(testing::Ge(132)));
  ASSERT_THAT(report, HasSubstr(" 0 bytes stack frame, 0 bytes spill stores"));
  EXPECT_THAT(numbers_after(report, "stack frame, "), testing::Each(0));
  fmt::print("{}: {} blocks, {} registers\n", workload.name, blocks.at(0),
             std::ranges::max(numbers_after(report, "Used ")));
}

TEST(Efficiency, AJacobiTripWithItsConvergenceTestIsAtMostTwoKernels) {
  const Case test_case = suite_case("workloads/jacobi");
  Rig rig(90);
  const auto executable = rig.compile(test_case);
  const auto kernels_and_trips = [&](const Bindings& inputs) {
    Context context;
    const std::int64_t kernels = rig.rise(
        &Counters::kernels_run, [&] { context = run_checked(*executable, test_case, inputs); });
    return std::pair(kernels, context.output("sweeps").as_int64(0));
  };
  const auto [many_kernels, many_trips] = kernels_and_trips(test_case.runs[0].inputs);
  const auto [few_kernels, few_trips] = kernels_and_trips(test_case.runs[1].inputs);
  ASSERT_GT(many_trips, few_trips);
  EXPECT_LE(many_kernels - few_kernels, 2 * (many_trips - few_trips));
}

TEST(Efficiency, RowsOfAnyLengthStayOutOfLocalMemory) {
  if (!has_ptxas()) GTEST_SKIP() << "ptxas is not installed";
  Rig rig(90);
  for (const char* type : {"f32", "f16"}) {
    const Case test_case =
        sized_case(fmt::format(R"("x": "{0}[m,n]", "g": "{0}[n]", "b": "{0}[n]")", type),
                   R"({"op": "LayerNormalization", "in": ["x", "g", "b"], "out": ["y"]})");
    const auto executable = rig.compile(test_case);
    for (const std::int64_t length : {8192, 16383, 16384, 32768, 65536}) {
      const Context context = unread_inputs(test_case.program, 256, length);
      EXPECT_THAT(assemble(executable->explain(context, Explanation::Ptx), 90),
                  HasSubstr(" 0 bytes stack frame, 0 bytes spill stores"))
          << type << " rows of " << length;
    }
  }
}

// One size of a program under benchmarks/. A loop's figures are those of one trip.
struct Benchmark {
  const char* name;
  std::int64_t size;
  std::int64_t launches;
  // The most that is moved, over the least that could be.
  double bytes;
  // Least share of bytes in 16-byte accesses, in percent.
  int packed;
  // The least size of its largest grid.
  std::int64_t blocks;
  // For a loop: the f32 elements that a trip must read, and those that it must write.
  std::int64_t least_elements = 0;
};

// The aims are 1.2 times the least bytes and 95%. docs/cuda.md says why some rows fall short.
constexpr Benchmark kBenchmarks[] = {
    {"elementwise_chain", 4096, 1, 1.2, 95, 1},
    {"elementwise_chain", 4194304, 1, 1.2, 95, 132},
    {"softmax", 8, 1, 1.2, 95, 1},
    {"softmax", 4096, 1, 1.2, 95, 132},
    {"layer_normalization", 8, 1, 1.2, 95, 1},
    {"layer_normalization", 4096, 1, 1.2, 95, 132},
    {"reduction", 8, 1, 1.2, 95, 1},
    {"reduction", 4096, 1, 1.2, 95, 132},
    {"transpose", 64, 1, 1.2, 95, 1},
    {"transpose", 2048, 1, 1.2, 95, 132},
    {"non_zero", 64, 2, 1.2, 0, 1},
    {"non_zero", 1024, 4, 1.2, 0, 132},
    {"matmul", 64, 1, 1.2, 80, 1},
    {"matmul", 1024, 1, 1.2, 95, 132},
    // The field twice, and the source.
    {"jacobi", 32, 1, 1.2, 60, 1, 3 * 32 * 32},
    {"jacobi", 512, 1, 1.2, 60, 132, 3 * 512 * 512},
    // The matrix, and three vectors twice.
    {"conjugate_gradients", 64, 1, 1.2, 0, 1, (64 + 6) * 64},
    {"conjugate_gradients", 1024, 1, 1.2, 95, 132, (1024 + 6) * 1024},
    // The estimate twice, and two inputs.
    {"newton", 256, 1, 1.2, 0, 1, 4 * 256},
    {"newton", 262144, 1, 1.2, 95, 132, 4 * 262144},
    // The points, and the centres twice.
    {"k_means", 256, 3, 11, 0, 1, 8 * (256 + 2 * 16)},
    {"k_means", 16384, 4, 12.1, 60, 132, 8 * (16384 + 2 * 16)},
    // For each contact a normal, two i64 bodies and the impulse twice; the velocities twice.
    {"contact_solver", 128, 1, 2, 0, 1, 9 * 128 + 6 * 256},
    {"contact_solver", 8192, 2, 3.7, 0, 132, 9 * 8192 + 6 * 256},
    // The state's weights; for four sequences, four gates' input, two states twice and an output.
    {"lstm", 16, 1, 1.4, 0, 1, (4 * 16 + 4 * 9) * 16},
    {"lstm", 256, 2, 1.2, 95, 132, (4 * 256 + 4 * 9) * 256},
    // Four square matrices, three others, and two caches.
    {"greedy_decoding", 32, 2, 1.2, 0, 1, (4 * 32 + 1024 + 128) * 32},
    {"greedy_decoding", 256, 8, 1.2, 75, 96, (4 * 256 + 1024 + 128) * 256}};

class Benchmarks : public testing::TestWithParam<Benchmark> {
 protected:
  static bool is_loop() { return GetParam().least_elements > 0; }

  static bool is_small_loop() { return is_loop() && GetParam().least_elements < 50'000; }

  // The rise of each counter in a run, or in a trip: half of what three trips add to one.
  auto counts_of(const Executable& executable) {
    std::array<Counters, 3> marks = {rig_.counters(), rig_.counters()};
    for (std::size_t run = 1; is_loop() && run <= 2; ++run) {
      Context cut_short(context_.inputs);
      cut_short.trip_limit = run == 1 ? 1 : 3;
      EXPECT_THROW(executable.run(cut_short), RunawayLoop);
      marks[run] = rig_.counters();
    }
    if (!is_loop()) {
      executable.run(context_);
      marks[2] = rig_.counters();
    }
    return [marks](std::int64_t Counters::*counter) {
      return (marks[2].*counter - 2 * marks[1].*counter + marks[0].*counter) / (is_loop() ? 2 : 1);
    };
  }

  std::int64_t least_bytes() const {
    if (is_loop()) return 4 * GetParam().least_elements;
    std::int64_t bytes = bytes_of(context_.inputs) + bytes_of(context_.outputs);
    for (const auto& [name, tensor] : case_.program.graph.constants) {
      bytes += static_cast<std::int64_t>(tensor.byte_size());
    }
    return bytes;
  }

  Rig rig_{90};
  const Case case_ =
      load_case(fmt::format("{}/benchmarks/{}/{}.json@{}", LOCKSTEP_SOURCE_DIR,
                            is_loop() ? "loops" : "kernels", GetParam().name, GetParam().size));
  Context context_{case_.runs[0].inputs};
};

INSTANTIATE_TEST_SUITE_P(Efficiency, Benchmarks, testing::ValuesIn(kBenchmarks),
                         [](const auto& info) {
                           return fmt::format("{}_{}", info.param.name, info.param.size);
                         });

TEST_P(Benchmarks, KeepTheirCounts) {
  const Benchmark& wanted = GetParam();
  const auto executable = rig_.compile(case_);
  const auto count = counts_of(*executable);
  const double bytes = static_cast<double>(count(&Counters::distinct_bytes_moved)) /
                       static_cast<double>(least_bytes());
  const std::int64_t packed = 100 * count(&Counters::bytes_in_16_byte_accesses) /
                              (count(&Counters::bytes_loaded) + count(&Counters::bytes_stored));
  const std::string summary = executable->explain(context_, Explanation::Summary);
  const std::size_t trip = is_loop() ? summary.find("each trip") : 0;
  const std::size_t end = is_loop() ? summary.find("\n  launch", trip) : std::string::npos;
  const std::int64_t blocks =
      std::ranges::max(numbers_after(summary.substr(trip, end - trip), ": grid "));
  EXPECT_LE(count(&Counters::kernels_run), wanted.launches);
  EXPECT_THAT(bytes, testing::AllOf(testing::Ge(0.99), testing::Le(wanted.bytes)));
  EXPECT_GE(packed, wanted.packed);
  EXPECT_EQ(count(&Counters::bank_conflicts), 0);
  EXPECT_GE(blocks, wanted.blocks);
  fmt::print("{}: {} launches, {:.2f}x the least bytes, {}% in 16-byte accesses, {} blocks\n",
             case_.name, count(&Counters::kernels_run), bytes, packed, blocks);
  if (is_small_loop() || (!is_loop() && least_bytes() < 10'000'000))
    run_checked(*executable, case_);
}

TEST_P(Benchmarks, SpillNothingAndAreResidentIfSmall) {
  if (!has_ptxas()) GTEST_SKIP() << "ptxas is not installed";
  for (const bool resident : {false, true}) {
    if (resident && !is_small_loop()) break;
    const auto executable = rig_.compile(case_, {fmt::format("resident_loops={}", resident)});
    const std::string report = assemble(executable->explain(context_, Explanation::Ptx), 90);
    EXPECT_THAT(numbers_after(report, "stack frame, "), testing::Each(0)) << report;
    if (resident) {
      EXPECT_THAT(executable->explain(context_, Explanation::Summary),
                  testing::Not(HasSubstr("each trip")));
    }
  }
}

TEST(Efficiency, OnlyPlansOfTinyStepsAreOptimizedLightly) {
  const auto effort_for = [](std::int64_t size) {
    plan::Kernel fill{.domain = {size}, .outer_rank = 1, .instructions = {{.per_row = true}}};
    fill.stores = {{.buffer = 0, .access = plan::row_major(fill.domain), .per_row = true}};
    const plan::Plan plan{{{plan::Buffer::Kind::Output, DType::F32, size}}, {{fill, "fill"}}};
    return make_schedule(plan, {.sm = 90}).source.effort;
  };
  EXPECT_EQ(effort_for(511), Effort::Light);
  EXPECT_EQ(effort_for(512), Effort::Full);
}

TEST(Efficiency, RecomputingACheapValueMovesFewerBytes) {
  const Case test_case = sized_case(kMatrix, R"(
      {"op": "Neg", "in": ["x"], "out": ["cheap"]},
      {"op": "ReduceMax", "in": ["cheap", "first"], "out": ["tops"]},
      {"op": "Sub", "in": ["cheap", "tops"], "out": ["below"]},
      {"op": "CumSum", "in": ["below", "last"], "out": ["sums"]},
      {"op": "Mul", "in": ["sums", "cheap"], "out": ["y"]})");
  Rig rig(90);
  const auto bytes_with = [&](std::string_view flag) {
    return rig.rise(&Counters::distinct_bytes_moved, [&] {
      run_checked(*rig.compile(test_case, {flag}), test_case,
                  random_inputs(test_case.program, 64, 128));
    });
  };
  EXPECT_LT(bytes_with("recompute=true"), bytes_with("recompute=false"));
}

TEST(Efficiency, IndicesAreWideExactlyWhereATensorNeedsThem) {
  Rig rig(90);
  for (const char* node :
       {R"("op": "Neg", "in": ["x"])", R"("op": "Transpose", "in": ["x"])",
        R"("op": "ReduceMax", "in": ["x"])", R"("op": "MatMul", "in": ["x", "x"])",
        R"("op": "CumSum", "in": ["x", "last"])"}) {
    for (const std::int64_t side : {32768, 65536}) {
      const Case test_case =
          sized_case(R"("x": "f32[n,n]")", fmt::format(R"({{{}, "out": ["y"]}})", node));
      const std::string source = rig.compile(test_case)->explain(
          unread_inputs(test_case.program, side, side), Explanation::Source);
      EXPECT_THAT(source, HasSubstr(side * side >> 31 == 0 ? "typedef i32 I" : "typedef i64 I"));
    }
  }
}

void assemble_case(const Case& test_case, int sm, FlagList flags = {}) {
  SCOPED_TRACE(fmt::format("{} on sm_{}", test_case.name, sm));
  Rig rig(sm);
  const Context context(test_case.runs[0].inputs);
  assemble(rig.compile(test_case, flags)->explain(context, Explanation::Ptx), sm);
}

TEST(Ptxas, AssemblesTheExamplesAndTheConditionalKernelsOnEverySm) {
  if (!has_ptxas()) GTEST_SKIP() << "ptxas is not installed";
  for (const faults::Device& device : faults::default_virtual_devices()) {
    const int sm = *device.sm;
    EXPECT_THAT(
        assemble(Nvrtc::get().compile({conditional_kernels_source()}, sm, ImageKind::Ptx), sm),
        HasSubstr(kLoopConditionKernel));
    assemble_case(suite_case("examples/classifier_head"), sm);
    assemble_case(suite_case("examples/halve_until_small"), sm);
  }
  assemble_case(suite_case("examples/nested_loops"), 90, {"resident_loops=true"});
}

// Takes minutes, so CTest runs it under the label `long`.
TEST(Ptxas, DISABLED_EveryCaseAssemblesOnEverySm) {
  if (!has_ptxas()) GTEST_SKIP() << "ptxas is not installed";
  for (const CaseSource& source : find_cases(LOCKSTEP_SOURCE_DIR "/cases")) {
    const Case test_case = load_case(source);
    for (const faults::Device& device : faults::default_virtual_devices()) {
      assemble_case(test_case, *device.sm);
    }
    assemble_case(test_case, 90, {"resident_loops=true", "tf32=true"});
  }
}

}  // namespace
}  // namespace lockstep::cuda
