#include <cmath>

#include "conformance/executor_tests/cuda/rig.h"

namespace lockstep::cuda {
namespace {

using faults::Counters;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::ThrowsMessage;

// halve_until_small makes this many trips on these inputs.
Bindings inputs_for_trips(int trips) {
  const double values[] = {std::ldexp(1.0, trips - 1), 0.25};
  return {{"x", Tensor::from_doubles(DType::F32, {2}, values)}};
}

class Loops : public testing::Test {
 protected:
  Context run_trips(const Executable& executable, int trips) const {
    Context context = run_checked(executable, halve_, inputs_for_trips(trips));
    EXPECT_EQ(context.output("trips").as_int64(0), trips);
    return context;
  }

  const Case halve_ = suite_case("examples/halve_until_small");
};

TEST_F(Loops, OnTheDeviceWaitAsOftenForFourTripsAsForAHundred) {
  for (const int sm : {90, 100, 120}) {
    Rig rig(sm);
    const auto executable = rig.compile(halve_);
    const Context first = run_trips(*executable, 1);
    EXPECT_THAT(first.routes, AllOf(Contains("conditional-node"), Not(Contains("host-loop"))));
    EXPECT_THAT(first.notices, IsEmpty());
    for (const int trips : {4, 100}) {
      EXPECT_EQ(rig.rise(&Counters::host_synchronizations, [&] { run_trips(*executable, trips); }),
                1);
    }
    EXPECT_THAT(rig.session.observe().routes, Contains("conditional-node"));
    EXPECT_EQ(rig.counters().instantiations, 1);
  }
}

TEST_F(Loops, BelowTheLineReplayTheBodyAndSaySoOnce) {
  for (const int sm : {75, 89}) {
    Rig rig(sm);
    const auto executable = rig.compile(halve_);
    const Context first = run_trips(*executable, 4);
    EXPECT_THAT(first.routes, AllOf(Contains("host-loop"), Contains("cuda-graph")));
    EXPECT_THAT(first.notices, ElementsAre(HasSubstr("below device_loops_min_sm=90")));
    const Counters before = rig.counters();
    EXPECT_THAT(run_trips(*executable, 100).notices, IsEmpty());
    EXPECT_GE(rig.counters().graph_launches - before.graph_launches, 100);
    EXPECT_EQ(rig.counters().instantiations, before.instantiations);
    EXPECT_THAT(rig.session.observe().routes, ElementsAre("cuda-graph"));
  }
}

TEST_F(Loops, FlagsMoveTheLine) {
  const std::tuple<int, const char*, const char*> settings[] = {
      {80, "device_loops_min_sm=80", "conditional-node"},
      {90, "device_loops_min_sm=100", "host-loop"},
      {90, "device_loops=false", "host-loop"},
      {90, "graph=false", "host-loop"},
      {90, "resident_loops=true", "resident-loop"},
      {80, "resident_loops=true", "host-loop"}};
  for (const auto& [sm, flag, route] : settings) {
    Rig rig(sm);
    EXPECT_THAT(run_trips(*rig.compile(halve_, {flag}), 4).routes, Contains(route)) << flag;
    EXPECT_EQ(rig.session.observe().routes.contains("conditional-node"),
              std::string_view(route) == "conditional-node");
  }
}

TEST_F(Loops, WithoutTheirKernelOrDriverAreAnErrorOnlyWhereThePolicyWantsThem) {
  const Case straight = suite_case("examples/classifier_head");
  for (const auto& [fault, cause] : {std::pair{"conditional-kernel-missing", "conditional kernel"},
                                     {"driver-too-old", "driver is too old"}}) {
    {
      Rig rig(90, {fault});
      for (const char* flag : {"resident_loops=false", "resident_loops=true"}) {
        EXPECT_THAT(
            [&] { run_trips(*rig.compile(halve_, {flag}), 4); },
            ThrowsMessage<BackendError>(AllOf(HasSubstr(cause), HasSubstr("device_loops=false"))));
      }
      run_trips(*rig.compile(halve_, {"device_loops=false"}), 4);
      run_checked(*rig.compile(straight), straight);
    }
    Rig rig(80, {fault});
    run_trips(*rig.compile(halve_), 4);
  }
}

TEST_F(Loops, StopAtTheTripLimitOnEveryRouteAndThenRunAgain) {
  for (const char* flag :
       {"graph=true", "device_loops=false", "graph=false", "resident_loops=true"}) {
    Rig rig(90);
    const auto executable = rig.compile(halve_, {flag});
    Context endless({{"x", parse_tensor(R"({"type": "f32[2]", "data": "inf"})")}});
    endless.trip_limit = 50;
    EXPECT_THROW(executable->run(endless), RunawayLoop) << flag;
    Context over(inputs_for_trips(11));
    over.trip_limit = 10;
    EXPECT_THROW(executable->run(over), RunawayLoop) << flag;
    Context within(inputs_for_trips(10));
    within.trip_limit = 10;
    EXPECT_NO_THROW(executable->run(within)) << flag;
    run_trips(*executable, 3);
  }
}

TEST_F(Loops, ThatAreResidentLaunchNothingForATrip) {
  Rig rig(90);
  const auto executable = rig.compile(halve_, {"resident_loops=true"});
  EXPECT_EQ(rig.rise(&Counters::kernels_run, [&] { run_trips(*executable, 4); }),
            rig.rise(&Counters::kernels_run, [&] { run_trips(*executable, 100); }));
}

TEST(LargeLoops, AreNotResidentButShareLaunches) {
  const Case test_case = make_case(R"(
      "inputs": {"w": "f32[200,200]", "x": "f32[200]"}, "outputs": ["y"],
      "constants": {"trips": {"type": "i64[]", "data": 5}, "axis": {"type": "i64[]", "data": 0}},
      "nodes": [{"op": "Loop", "in": ["trips", "", "x"], "out": ["y"], "attrs": {"body": {
        "inputs": ["trip", "go", "state"], "outputs": ["go", "next"],
        "nodes": [{"op": "MatMul", "in": ["w", "state"], "out": ["mixed"]},
                  {"op": "CumSum", "in": ["mixed", "axis"], "out": ["summed"]},
                  {"op": "LpNormalization", "in": ["summed"], "out": ["next"]}]}}}])");
  Rig rig(90);
  const auto kernels_with = [&](std::string_view flag) {
    return rig.rise(&Counters::kernels_run, [&] {
      EXPECT_THAT(run_checked(*rig.compile(test_case, {flag}), test_case).routes,
                  AllOf(Contains("conditional-node"), Not(Contains("resident-loop"))));
    });
  };
  // Two copies and the first condition, and then one launch for each trip.
  EXPECT_EQ(kernels_with("resident_loops=true"), 3 + 5);
  EXPECT_EQ(kernels_with("resident_loops=false"), 3 + 5);
  EXPECT_GE(kernels_with("fuse=false"), 3 + 5 * 4);
}

TEST_F(Loops, ReadTheirFlagsOnlyWhenThereIsOne) {
  Rig rig(90);
  for (const Case& test_case : {suite_case("examples/classifier_head"), halve_}) {
    Flags flags;
    flags.track_reads();
    run_checked(*rig.compile_with(test_case, flags), test_case);
    const std::vector<std::string> read = flags.flags_read();
    EXPECT_EQ(std::ranges::count(read, "device_loops"), test_case.name == halve_.name);
    EXPECT_THAT(read, AllOf(Not(Contains("tf32")), Not(Contains("cublas"))));
  }
}

// Zero trips, re-armed inner loops, siblings, branches and conditions from outside.
class ControlFlowCases : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Loops, ControlFlowCases,
                         testing::Values("while_loop", "do_while_once", "inner_while_rearmed",
                                         "three_deep", "loops_side_by_side", "swap_carried",
                                         "if_in_loop", "loop_in_if", "index_by_trip"),
                         [](const auto& info) { return info.param; });

TEST_P(ControlFlowCases, GiveTheSameAnswersOnEveryRoute) {
  const Case test_case = suite_case(fmt::format("control/{}", GetParam()));
  for (const char* flag :
       {"graph=true", "async=false", "device_loops=false", "graph=false", "resident_loops=true"}) {
    SCOPED_TRACE(flag);
    Rig rig(90);
    const auto executable = rig.compile(test_case, {flag});
    for (const lockstep::Run& run : test_case.runs) run_checked(*executable, test_case, run.inputs);
  }
}

TEST(Branches, InstantiateBothSidesBeforeEitherIsTaken) {
  const Case test_case = make_case(R"("inputs": {"c": "bool[]", "x": "f32[3]"}, "outputs": ["y"],
      "nodes": [{"op": "If", "in": ["c"], "out": ["y"], "attrs": {
        "then_branch": {"nodes": [{"op": "Neg", "in": ["x"], "out": ["a"]}], "outputs": ["a"]},
        "else_branch": {"nodes": [{"op": "Abs", "in": ["x"], "out": ["b"]}], "outputs": ["b"]}}}])");
  for (const int sm : {80, 90}) {
    Rig rig(sm);
    const auto executable = rig.compile(test_case);
    const auto run = [&](double condition) {
      Bindings inputs = test_case.runs[0].inputs;
      inputs["c"] = Tensor::from_doubles(DType::Bool, {}, {&condition, 1});
      run_checked(*executable, test_case, inputs);
    };
    run(1);
    EXPECT_EQ(rig.rise(&Counters::instantiations, [&] { run(0); }), 0);
  }
}

}  // namespace
}  // namespace lockstep::cuda
