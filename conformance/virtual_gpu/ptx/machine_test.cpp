// Faults, findings, counters and parse errors, from PTX written for the purpose.

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "conformance/virtual_gpu/ptx/test_device.h"

namespace lockstep::ptx {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

// `s` is 512 bytes of shared memory; r0 and d0 point to the thread's word of it and of %a.
constexpr char kPointers[] =
    ".shared .align 16 .b8 s[512]; mov.u32 r0, s; mad.lo.u32 r0, %t, 4, r0;"
    "mad.wide.u32 d0, %t, 4, %a; setp.lt.u32 p0, %t, 16; setp.lt.u32 p1, %t, 32;\n";

// Runs 64 threads, with 256 written bytes at %a and 256 unwritten ones at %b.
struct Trial {
  explicit Trial(const std::string& body, LaunchOptions options = {}, Dim3 grid = {})
      : device(kernel_around(kPointers + body)) {
    device.options = std::move(options);
    device.options.block_instruction_limit = 100000;
    result = device.run("k", grid, {64}, {a, b});
  }

  TestDevice device;
  Address a = device.upload(std::vector<int>(64));
  Address b = device.memory.allocate(256);
  LaunchResult result;
};

TEST(Sanitizer, FaultsNameTheThreadAndTheCause) {
  using Kind = Fault::Kind;
  const std::vector<std::tuple<const char*, Kind, const char*, const char*>> rows = {
      {"ld.global.u32 r1, [d0+4];", Kind::kIllegalAddress, "(63,",
       "0 bytes past the end of the 256"},
      {"st.u32 [d0+-4], 0;", Kind::kIllegalAddress, "(0,", "4 bytes before the 256-byte"},
      {"red.add.u32 [0], 1;", Kind::kIllegalAddress, "(0,", "not device or pinned memory"},
      {"ld.global.v2.u32 {r1, r2}, [d0];", Kind::kMisalignedAddress, "(1,",
       "misaligned 8-byte read"},
      {"st.shared.u32 [r0+2], 0;", Kind::kMisalignedAddress, "(0,", "misaligned 4-byte write"},
      {"st.shared.u32 [r0+260], 0;", Kind::kIllegalAddress, "(63,", "512 bytes of shared memory"},
      {".local .b32 x; st.local.u32 [x+64], 0;", Kind::kIllegalAddress, "(0,", "local memory"},
      {"ld.param.u64 d1, [b+8];", Kind::kIllegalAddress, "(0,", "16 bytes of parameter memory"},
      {"@!p1 trap;", Kind::kTrap, "(32,", "trap"},
      {"call %a, (), any;", Kind::kIllegalInstruction, "(0,", "not a device function"},
      {"bar.sync 16;", Kind::kIllegalInstruction, "(0,", "no barrier 16"},
      {"L: @!p0 bra L;", Kind::kRunaway, "(16,", "still running after 100000"},
      {"@p1 bar.sync 0; @!p1 bar.sync 1;", Kind::kRunaway, "(0,", "deadlock"},
      {"@p0 bar.warp.sync -1; bar.sync 0;", Kind::kRunaway, "(0,", "deadlock"},
  };
  for (const auto& [body, kind, thread, cause] : rows) {
    const Trial trial(body, {.checks = false});
    ASSERT_TRUE(trial.result.fault) << body;
    EXPECT_EQ(trial.result.fault->kind, kind) << body;
    EXPECT_THAT(trial.result.fault->message,
                AllOf(HasSubstr(std::string("kernel k, block (0,0,0), thread ") + thread),
                      HasSubstr("PTX line 6"), HasSubstr(cause)));
  }
}

TEST(Sanitizer, FindsWhatHardwareLetsPass) {
  const std::string fill = "st.shared.u32 [r0], %t; st.shared.u32 [r0+256], %t; bar.sync 0;";
  const std::vector<std::pair<std::string, const char*>> rows = {
      {"ld.global.u32 r1, [%b+8];", "read of unwritten memory"},
      {"st.global.u8 [%b], 0; red.global.add.u32 [%b+4], 1;", "update of unwritten memory"},
      {"ld.shared.u32 r1, [r0];", "unwritten shared memory at offset 0"},
      {fill + "st.shared.u32 [r0], 1; @!p1 ld.shared.u32 r1, [s];", "after a write by thread (0,"},
      {fill + "st.shared.u32 [r0], 1; @p1 ld.shared.u32 r1, [r0+128];",
       "after a read by thread (0,"},
      {fill + "@p0 ld.shared.u32 r1, [r0+4]; @p0 st.shared.u32 [r0], 1;", "shared-memory race"},
      {fill + "st.shared.u32 [r0], 1; bar.warp.sync -1; ld.shared.u8 r1, [s];",
       "shared-memory race"},
      {fill + "ld.shared.u32 r1, [s]; setp.eq.u32 p2, %t, 63; @p2 st.shared.u32 [s], 1;", "race"},
      {fill + "red.shared.add.u32 [s], 1; ld.shared.u32 r1, [s];", "shared-memory race"},
      {"st.shared.u32 [s], %t;", "this write at offset 0 has no barrier after a write"},
      {"@p0 bar.sync 0;\n@!p0 bar.sync 0;", "divergent barrier"},
      {"@p1 bar.sync 0;\nbar.sync 0;", "divergent barrier"},
      {"shfl.sync.idx.b32 r1, %t, 0, 31, 0xFFFF;", "lane 16 is not in its own member mask"},
  };
  for (const auto& [body, finding] : rows) {
    const Trial trial(body);
    EXPECT_FALSE(trial.result.fault) << body;
    EXPECT_THAT(trial.result.findings, ElementsAre(HasSubstr(finding))) << body;
    EXPECT_EQ(complaints(Trial(body, {.checks = false}).result), "") << body;
  }
}

TEST(Sanitizer, AcceptsWhatIsDefined) {
  for (const char* body : {
           "st.shared.u8 [%t], %t; ld.shared.u8 r1, [%t];",
           "st.shared.u32 [s], 1; bar.sync 0; ld.shared.v4.u32 {r1, r2, r3, r4}, [s];",
           "st.shared.u32 [r0], 1; bar.warp.sync -1; xor.b32 r1, r0, 4; ld.shared.u32 r1, [r1];",
           "st.volatile.shared.u32 [s], %t; red.shared.add.u32 [s], 1;",
           "@!p0 exit; bar.sync 0;",
           "@p0 barrier.sync 0; @!p0 barrier.sync 0;",
           "@p1 bra C; st.shared.u32 [r0], 1; bar.arrive 1, 64; exit;"
           "C: bar.sync 1, 64; ld.shared.u32 r1, [r0+128];",
           "@!p1 st.volatile.u32 [%a], 1; L: ld.volatile.u32 r1, [%a]; setp.eq.u32 p2, r1, 0; @p2 "
           "bra L;",
           "cvta.shared.u64 d1, s; selp.b64 d1, d1, %b, p0; st.u32 [d1], 5;",
       }) {
    EXPECT_EQ(complaints(Trial(body, {}, {2}).result), "") << body;
  }
}

TEST(Sanitizer, AVectorLoadMayOverhangOnlyByALastElementThatIsNeverUsed) {
  const auto complaints_about = [](const std::string& use, int offset) {
    TestDevice device(kernel_around("ld.global.v4.u32 {r1, r2, r3, r4}, [%a]; " + use));
    const Address data = device.upload(std::vector<int>(7));
    return complaints(device.run("k", {}, {}, {data + offset, device.memory.allocate(4)}));
  };
  EXPECT_EQ(complaints_about("st.u32 [%b], r3;", 16), "");
  EXPECT_THAT(complaints_about("st.u32 [%b], r4;", 16), HasSubstr("illegal 16-byte read"));
  EXPECT_THAT(complaints_about("st.u32 [%b], r3;", 4), HasSubstr("misaligned 16-byte read"));
}

TEST(Sanitizer, SharedMemoryIsUnwrittenAgainInEachBlock) {
  const Trial trial(
      "mov.u32 r1, %ctaid.x; setp.eq.u32 p2, r1, 0; @p2 st.shared.u32 [r0], 1;"
      "ld.shared.u32 r1, [r0]; st.u32 [d0], r1;",
      {}, {2});
  EXPECT_THAT(trial.result.findings, ElementsAre(HasSubstr("block (1,0,0)")));
  EXPECT_THAT(trial.device.download<int>(trial.a), Each(-1));
}

TEST(Sanitizer, ReportsUseAfterFreeAndEndlessRecursion) {
  Trial trial("st.u32 [%b+8], 0;");
  ASSERT_TRUE(trial.device.memory.release(trial.b));
  EXPECT_NE(trial.device.memory.allocate(256), trial.b);
  EXPECT_THAT(complaints(trial.device.run("k", {}, {}, {trial.a, trial.b})),
              HasSubstr("8 bytes into the freed 256-byte allocation"));
  TestDevice device(
      ".version 8.0 .target sm_75 .address_size 64 .func f() { call f; }"
      ".entry k() { call f; }");
  EXPECT_EQ(device.run("k", {}, {}).fault.value().kind, Fault::Kind::kStackOverflow);
}

TEST(Launches, CountExactlyAndRecordTheirFootprint) {
  const Trial trial(
      "@!p0 exit; ld.global.v4.u32 {r1, r2, r3, r4}, [%a+16]; mad.wide.u32 d1, %t, 8, %b;"
      "st.global.u32 [d1], r4; red.global.add.u32 [%a], 1; shl.b32 r1, %t, 5; st.shared.u32 [r1], "
      "0;");
  const Counters& counters = trial.result.counters;
  EXPECT_EQ(counters.thread_instructions, 64 * 9 + 16 * 6);
  EXPECT_EQ(counters.bytes_loaded, 16 * 20);
  EXPECT_EQ(counters.bytes_stored, 16 * 8);
  EXPECT_EQ(counters.bytes_in_16_byte_accesses, 16 * 16);
  EXPECT_EQ(counters.bank_conflicts, 3);
  EXPECT_THAT(trial.result.read, ElementsAre(ByteRange{trial.a + 16, trial.a + 32}));
  EXPECT_THAT(trial.result.updated, ElementsAre(ByteRange{trial.a, trial.a + 4}));
  ASSERT_EQ(trial.result.written.size(), 16U);
  EXPECT_EQ(trial.result.written[15], (ByteRange{trial.b + 120, trial.b + 124}));
}

TEST(Defects, ThoseOfTheWholeLaunchChangeItsResult) {
  const std::string count = "red.global.add.u32 [%a], r1;";
  const std::vector<std::pair<Defect, std::string>> rows = {
      {kSkippedLastBlock, "mov.u32 r1, 1;" + count},
      {kGridWrap, "mov.u32 r1, %ctaid.y;" + count},
      {kLostAtomicUpdate, "mov.u32 r1, 1;" + count},
      {kWrongShuffleLane, "shfl.sync.down.b32 r1, %t, 1, 31, -1;" + count},
      {kSkippedBarrier, "st.shared.u32 [r0], 1; bar.sync 0; ld.shared.u32 r1, [s+128];" + count},
  };
  for (const auto& [defect, body] : rows) {
    const Trial right(body, {}, {1, 17});
    const Trial wrong(body, {.checks = false, .defects = defect}, {1, 17});
    EXPECT_EQ(wrong.result.defects_fired, defect) << body;
    EXPECT_NE(wrong.device.download<int>(wrong.a), right.device.download<int>(right.a)) << body;
  }
  TestDevice device(kernel_around("ld.u32 r1, [%a+65540]; st.u32 [%b], r1;"));
  std::vector<int> table(20000);
  std::iota(table.begin(), table.end(), 0);
  const Address out = device.memory.allocate(4);
  device.options.defects = kIndexTruncation;
  EXPECT_EQ(device.run("k", {}, {}, {device.upload(table), out}).defects_fired, kIndexTruncation);
  EXPECT_EQ(device.download<int>(out)[0], 1);
}

TEST(AddressSpace, CopiesCarryWhatIsUnwritten) {
  std::mt19937 random(1);
  AddressSpace memory;
  for (int round = 0; round < 50; ++round) {
    const std::size_t size = 200 + random() % 200;
    const Address base = memory.allocate(size);
    std::vector<bool> written(size);
    for (int step = 0; step < 12; ++step) {
      const std::size_t length = random() % 150;
      const std::size_t to = random() % (size - length + 1);
      const std::size_t from = random() % (size - length + 1);
      const std::vector<bool> before = written;
      const bool copies = random() % 2 == 0;
      ASSERT_TRUE(copies ? memory.copy(base + to, base + from, length)
                         : memory.fill(base + to, 7, 1, length));
      for (std::size_t i = 0; i < length; ++i) written[to + i] = !copies || before[from + i];
    }
    for (std::size_t i = 0; i < size; ++i) {
      std::uint8_t byte = 0;
      ASSERT_TRUE(memory.read(&byte, base + i, 1));
      ASSERT_EQ(byte, written[i] ? 7 : kPoison);
      ASSERT_EQ(memory.first_unwritten(base + i, 1).has_value(), !written[i]);
    }
    EXPECT_FALSE(memory.fill(base + 1, 0, 1, size));
  }
}

TEST(AddressSpace, KernelsReachMappedHostMemoryOnly) {
  TestDevice device(kernel_around("st.u32 [%a+4], 9;"));
  std::vector<int> host(2);
  const auto address = reinterpret_cast<Address>(host.data());
  EXPECT_TRUE(device.run("k", {}, {}, {address, 0}).fault);
  ASSERT_TRUE(device.memory.map_host(host.data(), 8));
  EXPECT_FALSE(device.memory.map_host(&host[1], 4));
  EXPECT_EQ(complaints(device.run("k", {}, {}, {address, 0})), "");
  EXPECT_EQ(host[1], 9);
}

std::string refusal(const std::string& text, Target target, ParseError::Kind kind) {
  try {
    Module::parse(text, target);
  } catch (const ParseError& error) {
    EXPECT_EQ(error.kind(), kind) << error.what();
    return error.what();
  }
  return "accepted";
}

TEST(Parser, RefusesWhatItCannotRunAndNamesTheLine) {
  const std::vector<std::pair<const char*, const char*>> rows = {
      {"tex.1d.v4.f32.s32 r0, r1;", "unknown or unsupported instruction"},
      {"add.fast.f32 r0, r1, r2;", "modifier .fast"},
      {"add.u32 r0, r1;", "too few operands"},
      {"add.u32 r0, r1, r2, r3;", "too many operands"},
      {"add.u32 r0, r1, d2;", "`d2` cannot be a .u32 operand"},
      {"add.u32 d0, r1, r2;", "wrong size"},
      {"add.u32 r16, r1, r2;", "unknown name `r16`"},
      {"mul.u32 r0, r1, r2;", "needs one of .lo .hi .wide"},
      {"ld.global.v4.u32 {r0, r1}, [%a];", "wrong number of elements"},
      {".global .u32 g; ld.shared.u32 r0, [g];", "another state space"},
      {"bra nowhere;", "unknown label `nowhere`"},
      {"mov.u32 r0, 0x;", "expected a number"},
      {"cvt.rn.bf16.f32 h0, r0;", "needs sm_80, but the .target is sm_75"},
      {"redux.sync.add.u32 r0, r1, -1;", "needs sm_80"},
      {"max.NaN.f32 r0, r1, r2;", "needs sm_80"},
      {"cvt.rna.tf32.f32 r0, r1;", "needs sm_80"},
  };
  for (const auto& [body, problem] : rows) {
    EXPECT_THAT(refusal(kernel_around(body, 75), {}, ParseError::Kind::kInvalid),
                AllOf(testing::StartsWith("line 5: "), HasSubstr(problem)));
  }
  EXPECT_EQ(refusal(kernel_around("", 90), {.sm = 89}, ParseError::Kind::kWrongTarget),
            "line 2: an sm_89 device cannot run .target sm_90");
  EXPECT_EQ(refusal(kernel_around(""), {.max_ptx_version = 83}, ParseError::Kind::kVersionTooNew),
            "line 1: PTX 8.4 is newer than the driver's 8.3");
}

constexpr char kCaller[] = R"(.version 8.0 .target sm_75 .address_size 64
  .extern .func (.param .b32 r) look_up(.param .b32 i)
  .entry k(.param .u8 flag, .param .u64 out) .maxntid 8, 4 {
    .reg .b32 r; .reg .b64 d; .param .b32 i; .param .b32 found;
    st.param.b32 [i], 8; call (found), look_up, (i); ld.param.b32 r, [found];
    ld.param.u64 d, [out]; st.u32 [d], r;
  })";
constexpr char kCallee[] = R"(.version 8.0 .target sm_75 .address_size 64
  .global .s32 table[2][2] = {{1}, {-3, 4}};
  .global .u64 start = generic(table);
  .visible .func (.param .b32 r) look_up(.param .b32 i) {
    .reg .b64 d<2>; ld.param.u32 d0, [i]; ld.global.u64 d1, [start]; add.u64 d0, d0, d1;
    ld.u32 d0, [d0]; st.param.b32 [r], d0;
  })";

TEST(Parser, LinksTextsAndLaysOutParameters) {
  EXPECT_EQ(refusal(kCaller, {}, ParseError::Kind::kUnresolved),
            "line 5: `look_up` is not defined");
  const std::string_view texts[] = {kCaller, kCallee};
  TestDevice device(Module::link(texts, {}));
  const Kernel& kernel = device.module.module().kernels().at(0);
  EXPECT_EQ(kernel.parameters.at(1).offset, 8U);
  EXPECT_EQ(kernel.max_threads, 32U);
  const Address out = device.memory.allocate(4);
  EXPECT_EQ(complaints(device.run("k", {}, {}, {0, out})), "");
  EXPECT_EQ(device.download<int>(out)[0], -3);
}

TEST(Parser, SurvivesDamagedText) {
  std::mt19937 random(1);
  const std::string whole = kCallee + std::string(std::strchr(kCaller, '\n'));
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string text = whole;
    const std::size_t at = random() % text.size();
    const std::string piece = text.substr(random() % text.size(), random() % 12);
    text.replace(at, random() % 6, round % 4 == 0 ? std::string(1, char(random())) : piece);
    try {
      Module::parse(text, {});
      ++accepted;
    } catch (const ParseError& error) {
      ASSERT_GE(error.line(), 1) << text;
    }
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, 2500);
}

}  // namespace
}  // namespace lockstep::ptx
