// What single instructions compute, from hand-worked examples and against the host's arithmetic.

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/gtest.h>

#include <bit>
#include <cfenv>
#include <cmath>

#include "conformance/virtual_gpu/ptx/float_format.h"
#include "conformance/virtual_gpu/ptx/test_device.h"

namespace lockstep::ptx {
namespace {

// Runs `code` in one thread, with the operands in d1 to d3, r1 to r3 and h1 to h3. Its result is
// the one of d0, r0, h0 and p0 that it sets.
U64 evaluate(const std::string& code, std::vector<U64> operands = {}, DefectSet defects = 0) {
  TestDevice device(kernel_around(
      "ld.global.v2.u64 {d1, d2}, [%a]; ld.global.u64 d3, [%a+16];"
      "cvt.u32.u64 r1, d1; cvt.u32.u64 r2, d2; cvt.u32.u64 r3, d3;"
      "mov.b32 {h1, _}, r1; mov.b32 {h2, _}, r2; mov.b32 {h3, _}, r3;"
      "mov.b64 d0, 0; mov.b32 r0, 0; mov.b16 h0, 0; mov.pred p0, 0;\n" +
          code +
          ";\ncvt.u64.u32 d4, r0; cvt.u64.u16 d5, h0; selp.b64 d6, 1, 0, p0;"
          "or.b64 d0, d0, d4; or.b64 d0, d0, d5; or.b64 d0, d0, d6; st.global.u64 [%b], d0;",
      100));
  operands.resize(3);
  device.options.defects = defects;
  const Address out = device.memory.allocate(8);
  const LaunchResult result = device.run("k", {}, {}, {device.upload(operands), out});
  EXPECT_EQ(complaints(result), "") << code;
  EXPECT_EQ(result.defects_fired, defects) << code;
  return device.download<U64>(out)[0];
}

U64 f(float value) { return std::bit_cast<U32>(value); }
U64 d(double value) { return std::bit_cast<U64>(value); }
U64 i(S64 value) { return static_cast<U64>(value); }
U64 w(S32 value) { return static_cast<U32>(value); }

struct Example {
  const char* code;
  std::vector<U64> operands;
  U64 expected;
};

void check(const std::vector<Example>& examples) {
  for (const Example& example : examples) {
    EXPECT_EQ(evaluate(example.code, example.operands), example.expected) << example.code;
  }
}

TEST(Instructions, Integers) {
  check({
      {"add.sat.s32 r0, r1, r2", {0x7FFFFFFF, 1}, 0x7FFFFFFF},
      {"sub.sat.s32 r0, r1, r2", {0x80000000, 1}, 0x80000000},
      {"add.cc.u32 r4, r1, r2; addc.cc.u32 r5, r1, 0; addc.u32 r0, 5, 0", {w(-1), 1}, 6},
      {"sub.cc.u64 d4, d1, d2; subc.u64 d0, 5, 1", {0, 1}, 3},
      {"mad.lo.cc.u32 r4, r1, r1, r1; madc.hi.u32 r0, r1, r1, 0", {w(-1)}, w(-1)},
      {"add.s16x2 r0, r1, r2", {0x0001FFFF, 0x00010001}, 0x00020000},
      {"max.s16x2.relu r0, r1, r2", {0xFFFF0003, 0xFFFE0002}, 3},
      {"mul.hi.s16 h0, h1, h2", {0x8000, 4}, 0xFFFE},
      {"mul.wide.u16 r0, h1, h2", {0x1FFFF, 0xFFFF}, 0xFFFE0001},
      {"mad.wide.s32 d0, r1, r2, d3", {w(-2), 3, 1}, i(-5)},
      {"mul24.lo.s32 r0, r1, r2", {0x00FFFFFF, 5}, w(-5)},
      {"mad24.hi.u32 r0, r1, r2, r3", {0xFF800000, 4, 1}, 0x201},
      {"div.s32 r0, r1, r2", {0x80000000, w(-1)}, 0x80000000},
      {"div.u32 r0, r1, r2", {7, 0}, 0xFFFFFFFF},
      {"rem.s64 d0, d1, d2", {U64{1} << 63, i(-1)}, 0},
      {"div.s16 h0, h1, h2", {0xFFF9, 2}, 0xFFFD},
      {"abs.s16 h0, h1", {0xFFF9}, 7},
      {"sad.s32 r0, r1, r2, r3", {w(-3), 4, 10}, 17},
      {"dp4a.s32.u32 r0, r1, r2, r3", {0xFF010203, 0xFF010101, 1}, w(-248)},
      {"dp2a.hi.u32.s32 r0, r1, r2, r3", {0x00020003, 0xFF020000, 0}, 4},
      {"setp.lt.s16 p0, h1, h2", {0x8000, 1}, 1},
      {"setp.hs.and.u32 p1|p0, r1, r2, !p0", {1, 2}, 1},
      {"set.gt.f32.s32 r0, r1, r2", {1, w(-1)}, f(1)},
      {"slct.b32.s32 r0, r1, r2, r3", {5, 6, w(-1)}, 6},
      {"setp.eq.u32 p1, r1, 1; @p1 mov.u32 r0, 7; @!p1 mov.u32 r0, 9", {1}, 7},
      {"L: .branchtargets X, Y; brx.idx r1, L; X: add.u32 r0, r0, 1; Y: add.u32 r0, r0, 2", {1}, 2},
  });
}

TEST(Instructions, Bits) {
  check({
      {"shl.b32 r0, r1, r2", {1, 32}, 0},
      {"shr.s32 r0, r1, r2", {0x80000000, 99}, 0xFFFFFFFF},
      {"shr.u64 d0, d1, r2", {i(-1), 64}, 0},
      {"shr.u16 h0, h1, 4", {0xF8000}, 0x0800},
      {"shf.l.wrap.b32 r0, r1, r2, r3", {0x80000000, 1, 33}, 3},
      {"shf.r.clamp.b32 r0, r1, r2, r3", {1, 2, 40}, 2},
      {"bfe.s32 r0, r1, 4, 4", {0x90}, w(-7)},
      {"bfe.s32 r0, r1, 30, 8", {0x80000000}, w(-2)},
      {"bfe.u64 d0, d1, 60, 0", {i(-1)}, 0},
      {"bfi.b32 r0, r1, r2, 28, 8", {0xAB, 0x11111111}, 0xB1111111},
      {"bfind.s32 r0, r1", {w(-5)}, 2},
      {"bfind.shiftamt.u64 r0, d1", {1}, 63},
      {"bfind.u32 r0, r1", {0}, 0xFFFFFFFF},
      {"fns.b32 r0, r1, 3, -2", {0xAAAAAAAA}, 1},
      {"brev.b32 r0, r1", {6}, 0x60000000},
      {"clz.b64 r0, d1", {0}, 64},
      {"lop3.b32 r0, r1, r2, r3, 0x96", {0xF0, 0xCC, 0xAA}, 0x96},
      {"prmt.b32 r0, r1, r2, 0xB740", {0x83020100, 0x07060504}, 0xFF070400},
      {"prmt.b32.b4e r0, r1, r2, 1", {0x03020100, 0x07060504}, 0x06070001},
      {"szext.wrap.s32 r0, r1, 4", {0x1F8}, w(-8)},
      {"bmsk.clamp.b32 r0, 4, 99", {}, 0xFFFFFFF0},
      {"cnot.b16 h0, h1", {0x10000}, 1},
      {"mov.b64 d0, {h1, h2, h3, h1}", {0x10001, 2, 3}, 0x0001000300020001},
      {"mov.b64 {_, r0}, d1", {0x500000006}, 5},
      {"ld.global.s8 d0, [%a+1]", {0xFE00}, i(-2)},
      {"ld.global.v2.u16 {h4, h0}, [%a]", {0x00070003}, 7},
  });
}

TEST(Instructions, Floats) {
  check({
      {"sub.f32 r0, r1, r1", {f(INFINITY)}, 0x7FFFFFFF},
      {"add.ftz.f32 r0, r1, r1", {0x80400000}, 0x80000000},
      {"mul.sat.f32 r0, r1, r2", {f(NAN), f(1)}, 0},
      {"fma.rn.f32x2 d0, d1, d1, d1", {f(2) << 32 | f(3)}, f(6) << 32 | f(12)},
      {"div.approx.f32 r0, r1, r2", {f(0x1p127F), f(0x1p127F)}, 0},
      {"div.approx.f32 r0, r1, r2", {f(0x1p-126F), f(0x1p-128F)}, f(4)},
      {"div.full.f32 r0, r1, r2", {f(0x1p127F), f(0x1p127F)}, f(1)},
      {"rcp.approx.ftz.f64 d0, d1", {d(3)}, 0x3FD5555500000000},
      {"rsqrt.approx.f32 r0, r1", {f(-0.0F)}, f(-INFINITY)},
      {"ex2.approx.f32 r0, r1", {f(-149)}, 1},
      {"ex2.approx.ftz.f32 r0, r1", {f(-127)}, 0},
      {"ex2.approx.f32 r0, r1", {f(128)}, f(INFINITY)},
      {"min.f32 r0, r1, r2", {f(0), f(-0.0F)}, f(-0.0F)},
      {"max.f64 d0, d1, d2", {d(2), d(NAN)}, d(2)},
      {"max.f32 r0, r1, r2", {f(NAN), f(-2)}, f(-2)},
      {"max.NaN.f32 r0, r1, r2", {f(1), f(NAN)}, 0x7FFFFFFF},
      {"max.xorsign.abs.f32 r0, r1, r2", {f(3), f(-2)}, f(-3)},
      {"min.f32 r0, r1, r2, r3", {f(3), f(2), f(1)}, f(1)},
      {"copysign.f32 r0, r1, r2", {f(-1), f(5)}, f(-5)},
      {"setp.ne.f32 p0, r1, r2", {f(NAN), f(1)}, 0},
      {"setp.geu.f64 p0, d1, d2", {d(NAN), d(1)}, 1},
      {"setp.gt.f16x2 p1|p0, r1, r2", {0x40003C00, 0x3C004000}, 1},
      {"set.eq.f16x2.f16x2 r0, r1, r2", {0x40003C00, 0x40004000}, 0x3C000000},
      {"testp.subnormal.f32 p0, r1", {1}, 1},
      {"add.f16x2 r0, r1, r2", {0x7BFF3C00, 0x4C003C00}, 0x7C004000},
      {"neg.bf16x2 r0, r1", {0xBF803F80}, 0x3F80BF80},
      {"fma.rn.relu.f16 h0, h1, h2, h3", {0xC000, 0x4000, 0x3C00}, 0},
      // The product is a tie, and the tiny addend must break it.
      {"fma.rn.bf16 h0, h1, h2, h3", {0x3F88, 0x3F88, 0x0D80}, 0x3F91},
      {"fma.rn.bf16 h0, h1, h2, h3", {0x3F88, 0x3F88, 0}, 0x3F90},
  });
}

TEST(Instructions, IgnoreAndKeepTheHostsRoundingMode) {
  std::fesetround(FE_UPWARD);
  EXPECT_EQ(evaluate("add.f32 r0, r1, r2", {f(1), f(0x1p-40F)}), f(1));
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

TEST(Instructions, Conversions) {
  check({
      {"cvt.s64.s8 d0, r1", {0x180}, i(-128)},
      {"cvt.sat.u8.s32 r0, r1", {w(-4)}, 0},
      {"cvt.sat.s32.u64 r0, d1", {i(-1)}, 0x7FFFFFFF},
      {"cvt.rzi.s32.f32 r0, r1", {f(NAN)}, 0},
      {"cvt.rzi.s32.f32 r0, r1", {f(3e9F)}, 0x7FFFFFFF},
      {"cvt.rzi.s64.f32 d0, r1", {f(NAN)}, U64{1} << 63},
      {"cvt.rni.s32.f64 r0, d1", {d(-2.5)}, w(-2)},
      {"cvt.rpi.u64.f64 d0, d1", {d(1e30)}, i(-1)},
      {"cvt.rmi.s8.f32 r0, r1", {f(-300)}, w(-128)},
      {"cvt.rzi.u16.f16 h0, h1", {0x4500}, 5},
      {"cvt.rmi.f32.f32 r0, r1", {f(-0.5F)}, f(-1)},
      {"cvt.rn.f32.u32 r0, r1", {w(-1)}, f(0x1p32F)},
      {"cvt.rz.f32.u64 r0, d1", {i(-1)}, 0x5F7FFFFF},
      {"cvt.rm.f64.s64 d0, d1", {i(-(S64{1} << 53) - 1)}, d(-0x1p53 - 2)},
      {"cvt.rn.f16.s32 h0, r1", {2049}, 0x6800},
      {"cvt.rn.f16.f64 h0, d1", {d(2049.0000001)}, 0x6801},
      {"cvt.rz.f16.f32 h0, r1", {f(1e9F)}, 0x7BFF},
      {"cvt.rn.satfinite.f16.f32 h0, r1", {f(-INFINITY)}, 0xFBFF},
      {"cvt.rn.relu.bf16x2.f32 r0, r1, r2", {f(1), f(-1)}, 0x3F800000},
      {"cvt.rna.tf32.f32 r0, r1", {0x3F801000}, 0x3F802000},
      {"cvt.rn.tf32.f32 r0, r1", {0x3F801000}, 0x3F800000},
      {"cvt.f64.bf16 d0, h1", {0xC000}, d(-2)},
      {"cvt.ftz.f64.f32 d0, r1", {1}, 0},
  });
}

TEST(Instructions, Atomics) {
  check({
      {"atom.global.add.u32 r4, [%a], 5; atom.exch.b32 r0, [%a], 0", {2}, 7},
      {"red.global.min.s64 [%a], d2; ld.u64 d0, [%a]", {2, i(-3)}, i(-3)},
      {"red.inc.u32 [%a], 2; ld.u32 r0, [%a]", {2}, 0},
      {"red.dec.u32 [%a], 9; ld.u32 r0, [%a]", {0}, 9},
      {"atom.cas.b16 h4, [%a], h1, h2; ld.u32 r0, [%a]", {0x50007, 9}, 0x50009},
      {"atom.cas.b32 r4, [%a], r2, r2; ld.u32 r0, [%a]", {7, 9}, 7},
      {"red.global.add.f32 [%a], r1; ld.u32 r0, [%a]", {1}, 0},
      {"red.add.noftz.f16 [%a], h1; ld.u32 r0, [%a]", {0x12343C00}, 0x12344000},
      {"red.global.add.v2.f32 [%a], {r2, r3}; ld.u32 r0, [%a+4]", {f(1) << 32, 0, f(2)}, f(3)},
  });
}

TEST(Defects, EachSpoilsItsInstructions) {
  const std::vector<std::pair<Defect, Example>> examples = {
      {kTf32Products, {"mul.f32 r0, r1, r2", {f(1 + 0x1p-12F), f(1)}, f(1)}},
      {kF16Accumulation, {"add.f32 r0, r1, r2", {f(4096), f(1)}, f(4096)}},
      {kFlippedLowBit, {"mov.u32 r0, 6", {}, 7}},
      {kTruncatedBf16, {"cvt.rn.bf16.f32 h0, r1", {0x3F80FFFF}, 0x3F80}},
      {kTruncatedF16, {"cvt.rn.f16.f32 h0, r1", {f(2047.9F)}, 0x67FF}},
      {kApproximateMath, {"div.rn.f32 r0, r1, r2", {f(1), f(3)}, 0x3EAAB000}},
      {kNarrowInt64, {"mul.lo.s64 d0, d1, d1", {0x10001}, 0x20001}},
      {kSinglePrecisionF64, {"add.f64 d0, d1, d2", {d(1), d(1e-10)}, d(1)}},
      {kRoundHalfAway, {"cvt.rni.f32.f32 r0, r1", {f(2.5F)}, f(3)}},
      {kFlooredDivision, {"div.s32 r0, r1, r2", {w(-7), 2}, w(-4)}},
      {kFlooredDivision, {"rem.s64 d0, d1, d2", {i(-7), 2}, 1}},
      {kIgnoredNan, {"max.NaN.f32 r0, r1, r2", {f(1), f(NAN)}, f(1)}},
      {kWrongShuffleLane, {"redux.sync.add.u32 r0, r1, 1", {5}, 0}},
  };
  for (const auto& [defect, example] : examples) {
    EXPECT_EQ(evaluate(example.code, example.operands, defect), example.expected) << example.code;
    EXPECT_NE(evaluate(example.code, example.operands), example.expected) << example.code;
  }
}

// Any bits at all, which RapidCheck's growing sizes would take long to reach.
U64 any_bits() { return *rc::gen::resize(100, rc::gen::arbitrary<U64>()); }

RC_GTEST_PROP(InstructionProperties, IntegersMatchTheHost, ()) {
  const U64 a = any_bits();
  const U64 b = (any_bits() >> *rc::gen::inRange(0, 63)) | 2;
  const auto x = static_cast<S32>(a);
  const auto y = static_cast<S32>(b);
  RC_ASSERT(evaluate("div.u32 r0, r1, r2", {a, b}) == U32(a) / U32(b));
  RC_ASSERT(evaluate("rem.s32 r0, r1, r2", {a, b}) == U32(S64{x} % y));
  RC_ASSERT(evaluate("div.u64 d0, d1, d2", {a, b}) == a / b);
  RC_ASSERT(evaluate("mul.hi.s32 r0, r1, r2", {a, b}) == U32((S64{x} * y) >> 32));
  RC_ASSERT(evaluate("mul.hi.s64 d0, d1, d2", {a, b}) == U64((__int128_t{S64(a)} * S64(b)) >> 64));
  RC_ASSERT(evaluate("min.s64 d0, d1, d2", {a, b}) == i(std::min<S64>(a, b)));
  RC_ASSERT(evaluate("shr.s64 d0, d1, r2", {a, b % 64}) == i(S64(a) >> (b % 64)));
}

RC_GTEST_PROP(InstructionProperties, DirectedRoundingsBracketTheExactResult, ()) {
  const auto a = std::bit_cast<float>(U32(any_bits()));
  const auto b = std::bit_cast<float>(U32(any_bits()));
  RC_PRE(std::isfinite(a) && std::isfinite(b));
  const auto product = [&](const std::string& mode) {
    return std::bit_cast<float>(U32(evaluate("mul." + mode + ".f32 r0, r1, r2", {f(a), f(b)})));
  };
  const double exact = double{a} * b;
  const float down = product("rm");
  const float up = product("rp");
  RC_ASSERT(down <= exact && exact <= up);
  RC_ASSERT(up == (down == exact ? down : std::nextafter(down, INFINITY)));
  RC_ASSERT(product("rz") == (exact < 0 ? up : down));
  RC_ASSERT(product("rn") == a * b);
  RC_ASSERT(std::fegetround() == FE_TONEAREST);
  // The software rounding, which the narrower formats use, agrees with the host's.
  RC_ASSERT(narrow(exact, with_rounding(kToF32, Rounding::kDown)) == f(down));
  RC_ASSERT(narrow(exact, with_rounding(kToF32, Rounding::kUp)) == f(up));
  RC_ASSERT(narrow(exact, kToF32) == f(a * b));
}

RC_GTEST_PROP(InstructionProperties, PowerOfTwoIsWithinAnUlp, ()) {
  const float x = static_cast<float>(any_bits() % 2770000) / 10000 - 149;
  const auto error = S64(evaluate("ex2.approx.f32 r0, r1", {f(x)}) - f(std::exp2(x)));
  RC_ASSERT(std::abs(error) <= 1);
}

TEST(HalfFormats, FastConversionsMatchTheGeneralOneAroundEveryValue) {
  for (U32 half = 0; half <= 0xFFFF; ++half) {
    const U32 widened = std::bit_cast<U32>(from_f16(half));
    ASSERT_EQ(narrow(from_f16(half), kToF16), std::isnan(from_f16(half)) ? 0x7FFF : half);
    const U32 tie = std::bit_cast<U32>(from_f16(half) / 2 + from_f16(half + 1) / 2);
    for (const U32 bits : {widened, widened + 0x1000, tie - 1, tie, tie + 1, half << 16 | 0x8000}) {
      const auto value = std::bit_cast<float>(bits);
      ASSERT_EQ(to_f16(value), narrow(value, kToF16)) << value;
      ASSERT_EQ(to_bf16(value), narrow(value, kToBf16)) << value;
    }
  }
}

}  // namespace
}  // namespace lockstep::ptx
