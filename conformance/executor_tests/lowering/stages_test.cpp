#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "conformance/oracle/oracle.h"
#include "executors/cpu/cpu_engine.h"
#include "executors/plan/stages/partition.h"
#include "executors/routes.h"
#include "program/errors.h"
#include "program/json_format.h"

namespace lockstep::plan {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

// The cpu engine in the role of a device, which lets the partitioner act and counts compilations.
class StandInDevice final : public Engine {
 public:
  std::string name() const override { return "device"; }
  std::unique_ptr<CompiledPlan> compile(Plan plan, const Flags& flags) const override {
    ++compilations;
    return std::make_unique<OnHost>(cpu_->compile(std::move(plan), flags));
  }
  std::string explain(const Plan& plan, const Flags& flags, Explanation kind) const override {
    return cpu_->explain(plan, flags, kind);
  }
  bool has_device_memory() const override { return true; }
  Tensor download(const Operand& operand) const override { return operand.host; }
  void upload(const Tensor&, std::uint64_t) const override { ADD_FAILURE(); }

  mutable std::atomic<int> compilations = 0;

 private:
  struct OnHost final : CompiledPlan {
    explicit OnHost(std::unique_ptr<CompiledPlan> compiled) : plan(std::move(compiled)) {}
    void run(std::span<const Operand> inputs, std::span<Operand> outputs,
             RunState& state) const override {
      plan->run(inputs, outputs, state);
    }
    std::unique_ptr<CompiledPlan> plan;
  };
  std::shared_ptr<const Engine> cpu_ = cpu::make_engine();
};

Program program_of(const std::string& rest, int opset = 21) {
  return parse_case(R"({"lockstep": 1, "opset": )" + std::to_string(opset) + ", " + rest + "}")
      .program;
}

Tensor tensor(const std::string& type, const std::string& data) {
  return parse_tensor(R"({"type": ")" + type + R"(", "data": )" + data + "}");
}

Flags flags_of(const std::vector<const char*>& settings) {
  Flags flags;
  for (const char* setting : settings) flags.set(setting);
  return flags;
}

class Stages : public testing::Test {
 protected:
  void compile(Program compiled, const std::vector<const char*>& settings = {}) {
    program = std::move(compiled);
    executable =
        make_planned_backend(device, cpu::make_engine())->compile(program, flags_of(settings));
  }

  Context checked_run(const Bindings& inputs) const {
    Context context(inputs);
    executable->run(context);
    const oracle::Judgement judgement = oracle::Expectation(program, inputs).judge(context.outputs);
    EXPECT_EQ(judgement.outcome, oracle::Outcome::Pass) << judgement.message;
    return context;
  }

  std::shared_ptr<StandInDevice> device = std::make_shared<StandInDevice>();
  Program program;
  std::unique_ptr<Executable> executable;
};

// Two independent chains, interleaved, with an Exp in each.
constexpr char kTwoChains[] = R"("inputs": {"x": "f32[n]"}, "outputs": ["c", "f"], "nodes": [
    {"op": "Neg", "in": ["x"], "out": ["a"]}, {"op": "Exp", "in": ["a"], "out": ["b"]},
    {"op": "Abs", "in": ["x"], "out": ["d"]}, {"op": "Exp", "in": ["d"], "out": ["e"]},
    {"op": "Identity", "in": ["b"], "out": ["c"]}, {"op": "Sqrt", "in": ["e"], "out": ["f"]}])";

constexpr char kPositives[] = R"("inputs": {"x": "f32[4]"}, "outputs": ["y"], "nodes": [
    {"op": "Relu", "in": ["x"], "out": ["r"]}, {"op": "NonZero", "in": ["r"], "out": ["at"]},
    {"op": "Gather", "in": ["x", "at"], "out": ["y"]}])";

std::string loop_over(const std::string& body_node,
                      const std::string& outputs = R"("go", "next")") {
  return R"("inputs": {"n": "i64[]", "x": "f32[2]"}, "outputs": ["y"], "nodes": [
      {"op": "Loop", "in": ["n", "", "x"], "out": [)" +
         std::string(outputs.size() > 12 ? R"("last", "y")" : R"("y")") + R"(], "attrs": {"body": {
        "inputs": ["i", "go", "v"], "nodes": [)" +
         body_node + R"(], "outputs": [)" + outputs + "]}}}]";
}

// "d0,2" is a device partition of nodes 0 and 2.
std::vector<std::string> partitions_of(const char* text, const std::vector<const char*>& settings) {
  std::vector<std::string> described;
  for (const Partition& each : partition(program_of(text).graph, flags_of(settings)).partitions) {
    std::string& line = described.emplace_back(each.on_host ? "h" : "d");
    for (const std::size_t node : each.nodes)
      line += (line.size() > 1 ? "," : "") + std::to_string(node);
  }
  return described;
}

TEST(Partition, AdjacencyKeepsProgramOrderAndGlobalMakesLargestGroups) {
  EXPECT_THAT(partitions_of(kTwoChains, {"host_ops=Exp"}),
              ElementsAre("d0", "h1", "d2", "h3", "d4,5"));
  EXPECT_THAT(partitions_of(kTwoChains, {"host_ops=Exp", "partitioner=global"}),
              ElementsAre("d0,2", "h1,3", "d4,5"));
}

TEST(Partition, SmallBlocksFallBackAndEqualityPasses) {
  EXPECT_THAT(partitions_of(kTwoChains, {"host_ops=Exp", "min_block_size=2"}),
              ElementsAre("h0,1,2,3", "d4,5"));
  EXPECT_THAT(partitions_of(kTwoChains, {"host_ops=Exp", "min_block_size=2", "partitioner=global"}),
              ElementsAre("d0,2", "h1,3,4,5"))
      << "the global partitioner does not count Identity";
}

TEST(Partition, FullCompilationOverridesBlockSizeAndRefusesFallback) {
  EXPECT_THAT(partitions_of(kPositives, {"min_block_size=9", "require_full_compilation=true"}),
              ElementsAre("d0,1,2"));
  EXPECT_THAT(
      [] {
        partitions_of(kPositives, {"host_ops=Relu", "require_full_compilation=true"});
      },
      ThrowsMessage<Unsupported>(AllOf(HasSubstr("Relu"), HasSubstr("require_full_compilation"))));
}

TEST(Partition, TheFlagAloneSendsDataDependentShapesToTheHost) {
  for (const char* partitioner : {"partitioner=adjacency", "partitioner=global"}) {
    EXPECT_THAT(partitions_of(kPositives, {partitioner}), ElementsAre("d0,1,2"));
    EXPECT_THAT(partitions_of(kPositives, {partitioner, "fallback_data_dependent_ops=true"}),
                ElementsAre("d0", "h1", "d2"));
  }
}

TEST_F(Stages, NewDataCompilesNothingAndANewShapeCompilesOnce) {
  compile(program_of(kTwoChains));
  const Context first = checked_run({{"x", tensor("f32[2]", "[1, 2]")}});
  const Tensor kept = first.output("c").clone();
  checked_run({{"x", tensor("f32[2]", "[3, -4]")}});
  EXPECT_EQ(device->compilations, 1);
  checked_run({{"x", tensor("f32[3]", "1")}});
  checked_run({{"x", tensor("f32[2]", "5")}});
  EXPECT_EQ(device->compilations, 2);
  EXPECT_TRUE(identical(first.output("c"), kept));
}

TEST_F(Stages, APlanIsSpecialisedOnAnInputThatActsAsAShape) {
  compile(program_of(R"("inputs": {"x": "f32[6]", "to": "i64[2]"}, "outputs": ["y"], "nodes": [
      {"op": "Reshape", "in": ["x", "to"], "out": ["m"]}, {"op": "Transpose", "in": ["m"], "out": ["y"]}])"));
  for (const char* shape : {"[2, 3]", "[3, 2]", "[2, 3]"}) {
    checked_run({{"x", tensor("f32[6]", "[1, 2, 3, 4, 5, 6]")}, {"to", tensor("i64[2]", shape)}});
  }
  EXPECT_EQ(device->compilations, 2);
}

TEST_F(Stages, ASizeFromDataIsReadBackBetweenTwoPlans) {
  compile(program_of(kPositives));
  EXPECT_THAT(checked_run({{"x", tensor("f32[4]", "[1, -2, 3, 0]")}}).routes,
              Contains(route::kOutputAllocator));
  checked_run({{"x", tensor("f32[4]", "[-1, 7, 0, 8]")}});
  EXPECT_EQ(device->compilations, 2);

  compile(program_of(kPositives), {"fallback_data_dependent_ops=true"});
  EXPECT_THAT(checked_run({{"x", tensor("f32[4]", "-1")}}).routes,
              ElementsAre(route::kHostFallback));
}

TEST_F(Stages, ALoopThatGrowsRunsOnTheHostAndSaysSoOnce) {
  compile(program_of(
      loop_over(R"({"op": "Concat", "in": ["v", "x"], "out": ["next"], "attrs": {"axis": 0}})")));
  const Bindings inputs = {{"n", tensor("i64[]", "3")}, {"x", tensor("f32[2]", "[1, 2]")}};
  const Context first = checked_run(inputs);
  EXPECT_THAT(first.routes, Contains(route::kUncapturable));
  EXPECT_THAT(first.notices, ElementsAre(HasSubstr("[2] and [4]")));
  EXPECT_THAT(checked_run(inputs).notices, ElementsAre());
  EXPECT_THAT(executable->explain(first, Explanation::Summary), HasSubstr("runs on the host"));
}

TEST_F(Stages, ALoopBodyIsPartitionedToo) {
  const Program loop = program_of(loop_over(
      R"({"op": "Neg", "in": ["v"], "out": ["w"]}, {"op": "Add", "in": ["w", "x"], "out": ["next"]})"));
  compile(loop, {"host_ops=Add"});
  EXPECT_THAT(checked_run({{"n", tensor("i64[]", "5")}, {"x", tensor("f32[2]", "[1, 2]")}}).routes,
              Contains(route::kHostFallback));
  EXPECT_EQ(device->compilations, 1);
  EXPECT_THROW(compile(loop, {"host_ops=Add", "require_full_compilation=true"}), Unsupported);
}

TEST_F(Stages, ScanOutputsKeepTheirShapeWithNoTrips) {
  for (const char* setting : {"host_ops=none", "host_ops=Add"}) {
    compile(program_of(loop_over(R"({"op": "Add", "in": ["v", "x"], "out": ["next"]})",
                                 R"("go", "next", "v")")),
            {setting});
    for (const std::int64_t trips : {3, 0}) {
      const Context context = checked_run(
          {{"n", tensor("i64[]", std::to_string(trips))}, {"x", tensor("f32[2]", "[1, 2]")}});
      EXPECT_THAT(context.output("y").shape(), ElementsAre(trips, 2));
    }
  }
}

TEST_F(Stages, ScanFollowsAxesAndDirections) {
  compile(
      program_of(R"("inputs": {"s": "f32[2]", "x": "f32[2,3]"}, "outputs": ["t", "y"], "nodes": [
      {"op": "Scan", "in": ["s", "x"], "out": ["t", "y"], "attrs": {"num_scan_inputs": 1,
        "scan_input_axes": [1], "scan_input_directions": [1], "scan_output_axes": [-1], "body": {
        "inputs": ["s", "x"], "nodes": [{"op": "Add", "in": ["s", "x"], "out": ["u"]}], "outputs": ["u", "u"]}}}])"));
  const Context context =
      checked_run({{"s", tensor("f32[2]", "0")}, {"x", tensor("f32[2,3]", "[1, 2, 3, 4, 5, 6]")}});
  EXPECT_THAT(context.output("y").to_doubles(), ElementsAre(3, 5, 6, 6, 11, 15));
  EXPECT_THAT(context.routes, Not(Contains(route::kUncapturable)));
}

TEST_F(Stages, AMisfitInABranchMattersOnlyIfTheBranchIsTaken) {
  compile(program_of(
      R"("inputs": {"c": "bool[]", "x": "f32[2]", "z": "f32[3]"}, "outputs": ["y"], "nodes": [
      {"op": "If", "in": ["c"], "out": ["y"], "attrs": {
        "then_branch": {"nodes": [{"op": "Add", "in": ["x", "z"], "out": ["a"]}], "outputs": ["a"]},
        "else_branch": {"nodes": [], "outputs": ["x"]}}}])"));
  Bindings inputs = {
      {"c", tensor("bool[]", "false")}, {"x", tensor("f32[2]", "1")}, {"z", tensor("f32[3]", "1")}};
  EXPECT_NE(checked_run(inputs).output("y").bytes(), inputs.at("x").bytes());
  inputs["c"] = tensor("bool[]", "true");
  EXPECT_THAT([&] { checked_run(inputs); }, ThrowsMessage<InputError>(HasSubstr("(Add)")));
}

TEST_F(Stages, ALoopStopsAtTheTripLimit) {
  for (const char* setting : {"host_ops=none", "host_ops=Neg"}) {
    compile(program_of(loop_over(R"({"op": "Neg", "in": ["v"], "out": ["next"]})")), {setting});
    Context context({{"n", tensor("i64[]", "11")}, {"x", tensor("f32[2]", "1")}});
    context.trip_limit = 11;
    EXPECT_NO_THROW(executable->run(context));
    context.trip_limit = 10;
    EXPECT_THROW(executable->run(context), RunawayLoop);
  }
}

TEST_F(Stages, CompilerGivesExactlyThePlanOfItsPassesSetByHand) {
  const Program softmax = program_of(R"("inputs": {"x": "f32[2,3]"}, "outputs": ["y"], "nodes": [
      {"op": "Neg", "in": ["x"], "out": ["a"]}, {"op": "Softmax", "in": ["a"], "out": ["y"]}])");
  const auto plan_under = [&](const std::vector<const char*>& settings) {
    compile(softmax, settings);
    const Context context({{"x", tensor("f32[2,3]", "1")}});
    return std::pair(executable->explain(context, Explanation::Source),
                     executable->plan_digest(context));
  };
  const auto compiled = plan_under({"compiler=true"});
  EXPECT_EQ(compiled,
            plan_under({"compiler=false", "decompose=true", "fuse=true", "recompute=true"}));
  for (const char* other : {"compiler=false", "decompose=false", "fuse=false", "host_ops=Neg"}) {
    EXPECT_NE(compiled.second, plan_under({other}).second) << other;
  }
}

TEST_F(Stages, ExplainShowsFlagsPartitionsKernelsAndMemoryWithoutCompiling) {
  compile(program_of(kTwoChains), {"host_ops=Exp", "compiler=false"});
  const Context context({{"x", tensor("f32[2]", "1")}});
  EXPECT_THAT(executable->explain(context, Explanation::Summary),
              AllOf(HasSubstr("implied by compiler"), HasSubstr("falls back: host_ops names it"),
                    HasSubstr("Neg: map over [2]"), HasSubstr("peak memory")));
  EXPECT_THAT(executable->explain(context, Explanation::Dot), HasSubstr("digraph"));
  EXPECT_EQ(device->compilations, 0);
}

TEST_F(Stages, ThreadsShareOneExecutable) {
  compile(program_of(kTwoChains), {"host_ops=Exp"});
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([this, thread] {
      for (int run = 0; run < 20; ++run) {
        checked_run(
            {{"x", tensor(run % 2 == 0 ? "f32[5]" : "f32[70]", std::to_string(thread + run))}});
      }
    });
  }
  threads.clear();
  EXPECT_EQ(device->compilations, 2 * 3);
}

}  // namespace
}  // namespace lockstep::plan
