#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "program/errors.h"
#include "program/graph_walk.h"
#include "program/node_types.h"
#include "program/operator_table.h"
#include "program/place.h"
#include "program/program.h"
#include "program/size_limits.h"

namespace lockstep {
namespace {

// Validates one graph, and knows the names that it has defined so far.
class Scope {
 public:
  Scope(Graph& graph, Scope* outer, int opset, std::string place)
      : graph_(graph),
        outer_(outer),
        opset_(opset),
        depth_(outer == nullptr ? 0 : outer->depth_ + 1),
        place_(std::move(place)) {}

  void validate(std::vector<DType> input_types) {
    at_place(place_, [&] { enter(std::move(input_types)); });
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      Node& node = graph_.nodes[i];
      if (node.place.empty()) node.place = fmt::format("{}: nodes[{}] ({})", place_, i, node.op);
      validate_node(node);
    }
    graph_.output_types.clear();
    at_place([&] { return place_ + ": outputs"; },
             [&] {
               if (graph_.outputs.empty()) throw InputError("at least one output is needed");
               for (const auto& name : graph_.outputs) graph_.output_types.push_back(read(name));
             });
  }

 private:
  struct Value {
    DType type;
    bool captured;
  };

  void enter(std::vector<DType> input_types) {
    check_nesting(depth_);
    if (graph_.inputs.size() != input_types.size()) {
      throw InputError(fmt::format("the graph has {} inputs, but is passed {}",
                                   graph_.inputs.size(), input_types.size()));
    }
    graph_.captures.clear();
    graph_.input_types = std::move(input_types);
    values_.reserve(graph_.inputs.size() + graph_.constants.size() + graph_.nodes.size());
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      define(graph_.inputs[i], graph_.input_types[i]);
    }
    for (const auto& [name, tensor] : graph_.constants) define(name, tensor.dtype());
  }

  void validate_node(Node& node) {
    const std::vector<DType> passed = at_place(node.place, [&] {
      resolve_operator(node, opset_);
      node.input_types.assign(node.inputs.size(), DType::F32);
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.has_input(i)) node.input_types[i] = read(node.inputs[i]);
      }
      return check_input_types(node);
    });
    for (auto& [name, value] : node.attributes) {
      if (!std::holds_alternative<std::shared_ptr<const Graph>>(value)) continue;
      Scope(own_graph(value), this, opset_, node.place + ": " + name).validate(passed);
    }
    at_place(node.place, [&] {
      infer_output_types(node);
      for (std::size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.has_output(i)) define(node.outputs[i], node.output_types[i]);
      }
    });
  }

  void define(std::string_view name, DType type) {
    if (name.empty()) throw InputError("a name cannot be empty");
    Value& value = values_.try_emplace(name, Value{type, true}).first->second;
    if (!value.captured) throw InputError(fmt::format("'{}' is defined twice", name));
    value = {type, false};
  }

  // The views in `values_` point into the graphs that define the names, which outlive this scope.
  const std::pair<const std::string_view, Value>* find(std::string_view name) {
    if (const auto found = values_.find(name); found != values_.end()) return &*found;
    const auto* outer = outer_ == nullptr ? nullptr : outer_->find(name);
    if (outer == nullptr) return nullptr;
    graph_.captures.emplace_back(name);
    return &*values_.emplace(outer->first, Value{outer->second.type, true}).first;
  }

  DType read(const std::string& name) {
    if (const auto* found = find(name)) return found->second.type;
    std::vector<std::string_view> known;
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
      for (const Node& node : scope->graph_.nodes) {
        if (std::find(node.outputs.begin(), node.outputs.end(), name) != node.outputs.end()) {
          throw InputError(
              fmt::format("'{}' is read before it is defined: nodes must be in order", name));
        }
      }
      for (const auto& entry : scope->values_) known.push_back(entry.first);
    }
    std::sort(known.begin(), known.end());
    throw InputError(fmt::format("unknown name '{}'{}", name, suggestion(name, known)));
  }

  Graph& graph_;
  Scope* outer_;
  int opset_;
  int depth_;
  std::string place_;
  std::unordered_map<std::string_view, Value> values_;
};

}  // namespace

void validate(Program& program) {
  const std::string place = program.source.empty() ? "program" : program.source;
  at_place(place, [&] { check_opset(program.opset); });
  std::vector<DType> input_types;
  for (const TensorType& type : program.input_types) input_types.push_back(type.dtype);
  Scope(program.graph, nullptr, program.opset, place).validate(std::move(input_types));
}

}  // namespace lockstep
