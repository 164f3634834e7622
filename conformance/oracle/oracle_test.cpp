#include "conformance/oracle/oracle.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <bit>
#include <cmath>

#include "conformance/oracle/test_support.h"
#include "reference/snippet.h"

namespace lockstep::oracle {
namespace {

using snippet::graph;
using snippet::tensor;
using ::testing::AllOf;
using ::testing::HasSubstr;

std::string repeated(int trips, const std::string& statements) {
  return fmt::format("n = i64[] {}; y = Loop(n, , x)", trips) +
         graph("body", "i, c, v", statements, "c, w");
}

Outcome outcome_for(Expectation& expectation, const Tensor& y, Precision precision = {}) {
  return expectation.judge({{"y", y}}, precision).outcome;
}

Tensor f32_scalar(double value) { return Tensor::from_doubles(DType::F32, {}, {&value, 1}); }

TEST(Oracle, TypesShapesAndIntegersMatchExactly) {
  expect_verdicts({
      {"a = i64[2] [9007199254740993, 0]; y = Abs(a)",
       {"i64[2] [9007199254740993, 0]"},
       {"i64[2] [9007199254740992, 0]", "u64[2] [9007199254740993, 0]",
        "i64[1,2] [9007199254740993, 0]"}},
      {"a = f32[0,2] []; y = Exp(a)", {"f32[0,2] []"}, {"f32[0] []"}},
  });
}

TEST(Oracle, ExactResultsTakeNoNoise) {
  expect_verdicts({
      {"a = f32[] 8; b = f32[] 0.5; y = Mul(a, b)", {"f32[] 4"}, {"f32[] 4.0000005"}},
      {"a = f64[] 8; b = f64[] 0.5; y = Add(a, b)", {"f64[] 8.5"}, {"f64[] 8.500000000000002"}},
      {"a = f32[] 2; b = f32[] 0.5; k = f32[] 1; p = Mul(a, b); y = GreaterOrEqual(p, k)",
       {"bool[] true"},
       {"bool[] false"}},
      {"a = f32[] 6; b = f32[] 3; q = Div(a, b); y = Floor(q)", {"f32[] 2"}, {"f32[] 1"}},
      {"a = f32[3] [1, 2, 4]; y = MatMul(a, a)", {"f32[] 21"}, {"f32[] 21.000002"}},
      {"a = f32[1000] 0.25; y = ReduceSum(a)", {"f32[1] 250"}, {"f32[1] 250.00002"}},
      {"a = f32[] 0.1; y = Identity(a)", {"f32[] 0.1"}, {"f32[] 0.10000001"}},
  });
}

TEST(Oracle, RoundedResultsGetAFewUlps) {
  expect_verdicts({
      {"a = f32[] 1; y = Exp(a)", {"f32[] 2.7182817", "f32[] 2.718283"}, {"f32[] 2.71832"}},
      {"a = f16[] 1; y = Exp(a)", {"f16[] 2.719", "f16[] 2.717"}, {"f16[] 2.74"}},
      {"a = f64[] 1; y = Exp(a)", {"f64[] 2.718281828459046"}, {"f64[] 2.7182817459106445"}},
      {"a = f32[2] [0, -30]; y = Sigmoid(a)", {"f32[2] [0.5, 0]"}, {"f32[2] [0.5, 1e-4]"}},
      {"a = f32[] 1.1754944e-38; y = Tanh(a)", {"f32[] 1.1754983e-38"}, {"f32[] 1.18e-38"}},
      {"a = f64[] 9.422877318538006; y = Sin(a)",
       {"f64[] 0.0019006410870469044"},
       {"f64[] 0.00190064108704"}},
      {"a = f32[] 3e38; b = f32[] 0.7; y = Mul(a, b)", {"f32[] 2.1e38"}, {"f32[] 2.1001e38"}},
  });
}

TEST(Oracle, AJumpWithinReachHasTwoOutcomes) {
  expect_verdicts({
      {"a = f32[2] [0.7, 0.75]; b = f32[] 10; p = Mul(a, b); y = Cast(p) \"to\": 6",
       {"i32[2] [6, 7]", "i32[2] [7, 7]"},
       {"i32[2] [8, 7]", "i32[2] [5, 7]", "i32[2] [7, 8]"}},
      {"a = f32[2] [0.7, 0.75]; b = f32[] 10; p = Mul(a, b); y = Floor(p)",
       {"f32[2] [6, 7]", "f32[2] [7, 7]"},
       {"f32[2] [6.5, 7]", "f32[2] [8, 7]"}},
      {"a = f32[2] [1, 1]; b = f32[2] [1.000001, 1.1]; e = Exp(a); f = Exp(b); y = Equal(e, f)",
       {"bool[2] [false, false]", "bool[2] [true, false]"},
       {"bool[2] [false, true]"}},
      {"a = f32[3] [1, 0, 1.0000001]; e = Exp(a); y = ArgMax(e)",
       {},
       {"i64[1] 1"},
       {"i64[1] 0", "i64[1] 2"}},
      {"a = f32[] 0.1; b = f32[] 0.2; c = f32[] 0.3; s = Add(a, b); y = Equal(s, c)",
       {},
       {},
       {"bool[] true"}},
  });
}

TEST(Oracle, WhatIsOnlyAbsolutelyAccurateMayVanish) {
  expect_verdicts({{"a = f32[2] [-9, -1]; g = Gelu(a); y = Sign(g)",
                    {"f32[2] [-1, -1]", "f32[2] [0, -1]"},
                    {"f32[2] [-1, 0]"}}});
}

TEST(Oracle, ALoopsExitIsAJump) {
  expect_verdicts({
      {"x = f32[] 0; k = i32[] 0; one = i32[] 1; dt = f32[] 0.1; end = f32[] 1;"
       "t, y = DoWhile(x, k)" +
           graph("body", "v, j", "w = Add(v, dt); m = Add(j, one); g = Less(w, end)", "g, w, m"),
       {},
       {"i32[] 9", "i32[] 12"},
       {"i32[] 10", "i32[] 11"}},
  });
}

TEST(Oracle, ALoopWithNoTripNeedNotKnowItsSlicesShape) {
  expect_verdicts({{"n = i64[] 0; x = f32[2] 1; last, y = Loop(n, , x)" +
                        graph("body", "i, c, v", "w = Neg(v)", "c, w, v"),
                    {"f32[0,2] []", "f32[0] []", "f32[0,0] []"},
                    {"f32[0,3] []", "f32[1,2] 1", "f64[0] []"}}});
}

TEST(Oracle, WhatReadsSuchASliceMayHaveAnotherShape) {
  expect_verdicts({{"n = i64[] 0; x = f32[2] 1; last, s = Loop(n, , x)" +
                        graph("body", "i, c, v", "w = Neg(v)", "c, w, v") + "; y = Abs(s)",
                    {"f32[0,2] []"},
                    {"f64[0,2] []"},
                    {"f32[0] []"}}});
}

TEST(Oracle, OnlyARunThatMayTrapMayBeRefused) {
  const auto may_be_refused = [](int index) {
    const std::string gather = fmt::format("x = f32[2] 1; i = i64[] {}; y = Gather(x, i)", index);
    return Expectation(snippet::program(gather), {}).may_be_refused();
  };
  EXPECT_FALSE(may_be_refused(1));
  EXPECT_TRUE(may_be_refused(2));
  const std::pair<const char*, bool> others[] = {
      {"a = i32[] 1; b = i32[] 0; y = Div(a, b)", true},
      {"a = f32[2] [1, \"nan\"]; y = ReduceMax(a)", false},
      {"a = f32[] 1e20; y = Cast(a) \"to\": 6", false}};
  for (const auto& [statements, may] : others)
    EXPECT_EQ(Expectation(snippet::program(statements), {}).may_be_refused(), may) << statements;
}

TEST(Oracle, AResizeMayRoundItsScale) {
  expect_verdicts(
      {{"x = f32[7] [0, 1, 0, -1, 1, 1, 0]; n = i64[1] 1; y = Resize(x, , , n) \"mode\": "
        "\"linear\"",
        {"f32[1] -1", "f32[1] -0.99999976"},
        {"f32[1] -0.9999"}}});
}

TEST(Oracle, NoiseThatKeepsALoopFromEndingIsNotAnError) {
  expect_verdicts({
      {"x = f32[] 1; y = DoWhile(x)" +
           graph("body", "v", "w = Cos(v); same = Equal(w, v); g = Not(same)", "g, w"),
       {},
       {},
       {"f32[] 0.73908514"}},
  });
}

TEST(Oracle, AShapeThatRoundingDecidesIsInconclusive) {
  const std::string program =
      "a = f32[3] [0.7, 1, 0]; b = f32[] 10; k = f32[] 7; p = Mul(a, b);"
      "g = GreaterOrEqual(p, k); y = NonZero(g)";
  expect_verdicts({{program, {"i64[1,1] 1"}, {"i64[1,3] [0, 1, 2]"}, {"i64[1,2] [0, 1]"}}});
}

TEST(Oracle, TwoTiesOfOneNodeMayFallDifferently) {
  expect_verdicts({
      {"x = f32[2] [0.15, 0.35]; s = f32[] 0.1; q = QuantizeLinear(x, s); w = u8[2] [1, 100];"
       "p = MatMulInteger(q, w); k = i32[2] [1, 0]; y = Mul(p, k)",
       {"i32[2] [301, 0]", "i32[2] [302, 0]", "i32[2] [401, 0]", "i32[2] [402, 0]"},
       {"i32[2] [301, 1]"}},
  });
}

TEST(Oracle, ShrinkMayCutItsBiasToAnInteger) {
  expect_verdicts({{"x = i32[2] [3, 0]; y = Shrink(x) \"bias\": 0.5",
                    {"i32[2] [2, 0]", "i32[2] [3, 0]"},
                    {"i32[2] [1, 0]"}}});
}

TEST(Oracle, TheLogarithmOfASumThatCancelsIsNotJudged) {
  expect_verdicts({
      {"a = f32[3] [-1, -4e9, 4e9]; y = ReduceLogSum(a)",
       {},
       {},
       {"f32[1] \"-inf\"", "f32[1] \"nan\""}},
      {"a = f32[2] [-1.1, 0.3]; y = ReduceLogSum(a)", {"f32[1] \"nan\""}, {"f32[1] \"-inf\""}},
  });
}

TEST(Oracle, RoundingDecidesWhatHappensAtZero) {
  expect_verdicts({
      {"a = f32[2] [0.1, 0]; k = f32[] 3; p = Mul(a, k); b = f32[] 0.3; c = Less(p, b); m = f32[] "
       "-1; y = Where(c, m, k)",
       {"f32[2] [3, -1]", "f32[2] -1"},
       {"f32[2] [0, -1]"}},
      {"x = f32[1,6,1] [2, 2, 1, 0, 0, -1]; n = i64[] 1; w = f32[6] [0.26237005, 0.2830296, 0, 0, "
       "0, 0.55278593];"
       "s = STFT(x, n, w); r = Reciprocal(s); i = i64[1,4] [0, 0, 3, 1]; y = GatherND(r, i)",
       {},
       {},
       {"f32[1] -6.1519545e+17"}},
      {"n = i64[] 1; w = BlackmanWindow(n); y = Log(w)", {}, {}, {"f32[1] -18.021826"}},
      {"x = f32[2] [9, -8]; s = Softmax(x); g = Log(s); y = Sign(g)",
       {"f32[2] [0, -1]", "f32[2] -1"},
       {"f32[2] [-1, 0]", "f32[2] [100, -1]"}},
      {"x = f32[1,1,1] -3e38; k = f32[1] 1; y = InstanceNormalization(x, k, k)",
       {},
       {},
       {"f32[1,1,1] \"nan\""}},
      {"x = f32[2] [1e-30, -1e-30]; y = MeanVarianceNormalization(x) \"axes\": [0]",
       {},
       {},
       {"f32[2] \"nan\""}},
  });
}

TEST(Oracle, AcceptsWhatOnnxRuntimeRightlyGaveAtTheEdges) {
  expect_verdicts({
      {"x = f64[2] [19, 0]; k = f64[] 1; t = Tanh(x); y = Equal(t, k)",
       {"bool[2] [true, false]", "bool[2] false"},
       {"bool[2] true"}},
      {"x = f32[2] [3e38, -3e38]; q, y, z = DynamicQuantizeLinear(x)", {}, {}, {"f32[] \"inf\""}},
      {"x = f32[7] [0, 0, 0, 0, -5, 0, 0]; n = i64[1] 4; y = Resize(x, , , n) \"nearest_mode\": "
       "\"round_prefer_ceil\","
       "\"coordinate_transformation_mode\": \"asymmetric\"",
       {"f32[4] [0, 0, -5, 0]", "f32[4] 0"},
       {"f32[4] [0, -5, 0, 0]"}},
      {"x = f64[2] [0, -100]; s = Sigmoid(x); c = Ceil(s); y = Reciprocal(c)",
       {"f64[2] [1, \"inf\"]"},
       {"f64[2] \"inf\""}},
  });
}

TEST(Oracle, WhatCancelsToZeroMayLeaveATraceAtAPole) {
  expect_verdicts({
      {"a = f32[2,1] [0, 2]; d = DFT(a); m = Abs(d); y = Log(m)",
       {"f32[2,2] [0.6931472, \"-inf\", 0.6931472, \"-inf\"]",
        "f32[2,2] [0.6931472, \"-inf\", 0.6931472, -35.9]"},
       {"f32[2,2] [0.7, \"-inf\", 0.6931472, -35.9]"}},
      {"a = f32[2] [2, -2]; s = ReduceSum(a); y = Log(s)", {"f32[1] \"-inf\""}, {"f32[1] -35.9"}},
  });
}

TEST(Oracle, OnlyAShapeThatRoundingDecidesExcusesARefusal) {
  const auto may_be_refused = [](const std::string& first, const std::string& last) {
    const std::string statements =
        "a = f32[4] [" + first +
        ", 1, 1, 0]; b = f32[] 10; k = f32[] 7;"
        "two = i64[2] 1; p = Mul(a, b); g = GreaterOrEqual(p, k); n = NonZero(g);" +
        last;
    return Expectation(snippet::program(statements), {}).may_be_refused();
  };
  EXPECT_TRUE(may_be_refused("0.7", "s = Add(n, two); y = Neg(s)"));
  EXPECT_FALSE(may_be_refused("0.6", "s = Add(n, two); y = Neg(s)"));
  EXPECT_FALSE(may_be_refused("0.7", "y = Neg(n)"));
}

TEST(Oracle, HalfTypesSkipRoundingsButNotCasts) {
  expect_verdicts({
      {"a = f16[2] [2048, 4]; b = f16[] 1; s = Add(a, b); y = Mul(s, a)",
       {"f16[2] [\"inf\", 20]"},
       {"f16[2] [\"inf\", 21]"}},
      {"a = f32[] 2049; h = Cast(a) \"to\": 10; y = Cast(h) \"to\": 1",
       {"f32[] 2048"},
       {"f32[] 2049"}},
      {"a = f16[] 300; p = Mul(a, a); same = Cast(p) \"to\": 10; y = Div(same, a)",
       {"f16[] 300"},
       {}},
      {"a = f32[] 1.007; y = Cast(a) \"to\": 16", {"bf16[] 1.0078125"}, {"bf16[] 1"}},
      {"a = f16[3000] 1; y = ReduceSum(a)", {"f16[1] 3000"}, {"f16[1] 2048"}},
  });
}

TEST(Oracle, SignsOfZerosCountWhereTheyAreSpecified) {
  expect_verdicts({
      {"a = f32[] -0.0; c = bool[] true; y = Where(c, a, a)", {"f32[] -0.0"}, {"f32[] 0"}},
      {"a = f32[] 0; y = Neg(a)", {"f32[] -0.0"}, {"f32[] 0"}},
      {"a = f32[] -0.0; y = Relu(a)", {"f32[] 0", "f32[] -0.0"}, {"f32[] 1e-45"}},
      {"a = f32[] -0.0; r = Relu(a); y = Reciprocal(r)",
       {"f32[] \"inf\"", "f32[] \"-inf\""},
       {"f32[] 0"}},
  });
}

TEST(Oracle, UndefinedElementsLeaveTheOthersJudged) {
  expect_verdicts({
      {"a = i32[2] 6; b = i32[2] [0, 3]; q = Div(a, b); y = Add(q, a)",
       {"i32[2] [0, 8]", "i32[2] [-77, 8]"},
       {"i32[2] [0, 9]"}},
      {"a = i32[] 6; b = i32[] 0; y = Div(a, b)", {}, {"i64[] 0", "i32[1] 0"}, {"i32[] 0"}},
  });
}

TEST(Oracle, ASetOfAllowedResultsAdmitsNoOther) {
  expect_verdicts({
      {"a = f32[] \"nan\"; b = f32[] 1; y = Max(a, b)", {"f32[] \"nan\"", "f32[] 1"}, {"f32[] 0"}},
      {"a = f32[] \"-inf\"; y = Gelu(a)", {"f32[] \"nan\"", "f32[] 0"}, {"f32[] \"-inf\""}},
      {"a = f32[] \"inf\"; y = Clip(a)", {"f32[] \"inf\"", "f32[] 3.4028235e38"}, {"f32[] 3e38"}},
      {"a = i32[2,2] [2147483647, 1, 1, 1]; k = i64[1] 1; y = ReduceSum(a, k)",
       {"i32[2,1] [-2147483648, 2]", "i32[2,1] [2147483647, 2]"},
       {"i32[2,1] [0, 2]"}},
      {"a = f32[3] [200, 0, 50]; y = LogSoftmax(a)",
       {"f32[3] [0, -200, -150]"},
       {"f32[3] [0, \"-inf\", \"-inf\"]"}},
      {"a = f32[4] [30000, 30001, 30002, 30005]; s = f32[4] 1; y = LayerNormalization(a, s)",
       {"f32[4] [-1.0690434, -0.5345217, 0, 1.6035652]"},
       {"f32[4] [-632.4555, -316.22775, 0, 948.6833]"}},
  });
}

TEST(Oracle, NeverPassesAnIllConditionedResultEvenItsOwn) {
  const std::string logistic_map =
      repeated(200, "u = Sub(one, v); p = Mul(v, u); w = Mul(p, rate)");
  for (const std::string& statements : {
           "x = f32[8] ~ [0.1, 0.9]; one = f32[] 1; rate = f32[] 3.9;" + logistic_map,
           "x = f64[] 0.3; one = f64[] 1; rate = f64[] 3.9;" + logistic_map,
           std::string("a = f32[] 1e8; b = f32[] 0.3; s = Add(a, b); y = Sub(s, a)"),
           std::string("a = f32[] 20.5; e = Exp(a); y = Sin(e)"),
       }) {
    Expectation expectation(snippet::program(statements), {});
    const Bindings own = expectation.outputs();
    EXPECT_EQ(expectation.judge(own).outcome, Outcome::Inconclusive) << statements;
    EXPECT_EQ(expectation.judge_against(own, own, false).outcome, Outcome::Inconclusive);
  }
}

RC_GTEST_PROP(Oracle, NeverPassesOneBitOfChaos, ()) {
  const std::string statements =
      fmt::format("x = f32[] 0.{}; one = f32[] 1; rate = f32[] 4; half = f32[] 0.5;",
                  *rc::gen::inRange(101, 199)) +
      repeated(60, "u = Sub(one, v); p = Mul(v, u); w = Mul(p, rate)") + "; z = Less(y, half)";
  Expectation expectation(snippet::program(statements, "z"), {});
  RC_ASSERT(expectation.judge(expectation.outputs()).outcome == Outcome::Inconclusive);
}

TEST(Oracle, GarbageFailsEvenWhereTheResultIsIllConditioned) {
  expect_verdicts({{"a = f32[] 1e8; b = f32[] 0.3; s = Add(a, b); y = Sub(s, a)",
                    {},
                    {"f32[] 1e6"},
                    {"f32[] 0"}}});
}

RC_GTEST_PROP(Oracle, AcceptsCorrelatedRoundingButNotOneTermTooMany, ()) {
  const float step = static_cast<float>(*rc::gen::inRange(1, 1000)) / 997;
  constexpr int kTerms = 120;
  float sum = 0;
  std::string unrolled = "t0 = f32[] 0;";
  for (int i = 0; i < kTerms; ++i) {
    sum += step;
    unrolled += fmt::format("t{} = Add(t{}, dt);", i + 1, i);
  }
  const std::string statements = *rc::gen::element(
      "x = f32[] 0;" + repeated(kTerms, "w = Add(v, dt)"),
      unrolled + fmt::format("y = Identity(t{})", kTerms),
      fmt::format("x = f32[{}] {}; y = ReduceSum(x) \"keepdims\": 0", kTerms, step));
  Expectation expectation(snippet::program(fmt::format("dt = f32[] {};", step) + statements), {});
  RC_ASSERT(outcome_for(expectation, f32_scalar(sum)) == Outcome::Pass);
  RC_ASSERT(outcome_for(expectation, f32_scalar(sum + step)) == Outcome::Fail);
}

TEST(Oracle, AcceptsTf32OnlyWhereItIsDeclared) {
  const Program program = snippet::program("a = f32[64] ~ [0, 1]; y = MatMul(a, a)");
  double sum = 0;
  for (const float x : program.graph.constants[0].second.elements<float>()) {
    sum += std::pow(std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) & ~0x1fffU), 2);
  }
  Expectation expectation(program, {});
  EXPECT_EQ(outcome_for(expectation, f32_scalar(sum), {.tf32_products = true}), Outcome::Pass);
  EXPECT_EQ(outcome_for(expectation, f32_scalar(sum)), Outcome::Fail);
  EXPECT_EQ(outcome_for(expectation, f32_scalar(sum * 1.02), {.tf32_products = true}),
            Outcome::Fail);
}

TEST(Oracle, AVerdictDoesNotDependOnWhatWasJudgedBefore) {
  const Program program = snippet::program("a = f32[] 1.7; e = Exp(a); y = Sqrt(e)");
  Expectation used(program, {});
  const double value = used.outputs().at("y").as_double(0);
  for (int ulps = 40; ulps >= 0; --ulps) {
    Expectation fresh(program, {});
    const Tensor y = f32_scalar(value + ulps * 0x1p-22);
    EXPECT_EQ(outcome_for(used, y), outcome_for(fresh, y)) << ulps;
  }
}

TEST(Oracle, ReportsTheWorstElement) {
  Expectation expectation(snippet::program("a = f32[2,2] [1, 2, 3, 4]; y = Exp(a)"), {});
  Tensor y = expectation.outputs().at("y").clone();
  y.set_double(1, 7.39);
  y.set_double(2, 21);
  const Judgement judgement = expectation.judge({{"y", y}});
  EXPECT_THAT(judgement.message,
              AllOf(HasSubstr("output 'y' at [1,0]: expected 20.085537, actual 21"),
                    HasSubstr("spreads"), HasSubstr("ULPs"), HasSubstr("2 of 4")));
  ASSERT_EQ(judgement.mismatches.size(), 1);
  EXPECT_NEAR(*judgement.mismatches[0].ulps, (21 - std::exp(3.0)) * 0x1p19, 1);
  using ::testing::Gt;
  using ::testing::Le;
  EXPECT_THAT(expectation.relative_errors("y", y),
              ::testing::ElementsAre(Le(1), Gt(1), Gt(1), Le(1)));
  EXPECT_THAT(expectation.judge({}).message, HasSubstr("'y' is missing"));
}

TEST(Oracle, HoldsResultsToACasesExpect) {
  Expectation expectation(snippet::program("a = f32[2] [0, 1]; y = Exp(a); z = Neg(a)", "y, z"),
                          {});
  const auto judge = [&](const std::string& name, const std::string& expected, bool rounded) {
    return expectation.judge_against(expectation.outputs(), {{name, tensor(expected)}}, rounded);
  };
  EXPECT_EQ(judge("y", "f32[2] [1, 2.718282]", false).outcome, Outcome::Pass);
  EXPECT_EQ(judge("z", "f32[2] [0, -1]", false).outcome, Outcome::Pass);
  EXPECT_EQ(judge("y", "f32[2] [1, 2.718]", true).outcome, Outcome::Pass);
  EXPECT_EQ(judge("y", "f32[2] [1, 2.71]", true).outcome, Outcome::Fail);
  EXPECT_EQ(judge("y", "f32[1] 1", false).outcome, Outcome::Fail);
  EXPECT_THAT(judge("y", "f32[2] [1, 2.718]", false).message,
              AllOf(HasSubstr("'y' at [1]: expected 2.718"), HasSubstr("actual 2.7182817")));
}

}  // namespace
}  // namespace lockstep::oracle
