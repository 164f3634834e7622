#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "program/errors.h"
#include "reports/baseline.h"
#include "reports/certificate.h"
#include "reports/coverage.h"
#include "reports/crypto.h"
#include "reports/merge.h"
#include "reports/text.h"
#include "reports/writers.h"

namespace lockstep::reports {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;

Result result(const std::string& name, Verdict verdict, const std::string& graph = "true") {
  Result made{.case_name = name,
              .cell = {"cuda", "virtual:sm_80"},
              .effective_flags = {{"graph", graph}, {"min_block_size", "1"}, {"host_ops", "none"}},
              .verdict = verdict,
              .message = verdict == Verdict::Pass ? "" : "it went wrong"};
  if (graph != "true") made.cell.flags = {{"graph", graph}};
  return made;
}

Report report(std::vector<Result> results) {
  return {.environment = {"0.1.0", "13.0", {{"virtual:sm_80", DeviceKind::Virtual, 80}}},
          .scope = {"defaults", {"cuda"}},
          .results = std::move(results)};
}

Changes changes(const std::string& baseline, Report now) {
  Baseline(baseline, "baseline").apply(now);
  EXPECT_EQ(conclude(now) == Conclusion::Fails, !now.changes->regressions.empty());
  return *now.changes;
}

TEST(Conclusion, UnjudgedCellsNeitherPassNorFail) {
  const Result skipped = result("a", Verdict::Unsupported);
  EXPECT_EQ(conclude(report({})), Conclusion::NothingChecked);
  EXPECT_EQ(conclude(report({skipped, result("b", Verdict::Inconclusive)})),
            Conclusion::NothingChecked);
  EXPECT_EQ(conclude(report({skipped, result("b", Verdict::Pass)})), Conclusion::Conforms);
  for (const Verdict verdict : {Verdict::Fail, Verdict::Error, Verdict::Crash, Verdict::Timeout}) {
    EXPECT_EQ(conclude(report({result("a", Verdict::Pass), result("b", verdict)})),
              Conclusion::Fails);
  }
}

TEST(Coverage, CountsOnlyWhatReallyRanAndFailsOnAGap) {
  Report made = report({result("a", Verdict::Pass), result("a", Verdict::Pass, "false")});
  made.results[0].cell.fault = "no-driver";
  made.results[0].unread_flags = {"graph"};
  made.results[1].same_as = "another";
  made.coverage = {
      {"fault", "no-driver", 0, true}, {"flag", "graph=true"}, {"flag", "graph=false"}};
  count_coverage(made);
  for (int row = 0; row < 3; ++row) EXPECT_EQ(made.coverage[row].cells, 0);
  EXPECT_THAT(run_problems(made), ElementsAre("no cell reached the fault 'no-driver'"));
  EXPECT_EQ(conclude(made), Conclusion::Fails);

  made.results[0].fault.fired = true;
  count_coverage(made);
  EXPECT_EQ(conclude(made), Conclusion::Conforms);
}

TEST(Json, HasTheFixedKeysAndReadsBack) {
  Report made = report({result("a", Verdict::Fail, "false"), result("b", Verdict::Pass)});
  made.results[0].mismatches = {{1, "y", {2, 3}, "1", "2", 1, 6, 7.5}};
  made.results[0].fault = {true, 4, 2, 2};
  made.results[0].stands_for = {"fuse=true"};
  made.results[0].cells = 12;
  made.results[1].counters = {{"kernels_run", 3}};
  made.cases = {{"a", "/a.json", "", {"Add"}, {"f32"}}};
  const std::string text = json_text(made);
  EXPECT_THAT(text,
              HasSubstr(R"({"case":"b","backend":"cuda","device":"virtual:sm_80",)"
                        R"("flags":{"graph":true,"min_block_size":1,"host_ops":"none"},)"
                        R"("fault":null,"verdict":"pass","routes":[],"message":"","repro":"")"));
  const Report read = parse_json(text, "r.json");
  EXPECT_EQ(json_text(read), text);
  EXPECT_EQ(read.results[0].id(), "a cuda virtual:sm_80 graph=false");
  for (const std::string& bad : {std::string("[]"), std::string("{\"format\":2}"),
                                 text.substr(0, 200), std::string(100000, '[')}) {
    EXPECT_THAT([&] { parse_json(bad, "r.json"); },
                ThrowsMessage<InputError>(StartsWith("r.json: not a")));
  }
}

TEST(Text, MarkupInNamesAndMessagesStaysText) {
  const std::string hostile = "<b>&\"x|[y](z)\n```\n\x1b[2J\xff";
  Report made = report({result(hostile, Verdict::Fail)});
  made.results[0].message = hostile;
  EXPECT_THAT(junit_text(made), AllOf(Not(HasSubstr("<b>")), HasSubstr("&lt;b&gt;&amp;&quot;")));
  EXPECT_THAT(markdown_text(made),
              AllOf(HasSubstr("&lt;b&gt;&amp;\"x\\|\\[y\\](z)"), HasSubstr("````text")));
  EXPECT_THAT(terminal_text(made), AllOf(Not(HasSubstr("\x1b")), HasSubstr("\\x1b[2J\\xff")));
  EXPECT_EQ(printable("größe 大 😀"), "größe 大 😀");
  EXPECT_EQ(shell_command({"a=b", "it's $x", ""}), "a=b 'it'\\''s $x' ''");
}

RC_GTEST_PROP(Text, PrintableTextIsValidAndStable, (const std::string& bytes)) {
  const std::string clean = printable(bytes);
  RC_ASSERT(printable(clean) == clean);
  RC_ASSERT(
      parse_json(json_text(report({result(clean, Verdict::Pass)})), "").results[0].case_name ==
      clean);
}

TEST(Baseline, AReportFailsOnlyOnChange) {
  const Report before =
      report({result("a", Verdict::Pass), result("b", Verdict::Fail), result("c", Verdict::Crash)});
  const std::string text = json_text(before);
  EXPECT_THAT(changes(text, before).regressions, IsEmpty());

  const Changes changed =
      changes(text, report({result("a", Verdict::Unsupported), result("b", Verdict::Pass),
                            result("d", Verdict::Error)}));
  EXPECT_THAT(changed.regressions,
              ElementsAre(StartsWith("pass became unsupported: a"), StartsWith("new error: d"),
                          StartsWith("vanished: c")));
  EXPECT_THAT(changed.now_passing, ElementsAre("b cuda virtual:sm_80"));
}

TEST(Baseline, AListExcusesJustWhatItNames) {
  const std::string list =
      "# comment\r\n\r\n\"my a*\" device=*sm_80 graph=false  # a reason\r\nb # fixed\r\n";
  const Changes changed =
      changes(list, report({result("my a1", Verdict::Fail, "false"), result("my a1", Verdict::Fail),
                            result("b", Verdict::Pass), result("c", Verdict::Inconclusive)}));
  EXPECT_THAT(changed.regressions,
              ElementsAre("new fail: my a1 cuda virtual:sm_80", StartsWith("new inconclusive: c")));
  EXPECT_THAT(changed.now_passing, ElementsAre("b  # fixed"));
  EXPECT_THAT([] { Baseline("a # why\nb backend=cpu\n", "known.txt"); },
              ThrowsMessage<InputError>(StartsWith("known.txt:2: give a reason")));
}

RC_GTEST_PROP(Baseline, TheWrittenListExcusesTheRunAndNoCellThatPassed, ()) {
  Report now = report({result("anchor", Verdict::Pass)});
  for (const char* name : {"a", "a*", "b c", "#d[1]\""}) {
    for (const char* graph : {"true", "false"})
      now.results.push_back(result(name, *rc::gen::elementOf(kVerdicts), graph));
  }
  const std::string list = Baseline().updated_list(now);
  RC_ASSERT(changes(list, now).regressions.empty());
  RC_ASSERT(Baseline(list, "").updated_list(now) == list);
  for (Result& passed : now.results) {
    if (passed.verdict != Verdict::Pass) continue;
    passed.verdict = Verdict::Fail;
    RC_ASSERT(changes(list, now).regressions.size() == 1U);
    passed.verdict = Verdict::Pass;
  }
}

TEST(Merge, RefusesShardsThatAreNotOneRun) {
  const auto shard = [](int index, const std::string& name, const std::string& suite = "x") {
    NamedReport made{name + ".json", report({result(name, Verdict::Pass)})};
    made.report.scope.shard = {index, 2};
    made.report.scope.suite_digest = suite;
    return made;
  };
  const auto refuses = [](const std::vector<NamedReport>& shards, const std::string& cause) {
    EXPECT_THAT([&] { merge_shards(shards); }, ThrowsMessage<InputError>(HasSubstr(cause)));
  };
  EXPECT_EQ(merge_shards({shard(2, "b"), shard(1, "a")}).results.at(1).case_name, "b");
  refuses({shard(2, "b")}, "shard 1/2 is missing");
  refuses({shard(1, "a"), shard(2, "b"), shard(1, "c")}, "doubled");
  refuses({shard(1, "a"), shard(2, "b", "y")}, "differs from a.json in its cases");
  NamedReport partial = shard(2, "b");
  partial.report.interrupted = true;
  refuses({shard(1, "a"), partial}, "interrupted");
}

TEST(Certificate, OnlyHardwareReadsAsCertified) {
  const MustPassList list = parse_must_pass("# the list\nversion 1\na\n", "");
  Report made = report({result("a", Verdict::Pass)});
  for (const DeviceKind kind :
       {DeviceKind::Virtual, DeviceKind::Lowered, DeviceKind::Imitated, DeviceKind::Hardware}) {
    made.environment.devices[0].kind = kind;
    const Certificate certificate = assess(made, list, {});
    EXPECT_TRUE(certificate.granted);
    EXPECT_EQ(certificate.text.find("CERTIFIED") != std::string::npos,
              kind == DeviceKind::Hardware);
    EXPECT_EQ(certificate.status.find("NOT") != std::string::npos, kind != DeviceKind::Hardware);
  }
}

TEST(Certificate, AnythingButAPassDeniesItUnlessWaived) {
  const MustPassList list = parse_must_pass("version 1\na\nb\n", "");
  EXPECT_THAT(assess(report({result("a", Verdict::Pass)}), list, {}).denials,
              ElementsAre("missing: b"));
  for (const Verdict verdict : kVerdicts) {
    const Report made = report({result("a", Verdict::Pass), result("b", verdict)});
    EXPECT_EQ(assess(made, list, {}).granted, verdict == Verdict::Pass);
    const Certificate waived = assess(made, list, parse_expected("b # erratum 12", ""));
    EXPECT_TRUE(waived.granted);
    EXPECT_THAT(waived.text, AllOf(HasSubstr("with 1 waiver"), HasSubstr("erratum 12")));
  }
}

TEST(Crypto, HashesAsSha256sumDoes) {
  EXPECT_EQ(sha256("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

}  // namespace
}  // namespace lockstep::reports
