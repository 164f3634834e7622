#include <gmock/gmock.h>

#include <cmath>

#include "program/errors.h"
#include "reference/interpreter.h"
#include "reference/worked_examples.h"

namespace lockstep::reference {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(TensorOperators, WhatIsUndefinedIsFree) {
  expect_results({
      {"x = f32[2] [5, 6]; i = i64[3] [-2, 2, 1]; y = Gather(x, i)", "f32[3] 5 ? 6"},
      {"x = i8[2,2] [1, 2, 3, 4]; i = i64[2,1] [1, -3]; y = GatherND(x, i)", "i8[2,2] 3 4 ? ?"},
      {"x = i8[2] 0; i = i64[1] 2; u = i8[1] 7; y = ScatterElements(x, i, u)", "i8[2] ? ?"},
      {"x = i8[3] 0; i = i64[4] [0, 0, 1, 1]; u = i8[4] [7, 8, 9, 9]; y = ScatterElements(x, i, u)",
       "i8[3] ? 9 0"},
      {R"(x = f32[2,2] [1, "nan", 3, 4]; k = i64[1] 1; v, y = TopK(x, k))", "i64[2,1] ? 1"},
      {R"(x = f32[3] [1, 2, 3]; k = i64[1] 2; y, i = TopK(x, k) "sorted": 0)", "f32[2] ? ?"},
      {R"(x = f32[2] [1, "nan"]; y = Unique(x))", "?"},
      {R"(x = f32[2] ["nan", "inf"]; s = f32[] 1; y = QuantizeLinear(x, s))", "u8[2] ? 255"},
      {R"(x = f32[1,1,1] 3; y = MaxPool(x) "kernel_shape": [1], "pads": [1, 0])", "f32[1,1,2] ? 3"},
      {"x = i8[2,2] [1, 2, 3, 4]; n = i64[2] [2, 3]; y = ReverseSequence(x, n)", "i8[2,2] 3 ? 1 ?"},
      {R"(x = f32[2,1] 1; t = i64[2] [0, 1]; y = NegativeLogLikelihoodLoss(x, t) "reduction": "none")",
       "f32[2] -1 ?"},
  });
}

TEST(TensorOperators, FreeElementsMoveWithTheData) {
  const std::string with_free = "t = i64[2] [5, 6]; i = i64[2] [0, 9]; x = Gather(t, i); ";
  expect_results({
      {with_free + "n = i64[1] 2; y = Tile(x, n)", "i64[4] 5 ? 5 ?"},
      {with_free + R"(p = i64[2] [1, 1]; y = Pad(x, p) "mode": "edge")", "i64[4] 5 5 ? ?"},
      {with_free + "y = Shape(x)", "i64[1] 2"},
      {with_free + "y = NonZero(x)", "?"},
  });
}

TEST(TensorOperators, IntegersKeepEveryBit) {
  expect_results({
      {"x = u64[2] [1, 18446744073709551615]; k = i64[1] 1; y, i = TopK(x, k)",
       "u64[1] 18446744073709551615"},
      {"a = i64[] -9223372036854775808; b = i64[] 9223372036854775807; y = Range(a, b, b)",
       "i64[3] -9223372036854775808 -1 9223372036854775806"},
      {R"(a = i64[1] 9007199254740993; b = i64[1] 3; y = Einsum(a, b) "equation": "i,i")",
       "i64[] 27021597764222979"},
      {"x = i8[3] [1, 2, 3]; a = i64[1] -1; z = i64[1] -9223372036854775808; y = Slice(x, a, z, , "
       "z)",
       "i8[1] 3"},
  });
}

TEST(TensorOperators, EachVersionHasItsOwnMeaning) {
  const std::string one_hot = "i = i64[1] -1; d = i64[] 2; v = i8[2] [0, 1]; y = OneHot(i, d, v)";
  const std::string halve = "x = f32[4] [1, 2, 3, 4]; s = f32[1] 0.6; ";
  expect_results({
      {one_hot, "i8[1,2] 0 0", 9},
      {one_hot, "i8[1,2] 0 1", 11},
      {halve + "y = Resize(x, s)", "f32[2] 1 3", 10},
      {halve + R"(y = Resize(x, , s) "nearest_mode": "ceil")", "f32[2] 2 3", 13},
      {"x = f32[1] 4; z, y = Dropout(x)", "bool[1] ?", 10},
      {"x = f32[1] 4; z, y = Dropout(x)", "bool[1] true", 12},
  });
}

TEST(TensorOperators, BothAllowedResultsAreReached) {
  struct Choice {
    std::string statements;
    std::vector<double> first;
    std::vector<double> second;
  };
  const std::vector<Choice> choices = {
      {R"(x = f32[1,1,3] 6; y = AveragePool(x) "kernel_shape": [2], "strides": [2], "ceil_mode": 1,
          "count_include_pad": 1)",
       {6, 6},
       {6, 3}},
      {"x = f32[1] 0.25; s = f32[] 0.1; y = QuantizeLinear(x, s)", {2}, {3}},
      {"x = f32[1] 2.5; s = f32[] 1; y = QuantizeLinear(x, s)", {2}, {2}},
      {"x = f32[4] [1, 2, 3, 4]; s = f32[1] 0.5; y = Resize(x, , s)", {1, 3}, {1, 3}},
      {R"(x = i8[3] [1, 2, 3]; p = i64[2] [-1, 1]; y = Pad(x, p) "mode": "wrap")",
       {2, 3, 2},
       {2, 3, 1}},
  };
  for (const Choice& choice : choices) {
    const Interpreter interpreter(snippet::program(choice.statements));
    const auto result = [&](Perturbation::Choice which) {
      return interpreter.evaluate({}, 1, {.alternatives = which})
          .outputs[0]
          .to_tensor()
          .to_doubles();
    };
    EXPECT_EQ(result(Perturbation::Choice::Nowhere), choice.first) << choice.statements;
    EXPECT_EQ(result(Perturbation::Choice::Everywhere), choice.second) << choice.statements;
  }
}

TEST(TensorOperators, AMistakeIsNamed) {
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"x = f32[5] 0; s = i64[2] [2, -1]; y = Reshape(x, s)", "5 elements do not divide"},
      {"x = f32[2] 0; a = i64[1] 0; y = Squeeze(x, a)", "cannot squeeze axis 0, which has size 2"},
      {"x = f32[2] 0; a = i64[2] [0, -3]; y = Unsqueeze(x, a)", "axis 0 is named twice"},
      {R"(x = f32[2] 0; p = i64[2] 1; y = Pad(x, p) "mode": "reflct")", "did you mean 'reflect'"},
      {"x = f32[1,3,4] 0; w = f32[1,2,1] 0; y = Conv(x, w)", "X has 3 channels"},
      {R"(x = f32[1,1,2] 0; y = MaxPool(x) "kernel_shape": [4])", "a window of 4 does not fit"},
      {"x = f32[2] 0; k = i64[1] 3; y, i = TopK(x, k)", "k is 3, but the axis has size 2"},
      {R"(x = f32[2] 0; y = Einsum(x) "equation": "i->j")", "name an operand's axis"},
      {"a = i64[] 0; y = Range(a, a, a)", "delta cannot be 0"},
      {"x = f32[2] 0; n = i64[1] 9223372036854775807; y = Tile(x, n)", "overflows"},
      {"s = i64[2] 1000000; y = ConstantOfShape(s)", "limit"},
  };
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { run(snippet::program(mistake.first), {}); },
                ThrowsMessage<InputError>(HasSubstr(mistake.second)));
  }
}

// A valid program for each family of code, after constants that they share.
std::vector<std::string> valid_programs() {
  const std::string image = "x = f32[1,4,5,6] ~ [-1, 1]; ";
  const std::string filtered = image + "w = f32[4,2,2,3] ~ [-1, 1]; b = f32[4] ~ [1, 2]; ";
  const std::string channels = image + "b = f32[4] ~ [1, 2]; ";
  const std::string window = R"( "strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2])";
  const std::string pooled = window + R"(, "kernel_shape": [2, 2], "ceil_mode": 1)";
  const auto recurrent = [](int gates, std::string_view op) {
    return fmt::format(R"(x = f32[3,2,4] ~ [-1, 1]; w = f32[1,{0},4] ~ [-1, 1];
        r = f32[1,{0},2] ~ [-1, 1]; n = i32[2] [3, 2]; y = {1}(x, w, r, , n) "hidden_size": 2)",
                       2 * gates, op);
  };
  return {
      image + "s = i64[3] [0, -1, 2]; y = Reshape(x, s)",
      image + R"(y = Flatten(x) "axis": 2)",
      image + "n = i64[4] [1, 2, 1, 3]; y = Tile(x, n)",
      image + R"(s = i64[2] [2, 3]; y, z = Split(x, s) "axis": 2)",
      image + "a = i64[1] 4; b = i64[1] 1; c = i64[1] 3; d = i64[1] -2; y = Slice(x, a, b, c, d)",
      image + R"(p = i64[2] [2, -1]; a = i64[1] 3; y = Pad(x, p, , a) "mode": "reflect")",
      image + R"(s = i64[2] [3, 9]; y = CenterCropPad(x, s) "axes": [2, 3])",
      image + R"(z = DepthToSpace(x) "blocksize": 2; y = SpaceToDepth(z) "blocksize": 2)",
      image + R"(i = i64[2,1] 3; y = Gather(x, i) "axis": 2)",
      image + R"(i = i64[1,2,2] 3; y = GatherND(x, i) "batch_dims": 1)",
      image + R"(i = i64[1,4,5,6] 1; y = ScatterElements(x, i, x) "axis": 3, "reduction": "add")",
      image + "u = f32[1,4,2,6] 1; i = i64[1] 3; y = TensorScatter(x, u, i)",
      image + R"(k = i64[1] 2; y, i = TopK(x, k) "axis": 1)",
      image + R"(y = Unique(x) "axis": 2)",
      image + R"(c = bool[3] true; y = Compress(x, c) "axis": 3)",
      "i = i64[2,2] 1; d = i64[] 3; v = f32[2] [0, 1]; y = OneHot(i, d, v) \"axis\": 1",
      "a = f32[] 1; b = f32[] 9; c = f32[] 2; y = Range(a, b, c)",
      R"(b = f32[1,5,4] ~ [0, 1]; s = f32[1,2,5] ~ [0, 1]; n = i64[] 3; y = NonMaxSuppression(b, s,
          n))",
      filtered + R"(y = Conv(x, w, b) "group": 2,)" + window,
      filtered + R"(y = ConvTranspose(x, w, b) "group": 2, "output_padding": [1, 0],)" + window,
      filtered + R"(y = ConvTranspose(x, w) "output_shape": [5, 7])",
      filtered + R"(o = f32[1,12,4,4] ~ [-1, 1]; y = DeformConv(x, w, o, b) "group": 2)",
      "c = f32[1,4,6] ~ [0, 1]; s = i64[2] [3, 4]; k = i64[2] 2; y = Col2Im(c, s, k)",
      image + "y, i = MaxPool(x)" + pooled,
      image + "y = AveragePool(x)" + pooled,
      image + R"(y = LpPool(x) "p": 3,)" + pooled,
      image + R"(p, i = MaxPool(x) "kernel_shape": [2, 1];
          y = MaxUnpool(p, i) "kernel_shape": [2, 1], "strides": [2, 1])",
      channels + "y = BatchNormalization(x, b, b, b, b)",
      channels + R"(y = GroupNormalization(x, b, b) "num_groups": 2)",
      image + R"(y = MeanVarianceNormalization(x) "axes": [1, 3])",
      image + R"(y = LpNormalization(x) "axis": 1)",
      image + R"(y = LRN(x) "size": 3, "alpha": 1)",
      image +
          R"(s = i64[2] [3, 9]; y = Resize(x, , , s) "axes": [2, 3], "mode": "cubic", "antialias": 1)",
      image + R"(s = f32[1] 2; r = f32[2] [0, 1]; y = Resize(x, r, s) "axes": [3],
          "coordinate_transformation_mode": "tf_crop_and_resize")",
      image + R"(g = f32[1,2,3,2] ~ [-1, 1]; y = GridSample(x, g) "padding_mode": "reflection")",
      "t = f32[1,2,3] ~ [-1, 1]; s = i64[4] [1, 1, 3, 4]; y = AffineGrid(t, s)",
      image + R"(r = f32[1,4] [1, 1, 4, 3]; i = i64[1] 0; y = RoiAlign(x, r, i) "output_width": 2)",
      image + R"(r = f32[1,5] [0, 1, 1, 4, 3]; y = MaxRoiPool(x, r) "pooled_shape": [2, 2])",
      R"(q = i8[2,5] 3; s = f32[2,3] 2; y = DequantizeLinear(q, s) "block_size": 2, "axis": 1)",
      R"(a = u8[2,3] 9; b = u8[3,4] 7; s = f32[] 1; z = u8[] 2; y = QLinearMatMul(a, s, z, b, s, z,
          s, z))",
      "x = u8[1,2,4] 9; w = u8[3,2,2] 7; z = u8[3] 2; y = ConvInteger(x, w, , z)",
      recurrent(1, "RNN"),
      recurrent(3, "GRU"),
      recurrent(4, "LSTM"),
      image + "k = f32[1,2,3,6] ~ [-1, 1]; m = f32[5,6] ~ [-1, 1]; y = Attention(x, k, k, m, k, k)",
      image + "c = f32[7,3] ~ [-1, 1]; p = i64[1,5] 6; y = RotaryEmbedding(x, c, c, p)",
      channels + "t = i64[1,5,6] 3; y = SoftmaxCrossEntropyLoss(x, t, b)",
      R"(x = f32[2,5,2] ~ [-1, 1]; n = i64[] 7; y = DFT(x, n) "inverse": 1, "onesided": 1)",
      "x = f32[1,9,1] ~ [-1, 1]; s = i64[] 2; n = i64[] 4; y = STFT(x, s, , n)",
      "n = i64[] 9; y = BlackmanWindow(n)",
      R"(m = i64[] 3; n = i64[] 32; r = i64[] 800; a = f32[] 0; b = f32[] 400; y =
          MelWeightMatrix(m, n, r, a, b))",
      image + R"(v = f32[6,2] ~ [-1, 1]; y = Einsum(x, v, v) "equation": "...ij,jk,lk->...il")",
      "x = f32[2,3,3] ~ [-1, 1]; y = Det(x)",
  };
}

// TF32 or a half type is 8,192 units out, so these leave room to catch either.
TEST(TensorOperators, AllowancesStayNearTheUnitOfRounding) {
  for (const std::string& statements : valid_programs()) {
    const Interpreter interpreter(snippet::program(statements));
    const Value value = interpreter.evaluate({}, 1).outputs[0];
    const Value moved = interpreter.evaluate({}, 1, {.scale = 1, .seed = 1}).outputs[0];
    ASSERT_EQ(moved.shape(), value.shape()) << statements;
    double largest = 0;
    double furthest = 0;
    for (std::int64_t i = 0; i < value.size(); ++i) {
      largest = std::max(largest, std::abs(value.number(i)));
      furthest = std::max(furthest, std::abs(moved.number(i) - value.number(i)));
    }
    EXPECT_FALSE(moved.any_free()) << statements;
    EXPECT_GT(largest, 0) << statements;
    EXPECT_LE(furthest, 64 * 0x1p-24 * largest) << statements;
  }
}

// Each number of the text in turn, replaced by each awkward one. A size may also be dropped.
std::vector<std::string> damaged(const std::string& text) {
  std::vector<std::string> variants;
  for (std::size_t at = 1; at < text.size(); ++at) {
    if (std::isdigit(text[at]) == 0 || std::isalnum(text[at - 1]) != 0) continue;
    const std::size_t end = std::min(text.find_first_not_of("0123456789", at), text.size());
    for (const char* number : {"0", "1", "7", "-1", "-9", "1,1", "4611686018427387904",
                               "9223372036854775807", "-9223372036854775808"}) {
      variants.push_back(text.substr(0, at) + number + text.substr(end));
    }
    if (text[end] == ',') variants.push_back(text.substr(0, at) + text.substr(end + 1));
  }
  // Sizes that agree with each other go on agreeing.
  for (const char digit : {'1', '2', '3', '4', '5', '6'}) {
    std::string& variant = variants.emplace_back(text);
    for (std::size_t at = 1; at < text.size(); ++at) {
      if (text[at] == digit && (text[at - 1] == '[' || text[at - 1] == ',')) variant[at] = '0';
    }
  }
  return variants;
}

TEST(TensorOperators, ADamagedProgramRunsOrIsRefused) {
  int ran = 0;
  int refused = 0;
  for (const std::string& valid : valid_programs()) {
    for (const std::string& statements : damaged(valid)) {
      SCOPED_TRACE(statements);
      try {
        const Interpreter interpreter(snippet::program(statements));
        interpreter.evaluate({}, 1);
        interpreter.evaluate({}, 1, {.scale = 1, .alternatives = Perturbation::Choice::Everywhere});
        ++ran;
      } catch (const InputError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(ran, 1000);
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace lockstep::reference
