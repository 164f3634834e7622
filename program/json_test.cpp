#include <gmock/gmock.h>

#include "program/context.h"
#include "program/json_format.h"
#include "program/npy.h"
#include "program/onnx_format.h"
#include "program/test_support.h"

namespace lockstep {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Ge;
using ::testing::HasSubstr;
using ::testing::Le;

const std::string kProgram = R"({
  "lockstep": 1, "opset": 21, "doc": "Größe \"x\"", "tags": ["a"],
  "inputs": {"x": "f32[n,2]", "other": "f32[n]"},
  "constants": {"limit": {"type": "f32[2]", "data": [1, 2]}},
  "nodes": [
    {"op": "Softmax", "in": ["x"], "out": ["scores"], "attrs": {"axis": -1}},
    {"op": "DoWhile", "in": ["scores"], "out": ["y"], "attrs": {"body": {
      "inputs": ["value"],
      "nodes": [
        {"op": "Add", "in": ["value", "limit"], "out": ["next"]},
        {"op": "Cast", "in": ["next"], "out": ["again"], "attrs": {"to": "bool"}}],
      "outputs": ["again", "next"]}}}],
  "outputs": ["y"],
  "runs": [{"inputs": {"x": {"type": "f32[1,2]", "data": [[3, 4]]}}, "expect": {"y": {"type": "f32[1,2]", "data": 0}}},
           {"inputs": {"x": {"output": "y"}}}]
})";

std::string edited(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

std::string program_with(const std::string& inputs, const std::string& nodes,
                         const std::string& rest = "") {
  return R"({"lockstep": 1, "opset": 21, "inputs": {)" + inputs + R"(}, "nodes": [)" + nodes +
         R"(], "outputs": ["y"])" + rest + "}";
}

TEST(Json, ReadsDoWhileAsALoopWithTypesAndCaptures) {
  const Case loaded = parse_case(kProgram, "dir/p.json");
  const Node& loop = loaded.program.graph.nodes[1];
  EXPECT_EQ(loaded.name, "p");
  EXPECT_EQ(loop.op, "Loop");
  EXPECT_FALSE(loop.has_input(0));
  EXPECT_THAT(loop.graph("body").input_types, ElementsAre(DType::I64, DType::Bool, DType::F32));
  EXPECT_THAT(loop.graph("body").captures, ElementsAre("limit"));
  EXPECT_EQ(loop.graph("body").nodes[0].place, "dir/p.json:10: nodes[1].body.nodes[0] (Add)");
  EXPECT_EQ(loaded.program.graph.nodes[0].version, 13);
  EXPECT_EQ(loaded.runs[1].fed_back.at("x"), "y");
  for (const lockstep::Run& run : loaded.runs)
    EXPECT_EQ(run.inputs.at("other").type_name(), "f32[1]");
}

TEST(Json, SurvivesPrintingAndOnnx) {
  const Case loaded = parse_case(kProgram);
  const std::string printed = print_case(loaded);
  EXPECT_EQ(print_case(parse_case(printed)), printed);
  EXPECT_EQ(print_case(parse_onnx(encode_onnx(loaded), "p.onnx")), printed);
}

TEST(Json, ReadsProgramsAsPeopleSaveThem) {
  std::string windows = "\xef\xbb\xbf// a comment\n" + edited(kProgram, "21", "/* new */ 21.0");
  for (std::size_t at = 0; (at = windows.find('\n', at)) != std::string::npos; at += 2)
    windows.insert(at, "\r");
  const std::string reordered = edited(edited(kProgram, R"("lockstep": 1, "opset": 21,)", ""),
                                       "]\n}", R"(], "opset": 21, "lockstep": 1})");
  EXPECT_EQ(print_case(parse_case(windows)), print_case(parse_case(kProgram)));
  EXPECT_EQ(print_case(parse_case(reordered)), print_case(parse_case(kProgram)));
}

TEST(Json, ErrorsGiveTheLineThePlaceAndTheCause) {
  struct Mistake {
    std::string_view from, to, message;
  };
  const Mistake mistakes[] = {
      {"[1, 2]}},", "[1, 2]}}", "p:5: malformed JSON"},
      {"[1, 2]", "[1, 2,]", "remove the comma"},
      {"[1, 2]", "[1, -Infinity]", "\"-inf\", in quotes"},
      {R"("tags")", R"("doc")", "p:2: duplicate key 'doc'"},
      {R"("constants")", R"("constnats")",
       "p:4: unknown key 'constnats' (did you mean 'constants'?)"},
      {R"("attrs")", R"("attributes")", "p:6: nodes[0]: unknown key 'attributes'"},
      {R"("lockstep": 1)", R"("lockstep": 2)", "p:2: lockstep: the format version is 1, not 2"},
      {R"("opset": 21,)", "", "p:1: the key 'opset' is missing"},
      {"Softmax", "SoftMax",
       "p:6: nodes[0] (SoftMax): unknown operator 'SoftMax' (did you mean 'Softmax'?)"},
      {"Softmax", "Swish", "Swish needs opset 24"},
      {"Softmax", "Upsample", "Upsample was removed in opset 10"},
      {"axis", "axes", "p:6: nodes[0] (Softmax): unknown attribute 'axes' (did you mean 'axis'?)"},
      {"-1", "0.5", "p:6: nodes[0].axis: expected an integer, not 0.5"},
      {R"(, "attrs": {"to": "bool"})", "",
       "p:11: nodes[1].body.nodes[1] (Cast): attribute 'to' is missing"},
      {"f32[n]", "float32[n]",
       "p:3: inputs.other: unknown element type 'float32' (did you mean 'f32'?)"},
      {"f32[n]", "f32[-1]", "'-1' is not a size"},
      {"f32[n]", "f32", "input 'other' is missing"},
      {R"("value", "limit")", R"("value", "limt")",
       "(Add): unknown name 'limt' (did you mean 'limit'?)"},
      {R"("value", "limit")", R"("value")", "(Add): input 1 (B) is missing"},
      {R"("in": ["x"])", R"("in": ["x", "x"])", "at most 1 input, not 2"},
      {R"("in": ["x"])", R"("in": ["y"])", "'y' is read before it is defined"},
      {R"("out": ["scores"])", R"("out": ["limit"])", "'limit' is defined twice"},
      {"f32[2]", "i32[2]", "'value' is f32 and 'limit' is i32"},
      {R"(["again", "next"])", R"(["next", "next"])", "must be a bool condition"},
      {R"(["again", "next"])", R"(["again", "again"])", "its next value 'again' is bool"},
      {R"("outputs": ["y"])", R"("outputs": ["score"])", "p:13: outputs: unknown name 'score'"},
      {"[1, 2]", "[1, 2, 3]",
       "p:4: constants.limit.data: f32[2] needs a list of 2 here, not a list of 3"},
      {"[1, 2]", "[1, 1e39]", "element 1 is 1e+39, which f32 cannot hold"},
      {"f32[2]\", \"data\": [1, 2]", "u8[2]\", \"data\": [1, 256]", "u8 cannot hold"},
      {"f32[2]\", \"data\": [1, 2]", "f32[99999,99999]\", \"data\": 1", "past the size limit"},
      {"[[3, 4]]", "[[3], [4]]", "runs[0].inputs.x.data: f32[1,2] needs a list of 1"},
      {"f32[1,2]", "f64[1,2]",
       "p:14: runs[0].inputs.x: input 'x' is declared f32[n,2] but was given f64[1,2]"},
      {R"({"output": "y"})", R"({"output": "yy"})", "no output 'yy' (did you mean 'y'?)"},
      {R"("expect": {"y")", R"("expect": {"z")", "runs[0].expect.z: the program has no output 'z'"},
  };
  for (const Mistake& mistake : mistakes) {
    EXPECT_THAT(error_from([&] { parse_case(edited(kProgram, mistake.from, mistake.to), "p"); }),
                HasSubstr(std::string(mistake.message)));
  }
}

TEST(Json, SaysWhatIsOutOfScope) {
  const auto error = [](std::string_view from, std::string_view to) {
    return error_from<Unsupported>([&] { parse_case(edited(kProgram, from, to)); });
  };
  EXPECT_THAT(error("Softmax", "SequenceAt"), HasSubstr("SequenceAt is out of scope"));
  EXPECT_THAT(error(R"("bool")", "17"), HasSubstr("float8e4m3fn"));
  EXPECT_THAT(error("21", "99"), HasSubstr("opset 99"));
}

TEST(Json, RefusesPastItsLimitsBeforeAllocating) {
  std::string constants;
  for (char name : std::string("abcdef")) {
    constants += '"' + std::string(1, name) + R"(": {"type": "f32[1000000000]", "data": 1},)";
  }
  EXPECT_THAT(
      error_from([&] { parse_case(edited(kProgram, R"("limit")", constants + R"("limit")")); }),
      HasSubstr("total memory limit"));
  EXPECT_THAT(error_from([] { parse_case(std::string(100'000, '[')); }),
              HasSubstr("nests too deeply"));
}

TEST(Json, LoadsAHundredThousandNodes) {
  std::string nodes;
  for (int i = 0; i < 100'000; ++i) {
    nodes += R"({"op": "Neg", "in": ["v)" + std::to_string(i) + R"("], "out": ["v)" +
             std::to_string(i + 1) + "\"]},\n";
  }
  const Case loaded = parse_case(program_with(
      R"("v0": "i8[1]")", nodes + R"({"op": "Abs", "in": ["v100000"], "out": ["y"]})"));
  EXPECT_EQ(loaded.program.graph.nodes.back().place, "program:100001: nodes[100000] (Abs)");
}

TEST(GeneratedInputs, VarySizesAndDataAndSuitTheirOperators) {
  const Case loaded = parse_case(program_with(
      R"("table": "f32[3,width]", "ids": "i64[batch,20]")",
      R"({"op": "Flatten", "in": ["ids"], "out": ["flat"]}, {"op": "Gather", "in": ["table", "flat"], "out": ["rows"]},
         {"op": "Log", "in": ["rows"], "out": ["y"]})"));
  ASSERT_EQ(loaded.runs.size(), 3U);
  const auto table = [&](int run) { return loaded.runs[run].inputs.at("table"); };
  EXPECT_NE(table(0).shape(), table(1).shape());
  EXPECT_EQ(table(0).shape(), table(2).shape());
  EXPECT_FALSE(identical(table(0), table(2)));
  EXPECT_THAT(table(1).to_doubles(), Each(Ge(0.5)));
  EXPECT_THAT(loaded.runs[1].inputs.at("ids").to_int64s(), Each(AllOf(Ge(0), Le(2))));
  // Reports and certificates from other machines and versions rely on this value.
  EXPECT_EQ(table(0).format_element(0), "1.7252647");
}

TEST(Bindings, AreCheckedAgainstTheDeclaredTypes) {
  const Case loaded = parse_case(kProgram, "p");
  const auto error = [&](const std::string& name, const Shape& shape) {
    Context context({{"x", Tensor::zeros(DType::F32, {3, 2})}});
    return error_from([&] {
      if (!name.empty()) context.bind(name, Tensor::zeros(DType::F32, shape));
      check_bindings(loaded.program, context);
    });
  };
  EXPECT_THAT(error("other", {3}), HasSubstr("nothing was thrown"));
  EXPECT_THAT(error("other", {4}), HasSubstr("'n' is 3 in input 'x'"));
  EXPECT_THAT(error("othre", {3}), HasSubstr("did you mean 'other'"));
  EXPECT_THAT(error("", {}), HasSubstr("p: input 'other' is missing"));
  EXPECT_THAT(error("x", {}), HasSubstr("bound twice"));
}

TEST(Cases, AreFoundNamedAndExpanded) {
  const ScratchFolder folder;
  const std::string family = folder.write(
      "sub/family.json",
      program_with(R"("x": "$T[$S]")",
                   R"({"op": "Elu", "in": ["x"], "out": ["y"], "attrs": {"alpha": "$A"}})",
                   R"(, "family": {"T": ["f16", "f32"], "S": ["3,4", ""], "A": [0.5]})"));
  folder.write("p.json", kProgram);
  folder.write("p.onnx", encode_onnx(parse_case(kProgram)));
  folder.write("broken.json", "{");
  folder.write("report.json", R"({"format": 1, "environment": {"lockstep": "0.1.0"}})");
  std::filesystem::create_directory_symlink(folder.path(), folder.path("sub/back"));
  std::vector<std::string> names;
  for (const CaseSource& source : find_cases(folder.path())) names.push_back(source.name);
  EXPECT_THAT(names, ElementsAre("broken", "p", "p.onnx", "sub/family@f16,3x4,0.5",
                                 "sub/family@f16,none,0.5", "sub/family@f32,3x4,0.5",
                                 "sub/family@f32,none,0.5"));
  const Case member = load_case(family + "@f16,3x4,0.5");
  EXPECT_EQ(member.runs[0].inputs.at("x").type_name(), "f16[3,4]");
  EXPECT_EQ(member.program.graph.nodes[0].real("alpha"), 0.5);
  EXPECT_THAT(error_from([&] { load_case(family); }), HasSubstr("there are 4 cases"));
  EXPECT_THAT(error_from([&] { load_case(family + "@f61,3x4,0.5"); }), HasSubstr("did you mean"));
}

TEST(Cases, ReadFilesOnlyInTheirOwnFolder) {
  const ScratchFolder folder;
  const std::string bytes = encode_npy(Tensor::zeros(DType::F32, {2}));
  const std::string outside = folder.write("case-secret/x.npy", bytes);
  folder.write("case/data/x.npy", bytes);
  std::filesystem::create_symlink(outside, folder.path("case/link.npy"));
  const auto error = [&](const std::string& file) {
    const std::string text = edited(kProgram, R"("data": [1, 2])", R"("file": ")" + file + '"');
    return error_from([&] { load_case(folder.write("case/p.json", text)); });
  };
  EXPECT_THAT(error("data/x.npy"), HasSubstr("nothing was thrown"));
  for (const std::string& file :
       {outside, std::string("../case-secret/x.npy"), std::string("link.npy")}) {
    EXPECT_THAT(error(file), HasSubstr("outside its own folder"));
  }
}

}  // namespace
}  // namespace lockstep
