// Backends that are wrong on purpose, each of which the harness must catch.

#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "conformance/runner/backends.h"
#include "conformance/runner/cell_check.h"
#include "conformance/runner/check.h"
#include "conformance/runner/scratch_folder.h"
#include "conformance/runner/suite.h"
#include "conformance/runner/wire.h"
#include "executors/cpu/cpu_backend.h"
#include "executors/routes.h"
#include "program/errors.h"
#include "program/files.h"
#include "program/json_format.h"

namespace lockstep::runner {
namespace {

using reports::Verdict;
using ::testing::HasSubstr;

constexpr char kDouble[] = R"({"lockstep": 1, "opset": 21, "inputs": {"x": "f32[3]"},
  "nodes": [{"op": "Add", "in": ["x", "x"], "out": ["y"]}], "outputs": ["y"],
  "runs": [{"inputs": {"x": {"type": "f32[3]", "data": [1, 2, 3]}}},
           {"inputs": {"x": {"output": "y"}}, "expect": {"y": {"type": "f32[3]", "data": [4, 8, 12]}}}]})";

constexpr char kHalve[] = R"({"lockstep": 1, "opset": 21, "inputs": {"x": "f32[]"},
  "constants": {"half": {"type": "f32[]", "data": 0.5}},
  "nodes": [{"op": "DoWhile", "in": ["x"], "out": ["y"], "attrs": {"body": {"inputs": ["v"],
    "nodes": [{"op": "Mul", "in": ["v", "half"], "out": ["w"]},
              {"op": "Greater", "in": ["w", "half"], "out": ["again"]}],
    "outputs": ["again", "w"]}}}], "outputs": ["y"],
  "runs": [{"inputs": {"x": {"type": "f32[]", "data": 12}}}]})";

// A right backend, and what a wrong one does in place of running it.
struct Honest {
  std::shared_ptr<Backend> backend;
  Program program;
  Flags flags;
  Bindings kept;
  std::unique_ptr<Executable> executable;

  void run(Context& context) {
    if (!executable) executable = backend->compile(program, flags);
    executable->run(context);
  }
  void run_with(const char* flag, Context& context) const {
    backend->compile(program, Flags(flags).set(flag))->run(context);
  }
};
using Misdeed = std::function<void(Honest&, Context&)>;

class WrongExecutable final : public Executable {
 public:
  WrongExecutable(Honest honest, Misdeed misdeed)
      : honest_(std::move(honest)), misdeed_(std::move(misdeed)) {}
  void run(Context& context) const override { misdeed_(honest_, context); }

 private:
  mutable Honest honest_;
  Misdeed misdeed_;
};

class WrongBackend final : public Backend {
 public:
  WrongBackend(std::unique_ptr<Backend> right, Misdeed misdeed)
      : right_(std::move(right)), misdeed_(std::move(misdeed)) {}
  std::string name() const override { return "wrong"; }
  std::unique_ptr<Executable> compile(const Program& program, const Flags& flags) const override {
    return std::make_unique<WrongExecutable>(Honest{right_, program, flags}, misdeed_);
  }

 private:
  std::shared_ptr<Backend> right_;
  Misdeed misdeed_;
};

std::string add_wrong_backend(bool on_device, const Misdeed& misdeed) {
  std::string name = "wrong" + std::to_string(backend_kinds().size());
  add_backend_kind({name, "", on_device, true, [=](const BackendSetup& setup) {
                      return std::make_unique<WrongBackend>(
                          on_device ? make_cuda_backend(setup.cuda) : make_cpu_backend(), misdeed);
                    }});
  return name;
}

reports::Result check_wrong(const char* json, reports::Cell cell, const Misdeed& misdeed,
                            const CellOptions& options = {}, double timeout = 120) {
  cell.backend = add_wrong_backend(!cell.device.empty(), misdeed);
  Runner runner({.timeout_seconds = timeout});
  PreparedCase prepared(parse_case(json));
  return check_cell(runner, prepared, cell, options).result;
}

void expect_verdict(const reports::Result& result, Verdict verdict, const std::string& words) {
  EXPECT_EQ(name_of(result.verdict), name_of(verdict)) << result.message;
  EXPECT_THAT(result.message, HasSubstr(words));
}

void behave(Honest& honest, Context& context) { honest.run(context); }

// Runs rightly, and then does something more.
Misdeed afterwards(const std::function<void(Context&)>& extra) {
  return [=](Honest& honest, Context& context) {
    honest.run(context);
    extra(context);
  };
}

// Runs rightly, but for what it does about an error.
Misdeed on_error(const Misdeed& handle) {
  return [=](Honest& honest, Context& context) {
    try {
      honest.run(context);
    } catch (const BackendError&) {
      handle(honest, context);
    }
  };
}

TEST(Cell, CatchesEachWayToGoWrongOnTheHost) {
  const std::tuple<Misdeed, Verdict, const char*> misdeeds[] = {
      {behave, Verdict::Pass, ""},
      {afterwards([](Context& c) { c.outputs["y"].set_double(1, 5); }), Verdict::Fail, "run 1"},
      {afterwards([](Context& c) { c.outputs.clear(); }), Verdict::Fail, "y"},
      {afterwards([](Context& c) { c.outputs["y"] = Tensor(); }), Verdict::Fail, "y"},
      {afterwards([](Context& c) { c.inputs["x"].set_double(0, 9); }), Verdict::Fail,
       "changed input 'x' of run 1"},
      {[](Honest& honest, Context& c) {
         if (honest.kept.empty()) honest.run(c);
         honest.kept.merge(c.outputs);
         c.outputs = honest.kept;
       },
       Verdict::Fail, "run 2"},
      {[](Honest& honest, Context& c) {
         honest.run(c);
         Tensor& reused = honest.kept.try_emplace("y", c.outputs["y"]).first->second;
         std::memmove(reused.bytes(), c.outputs["y"].bytes(), reused.byte_size());
       },
       Verdict::Fail, "output 'y' of run 1 changed"},
      {afterwards([](Context&) { throw BackendError("no"); }), Verdict::Error, "no"},
      {afterwards([](Context&) { throw InputError("bad"); }), Verdict::Error, "bad"},
      {afterwards([](Context&) { throw Unsupported("not Add"); }), Verdict::Unsupported, "not Add"},
      {afterwards([](Context&) { throw RunawayLoop(5); }), Verdict::Timeout, "5"},
      {afterwards([](Context&) { std::abort(); }), Verdict::Crash, "SIGABRT"},
      {afterwards([](Context&) { _exit(0); }), Verdict::Crash, "exited with status 0"},
      {afterwards([](Context&) { Channel(3).send("rubbish"); }), Verdict::Crash, "garbled"},
  };
  for (const auto& [misdeed, verdict, words] : misdeeds)
    expect_verdict(check_wrong(kDouble, {}, misdeed), verdict, words);
  expect_verdict(check_wrong(
                     kDouble, {}, [](Honest&, Context&) { pause(); }, {}, 0.05),
                 Verdict::Timeout, "--timeout");
}

TEST(Cell, ARefusalIsInconclusiveWhereRoundingDecidesAShape) {
  constexpr char kCount[] = R"({"lockstep": 1, "opset": 21, "inputs": {"x": "f32[3]"},
    "constants": {"ten": {"type": "f32[]", "data": 10}, "seven": {"type": "f32[]", "data": 7},
                  "pair": {"type": "i64[2]", "data": 1}},
    "nodes": [{"op": "Mul", "in": ["x", "ten"], "out": ["p"]},
              {"op": "GreaterOrEqual", "in": ["p", "seven"], "out": ["g"]},
              {"op": "NonZero", "in": ["g"], "out": ["n"]},
              {"op": "Add", "in": ["n", "pair"], "out": ["y"]}], "outputs": ["y"],
    "runs": [{"inputs": {"x": {"type": "f32[3]", "data": [0.7, 1, 1]}}}]})";
  expect_verdict(check_wrong(kCount, {}, behave), Verdict::Inconclusive, "do not broadcast");
  const Misdeed broken = [](Honest&, Context&) { throw BackendError("no"); };
  expect_verdict(check_wrong(kCount, {}, broken), Verdict::Error, "no");
}

TEST(Cell, AFailureThatDoesNotRepeatIsFlakyAndStillAFailure) {
  const ScratchFolder folder;
  const Misdeed once = afterwards([&](Context& context) {
    if (std::filesystem::create_directory(folder.path() + "/seen"))
      context.outputs["y"].set_double(0, 7);
  });
  const reports::Result flaky = check_wrong(kDouble, {}, once, {.confirm_failures = true});
  expect_verdict(flaky, Verdict::Fail, "flaky");
  EXPECT_TRUE(flaky.flaky);
  const Misdeed always =
      afterwards([](Context& context) { context.outputs["y"].set_double(0, 7); });
  EXPECT_FALSE(check_wrong(kDouble, {}, always, {.confirm_failures = true}).flaky);
}

TEST(LoopPolicy, ASilentHostLoopFailsWhereConditionalNodesAreDue) {
  const Misdeed admitted = [](Honest& honest, Context& c) {
    honest.run_with("device_loops=false", c);
  };
  const Misdeed disguised = [&](Honest& honest, Context& c) {
    admitted(honest, c);
    c.routes = {route::kConditionalNode};
  };
  for (const Misdeed& misdeed : {admitted, disguised}) {
    expect_verdict(check_wrong(kHalve, {.device = "virtual:sm_90"}, misdeed), Verdict::Fail,
                   "silently");
    expect_verdict(check_wrong(kHalve, {.device = "virtual:sm_80"}, misdeed), Verdict::Pass, "");
  }
  const Misdeed eager = [](Honest& honest, Context& c) {
    honest.run_with("device_loops_min_sm=75", c);
  };
  expect_verdict(check_wrong(kHalve, {.device = "virtual:sm_80"}, eager), Verdict::Fail, "forbids");
}

TEST(LoopPolicy, FallingBackUnderAFaultFailsAndSoDoesANeedlessError) {
  const Misdeed fall_back =
      on_error([](Honest& honest, Context& c) { honest.run_with("device_loops=false", c); });
  for (const char* fault : {"conditional-kernel-missing", "driver-too-old"}) {
    const reports::Cell sm90{.device = "virtual:sm_90", .fault = fault};
    expect_verdict(check_wrong(kHalve, sm90, behave), Verdict::Pass, "device_loops=false");
    expect_verdict(check_wrong(kHalve, sm90, fall_back), Verdict::Fail, "silently");
    const Misdeed needless = [](Honest& honest, Context& c) {
      honest.run(c);
      const Case loop = parse_case(kHalve);
      Context probe(loop.runs[0].inputs);
      if (std::getenv("PROBED") == nullptr && setenv("PROBED", "1", 1) == 0) {
        honest.backend->compile(loop.program, honest.flags)->run(probe);
      }
    };
    expect_verdict(check_wrong(kDouble, sm90, needless), Verdict::Fail, "should not stop");
  }
}

TEST(Faults, ASweepStrikesEveryCallAndCatchesEachWrongReaction) {
  const reports::Cell cell{.device = "virtual:sm_90", .fault = "out-of-memory"};
  const reports::Result right = check_wrong(kDouble, cell, behave);
  expect_verdict(right, Verdict::Pass, "");
  EXPECT_TRUE(right.fault.fired);
  EXPECT_GT(right.fault.struck_calls, 0);
  EXPECT_EQ(right.fault.struck_calls, right.fault.eligible_calls);

  const std::pair<Misdeed, const char*> misdeeds[] = {
      {on_error([](Honest&, Context&) { throw BackendError("oops"); }), "does not say 'memory'"},
      {on_error([](Honest&, Context& c) { c.outputs["y"] = Tensor::zeros(DType::F32, {3}); }),
       "run 1"},
      {[](Honest& honest, Context& c) {
         if (!honest.kept.empty()) throw BackendError("still broken");
         on_error([](Honest& broken, Context& failed) {
           broken.kept = failed.inputs;
           throw;
         })(honest, c);
       },
       "in the next run, without the fault: still broken"},
      {on_error([](Honest& honest, Context& c) {
         static std::vector<std::unique_ptr<Executable>> hoard;
         hoard.push_back(honest.backend->compile(honest.program, honest.flags));
         hoard.back()->run(c);
       }),
       "leaked"},
  };
  for (const auto& [misdeed, words] : misdeeds) {
    const reports::Result result = check_wrong(kDouble, cell, misdeed);
    EXPECT_TRUE(is_failure(result.verdict)) << words;
    EXPECT_THAT(result.message, HasSubstr(words));
    EXPECT_TRUE(result.fault.failing_call);
  }
}

TEST(Faults, OneThatNeverStrikesHasNotFired) {
  const reports::Cell cell{
      .device = "virtual:sm_90", .flags = {{"graph", "false"}}, .fault = "instantiate-failure"};
  const reports::Result result = check_wrong(kDouble, cell, behave);
  expect_verdict(result, Verdict::Pass, "");
  EXPECT_FALSE(result.fault.fired);
}

TEST(Cell, ClaimingTf32BuysNothingWithoutTheFlag) {
  const Misdeed claim = afterwards([](Context& context) { context.routes.insert("tf32"); });
  EXPECT_FALSE(check_wrong(kDouble, {.device = "virtual:sm_80"}, claim).judged_as_tf32);
  EXPECT_TRUE(check_wrong(kDouble, {.device = "virtual:sm_80", .flags = {{"tf32", "true"}}}, claim)
                  .judged_as_tf32);
  EXPECT_FALSE(
      check_wrong(kDouble, {.device = "virtual:sm_80", .flags = {{"tf32", "true"}}}, behave)
          .judged_as_tf32);
}

TEST(Check, ACrashCostsOneCellWhateverTheJobs) {
  const ScratchFolder folder;
  for (const char* name : {"a", "c", "d"})
    write_file_atomically(folder.path() + "/" + name + ".json", kDouble);
  write_file_atomically(folder.path() + "/b.json", kHalve);
  const std::string wrong = add_wrong_backend(false, [](Honest& honest, Context& context) {
    if (honest.program.graph.nodes[0].op == "Loop" && honest.flags.enabled("async")) {
      if (honest.flags.enabled("graph")) std::abort();
      _exit(3);
    }
    honest.run(context);
  });
  CheckOptions options{.cases = gather_cases({folder.path()}), .level = matrix::Level::Defaults};
  options.selection = {.backends = {wrong, "cpu"},
                       .flags = {"graph=true", "graph=false", "async=true", "async=false"}};
  for (options.jobs = 1; options.jobs <= 9; options.jobs *= 3) {
    const reports::Report report = check(options);
    std::vector<std::string> failed;
    for (const reports::Result& result : report.results) {
      if (result.verdict != Verdict::Pass) failed.push_back(result.id());
    }
    EXPECT_EQ(report.results.size(), 32);
    EXPECT_THAT(failed, ::testing::ElementsAre("b " + wrong, "b " + wrong + " graph=false"));
  }
}

TEST(Wire, AWorkloadArrivesWholeButWithoutItsAnswers) {
  for (const char* json : {kDouble, kHalve}) {
    Case sent = parse_case(json);
    const auto received = decode<Workload>(encode(*workload_of(sent)));
    for (lockstep::Run& run : sent.runs) run.expect.clear();
    EXPECT_EQ(print_case({.program = received.program, .runs = received.runs}), print_case(sent));
  }
}

}  // namespace
}  // namespace lockstep::runner
