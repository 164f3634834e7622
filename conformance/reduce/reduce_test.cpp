#include "conformance/reduce/reduce.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "conformance/reduce/test_support.h"
#include "program/errors.h"
#include "program/json_format.h"
#include "program/size_limits.h"

namespace lockstep::reduce {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// A hundred nodes from v0 to v100, with the given operators in the middle.
std::string chain(const std::vector<std::string>& planted) {
  std::string nodes;
  for (std::size_t i = 0; i < 100; ++i) {
    const bool is_planted = i >= 61 && i - 61 < planted.size();
    nodes += fmt::format(R"({}{{"op": "{}", "in": ["v{}"{}], "out": ["v{}"]}})", i == 0 ? "" : ",",
                         is_planted   ? planted[i - 61]
                         : i % 2 == 0 ? "Add"
                                      : "Sub",
                         i, is_planted ? "" : R"(, "c")", i + 1);
  }
  return nodes;
}

Case program(const std::string& input, const std::string& nodes, const std::string& output,
             const std::string& rest = "") {
  return parse_case(fmt::format(
      R"({{"lockstep": 1, "opset": 21, "inputs": {{"{}": "f32[n,6]"}}, "nodes": [{}], "outputs": ["{}"],
      "constants": {{"c": {{"type": "f32[6]", "uniform": [0, 1]}}, "trips": {{"type": "i64[]", "data": 3}},
                     "yes": {{"type": "bool[]", "data": true}}}}{}}})",
      input, nodes, output, rest));
}

std::string loop_around(const std::string& nodes, const std::string& result) {
  return fmt::format(R"({{"op": "Loop", "in": ["trips", "", "x"], "out": ["y"], "attrs": {{"body":
      {{"inputs": ["i", "go", "v0"], "nodes": [{}], "outputs": ["go", "{}"]}}}}}})",
                     nodes, result);
}

class Reduce : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { BuggyBackend::install(); }

  Reduction reduced(const Case& test, reports::FlagValues flags = {}, const Options& options = {}) {
    runner::PreparedCase prepared(test);
    const reports::Result failure =
        check_cell(runner_, prepared, {.backend = "buggy", .flags = std::move(flags)}).result;
    EXPECT_EQ(failure.verdict, reports::Verdict::Fail);
    Reduction reduction = reduce(runner_, test, failure, options);
    reduction.reduced = parse_case(print_case(reduction.reduced));
    return reduction;
  }

  static std::vector<std::string> operators(const Reduction& reduction) {
    std::vector<std::string> names;
    for_each_node(reduction.reduced.program.graph,
                  [&](const Node& node) { names.push_back(node.op); });
    return names;
  }

  runner::Runner runner_;
};

TEST_F(Reduce, LeavesOneNodeOneRunAndOneSimpleElement) {
  const Reduction reduction = reduced(program("v0", chain({"Sin"}), "v100"), {{"idle", "true"}});
  EXPECT_THAT(operators(reduction), ElementsAre("Sin"));
  ASSERT_EQ(reduction.reduced.runs.size(), 1U);
  EXPECT_THAT(reduction.reduced.runs[0].inputs.begin()->second.to_doubles(), ElementsAre(1));
  EXPECT_THAT(reduction.result.cell.flags, IsEmpty());
  EXPECT_LT(reduction.trials, 40);
}

TEST_F(Reduce, KeepsAFusionHiddenAndNamesItsFlag) {
  const Reduction reduction = reduced(program("v0", chain({"Tanh", "Neg"}), "v100"));
  EXPECT_THAT(operators(reduction), ElementsAre("Tanh", "Neg"));
  EXPECT_EQ(describe_conditions(runner_, reduction), "fails only with fuse=true");
}

TEST_F(Reduce, ReachesIntoABranchInsideALoop) {
  const std::string branch =
      fmt::format(R"({{"op": "If", "in": ["yes"], "out": ["chosen"], "attrs": {{
      "then_branch": {{"nodes": [{}], "outputs": ["v100"]}},
      "else_branch": {{"nodes": [{{"op": "Abs", "in": ["v0"], "out": ["v1"]}}], "outputs": ["v1"]}}}}}})",
                  chain({"Sin"}));
  EXPECT_THAT(operators(reduced(program("x", loop_around(branch, "chosen"), "y"))),
              ElementsAre("Sin"));
}

// Tanh(0) has no sign to lose, so the first trip is right and the loop has to stay.
TEST_F(Reduce, ShrinksABodyThatFailsOnlyOnLaterTrips) {
  const std::string body =
      chain({}) + R"(, {"op": "Cast", "in": ["i"], "out": ["f"], "attrs": {"to": "f32"}},
      {"op": "Tanh", "in": ["f"], "out": ["t"]}, {"op": "Neg", "in": ["t"], "out": ["m"]},
      {"op": "Add", "in": ["v100", "m"], "out": ["next"]})";
  const Reduction reduction = reduced(program("x", loop_around(body, "next"), "y"));
  EXPECT_LE(operators(reduction).size(), 4U);
}

TEST_F(Reduce, GetsThroughAFlakyFailure) {
  EXPECT_THAT(operators(reduced(program("v0", chain({"Sin"}), "v100"), {{"flaky", "true"}},
                                {.attempts = 2})),
              ElementsAre("Sin"));
}

TEST_F(Reduce, LeavesTheProgramAloneWhenOnlyItsExpectationIsWrong) {
  const Reduction reduction = reduced(program("v0", chain({}), "v100", R"(, "runs": [{},
      {"inputs": {"v0": {"output": "v100"}}, "expect": {"v100": {"type": "f32[3,6]", "data": 99}}}])"));
  EXPECT_EQ(operators(reduction).size(), 100U);
  EXPECT_EQ(reduction.reduced.runs.size(), 1U);
}

TEST(ElementLimit, RefusesALargeTensorOnlyWhileItLives) {
  {
    const ElementLimit limit(6);
    EXPECT_EQ(Tensor::zeros(DType::F32, {2, 3}).size(), 6);
    EXPECT_THROW(Tensor::zeros(DType::F32, {7}), InputError);
  }
  EXPECT_EQ(Tensor::zeros(DType::F32, {7}).size(), 7);
}

TEST(FailureGist, IgnoresPlacesNamesAndNumbers) {
  const auto gist = [](const char* message) {
    return failure_gist({.verdict = reports::Verdict::Error, .message = message});
  };
  EXPECT_EQ(gist("node 'a' can't take {2,3} at 7"), gist("node 'other' can't take {1} at 12"));
  EXPECT_NE(gist("node 'a' can't take {2,3}"), gist("node 'a' can't find {2,3}"));
}

}  // namespace
}  // namespace lockstep::reduce
