#include <fmt/core.h>

#include <cmath>

#include "program/json_case.h"
#include "program/json_format.h"
#include "program/json_tensor.h"
#include "program/operator_table.h"
#include "program/tensor_type.h"

namespace lockstep {
namespace {

using Items = std::vector<std::string>;

std::string entry(std::string_view key, std::string_view value) {
  return fmt::format("{}: {}", quote_json(key), value);
}

// `brackets` is "[]" or "{}".
std::string on_one_line(std::string_view brackets, const Items& items) {
  std::string text(1, brackets[0]);
  for (const std::string& item : items) text.append(text.size() > 1 ? ", " : "").append(item);
  return text + brackets[1];
}

std::string one_per_line(std::string_view brackets, const Items& items, std::size_t depth) {
  if (items.empty()) return std::string(brackets);
  std::string text(1, brackets[0]);
  for (const std::string& item : items) {
    text.append(text.size() > 1 ? ",\n" : "\n").append(2 * depth + 2, ' ').append(item);
  }
  return text.append("\n").append(2 * depth, ' ') + brackets[1];
}

std::string print_names(const std::vector<std::string>& names);
void add_body(Items& entries, const Graph& graph, std::size_t depth);

struct AttributePrinter {
  std::string_view name;
  std::size_t depth;

  std::string operator()(std::int64_t value) const {
    for (DType type : kAllDTypes) {
      if (onnx_code(type) == value && names_element_type(name)) return quote_json(name_of(type));
    }
    return std::to_string(value);
  }
  std::string operator()(double value) const {
    const std::string text = Tensor::from_doubles(DType::F32, {}, {&value, 1}).format_element(0);
    return std::isfinite(static_cast<float>(value)) ? text : quote_json(text);
  }
  std::string operator()(const std::string& value) const { return quote_json(value); }
  std::string operator()(const Tensor& value) const { return print_tensor_exactly(value); }
  std::string operator()(const std::shared_ptr<const Graph>& graph) const {
    Items entries;
    if (!graph->inputs.empty()) entries.push_back(entry("inputs", print_names(graph->inputs)));
    add_body(entries, *graph, depth + 1);
    return one_per_line("{}", entries, depth);
  }
  template <typename T>
  std::string operator()(const std::vector<T>& values) const {
    Items items;
    for (const T& value : values) items.push_back((*this)(value));
    return on_one_line("[]", items);
  }
};

std::string print_node(const Node& node, std::size_t depth) {
  Items entries = {entry("op", quote_json(node.op)), entry("in", print_names(node.inputs)),
                   entry("out", print_names(node.outputs))};
  if (!node.name.empty()) entries.insert(entries.begin() + 1, entry("name", quote_json(node.name)));
  Items attributes;
  for (const auto& [name, value] : node.attributes) {
    attributes.push_back(entry(name, std::visit(AttributePrinter{name, depth}, value)));
  }
  if (!attributes.empty()) entries.push_back(entry("attrs", on_one_line("{}", attributes)));
  return on_one_line("{}", entries);
}

void add_body(Items& entries, const Graph& graph, std::size_t depth) {
  Items constants;
  for (const auto& [name, tensor] : graph.constants) {
    constants.push_back(entry(name, print_tensor_exactly(tensor)));
  }
  if (!constants.empty())
    entries.push_back(entry("constants", one_per_line("{}", constants, depth)));
  Items nodes;
  for (const Node& node : graph.nodes) nodes.push_back(print_node(node, depth + 1));
  entries.push_back(entry("nodes", one_per_line("[]", nodes, depth)));
  entries.push_back(entry("outputs", print_names(graph.outputs)));
}

Items print_bindings(const Bindings& bindings) {
  Items items;
  for (const auto& [name, tensor] : bindings)
    items.push_back(entry(name, print_tensor_exactly(tensor)));
  return items;
}

std::string print_names(const std::vector<std::string>& names) { return AttributePrinter{}(names); }

std::string print_runs(const std::vector<Run>& runs) {
  Items items;
  for (const Run& run : runs) {
    Items inputs = print_bindings(run.inputs);
    for (const auto& [name, output] : run.fed_back) {
      inputs.push_back(entry(name, on_one_line("{}", {entry("output", quote_json(output))})));
    }
    Items entries = {entry("inputs", one_per_line("{}", inputs, 2))};
    if (!run.expect.empty()) {
      entries.push_back(entry("expect", one_per_line("{}", print_bindings(run.expect), 2)));
    }
    items.push_back(on_one_line("{}", entries));
  }
  return one_per_line("[]", items, 1);
}

void add_runs(Items& entries, const Case& test_case) {
  if (test_case.expect_is_rounded) entries.push_back(entry("expect_is_rounded", "true"));
  if (!test_case.runs.empty()) entries.push_back(entry("runs", print_runs(test_case.runs)));
}

}  // namespace

std::string print_details(const Case& test_case) {
  Items entries = {entry("tags", print_names(test_case.tags))};
  add_runs(entries, test_case);
  return one_per_line("{}", entries, 0);
}

std::string print_case(const Case& test_case) {
  const Program& program = test_case.program;
  Items entries = {entry("lockstep", "1")};
  if (!test_case.doc.empty()) entries.push_back(entry("doc", quote_json(test_case.doc)));
  if (!test_case.tags.empty()) entries.push_back(entry("tags", print_names(test_case.tags)));
  entries.push_back(entry("opset", std::to_string(program.opset)));
  Items inputs;
  for (std::size_t i = 0; i < program.graph.inputs.size(); ++i) {
    inputs.push_back(
        entry(program.graph.inputs[i], quote_json(format_tensor_type(program.input_types[i]))));
  }
  entries.push_back(entry("inputs", on_one_line("{}", inputs)));
  add_body(entries, program.graph, 1);
  Items outputs;
  for (const auto& [name, type] : test_case.output_types) {
    outputs.push_back(entry(name, quote_json(format_tensor_type(type))));
  }
  if (!outputs.empty()) entries.push_back(entry("output_types", on_one_line("{}", outputs)));
  add_runs(entries, test_case);
  return one_per_line("{}", entries, 0) + "\n";
}

}  // namespace lockstep
