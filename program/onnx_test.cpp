#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/unknown_field_set.h>

#include "program/convert.h"
#include "program/json_format.h"
#include "program/onnx_format.h"
#include "program/onnx_proto.h"
#include "program/test_support.h"

namespace lockstep {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

template <typename Message>
Message from_text(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

onnx::ModelProto model_with(const std::string& graph, const std::string& functions = "") {
  return from_text<onnx::ModelProto>(R"(opset_import { version: 18 } graph { output { name: "y" }
      input { name: "x" type { tensor_type { elem_type: 1 shape { dim { dim_value: 2 } } } } })" +
                                     graph + "}" + functions);
}

const std::string kAdd = R"(node { op_type: "Add" input: ["x", "w"] output: "y" })";

TEST(Onnx, EveryNodeTestLoadsOrIsOutOfScopeAndSurvivesBothFormats) {
  int loaded = 0;
  for (const CaseSource& source : find_cases(LOCKSTEP_ONNX_DATA "/node")) {
    try {
      const Case test = load_case(source);
      const std::string printed = print_case(test);
      ASSERT_TRUE(print_case(parse_onnx(encode_onnx(parse_case(printed)), "m")) == printed)
          << source.name;
      ++loaded;
    } catch (const Unsupported& error) {
      EXPECT_THAT(error.what(), HasSubstr("out of scope"));
    }
  }
  EXPECT_EQ(loaded, 1426);
}

TEST(Onnx, NodeNamesSurviveBothFormatsAndAreMadeDistinct) {
  const onnx::ModelProto model =
      model_with(R"(node { name: "/a/Neg" op_type: "Neg" input: "x" output: "t" }
      node { op_type: "Neg" input: "t" output: "u" }
      node { name: "/a/Neg" op_type: "Neg" input: "u" output: "y" })",
                 "");
  const Case json = parse_case(print_case(parse_onnx(model.SerializeAsString(), "m")));
  const std::vector<Node> nodes = parse_onnx(encode_onnx(json), "m").program.graph.nodes;
  EXPECT_EQ(nodes[0].name, "/a/Neg");
  EXPECT_EQ(nodes[1].name, "");
  EXPECT_EQ(nodes[2].name, "/a/Neg_0");
}

TEST(Onnx, InlinesFunctionsWithTheirAttributesAndDefaults) {
  onnx::ModelProto model = model_with(
      R"(node { domain: "my" op_type: "F" input: "x" output: "t" attribute { name: "a" type: FLOAT f: 3 } }
         node { domain: "my" op_type: "F" input: "t" output: "y" })",
      R"(functions { domain: "my" name: "F" input: "in" output: "out"
           node { op_type: "Neg" input: "in" output: "t" }
           node { op_type: "Elu" input: "t" output: "out" attribute { name: "alpha" ref_attr_name: "a" type: FLOAT } } })");
  model.mutable_functions(0)->mutable_unknown_fields()->AddLengthDelimited(
      11, from_text<onnx::AttributeProto>(R"(name: "a" type: FLOAT f: 5)").SerializeAsString());
  const std::vector<Node> nodes = parse_onnx(model.SerializeAsString(), "m").program.graph.nodes;
  ASSERT_EQ(nodes.size(), 4U);
  EXPECT_EQ(nodes[1].real("alpha"), 3);
  EXPECT_EQ(nodes[3].real("alpha"), 5);
  EXPECT_THAT(nodes[2].inputs, ElementsAre("t"));
}

TEST(Onnx, RefusesRecursiveAndExplodingFunctions) {
  const auto call = [](int level) {
    return R"(node { domain: "my" op_type: "F)" + std::to_string(level) + "\" }";
  };
  const auto define = [](int level, const std::string& body) {
    return R"(functions { domain: "my" name: "F)" + std::to_string(level) + '"' + body + "}";
  };
  const auto error = [&](const std::string& functions) {
    return error_from([&] { parse_onnx(model_with(call(0), functions).SerializeAsString(), "m"); });
  };
  std::string doubling;
  for (int level = 0; level < 50; ++level)
    doubling += define(level, call(level + 1) + call(level + 1));
  EXPECT_THAT(error(define(0, call(0))), HasSubstr("limit of 64 levels"));
  EXPECT_THAT(error(doubling), HasSubstr("limit of 1000000 nodes"));
}

TEST(Onnx, NestsAsDeeplyAsJsonDoes) {
  const auto nested = [](int depth) {
    std::string body = R"("outputs": ["x"])";
    for (int level = 0; level < depth; ++level) {
      body = R"("outputs": ["y"], "nodes": [{"op": "If", "in": ["x"], "out": ["y"], "attrs": {
          "else_branch": {"outputs": ["x"]}, "then_branch": {)" +
             body + "}}}]";
    }
    return parse_case(R"({"lockstep": 1, "opset": 21, "inputs": {"x": "bool[]"}, )" + body + "}");
  };
  EXPECT_EQ(parse_onnx(encode_onnx(nested(64)), "m").runs.size(), 3U);
  EXPECT_THAT(error_from([&] { nested(65); }), HasSubstr("limit of 64 levels"));
}

TEST(Onnx, ReadsSparseConstants) {
  const auto model = model_with(kAdd + R"(sparse_initializer { dims: [2, 2]
      values { name: "w" data_type: 1 dims: 1 float_data: 7 } indices { data_type: 7 dims: [1, 2] int64_data: [1, 0] } })");
  EXPECT_THAT(
      parse_onnx(model.SerializeAsString(), "m").program.graph.constants[0].second.to_doubles(),
      ElementsAre(0, 0, 7, 0));
}

TEST(Onnx, ReadsExternalDataOnlyInItsOwnFolder) {
  const ScratchFolder folder;
  const float weights[] = {9, 1, 2};
  const std::string_view bytes(reinterpret_cast<const char*>(weights), sizeof(weights));
  folder.write("w.bin", bytes);
  folder.write("case/w.bin", bytes);
  const auto load = [&](const std::string& location, const std::string& offset) {
    const auto model =
        model_with(kAdd + R"(initializer { name: "w" data_type: 1 dims: 2 data_location: EXTERNAL
        external_data { key: "location" value: ")" +
                   location + R"(" } external_data { key: "offset" value: ")" + offset + "\" } }");
    return load_case(folder.write("case/m.onnx", model.SerializeAsString()));
  };
  EXPECT_THAT(load("w.bin", "4").program.graph.constants[0].second.to_doubles(), ElementsAre(1, 2));
  EXPECT_THAT(error_from([&] { load("w.bin", "8"); }), HasSubstr("too short"));
  EXPECT_THAT(error_from([&] { load("../w.bin", "4"); }), HasSubstr("outside its own folder"));
}

TEST(Onnx, AnInitializedInputIsAConstantUntilADataSetGivesIt) {
  const ScratchFolder folder;
  const auto tensor = [](const std::string& name) {
    return from_text<onnx::TensorProto>("data_type: 1 dims: 2 float_data: [5, 6] name: '" + name +
                                        "'")
        .SerializeAsString();
  };
  const std::string model = folder.write(
      "model.onnx",
      model_with(kAdd + R"(initializer { name: "w" data_type: 1 dims: 2 float_data: [1, 2] }
                                         input { name: "w" type { tensor_type { elem_type: 1 } } })")
          .SerializeAsString());
  folder.write("test_data_set_9/input_0.pb", tensor(""));
  folder.write("test_data_set_10/input_0.pb", tensor("w"));
  folder.write("test_data_set_10/input_1.pb", tensor("x"));
  EXPECT_THAT(load_case(model).program.graph.inputs, ElementsAre("x"));
  const Case test = load_case(folder.path());
  EXPECT_THAT(test.runs[0].inputs.at("w").to_doubles(), ElementsAre(1, 2));
  EXPECT_THAT(test.runs[1].inputs.at("w").to_doubles(), ElementsAre(5, 6));
}

TEST(Convert, KeepsSymbolsAndLeavesGeneratedInputsGenerated) {
  const ScratchFolder folder;
  const std::string original =
      folder.write("a.json", R"({"lockstep": 1, "opset": 21, "inputs": {"x": "f32[n,?]"},
      "nodes": [{"op": "Neg", "in": ["x"], "out": ["y"]}], "outputs": ["y"]})");
  convert_case(original, folder.path("b.onnx"), [](const Program&, const Bindings& inputs) {
    return Bindings{{"y", inputs.at("x")}};
  });
  convert_case(folder.path("b.onnx"), folder.path("c.json"));
  const std::string text = read_file(folder.path("c.json"));
  EXPECT_THAT(text, HasSubstr(R"("inputs": {"x": "f32[n,?]"})"));
  EXPECT_THAT(text, HasSubstr(R"("output_types": {"y": "f32[?,?]"})"));
  EXPECT_THAT(text, Not(HasSubstr("runs")));
  EXPECT_TRUE(identical(load_case(original).runs[1].inputs.at("x"),
                        load_case(folder.path("c.json")).runs[1].inputs.at("x")));
}

}  // namespace
}  // namespace lockstep
