// Verdicts at the ends of a type's range, where a result or a step towards it overflows or
// vanishes.

#include "conformance/oracle/test_support.h"

namespace lockstep::oracle {
namespace {

TEST(Oracle, RangeAndSubnormals) {
  expect_verdicts({
      {"a = f32[] 1e30; y = Mul(a, a)", {"f32[] \"inf\""}, {"f32[] 3.4028235e38", "f32[] \"nan\""}},
      {"a = f32[] 1e-20; y = Mul(a, a)", {"f32[] 1e-40", "f32[] 0"}, {"f32[] 1e-37"}},
      {"a = f32[] -200; y = Exp(a)", {"f32[] 0"}, {"f32[] 1e-30"}},
      {"a = f32[] 1e-40; y = Identity(a)", {"f32[] 1e-40"}, {"f32[] 0"}},
      {"a = f16[] 300; p = Mul(a, a); y = Div(p, a)", {"f16[] \"inf\"", "f16[] 300"}, {"f16[] 1"}},
      {"a = f64[2,1] [1e308, 1]; b = f64[1,1] 0; y = Gemm(a, b) \"alpha\": 2.0",
       {"f64[2,1] 0"},
       {"f64[2,1] [0, 1]"}},
      {"a = f32[2,1] [3e38, 1]; b = f32[1,1] 2; y = Gemm(a, b) \"alpha\": 0.25",
       {"f32[2,1] [1.5e38, 0.5]"},
       {"f32[2,1] [1.5e38, 1]"},
       {"f32[2,1] [\"inf\", 0.5]"}},
      {"a = f32[] -1; y = Sqrt(a)", {"f32[] \"nan\""}, {"f32[] 0"}},
      {"a = f32[] 2; y = Sqrt(a)", {"f32[] 1.4142135"}, {"f32[] \"nan\"", "f32[] \"inf\""}},
  });
}

TEST(Oracle, OverflowInsideAnOperatorIsNotJudged) {
  expect_verdicts({
      {"a = f32[1] 3e38; y = LpNormalization(a)", {}, {}, {"f32[1] 1", "f32[1] 0"}},
      {"a = f32[1] 1e-30; y = LpNormalization(a)", {}, {}, {"f32[1] 0"}},
      {"a = f32[1,1,1] 1e-30; y = GlobalLpPool(a)", {}, {}, {"f32[1,1,1] 0"}},
      {"a = f32[1,1,2] 3e38; y = GlobalAveragePool(a)", {}, {}, {"f32[1,1,1] \"inf\""}},
      {"a = f32[3] [3e38, 3e38, -3e38]; y = ReduceSum(a)", {}, {}, {"f32[1] \"inf\""}},
      {"a = f32[2] 3e38; y = ReduceSum(a)", {"f32[1] \"inf\""}, {"f32[1] 3e38"}},
  });
}

TEST(Oracle, PowersMayLeaveTheRangeOfF64) {
  expect_verdicts({
      {"a = f64[2] 1e200; y = LpNormalization(a)",
       {},
       {},
       {"f64[2] 0.7071067811865475", "f64[2] 0"}},
      {"a = f64[1] 1e-200; y = LpNormalization(a)", {}, {}, {"f64[1] 1", "f64[1] 0"}},
      {"a = f64[1,1,1] 1e200; y = GlobalLpPool(a)",
       {},
       {},
       {"f64[1,1,1] 1e200", "f64[1,1,1] \"inf\""}},
      {"a = f64[1,1,1] 1e-200; y = GlobalLpPool(a)", {}, {}, {"f64[1,1,1] 1e-200", "f64[1,1,1] 0"}},
      {"a = f64[1] 1e200; y = ReduceL2(a)", {}, {}, {"f64[1] 1e200", "f64[1] \"inf\""}},
      {"a = f64[1] 1e-200; y = ReduceL2(a)", {}, {}, {"f64[1] 1e-200", "f64[1] 0"}},
      {"a = f64[1,1,3] [1, 2, \"inf\"]; y = GlobalLpPool(a)",
       {"f64[1,1,1] \"inf\""},
       {"f64[1,1,1] 1"}},
  });
}

TEST(Oracle, TheTermsOfAProductMayOverflow) {
  const std::string huge = "b = f64[2,1] 1e308;";
  expect_verdicts({
      {huge + "a = f64[1,2] [2, -2]; y = MatMul(a, b)",
       {},
       {},
       {"f64[1,1] 0", "f64[1,1] \"inf\"", "f64[1,1] \"nan\""}},
      {huge + "a = f64[1,2] [1, -1]; y = Gemm(a, b) \"alpha\": 2.0",
       {},
       {},
       {"f64[1,1] 0", "f64[1,1] \"nan\""}},
      {huge + "a = f64[1,2] [20, -1e4]; y = MatMul(a, b)",
       {},
       {},
       {"f64[1,1] \"inf\"", "f64[1,1] \"-inf\""}},
      {huge + "a = f64[1,2] 2; y = MatMul(a, b)",
       {"f64[1,1] \"inf\""},
       {"f64[1,1] 1e308", "f64[1,1] \"nan\"", "f64[1,1] \"-inf\""}},
      {huge + "a = f64[1,2] [\"inf\", -2]; y = MatMul(a, b)",
       {},
       {},
       {"f64[1,1] \"inf\"", "f64[1,1] \"nan\""}},
      {"a = f32[1,2] [2, -2]; b = f32[2,1] 3e38; y = Gemm(a, b) \"alpha\": 0.125",
       {},
       {},
       {"f32[1,1] \"nan\""}},
      {"a = f32[1] 0; b = f32[2] 3e38; y = Einsum(a, b) \"equation\": \"i,j->i\"",
       {},
       {},
       {"f32[1] \"nan\""}},
      {"x = f32[1,1,2] -3e38; w = f32[1,1,2] 1; b = f32[1] \"inf\"; y = ConvTranspose(x, w, b)",
       {"f32[1,1,3] \"inf\"", "f32[1,1,3] [\"inf\", \"nan\", \"inf\"]"},
       {"f32[1,1,3] \"nan\""}},
  });
}

TEST(Oracle, ASampleIsNotJudgedBesideAHazardAndIsElsewhere) {
  const std::string doubled = "s = f32[3] [1, 1, 2]; y = Resize(x, , s) \"mode\": \"cubic\"";
  const auto result = [](const char* first, const char* last) {
    return fmt::format("f32[2,1,2] [{0}, {0}, 1, {1}]", first, last);
  };
  for (const char* hazard : {"3e38", "\"inf\""}) {
    expect_verdicts({{fmt::format("x = f32[2,1,1] [{}, 1];", hazard) + doubled,
                      {},
                      {result("0", "1.001"), result("0", "\"nan\"")},
                      {result("\"nan\"", "1")}}});
  }
  expect_verdicts({
      {"x = f32[1,2] [0, \"nan\"]; s = f32[2] [2, 1]; y = Resize(x, , s) \"mode\": \"linear\"",
       {},
       {},
       {"f32[2,2] \"nan\""}},
      {"x = f32[1,1,1,1] \"inf\"; r = f32[1,4] [8, 8, 9, 9]; i = i64[1] 0; y = RoiAlign(x, r, i)",
       {},
       {},
       {"f32[1,1,1,1] \"nan\""}},
  });
}

TEST(Oracle, SoftplusMayOverflowOnlyInAHalfType) {
  expect_verdicts({
      {"x = f16[2] [127, 10]; y = Softplus(x)",
       {"f16[2] [127, 10]", "f16[2] [\"inf\", 10]"},
       {"f16[2] \"inf\""}},
      {"x = f32[] 127; y = Softplus(x)", {"f32[] 127"}, {"f32[] \"inf\""}},
  });
}

TEST(Oracle, ANormMayOverflowBeforeItsBiasIsAdded) {
  const std::string operands = "b = f32[1] \"inf\"; s = f32[1] 3e38;";
  expect_verdicts({
      {operands + "a = f32[3] [0, 0, -6]; y = LayerNormalization(a, s, b)",
       {"f32[3] \"inf\"", "f32[3] [\"inf\", \"inf\", \"nan\"]"},
       {"f32[3] \"nan\""}},
      {operands + "a = f32[1,1,3] [0, 0, -6]; y = InstanceNormalization(a, s, b)",
       {"f32[1,1,3] \"inf\"", "f32[1,1,3] [\"inf\", \"inf\", \"nan\"]"},
       {"f32[1,1,3] \"-inf\""}},
  });
}

TEST(Oracle, AFusedNormNeedNotOverflowItsHalfType) {
  expect_verdicts(
      {{"x = f16[1] 65504; k = f16[1] 1; z = f16[1] 0; n = BatchNormalization(x, k, k, k, z); y = "
        "Cos(n)",
        {},
        {},
        {"f16[1] -0.994"}}});
}

TEST(Oracle, ScatteredUpdatesMayOverflowInAnyOrder) {
  const std::string scatter = "i = i64[3] 0; y = ScatterElements(a, i, u) \"reduction\": \"add\"";
  expect_verdicts({
      {"a = f32[1] 1; u = f32[3] [3e38, 3e38, \"-inf\"];" + scatter,
       {"f32[1] \"-inf\"", "f32[1] \"nan\""},
       {"f32[1] \"inf\""}},
      {"a = f64[1] 1; u = f64[3] [1e308, 1e308, \"-inf\"];" + scatter,
       {"f64[1] \"-inf\"", "f64[1] \"nan\""},
       {"f64[1] \"inf\""}},
      {"a = f32[2] [-0.0, \"inf\"]; u = f32[2] -0.0; i = i64[2] [0, 1]; y = ScatterElements(a, i, "
       "u) \"reduction\": \"add\"",
       {"f32[2] [-0.0, \"inf\"]", "f32[2] [0, \"inf\"]"},
       {"f32[2] [1, \"inf\"]"}},
      {"a = f32[1] 1; u = f32[3] [3e38, 1, \"-inf\"];" + scatter,
       {"f32[1] \"-inf\""},
       {"f32[1] \"nan\""}},
  });
}

TEST(Oracle, TheReferencesOwnOrderDoesNotOverflowInF64) {
  expect_verdicts({
      {"a = f64[3] [1e308, 1e308, -1e308]; y = ReduceSum(a)",
       {},
       {},
       {"f64[1] 1e308", "f64[1] \"inf\""}},
      {"a = f64[2] 1e308; y = ReduceSum(a)",
       {"f64[1] \"inf\""},
       {"f64[1] 1e308", "f64[1] \"nan\""}},
      {"a = f64[2] 1e308; y = ReduceMean(a)", {}, {}, {"f64[1] 1e308", "f64[1] \"inf\""}},
      {"a = f64[] 1e308; y = Mean(a, a)", {}, {}, {"f64[] 1e308"}},
      {"a = f64[1,1,2] 1e308; y = GlobalAveragePool(a)", {}, {}, {"f64[1,1,1] 1e308"}},
      {"a = f64[1,1,3] [1e308, 1e308, \"-inf\"]; y = GlobalAveragePool(a)",
       {"f64[1,1,1] \"-inf\"", "f64[1,1,1] \"nan\""},
       {"f64[1,1,1] \"inf\"", "f64[1,1,1] 0"}},
      {"a = f64[3] [\"inf\", 1e308, 1e308]; y = ReduceSum(a)",
       {"f64[1] \"inf\""},
       {"f64[1] \"nan\""}},
      {"a = f64[3] [1e-200, 1e-200, 1e200]; y = ReduceProd(a)",
       {},
       {},
       {"f64[1] 1e-200", "f64[1] 0"}},
  });
}

TEST(Oracle, APartialProductMayUnderflow) {
  expect_verdicts({
      {"a = f32[3] [1.1754944e-38, 0.001, 100]; y = ReduceProd(a)",
       {"f32[1] 1.175494e-39", "f32[1] 1.175549e-39", "f32[1] 0"},
       {"f32[1] 1.18e-39"}},
      {"a = f32[3] [1e-30, 1e-30, \"inf\"]; y = ReduceProd(a)",
       {"f32[1] \"inf\"", "f32[1] \"nan\""},
       {"f32[1] 0"}},
      {"a = f32[2] [1e-30, \"inf\"]; y = ReduceProd(a)", {"f32[1] \"inf\""}, {"f32[1] \"nan\""}},
  });
}

}  // namespace
}  // namespace lockstep::oracle
