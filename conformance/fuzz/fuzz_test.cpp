#include <gmock/gmock.h>

#include "conformance/fuzz/campaign.h"
#include "conformance/fuzz/generator.h"
#include "conformance/reduce/test_support.h"
#include "program/json_format.h"
#include "program/onnx_format.h"
#include "program/test_support.h"

namespace lockstep::fuzz {
namespace {

using reports::Verdict;
using ::testing::IsEmpty;
using ::testing::IsSubsetOf;

CampaignReport campaign(const std::string& backend, std::int64_t count, const std::string& folder,
                        int jobs = 1) {
  runner::Runner runner;
  return run_campaign(runner::select_matrix(runner, {.backends = {backend}}).backends,
                      {.seed = 1, .count = count, .jobs = jobs, .folder = folder});
}

TEST(Generator, IsDeterministicAndItsCasesSurviveBothFormats) {
  for (int index = 0; index < 200; ++index) {
    const std::string text = print_case(generate_case(7, index, 10));
    ASSERT_EQ(print_case(generate_case(7, index, 10)), text);
    ASSERT_NE(print_case(generate_case(8, index, 10)), text);
    const Case read = parse_case(text);
    ASSERT_EQ(print_case(read), text);
    const Bindings exported =
        reference::run(parse_onnx(encode_onnx(read), "m").program, read.runs[0].inputs);
    for (const auto& [name, tensor] : reference::run(read.program, read.runs[0].inputs)) {
      ASSERT_TRUE(identical(tensor, exported.at(name))) << text;
    }
  }
}

TEST(Generator, HasARecipeForEveryOperator) {
  std::vector<std::string> operators = reference::operator_names();
  // Constants take this form at random, and DoWhile is read as a Loop.
  std::erase(operators, "Constant");
  std::erase(operators, "DoWhile");
  EXPECT_EQ(generated_operators(), operators);
}

TEST(Generator, ReachesEveryRecipeTypeAndShapeKind) {
  std::set<std::string> seen;
  for (int index = 0; index < 3000; ++index) {
    const Case test = generate_case(1, index, 10);
    for_each_node(test.program.graph, [&](const Node& node) {
      seen.insert({node.op, std::string(name_of(node.output_types[0]))});
      for_each_graph(node, [&](const Graph& nested) {
        for (const Node& inner : nested.nodes) seen.insert(inner.op + " in " + node.op);
      });
    });
    for (const auto& [name, tensor] : test.runs[0].inputs) {
      if (tensor.size() == 0) seen.insert("empty");
      if (test.runs.size() > 1 && test.runs[1].inputs.at(name).shape() != tensor.shape())
        seen.insert("resized");
    }
  }
  std::vector<std::string> wanted = generated_operators();
  wanted.insert(wanted.end(), {"empty", "resized", "Loop in Loop", "If in Loop", "Loop in If"});
  for (const DType type : kAllDTypes) wanted.emplace_back(name_of(type));
  std::erase_if(wanted, [&](const std::string& name) { return seen.contains(name); });
  EXPECT_THAT(wanted, IsEmpty());
}

TEST(Steering, ARefusedOpsetIsAvoidedAndItsOperatorsAreForgiven) {
  const auto negation = [](int opset) {
    return parse_case(R"({"lockstep": 1, "inputs": {"x": "f32[2]"}, "outputs": ["y"],
        "nodes": [{"op": "Neg", "in": ["x"], "out": ["y"]}], "opset": )" +
                      std::to_string(opset) + "}");
  };
  const Node node = negation(21).program.graph.nodes.front();
  Steering steering;
  for (int i = 0; i < 40; ++i) steering.note_refusal(negation(26));
  EXPECT_LT(steering.chance_of_keeping(node, {}), 0.01);
  steering.note_success(negation(21));
  EXPECT_EQ(steering.chance_of_keeping(node, {}), 1);
  for (int index = 0; index < 100; ++index)
    EXPECT_NE(generate_case(1, index, 3, steering).program.opset, 26);
}

TEST(Campaign, FindsGroupsAndThenAvoidsPlantedBugs) {
  reduce::BuggyBackend::install();
  const ScratchFolder folder;
  const CampaignReport report = campaign("buggy", 1500, folder.path("found"));
  std::set<std::string> titles;
  for (const Finding& finding : report.findings) {
    titles.insert(finding.title);
    EXPECT_LE(load_case(finding.path).program.graph.nodes.size(), 2U);
  }
  EXPECT_THAT(titles, ::testing::Contains("fail in Sin on buggy"));
  EXPECT_THAT(titles, IsSubsetOf({"fail in Sin on buggy", "fail in Tanh, Neg on buggy"}));
  // Without steering, about forty programs have a Sin.
  EXPECT_LT(report.cells.failures(), 20);
  EXPECT_EQ(list_folder(folder.path("found")).size(), report.findings.size());
}

void expect_clean(const std::string& backend, std::int64_t count) {
  const ScratchFolder folder;
  const CampaignReport report = campaign(backend, count, folder.path(), 2);
  for (const Finding& finding : report.findings) ADD_FAILURE() << read_file(finding.path);
  EXPECT_THAT(report.problems, IsEmpty());
  EXPECT_EQ(report.programs, count);
  EXPECT_GT(report.cells[Verdict::Pass], count * 9 / 10);
}

TEST(Campaign, FindsNothingOnCpu) { expect_clean("cpu", 2000); }
TEST(Campaign, FindsNothingOnCuda) { expect_clean("cuda", 60); }

}  // namespace
}  // namespace lockstep::fuzz
