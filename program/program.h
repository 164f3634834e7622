#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "program/tensor.h"

namespace lockstep {

struct Graph;
struct OperatorSchema;

using Attribute =
    std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>, std::vector<double>,
                 std::vector<std::string>, Tensor, std::shared_ptr<const Graph>>;

using Bindings = std::map<std::string, Tensor, std::less<>>;

struct Node {
  std::string op;
  std::vector<std::string> inputs;  // "" skips an optional operand
  std::vector<std::string> outputs;
  // As written. Float attributes hold float32 values, as in ONNX.
  std::vector<std::pair<std::string, Attribute>> attributes;
  // For messages: "loop.json:12: nodes[0].body.nodes[2] (Add)".
  std::string place;
  std::string name;  // optional, and with no bearing on the result

  // Set by validate().
  const OperatorSchema* schema = nullptr;
  int version = 0;  // the opset that last changed this operator, at the program's opset
  std::vector<DType> input_types;  // one for each name; meaningless for ""
  std::vector<DType> output_types;

  bool has_input(std::size_t index) const {
    return index < inputs.size() && !inputs[index].empty();
  }
  bool has_output(std::size_t index) const {
    return index < outputs.size() && !outputs[index].empty();
  }

  // An attribute as written, or else the schema's default. Throws InputError if there is neither.
  bool has(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  double real(std::string_view name) const;
  std::string text(std::string_view name) const;
  std::vector<std::int64_t> integers(std::string_view name) const;
  std::vector<double> reals(std::string_view name) const;
  std::vector<std::string> texts(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;
  const Graph& graph(std::string_view name) const;

  std::int64_t integer_or(std::string_view name, std::int64_t absent) const;
  std::vector<std::int64_t> integers_or(std::string_view name,
                                        std::vector<std::int64_t> absent) const;
};

// Nodes are in order, and a graph assigns each name once. A name may hide an outer graph's.
struct Graph {
  std::vector<std::string> inputs;
  std::vector<std::pair<std::string, Tensor>> constants;
  std::vector<Node> nodes;
  std::vector<std::string> outputs;

  // Set by validate().
  std::vector<DType> input_types;
  std::vector<DType> output_types;
  // Names of outer graphs that this one reads, at any depth.
  std::vector<std::string> captures;
};

// A fixed size, a symbol shared with other inputs, or (neither) any size.
struct Dimension {
  std::optional<std::int64_t> size;
  std::string symbol;
};

struct TensorType {
  DType dtype = DType::F32;
  std::optional<std::vector<Dimension>> dimensions;  // empty for any rank
};

// Copies are cheap: tensors and nested graphs are shared.
struct Program {
  int opset = 0;
  std::string source;                   // the file, for messages
  std::vector<TensorType> input_types;  // one for each of graph.inputs
  Graph graph;
};

// Checks names, arity, attributes and element types against the operator table, and fills in the
// fields marked above. Throws InputError or Unsupported. Readers have already called it, and
// have turned DoWhile into Loop and inlined functions.
void validate(Program& program);

}  // namespace lockstep
