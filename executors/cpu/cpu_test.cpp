#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "executors/cpu/gemm.h"
#include "executors/cpu/lanes.h"
#include "executors/cpu/moves.h"
#include "executors/cpu/scalar_math.h"
#include "executors/cpu/targets.h"
#include "program/half.h"
#include "program/random.h"

// Must follow targets.h.
#include <hwy/targets.h>

namespace lockstep::cpu {
namespace {

using plan::ScalarOp;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Runs a test once for each instruction set that this machine has.
class EveryTarget : public testing::TestWithParam<std::int64_t> {
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(Cpu, EveryTarget, testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& info) { return std::string(hwy::TargetName(info.param)); });

TEST_P(EveryTarget, VectorFunctionsAreWithinAFewUlpsAndKeepSpecialValues) {
  const std::pair<ScalarOp, double (*)(double)> functions[] = {
      {ScalarOp::Exp, std::exp},     {ScalarOp::Expm1, std::expm1}, {ScalarOp::Log, std::log},
      {ScalarOp::Log1p, std::log1p}, {ScalarOp::Sin, std::sin},     {ScalarOp::Cos, std::cos},
      {ScalarOp::Asin, std::asin},   {ScalarOp::Acos, std::acos},   {ScalarOp::Atan, std::atan},
      {ScalarOp::Tanh, std::tanh},   {ScalarOp::Erf, std::erf},     {ScalarOp::Tan, std::tan},
      {ScalarOp::Sinh, std::sinh},   {ScalarOp::Cosh, std::cosh},   {ScalarOp::Asinh, std::asinh},
      {ScalarOp::Acosh, std::acosh}, {ScalarOp::Atanh, std::atanh}};
  std::vector<float> inputs = {0.0F,  -0.0F, 1,     -1,    kInfinity, -kInfinity, std::nanf(""),
                               88.7F, 88.8F, 89.4F, 89.5F, -103.5F,   3.4e38F};
  Random random(1);
  for (int i = 0; i < 20'000; ++i) {
    inputs.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(random.bits())));
    inputs.push_back(static_cast<float>(random.uniform(-6, 6)));
    inputs.push_back(static_cast<float>(M_PI / 2 * static_cast<double>(i % 200)));
  }
  for (const auto& [op, exact] : functions) {
    std::vector<float> results(inputs.size());
    const Lanes operand{inputs.data()};
    map_function(op, DType::F32)(results.data(), &operand, inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto expected = static_cast<float>(exact(inputs[i]));
      const float ulp = std::nextafter(std::fabs(expected), kInfinity) - std::fabs(expected);
      const bool agrees =
          std::isnan(expected)
              ? std::isnan(results[i])
              : std::signbit(expected) == std::signbit(results[i]) &&
                    (expected == results[i] || std::fabs(expected - results[i]) <= 4 * ulp);
      ASSERT_TRUE(agrees) << name_of(op) << "(" << inputs[i] << ") = " << results[i] << ", not "
                          << expected;
    }
  }
}

TEST_P(EveryTarget, WideFunctionsAreWithinAFewUlpsAndKeepSpecialValues) {
  std::vector<double> inputs = {0.0, -0.0, kInfinity, -kInfinity, std::nan(""), 709.7, 710, -745};
  Random random(6);
  for (int i = 0; i < 10'000; ++i) {
    inputs.insert(inputs.end(), {std::bit_cast<double>(random.bits()), random.uniform(-2, 2),
                                 random.uniform(-800, 800)});
  }
  const std::pair<ScalarOp, double (*)(double)> functions[] = {{ScalarOp::Exp, std::exp},
                                                               {ScalarOp::Tanh, std::tanh}};
  for (const auto& [op, exact] : functions) {
    std::vector<double> results = inputs;
    const Lanes operand{results.data()};
    map_function(op, DType::F64)(results.data(), &operand, inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const double expected = exact(inputs[i]);
      const auto apart =
          std::bit_cast<std::uint64_t>(expected) - std::bit_cast<std::uint64_t>(results[i]);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(results[i]) : apart + 4 <= 8)
          << name_of(op) << "(" << inputs[i] << ") = " << results[i];
    }
  }
}

TEST_P(EveryTarget, PowersAreThoseOfTheLibraryWithinAnUlp) {
  const std::vector<float> edges = {0.0F, -0.0F,  1,     -1,        2,          -3,
                                    0.5F, 1e-42F, 3e38F, kInfinity, -kInfinity, std::nanf("")};
  Random random(3);
  std::vector<float> bases;
  std::vector<float> exponents;
  for (int i = 0; i < 40'001; ++i) {
    const bool whole = i / 64 % 2 == 0;
    const auto any = [&](double lowest, double highest) {
      return random.chance(0.05) ? random.pick(edges)
                                 : static_cast<float>(random.uniform(lowest, highest));
    };
    bases.push_back(any(whole ? -9 : 0, 9));
    exponents.push_back(whole ? std::round(any(-9, 9)) : any(-40, 40));
  }
  std::vector<float> results(bases.size());
  const Lanes operands[] = {{bases.data()}, {exponents.data()}};
  map_function(ScalarOp::Pow, DType::F32)(results.data(), operands, bases.size());
  for (std::size_t i = 0; i < bases.size(); ++i) {
    const float expected = std::pow(bases[i], exponents[i]);
    const auto apart =
        std::bit_cast<std::uint32_t>(expected) - std::bit_cast<std::uint32_t>(results[i]);
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(results[i]) : apart + 1 <= 2)
        << bases[i] << " ^ " << exponents[i] << " = " << results[i];
  }
}

TEST_P(EveryTarget, PairsGiveTheBitsOfTheirTwoOperations) {
  const std::vector<float> values = {0.0F, -0.0F, 0.1F, -3, 7, kInfinity, std::nanf("")};
  const ScalarOp ops[] = {ScalarOp::Add, ScalarOp::Sub, ScalarOp::Mul,
                          ScalarOp::Div, ScalarOp::Max, ScalarOp::Min};
  Random random(4);
  std::array<std::array<float, 501>, 5> arrays = {};
  auto& [a, b, c, apart, joined] = arrays;
  for (auto& array : arrays) {
    for (float& element : array) element = random.pick(values);
  }
  const Lanes operands[] = {{a.data()}, {b.data()}, {c.data()}};
  int pairs = 0;
  for (int i = 0; i < 72; ++i) {
    const std::size_t side = i / 36;
    const MapFunction both = f32_pair_function(ops[i % 6], ops[i / 6 % 6], side);
    if (both == nullptr) continue;
    ++pairs;
    both(joined.data(), operands, a.size());
    map_function(ops[i % 6], DType::F32)(apart.data(), operands, a.size());
    Lanes second[] = {operands[2], operands[2]};
    second[side] = {apart.data()};
    map_function(ops[i / 6 % 6], DType::F32)(apart.data(), second, a.size());
    for (std::size_t j = 0; j < a.size(); ++j) {
      ASSERT_TRUE(std::isnan(apart[j])
                      ? std::isnan(joined[j])
                      : std::bit_cast<int>(apart[j]) == std::bit_cast<int>(joined[j]))
          << "pair " << i << " of " << a[j] << ", " << b[j] << ", " << c[j];
    }
  }
  EXPECT_EQ(pairs, 60);
}

TEST_P(EveryTarget, BlocksOfAnyLayoutMoveBothWays) {
  Random random(5);
  const std::vector<std::int64_t> sizes = {1, 2, 3, 4, 5, 7, 16, 19, 37, 600};
  std::vector<std::uint32_t> buffer(800'000);
  std::iota(buffer.begin(), buffer.end(), 1);
  const std::uint32_t* middle = buffer.data() + buffer.size() / 2;
  for (int round = 0; round < 1000; ++round) {
    Block block{random.pick(sizes) % 560, random.pick(sizes)};
    if (random.chance(0.4)) block.before = random.pick(sizes) % 3;
    if (random.chance(0.4)) block.after = random.pick(sizes) % 6;
    const std::int64_t pitch = block.before + block.columns + block.after;
    block.row_step = random.pick(std::vector<std::int64_t>{0, 1, 1, pitch, -pitch, 610});
    block.column_step = random.pick(std::vector<std::int64_t>{0, 1, 1, 2, -1, 41});
    std::vector<std::uint32_t> tile(block.rows * pitch, 9);
    moves_for(4).load(tile.data(), middle, block);
    for (std::int64_t i = 0; i < std::ssize(tile); ++i) {
      const std::int64_t column = i % pitch - block.before;
      const bool inside = column >= 0 && column < block.columns;
      ASSERT_EQ(tile[i],
                inside ? middle[i / pitch * block.row_step + column * block.column_step] : 0)
          << "round " << round;
    }
    std::vector<std::uint32_t> transposed(tile.size());
    moves_for(4).store(transposed.data(), tile.data(), {block.rows, pitch, 1, block.rows});
    for (std::int64_t i = 0; i < std::ssize(tile); ++i) {
      ASSERT_EQ(transposed[i % pitch * block.rows + i / pitch], tile[i]) << "round " << round;
    }
  }
}

TEST_P(EveryTarget, ProductsOfAnyLayoutAreExactOnSmallIntegers) {
  Random random(2);
  const Gemm gemm = gemm_for(DType::F32);
  std::vector<std::byte> workspace(kGemmWorkspaceBytes);
  const std::vector<std::int64_t> sizes = {1, 1, 2, 3, 7, 13, 16, 33, 64};
  for (int round = 0; round < 300; ++round) {
    const std::int64_t m = random.pick(sizes);
    const std::int64_t n = round % 30 == 0 ? 300 : random.pick(sizes);
    const std::int64_t k = round % 30 == 1 ? 400 : random.pick(sizes);
    const Tensor a = uniform_tensor(DType::I32, {m * k}, -3, 3, random);
    const Tensor b = uniform_tensor(DType::I32, {k * n}, -3, 3, random);
    const std::vector<float> left(a.elements<int>().begin(), a.elements<int>().end());
    const std::vector<float> right(b.elements<int>().begin(), b.elements<int>().end());
    std::vector<float> packed(k * (n + gemm.panel_width));
    std::vector<float> out(m * n, std::nanf(""));
    GemmProblem p{m, n, k,
                  random.chance(0.5) ? Matrix{left.data(), k, 1} : Matrix{left.data(), 1, m},
                  random.chance(0.5) ? Matrix{right.data(), n, 1} : Matrix{right.data(), 1, k}};
    if (random.chance(0.3)) {
      p.packed_right = p.out = packed.data();
      gemm.pack(p);
    }
    p.out = out.data();
    p.workspace = workspace.data();
    gemm.multiply(p);
    for (std::int64_t i = 0; i < m * n; ++i) {
      float sum = 0;
      for (std::int64_t j = 0; j < k; ++j) {
        sum += left[i / n * p.left.row_stride + j * p.left.column_stride] *
               right[j * p.right.row_stride + i % n * p.right.column_stride];
      }
      ASSERT_EQ(out[i], sum) << m << " x " << k << " x " << n;
    }
  }
}

TEST_P(EveryTarget, MaximaFindANanAnywhereInARow) {
  for (const std::size_t length : {2, 17, 64, 150}) {
    for (std::size_t at = 0; at < length; ++at) {
      std::vector<float> row(length, 1);
      row[at] = std::nanf("");
      float largest = 0;
      reduce_function(ScalarOp::Max, DType::F32)(&largest, row.data(), 1, length);
      ASSERT_TRUE(std::isnan(largest)) << at << " of " << length;
    }
  }
}

TEST(Halves, ConvertAsTheFileFormatsDoAtEveryValueAndEveryTie) {
  for (std::uint16_t bits = 0; bits < 0x7F80; ++bits) {
    const bool is_f16 = bits < 0x7C00;
    ASSERT_EQ(widen_bf16(bits), bf16_to_double(bits));
    ASSERT_TRUE(!is_f16 || widen_f16(bits | 0x8000) == f16_to_double(bits | 0x8000));
    const double f16_tie =
        f16_to_double(bits) +
        (bits == 0x7BFF ? 16 : (f16_to_double(bits + 1) - f16_to_double(bits)) / 2);
    const double bf16_tie = std::bit_cast<float>((std::uint32_t{bits} << 16) | 0x8000);
    for (const double nudge : {1.0, 1 + 0x1p-40, 1 - 0x1p-40, -1.0}) {
      ASSERT_EQ(narrow_bf16(narrow_to_odd(bf16_tie * nudge)), double_to_bf16(bf16_tie * nudge));
      ASSERT_TRUE(!is_f16 ||
                  narrow_f16(narrow_to_odd(f16_tie * nudge)) == double_to_f16(f16_tie * nudge))
          << bits;
    }
  }
  EXPECT_TRUE(std::isnan(widen_f16(narrow_f16(std::nanf("")))));
  EXPECT_EQ(widen_f16(narrow_f16(-kInfinity)), -kInfinity);
}

TEST(Integers, NothingTraps) {
  constexpr auto kLowest = std::numeric_limits<std::int64_t>::min();
  EXPECT_EQ(quotient<std::int64_t>(kLowest, -1), kLowest);
  EXPECT_EQ(remainder_of<std::int64_t>(kLowest, -1), 0);
  EXPECT_EQ(quotient<std::int32_t>(7, 0), 0);
  EXPECT_EQ(quotient<std::int32_t>(INT32_MIN, -1), INT32_MIN);
  EXPECT_EQ(quotient<std::uint32_t>(UINT32_MAX - 1, UINT32_MAX), 0);
  EXPECT_EQ(remainder_of<std::int8_t>(-128, 7), -2);
  EXPECT_EQ(power<std::int64_t>(3, 39), 4052555153018976267);
  EXPECT_EQ(power<std::int32_t>(-1, -3), -1);
  EXPECT_EQ(power<std::int32_t>(2, -1), 0);
  EXPECT_EQ(truncated<std::int64_t>(-kInfinity), kLowest);
}

}  // namespace
}  // namespace lockstep::cpu
