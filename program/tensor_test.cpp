#include "program/tensor.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <set>
#include <thread>

#include "program/half.h"
#include "program/json_format.h"
#include "program/json_tensor.h"
#include "program/npy.h"
#include "program/random.h"
#include "program/tensor_type.h"
#include "program/test_support.h"

namespace lockstep {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::string_literals;

Tensor random_bits(Random& random) {
  Shape shape(random.between(0, 3));
  for (std::int64_t& size : shape) size = random.between(0, 5);
  Tensor tensor = Tensor::uninitialized(random.pick(kAllDTypes), shape);
  // Runs of ones and zeros reach NaNs, infinities, subnormals and the integers' ends.
  for (std::size_t i = 0; i < tensor.byte_size(); ++i) {
    const std::uint64_t choices[] = {0, 0x80, 0x7f, 0xff, random.bits(), random.bits()};
    tensor.bytes()[i] = static_cast<std::byte>(random.pick(choices));
  }
  normalize_bools(tensor);
  return tensor;
}

TEST(Tensor, SurvivesJsonAndNpyBitForBit) {
  Random random(1);
  for (int i = 0; i < 3000; ++i) {
    const Tensor tensor = random_bits(random);
    const std::string text = print_tensor_exactly(tensor);
    ASSERT_TRUE(identical(parse_tensor(text), tensor)) << text;
    ASSERT_TRUE(identical(parse_npy(encode_npy(tensor)), tensor)) << text;
  }
}

TEST(Tensor, PrintsTheShortestExactText) {
  for (const std::string text : {
           R"({"type": "f32[5]", "data": [0.1, -0.0, "nan", "-inf", 1e-45]})",
           R"({"type": "f16[3]", "data": [0.1, 65504, 6e-08]})",
           R"({"type": "u64[]", "data": 18446744073709551615})",
           R"({"type": "i64[1]", "data": [-9223372036854775808]})",
           R"({"type": "bool[2,0]", "data": []})",
       }) {
    EXPECT_EQ(print_tensor(parse_tensor(text)), text);
  }
  // The one float whose shortest digits go wrong when they are rounded twice.
  const double awkward[] = {7.038531e-26F};
  const Tensor tensor = Tensor::from_doubles(DType::F32, {}, awkward);
  EXPECT_TRUE(identical(parse_tensor(print_tensor(tensor)), tensor));
}

TEST(Tensor, ReadsIntegersHoweverTheyAreWritten) {
  EXPECT_THAT(
      parse_tensor(R"({"type": "i64", "data": [2.0, 1e3, -0, 9007199254740993.0]})").to_int64s(),
      ElementsAre(2, 1000, 0, 9007199254740993));
  EXPECT_TRUE(std::signbit(parse_tensor(R"({"type": "f32[]", "data": -0})").as_double(0)));
}

TEST(Half, EveryValueSurvivesAndEveryMidpointRoundsToEven) {
  const auto check = [](auto widen, auto narrow, std::uint16_t infinity) {
    for (std::uint16_t bits = 0; bits + 1 < infinity; ++bits) {
      const double middle = (widen(bits) + widen(bits + 1)) / 2;
      ASSERT_EQ(narrow(widen(bits)), bits);
      ASSERT_EQ(narrow(-widen(bits)), bits | 0x8000);
      ASSERT_EQ(narrow(middle), bits + bits % 2);
      ASSERT_EQ(narrow(std::nextafter(middle, 0)), bits);
      ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), bits + 1);
    }
    EXPECT_EQ(narrow(1e300), infinity);
    EXPECT_EQ(narrow(1e-300), 0);
    EXPECT_TRUE(std::isnan(widen(narrow(NAN))));
  };
  check(f16_to_double, double_to_f16, 0x7c00);
  check(bf16_to_double, double_to_bf16, 0x7f80);
  EXPECT_EQ(f16_to_double(0x3c00), 1);
  EXPECT_EQ(f16_to_double(1), 0x1p-24);
  EXPECT_EQ(double_to_f16(65520), 0x7c00);
  EXPECT_EQ(bf16_to_double(0x4049), std::bit_cast<float>(0x40490000));
}

TEST(Shape, BroadcastsAndRefuses) {
  EXPECT_THAT(broadcast_shapes({2, 1, 0}, {3, 1}), ElementsAre(2, 3, 0));
  EXPECT_THAT(error_from([] { broadcast_shapes({2}, {3}); }), HasSubstr("[2] and [3]"));
  EXPECT_THAT(error_from([] { element_count({0, 1LL << 40, 1LL << 40}); }), HasSubstr("limit"));
  EXPECT_THAT(error_from([] { normalize_axis(-3, 2); }), HasSubstr("axis -3"));
}

TEST(TensorType, ReadsBackWhatItPrints) {
  for (const std::string text : {"f32", "i8[]", "f16[batch,3,?]", "u8['a + 1','it''s, 2',größe]"}) {
    EXPECT_EQ(format_tensor_type(parse_tensor_type(text)), text);
  }
}

TEST(Random, MatchesSplitMix64AndHasTheRightMoments) {
  EXPECT_EQ(Random(0).bits(), 0xe220a8397b1dcdafU);
  const auto values =
      parse_tensor(R"({"type": "f64[40000]", "normal": [3, 2], "seed": 1})").to_doubles();
  double sum = 0;
  double squares = 0;
  for (double value : values) {
    sum += value;
    squares += (value - 3) * (value - 3);
  }
  EXPECT_NEAR(sum / 40000, 3, 0.04);
  EXPECT_NEAR(squares / 40000, 4, 0.1);
  const auto whole = parse_tensor(R"({"type": "i8[200]", "uniform": [-1, 1]})").to_int64s();
  EXPECT_THAT(std::set(whole.begin(), whole.end()), ElementsAre(-1, 0, 1));
}

std::string npy(const std::string& header, const std::string& data) {
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(Npy, ReadsBigEndianFortranOrder) {
  const Tensor tensor = parse_npy(
      npy("{'shape': (2, 3), 'fortran_order': True, 'descr': '>i2'}", "\0\1\0\4\0\2\0\5\0\3\1\6"s));
  EXPECT_EQ(tensor.type_name(), "i16[2,3]");
  EXPECT_THAT(tensor.to_int64s(), ElementsAre(1, 2, 3, 4, 5, 262));
}

TEST(Npy, RefusesWhatItCannotRead) {
  const auto error = [](const std::string& descriptor, const std::string& shape) {
    return error_from([&] {
      parse_npy(
          npy("{'descr': '" + descriptor + "', 'fortran_order': False, 'shape': " + shape + "}",
              "abcd"));
    });
  };
  EXPECT_THAT(error("<f4", "(2,)"), HasSubstr("needs 8 bytes"));
  EXPECT_THAT(error("|O", "(1,)"), HasSubstr("'|O'"));
  EXPECT_THAT(error("<f4", "(99999999999,)"), HasSubstr("limit"));
  EXPECT_THAT(error("<f4", "(x"), HasSubstr("malformed shape"));
  EXPECT_EQ(npy_file_name("../a%"), "..%2Fa%25.npy");
}

TEST(Files, ThreadsNeverSeeAPartialWrite) {
  const ScratchFolder folder;
  const std::string path = folder.write("report", std::string(50'000, 'a'));
  const auto rewrite = [&](char letter) {
    for (int i = 0; i < 20; ++i) {
      write_file_atomically(path, std::string(50'000, letter));
      const std::string seen = read_file(path);
      EXPECT_TRUE(seen == std::string(50'000, seen.front()));
    }
  };
  std::thread other(rewrite, 'b');
  rewrite('c');
  other.join();
  require_writable(folder.path("new"));
  EXPECT_EQ(list_folder(folder.path()).size(), 1U);
  EXPECT_THAT(error_from([&] { require_writable(folder.path("no/report")); }),
              HasSubstr("cannot write"));
  EXPECT_THAT(error_from([&] { require_writable(folder.path()); }), HasSubstr("cannot write"));
}

}  // namespace
}  // namespace lockstep
