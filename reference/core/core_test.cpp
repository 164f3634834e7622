#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <numeric>
#include <thread>

#include "program/errors.h"
#include "program/half.h"
#include "reference/indexing.h"
#include "reference/interpreter.h"
#include "reference/matrix.h"
#include "reference/snippet.h"
#include "reference/vector_loops.h"
#include "reference/worked_examples.h"

namespace lockstep::reference {
namespace {

using snippet::graph;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(CoreOperators, IntegersAreExactInTheirOwnType) {
  expect_results({
      {"a = i8[2] [127, -128]; b = i8[] 1; y = Add(a, b)", "i8[2] -128 -127"},
      {"a = i64[] 3; b = i64[] 39; y = Pow(a, b)", "i64[] 4052555153018976267"},
      {"a = i64[] 9007199254740993; b = i64[] 2; y = Mod(a, b) \"fmod\": 1", "i64[] 1"},
      {"a = i32[4] [7, -7, 7, -7]; b = i32[4] [2, 2, -2, -2]; y = Mod(a, b)", "i32[4] 1 1 -1 -1"},
      {"a = i32[2] [7, -7]; b = i32[] 2; y = Div(a, b)", "i32[2] 3 -3"},
      {"a = u64[] 18446744073709551615; b = u64[] 2; y = Div(a, b)", "u64[] 9223372036854775807"},
      {"a = u64[2] [18446744073709551615, 2]; y = ArgMax(a)", "i64[1] 0"},
      {"a = u64[] 18446744073709551615; b = u64[] 1; y = Greater(a, b)", "bool[] true"},
      {"a = u8[] 5; y = BitwiseNot(a)", "u8[] 250"},
      {"a = i32[2] [2147483647, 1]; y = ReduceSum(a)", "i32[1] -2147483648"},
      {"a = i32[2] [-3, -4]; y = ReduceMean(a)", "i32[1] -3"},
      {"a = i32[2] [3, 4]; y = ReduceL2(a)", "i32[1] 5"},
      {"a = i64[1,1] 3037000499; y = MatMul(a, a)", "i64[1,1] 9223372030926249001"},
      {"a = i32[1,2] [1, 2]; c = i32[] 5; y = Gemm(a, a, c) \"transB\": 1, \"alpha\": 2.0",
       "i32[1,1] 15"},
  });
}

TEST(CoreOperators, CastsRoundOnce) {
  expect_results({
      {"a = f32[3] [2049, 2051, 65520]; y = Cast(a) \"to\": 10", "f16[3] 2048 2052 inf"},
      {"a = f32[] 2049; h = Cast(a) \"to\": 10; y = Cast(h) \"to\": 1", "f32[] 2048"},
      // Through a double this would be a tie, and round down.
      {"a = i64[] 4611686293305294849; f = Cast(a) \"to\": 1; y = Cast(f) \"to\": 7",
       "i64[] 4611686568183201792"},
      {"a = i16[] 200; y = Cast(a) \"to\": 3", "i8[] -56"},
      {"a = i32[2] [256, 0]; y = Cast(a) \"to\": 9", "bool[2] true false"},
      {"a = f32[] 1; y = BitCast(a) \"to\": 6", "i32[] 1065353216"},
  });
}

TEST(CoreOperators, UndefinedElementsAreFree) {
  const std::string partly_free = "a = i32[2,2] 6; b = i32[2,2] [0, 1, 2, 3]; x = Div(a, b);";
  expect_results({
      {"a = i32[3] [1, -2147483648, 6]; b = i32[3] [0, -1, 3]; y = Div(a, b)", "i32[3] ? ? 2"},
      {"a = i64[2] [-9223372036854775808, 1]; b = i64[2] [-1, 0]; y = Mod(a, b)", "i64[2] ? ?"},
      {"a = f32[4] [300, \"nan\", -0.5, 255.5]; y = Cast(a) \"to\": 2", "u8[4] ? ? 0 255"},
      {"a = i32[3] [2, -1, 2]; b = i32[3] [-1, -3, 31]; y = Pow(a, b)", "i32[3] ? -1 ?"},
      {"a = u8[2] 1; b = u8[2] [7, 8]; y = BitShift(a, b) \"direction\": \"LEFT\"", "u8[2] 128 ?"},
      {"a = f32[0] []; y = ReduceMean(a)", "f32[1] ?"},
      {"a = f32[2,2] [1, \"nan\", 1, 2]; y = ArgMax(a) \"axis\": 1", "i64[2,1] ? 1"},
      {partly_free + "y = Neg(x)", "i32[2,2] ? -6 -3 -2"},
      {partly_free + "k = i64[1] 0; y = ReduceSum(x, k)", "i32[1,2] ? 8"},
      {partly_free + "k = i64[] 1; y = CumSum(x, k) \"reverse\": 1", "i32[2,2] ? 6 5 2"},
      {partly_free + "y = MatMul(x, b)", "i32[2,2] ? ? 4 9"},
      {partly_free + "c = Cast(b) \"to\": 9; y = Where(c, x, a)", "i32[2,2] 6 6 3 2"},
      {partly_free + "f = Cast(x) \"to\": 1; y = Hardmax(f)", "f32[2,2] ? ? 1 0"},
      {partly_free + "s = ReduceSum(x); c = Cast(s) \"to\": 9; y = If(c)" +
           graph("then_branch", "", "t = Identity(a)", "t") + "," +
           graph("else_branch", "", "t = Identity(s)", "t"),
       "?"},
  });
}

TEST(CoreOperators, EdgesOfTheFloatRange) {
  expect_results({
      {"a = f32[3] [200, 0, 50]; y = LogSoftmax(a)", "f32[3] 0 -200 -150"},
      {"a = f32[2] \"-inf\"; y = ReduceLogSumExp(a)", "f32[1] -inf"},
      {"a = f32[2] 1000; y = Softmax(a)", "f32[2] 0.5 0.5"},
      {"a = f32[] 1000; y = Softplus(a)", "f32[] 1000"},
      {"a = f32[] 100; e = Exp(a); y = Div(e, e)", "f32[] nan"},
      {"a = f32[2] [\"inf\", \"-inf\"]; y = Clip(a)", "f32[2] inf -inf"},
      {"a = f32[] 0; l = f32[] 2; h = f32[] 1; y = Clip(a, l, h)", "f32[] 1"},
      {"a = f32[3] [2.5, -0.5, 3.5]; r = Round(a); y = Reciprocal(r)", "f32[3] 0.5 -inf 0.25"},
  });
}

TEST(CoreOperators, EmptyAndScalarOperands) {
  expect_results({
      {"a = f32[0] []; y = ReduceProd(a)", "f32[1] 1"},
      {"a = f32[0] []; y = ReduceMax(a)", "f32[1] -inf"},
      {"a = i8[0] []; y = ReduceMin(a)", "i8[1] 127"},
      {"a = f32[2,0] []; b = f32[0,1] []; y = MatMul(a, b)", "f32[2,1] 0 0"},
      {"a = f32[0,3] []; b = f32[3] 1; y = MatMul(a, b)", "f32[0]"},
      {"a = f32[2,0] []; y = Softmax(a)", "f32[2,0]"},
      {"a = f32[9999999999,0] []; s = f32[0] []; y = LayerNormalization(a, s)",
       "f32[9999999999,0]"},
      {"a = f32[] 3; y = ReduceSum(a)", "f32[] 3"},
      {"a = f32[2] [2, 3]; y = ReduceSumSquare(a) \"noop_with_empty_axes\": 1", "f32[2] 4 9"},
  });
}

TEST(CoreOperators, EachOpsetHasItsOwnMeaning) {
  expect_results({
      {"a = f32[1,2,2] 0; y = Softmax(a) \"axis\": 1", "f32[1,2,2] 0.5 0.5 0.5 0.5", 13},
      {"a = f32[1,2,2] 0; y = Softmax(a) \"axis\": 1", "f32[1,2,2] 0.25 0.25 0.25 0.25", 12},
      {"a = f32[2,2] 0; b = f32[2] [1, 2]; y = Add(a, b) \"broadcast\": 1, \"axis\": 0",
       "f32[2,2] 1 1 2 2", 6},
      {"a = f32[1,2,1] -1; b = f32[2] [1, 2]; y = PRelu(a, b)", "f32[1,2,1] -1 -2", 6},
      {"a = f32[2] [-5, 5]; y = Clip(a) \"max\": 1.0", "f32[2] -5 1", 10},
      {"a = f32[2,1] 1; y = ReduceSum(a) \"axes\": [1], \"keepdims\": 0", "f32[2] 1 1", 11},
      {"n = i64[2] [2, 1]; s = f32[2] 0; x = f32[2,2] [1, 2, 3, 4];"
       "last, y = Scan(n, s, x) \"num_scan_inputs\": 1," +
           graph("body", "p, q", "r = Add(p, q); o = Identity(r)", "r, o"),
       "f32[2,2] 1 3 3 ?", 8},
  });
}

TEST(CoreOperators, Loops) {
  const std::string stops_at_once =
      graph("body", "i, c, v", "no = bool[] false; w = Add(v, v); o = Identity(w)", "no, w, o");
  expect_results({
      {"n = i64[] 3; x = f32[] 1; last, y = Loop(n, , x)" + stops_at_once, "f32[3] 2 4 8"},
      {"n = i64[] 3; g = bool[] true; x = f32[] 1; last, y = Loop(n, g, x)" + stops_at_once,
       "f32[1] 2"},
      {"n = i64[] 0; x = f32[5] 1; last, y = Loop(n, , x)" + stops_at_once, "f32[0,5]"},
      {"s = f32[2] 0; x = f32[2,3] [1, 2, 3, 4, 5, 6]; last, y = Scan(s, x)"
       "\"num_scan_inputs\": 1, \"scan_input_axes\": [1], \"scan_input_directions\": [1],"
       "\"scan_output_axes\": [-1], \"scan_output_directions\": [1]," +
           graph("body", "p, q", "r = Add(p, q); o = Identity(r)", "r, o"),
       "f32[2,3] 6 5 3 15 11 6"},
  });
}

TEST(Interpreter, StopsALoopThatNeverEnds) {
  Context context;
  context.trip_limit = 50;
  const Interpreter interpreter(snippet::program(
      "x = f32[] 1; y = DoWhile(x)" + graph("body", "v", "g = Equal(v, v); w = Neg(v)", "g, w")));
  EXPECT_THROW(interpreter.run(context), RunawayLoop);
}

TEST(Interpreter, NamesTheNodeAndCauseOfAShapeError) {
  const std::pair<std::string, std::string> kErrors[] = {
      {"a = f32[2] 0; b = f32[3] 0; y = Add(a, b)", "(Add): "},
      {"a = f32[2,3] 0; y = MatMul(a, a)", "inner sizes 3 and 2 differ"},
      {"a = f32[2] 0; y = Gemm(a, a)", "must be matrices"},
      {"a = f32[2] 0; y = Softmax(a) \"axis\": 4", "axis 4"},
      {"a = f32[0] []; y = ArgMax(a)", "the axis is empty"},
      {"a = f32[2] 0; y = Clip(a, a)", "min must be a scalar"},
      {"a = f32[2] 0; b = f32[2,2] 0; y = LayerNormalization(a, b)", "does not broadcast"},
      {"a = f32[99999,1] 0; b = f32[99999] 0; y = Add(a, b)", "f32[99999,99999] is past"},
      {"a = f32[2] 1; y = Mod(a, a)", "fmod=1"},
      {"n = i64[] 2; x = f32[] 0; b = f32[2] 0; last, y = Loop(n, , x)" +
           graph("body", "i, c, v", "w = Add(v, b)", "c, w, v"),
       "changes shape from [] to [2]"},
  };
  for (const auto& [statements, cause] : kErrors) {
    EXPECT_THAT([&text = statements] { result_of(text); },
                ThrowsMessage<InputError>(HasSubstr(cause)));
  }
}

TEST(Interpreter, RunsOnManyThreadsAtOnce) {
  const Interpreter interpreter(snippet::program(
      "a = f32[20,20] ~ [0, 1]; p = MatMul(a, a); s = Softmax(p); y = Cast(s) \"to\": 10"));
  std::vector<Context> contexts(4);
  {
    std::vector<std::jthread> threads;
    for (Context& context : contexts) threads.emplace_back([&] { interpreter.run(context); });
  }
  for (const Context& context : contexts) {
    EXPECT_TRUE(identical(context.output("y"), contexts[0].output("y")));
  }
}

// Whole numbers, so that every order of addition gives the same sum.
RC_GTEST_PROP(Multiply, AgreesWithThreeLoopsAcrossTileAndBlockEdges, ()) {
  const auto rows = *rc::gen::inRange<std::int64_t>(1, 15);
  const auto columns = *rc::gen::inRange<std::int64_t>(1, 40);
  const auto depth = *rc::gen::element<std::int64_t>(0, 1, 7, 256, 259);
  std::vector<double> data((rows + columns) * depth + rows);
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<double>(i * i % 13) - 6;
  const Matrix a = Matrix::row_major(data.data(), rows, depth);
  const Matrix b = Matrix::row_major(data.data() + rows * depth, columns, depth).transposed();
  const Matrix addend{data.data(), rows, columns, 1, 0};
  std::vector<double> product(rows * columns);
  std::vector<double> error(product.size(), 1);
  multiply(a, b, {DType::F32, true}, product.data(), error.data(), &addend);
  std::vector<double> expected;
  for (std::int64_t i = 0; i < rows * columns; ++i) {
    double& sum = expected.emplace_back(addend.at(i / columns, i % columns));
    for (std::int64_t k = 0; k < depth; ++k) sum += a.at(i / columns, k) * b.at(k, i % columns);
  }
  RC_ASSERT(product == expected);
  RC_ASSERT(error == std::vector<double>(product.size(), 0));
}

TEST(VectorLoops, ExponentialsAgreeWithTheStandardLibrary) {
  std::vector<double> x;
  for (double exponent = 3; exponent > -760; exponent -= 0.0731) x.push_back(exponent);
  std::vector<double> y(x.size());
  shifted_exponentials(x, 3, y.data());
  for (std::size_t i = 0; i < x.size(); ++i) {
    ASSERT_NEAR(y[i], std::exp(x[i] - 3), 0x1p-51 * y[i]) << x[i];
  }
}

// Halfway between two neighbours, and just either side of it.
TEST(FloatFormat, RoundsAsTheConversionsDo) {
  const auto check = [](double low, double high) {
    const double middle = low / 2 + high / 2;
    for (const double x : {low, middle, std::nextafter(middle, 0), middle * (1 + 0x1p-52)}) {
      if (std::isnan(x)) continue;
      ASSERT_EQ(round_to(DType::F16, x), f16_to_double(double_to_f16(x))) << x;
      ASSERT_EQ(round_to(DType::BF16, x), bf16_to_double(double_to_bf16(x))) << x;
      ASSERT_EQ(round_to(DType::F32, x), static_cast<float>(x)) << x;
      ASSERT_EQ(round_to(DType::F64, x), x);
      ASSERT_EQ(std::signbit(round_to(DType::F16, x)), std::signbit(x));
    }
  };
  for (std::uint16_t bits = 0; bits < 0xffff; ++bits) {
    check(f16_to_double(bits), f16_to_double(bits + 1));
    const auto single = static_cast<float>(bf16_to_double(bits));
    check(single, bf16_to_double(bits + 1));
    check(single, std::nextafter(single, INFINITY));
  }
  check(65504, 65536);
  check(FLT_MAX, 0x1p128);
  check(DBL_MAX, DBL_MAX);
}

// The program's result for a list of f32 numbers, before it is rounded.
Value result_for(const std::string& node, const std::vector<double>& numbers) {
  Program program = snippet::program("x = f32[1] 0; y = " + node);
  program.graph.constants.begin()->second =
      Tensor::from_doubles(DType::F32, {std::ssize(numbers)}, numbers);
  return Interpreter(program).evaluate({}, 0).outputs[0];
}

TEST(VectorLoops, ALongTensorGivesWhatShortOnesDo) {
  std::vector<double> numbers = {0, -0.0, 1, -1, INFINITY, -INFINITY, NAN, M_PI_2, M_PI, -M_PI_2};
  for (double x = 1e-45; x < 3e38; x *= 1.23) numbers.insert(numbers.end(), {x, -x});
  numbers.insert(numbers.begin(), 1.7);
  numbers.push_back(1.7);
  for (const std::string& op : snippet::split(
           "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Sin Sinh Tan Tanh Celu Elu Gelu "
           "HardSigmoid HardSwish Mish Relu Round Selu Shrink Sigmoid Sign Softplus Sqrt Swish",
           ' ')) {
    const Value all = result_for(op + "(x)", numbers);
    ASSERT_THAT(all.reals().back(), testing::NanSensitiveDoubleNear(all.reals().front(), 0)) << op;
    for (auto first = numbers.begin(); first + 15 <= numbers.end(); first += 15) {
      const Value few = result_for(op + "(x)", {first, first + 15});
      for (std::int64_t i = 0; i < few.size(); ++i) {
        const double wanted = few.reals()[i];
        const double actual = all.reals()[first - numbers.begin() + i];
        const bool is_near = std::abs(actual - wanted) <= 0x1p-49 * std::abs(wanted);
        const bool is_exact =
            !std::isfinite(wanted) || first[i] == 0 || std::abs(first[i]) == INFINITY;
        ASSERT_TRUE(std::isnan(wanted) ? std::isnan(actual)
                                       : (actual == wanted || (is_near && !is_exact)) &&
                                             std::signbit(actual) == std::signbit(wanted))
            << op << " of " << first[i] << ": " << actual - wanted;
        if (op == "Tanh" || op == "Sin" || op == "Cos" || op == "Erf" || op == "Sigmoid") {
          ASSERT_FALSE(std::abs(actual) > 1) << op << " of " << first[i];
        }
      }
    }
  }
}

TEST(VectorLoops, ALoopOverALongTensorStillSettles) {
  const std::string body = snippet::graph(
      "body", "v",
      "w = Cos(v); d = Sub(w, v); e = ReduceL1(d) \"keepdims\": 0; g = Cast(e) \"to\": 9", "g, w");
  const Interpreter interpreter(snippet::program("x = f32[2000] 1; y = DoWhile(x)" + body));
  EXPECT_LT(interpreter.evaluate({}, 1000).trips, 200);
}

RC_GTEST_PROP(Strided, AgreesWithAnIndexLoopAndCarriesFreeElements, ()) {
  const auto rank = *rc::gen::inRange<std::size_t>(0, 5);
  const auto shape = *rc::gen::container<Shape>(rank, rc::gen::element<std::int64_t>(1, 2, 3, 11));
  const auto strides =
      *rc::gen::container<Shape>(rank, rc::gen::element<std::int64_t>(-9, -1, 0, 1, 2, 3, 11, 22));
  Value source(DType::I64, {2000});
  std::iota(source.integers().begin(), source.integers().end(), 0);
  source.set_free(1001);
  const Value result = strided(source, shape, strides, 1000);
  for_each_index(shape, [&](const Shape& index, std::int64_t flat) {
    RC_ASSERT(result.integers()[flat] == 1000 + offset_of(index, strides));
    RC_ASSERT(result.is_free(flat) == (result.integers()[flat] == 1001));
  });
}

RC_GTEST_PROP(Sum, CoversAddingInReverseInF32, (const std::vector<short>& numerators)) {
  Sum sum({DType::F32, true});
  float reversed = 0;
  for (const short numerator : numerators) sum.add(numerator / 7.0F);
  for (auto it = numerators.rbegin(); it != numerators.rend(); ++it) reversed += *it / 7.0F;
  const double last_rounding = format_of(DType::F32).unit * std::abs(sum.value());
  RC_ASSERT(std::abs(reversed - sum.value()) <= 2 * sum.error() + last_rounding);
}

}  // namespace
}  // namespace lockstep::reference
