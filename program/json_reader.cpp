#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

#include "program/family.h"
#include "program/generated_inputs.h"
#include "program/json_case.h"
#include "program/json_format.h"
#include "program/json_tensor.h"
#include "program/operator_table.h"
#include "program/place.h"
#include "program/tensor_type.h"

namespace lockstep {
namespace {

using Kind = JsonValue::Kind;

constexpr int kFormatVersion = 1;

class GraphReader {
 public:
  GraphReader(const JsonView& program, int opset) : program_(program.value()), opset_(opset) {}

  // All but the inputs, which a program and a nested graph write differently.
  void read_body(const JsonView& json, Graph& graph) {
    if (const auto constants = json.find("constants")) {
      for (const auto& [name, tensor] : constants->members()) {
        graph.constants.emplace_back(name, read_tensor(tensor));
      }
    }
    if (const auto nodes = json.find("nodes")) {
      for (const JsonView& node : nodes->items()) graph.nodes.push_back(read_node(node, graph));
    }
    graph.outputs = json.at("outputs").texts();
  }

 private:
  Node read_node(const JsonView& json, Graph& enclosing) {
    json.allow_keys({"op", "name", "in", "out", "attrs"});
    Node node;
    node.op = json.at("op").text();
    node.place = fmt::format("{} ({})", json.place(), node.op);
    if (const auto name = json.find("name")) node.name = name->text();
    if (const auto inputs = json.find("in")) node.inputs = inputs->texts();
    node.outputs = json.at("out").texts();
    const bool do_while = node.op == "DoWhile";
    const OperatorSchema& schema = at_place(
        node.place, [&]() -> auto& {
          return require_operator(do_while ? "Loop" : node.op, opset_);
        });
    if (const auto attributes = json.find("attrs")) {
      for (const auto& entry : attributes->members()) {
        const JsonView value = entry.second.with_path(json.path() + "." + entry.first);
        const AttributeSchema& attribute = at_place(
            [&] { return fmt::format("{} ({})", json.with_value(value.value()).place(), node.op); },
            [&]() -> auto& { return require_attribute(schema, entry.first); });
        node.attributes.emplace_back(entry.first, read_attribute(value, attribute));
      }
    }
    if (do_while) at_place(node.place, [&] { turn_into_loop(node, enclosing); });
    return node;
  }

  static std::int64_t read_integer(const JsonView& json, std::string_view attribute) {
    if (json.value().kind == Kind::Bool) return static_cast<std::int64_t>(json.value().natural);
    if (json.value().kind != Kind::String || !names_element_type(attribute)) return json.integer();
    return at_place(json.place(), [&] { return onnx_code(require_dtype(json.text())); });
  }

  Attribute read_attribute(const JsonView& json, const AttributeSchema& schema) {
    switch (schema.kind) {
      case AttributeKind::Int:
        return read_integer(json, schema.name);
      case AttributeKind::Float:
        return json.number();
      case AttributeKind::String:
        return json.text();
      case AttributeKind::Ints:
        return read_list(json, &JsonView::integer);
      case AttributeKind::Floats:
        return read_list(json, &JsonView::number);
      case AttributeKind::Strings:
        return json.texts();
      case AttributeKind::Tensor:
        return read_tensor(json);
      case AttributeKind::Graph:
        break;
    }
    json.allow_keys({"inputs", "constants", "nodes", "outputs"});
    auto graph = std::make_shared<Graph>();
    if (const auto inputs = json.find("inputs")) graph->inputs = inputs->texts();
    read_body(json, *graph);
    return graph;
  }

  template <typename T>
  static std::vector<T> read_list(const JsonView& json, T (JsonView::*read)() const) {
    std::vector<T> values;
    for (const JsonView& item : json.items()) values.push_back((item.*read)());
    return values;
  }

  // ONNX ignores the body's condition unless the Loop is given a first one.
  void turn_into_loop(Node& node, Graph& enclosing) {
    auto body = std::make_shared<Graph>(node.graph("body"));
    if (body->inputs.size() != node.inputs.size()) {
      throw InputError(fmt::format("{} values are carried, but the body has {} inputs",
                                   node.inputs.size(), body->inputs.size()));
    }
    const std::string start = unused_name("start");
    const std::int64_t yes[] = {1};
    enclosing.constants.emplace_back(start, Tensor::from_integers(DType::Bool, {}, yes));
    body->inputs.insert(body->inputs.begin(), {unused_name("trip"), unused_name("running")});
    node.op = "Loop";
    node.inputs.insert(node.inputs.begin(), {"", start});
    node.attributes.front().second = std::move(body);
  }

  std::string unused_name(std::string_view role) {
    if (strings_.empty()) collect_strings(program_);
    while (true) {
      std::string name = fmt::format("do_while_{}_{}", role, names_made_++);
      if (!strings_.contains(name)) return name;
    }
  }

  void collect_strings(const JsonValue& value) {
    if (value.kind == Kind::String) strings_.insert(*value.text);
    if (value.kind != Kind::List && value.kind != Kind::Object) return;
    for (const JsonValue& item : *value.items) collect_strings(item);
  }

  const JsonValue& program_;
  int opset_;
  std::unordered_set<std::string_view> strings_;
  int names_made_ = 0;
};

Program read_program(const JsonView& json) {
  Program program;
  program.source = json.source();
  const JsonView opset = json.at("opset");
  const std::int64_t number = opset.integer();
  at_place(opset.place(), [&] { check_opset(number); });
  program.opset = static_cast<int>(number);
  if (const auto inputs = json.find("inputs")) {
    for (const auto& [name, type] : inputs->members()) {
      const std::string& text = type.text();
      program.graph.inputs.push_back(name);
      program.input_types.push_back(
          at_place(type.place(), [&] { return parse_tensor_type(text); }));
    }
  }
  GraphReader(json, program.opset).read_body(json, program.graph);
  try {
    validate(program);
  } catch (const InputError& error) {
    // Nodes carry their lines into validation, and the list of outputs does not.
    const std::string place = program.source + ": outputs: ";
    const std::string_view message = error.what();
    if (message.starts_with(place)) json.at("outputs").refuse(message.substr(place.size()));
    throw;
  }
  return program;
}

class RunReader {
 public:
  explicit RunReader(const Program& program) : program_(program) {
    const Graph& graph = program.graph;
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) inputs_.emplace(graph.inputs[i], i);
    for (std::size_t i = 0; i < graph.outputs.size(); ++i) outputs_.emplace(graph.outputs[i], i);
  }

  Run read(const JsonView& json, bool is_first) const {
    json.allow_keys({"inputs", "expect"});
    Run run;
    SymbolSizes sizes;
    if (const auto inputs = json.find("inputs")) {
      for (const auto& entry : inputs->members()) {
        const std::string& name = entry.first;
        const JsonView& value = entry.second;
        const TensorType& type = program_.input_types[position(inputs_, "input", name, value)];
        if (value.value().find("output") != nullptr) {
          if (is_first) value.refuse("the first run has no earlier output to take");
          run.fed_back.emplace(name, read_feedback(value, type.dtype));
          continue;
        }
        const Tensor& tensor = run.inputs.emplace(name, read_tensor(value)).first->second;
        at_place(value.place(), [&] { sizes.match(name, type, tensor.dtype(), tensor.shape()); });
      }
    }
    if (const auto expect = json.find("expect")) {
      for (const auto& [name, value] : expect->members()) {
        output_position(name, value);
        run.expect.emplace(name, read_tensor(value));
      }
    }
    return run;
  }

  std::size_t output_position(const std::string& name, const JsonView& where) const {
    return position(outputs_, "output", name, where);
  }

 private:
  using Positions = std::map<std::string_view, std::size_t>;

  static std::size_t position(const Positions& positions, std::string_view role,
                              const std::string& name, const JsonView& where) {
    if (const auto found = positions.find(name); found != positions.end()) return found->second;
    std::vector<std::string_view> known;
    for (const auto& entry : positions) known.push_back(entry.first);
    where.refuse(fmt::format("the program has no {} '{}'{}", role, name, suggestion(name, known)));
  }

  std::string read_feedback(const JsonView& json, DType wanted) const {
    json.allow_keys({"output"});
    const std::string& name = json.at("output").text();
    const DType given = program_.graph.output_types[output_position(name, json)];
    if (given != wanted) {
      json.refuse(fmt::format("the input is {}, but output '{}' is {}", name_of(wanted), name,
                              name_of(given)));
    }
    return name;
  }

  const Program& program_;
  Positions inputs_;
  Positions outputs_;
};

}  // namespace

void declare_output(Case& test_case, std::size_t index, const TensorType& type) {
  const Graph& graph = test_case.program.graph;
  if (type.dtype != graph.output_types[index]) {
    throw InputError(fmt::format("it is declared {}, but computed as {}", name_of(type.dtype),
                                 name_of(graph.output_types[index])));
  }
  if (type.dimensions) test_case.output_types.emplace(graph.outputs[index], type);
}

void read_details(const JsonView& json, Case& test_case) {
  const RunReader reader(test_case.program);
  if (const auto tags = json.find("tags")) test_case.tags = tags->texts();
  if (const auto rounded = json.find("expect_is_rounded")) {
    if (rounded->value().kind != Kind::Bool) rounded->refuse_kind("true or false");
    test_case.expect_is_rounded = rounded->value().natural != 0;
  }
  if (const auto runs = json.find("runs")) {
    for (const JsonView& run : runs->items())
      test_case.runs.push_back(reader.read(run, test_case.runs.empty()));
  }
  if (const auto types = json.find("output_types")) {
    for (const auto& [name, type] : types->members()) {
      const std::size_t index = reader.output_position(name, type);
      const std::string& text = type.text();
      at_place(type.place(), [&] { declare_output(test_case, index, parse_tensor_type(text)); });
    }
  }
}

Case parse_written_case(std::string_view text, const std::string& source,
                        const std::string& member) {
  JsonDocument document(text, source);
  const JsonValue root = instantiate_member(document, member);
  const JsonView json = document.root().with_value(root);
  json.allow_keys({"lockstep", "doc", "tags", "opset", "family", "inputs", "constants", "nodes",
                   "outputs", "runs", "output_types", "expect_is_rounded", "$schema"});
  if (const JsonView version = json.at("lockstep"); version.integer() != kFormatVersion) {
    version.refuse(
        fmt::format("the format version is {}, not {}", kFormatVersion, version.integer()));
  }
  check_declared_memory(json);
  Case result;
  if (const auto doc = json.find("doc")) result.doc = doc->text();
  result.program = read_program(json);
  read_details(json, result);
  return result;
}

Case parse_case(std::string_view json, const std::string& source) {
  Case result = parse_written_case(json, source, "");
  const std::string file = source.substr(source.rfind('/') + 1);
  result.name = file.substr(0, file.rfind('.'));
  complete_runs(result);
  return result;
}

}  // namespace lockstep
