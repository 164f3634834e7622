#include <fmt/core.h>

#include <climits>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "program/errors.h"
#include "program/graph_walk.h"
#include "program/json_case.h"
#include "program/onnx_format.h"
#include "program/onnx_proto.h"

namespace lockstep {
namespace {

// The oldest that allows the opset, so that older runtimes load the model.
int ir_version(int opset) {
  constexpr std::pair<int, int> kFirstOpsets[] = {{25, 13}, {24, 12}, {23, 11}, {21, 10}, {19, 9}};
  for (const auto& [first_opset, version] : kFirstOpsets) {
    if (opset >= first_opset) return version;
  }
  return 8;
}

class NameSupply {
 public:
  explicit NameSupply(const Graph& graph) : graph_(graph) {}

  std::string fresh(std::string_view stem) {
    if (used_.empty()) collect(graph_);
    while (true) {
      std::string name = fmt::format("{}_{}", stem, count_++);
      if (used_.insert(name).second) return name;
    }
  }

 private:
  void collect(const Graph& graph) {
    for_each_defined(graph, [&](const std::string& name) { used_.insert(name); });
    for (const Node& node : graph.nodes) {
      for_each_graph(node, [&](const Graph& nested) { collect(nested); });
    }
  }

  const Graph& graph_;
  std::unordered_set<std::string> used_;
  int count_ = 0;
};

// ONNX is stricter than the JSON format: a nested graph may not hide an outer name, nor return an
// outer value, or one value twice, without an Identity.
class GraphWriter {
 public:
  GraphWriter(const Graph& graph, const GraphWriter* outer, NameSupply& names)
      : graph_(graph), outer_(outer), names_(names) {
    for_each_defined(graph, [&](const std::string& name) { defined_.insert(name); });
  }

  void write(onnx::GraphProto& proto, const std::vector<TensorType>& input_types) {
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      declare(*proto.add_input(), define(graph_.inputs[i]), input_types[i]);
    }
    for (const auto& [name, tensor] : graph_.constants) {
      onnx::TensorProto& initializer = *proto.add_initializer();
      initializer.set_name(define(name));
      to_proto(tensor, initializer);
    }
    for (const Node& node : graph_.nodes) write_node(node, *proto.add_node());
    std::unordered_set<std::string_view> returned;
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const std::string& name = graph_.outputs[i];
      std::string written = lookup(name);
      const bool repeated = !returned.insert(name).second;
      if (outer_ != nullptr && (repeated || !renamed_.contains(name))) {
        onnx::NodeProto& copy = *proto.add_node();
        copy.set_op_type("Identity");
        copy.add_input(std::exchange(written, names_.fresh(name)));
        copy.add_output(written);
      }
      declare(*proto.add_output(), written, {graph_.output_types[i], std::nullopt});
    }
  }

 private:
  static void declare(onnx::ValueInfoProto& value, const std::string& name,
                      const TensorType& type) {
    value.set_name(name);
    to_proto(type, *value.mutable_type());
  }

  const std::string& define(const std::string& name) {
    bool hides = false;
    for (const GraphWriter* scope = outer_; scope != nullptr; scope = scope->outer_) {
      hides = hides || scope->defined_.contains(name);
    }
    return renamed_[name] = hides ? names_.fresh(name) : name;
  }

  const std::string& lookup(const std::string& name) const {
    if (const auto found = renamed_.find(name); found != renamed_.end()) return found->second;
    return outer_ == nullptr ? name : outer_->lookup(name);
  }

  void write_node(const Node& node, onnx::NodeProto& proto) {
    proto.set_op_type(node.op);
    // Runtimes refuse two nodes of one name in a graph.
    if (!node.name.empty()) {
      std::string name = node.name;
      while (!node_names_.insert(name).second) name = names_.fresh(node.name);
      proto.set_name(name);
    }
    for (const std::string& name : node.inputs) proto.add_input(lookup(name));
    for (const auto& [name, value] : node.attributes) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(name);
      attribute.set_type(attribute_type(static_cast<AttributeKind>(value.index())));
      std::visit([&](const auto& held) { write_value(node, held, attribute); }, value);
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const bool optional = node.schema->output(i)->presence == Presence::Optional;
      proto.add_output(node.has_output(i) ? define(node.outputs[i])
                       : optional         ? ""
                                          : names_.fresh("unused"));
    }
  }

  template <typename T>
  void write_value(const Node& node, const T& value, onnx::AttributeProto& proto) {
    if constexpr (std::is_same_v<T, std::int64_t>) {
      proto.set_i(value);
    } else if constexpr (std::is_same_v<T, double>) {
      proto.set_f(static_cast<float>(value));
    } else if constexpr (std::is_same_v<T, std::string>) {
      proto.set_s(value);
    } else if constexpr (std::is_same_v<T, std::vector<std::int64_t>>) {
      for (std::int64_t item : value) proto.add_ints(item);
    } else if constexpr (std::is_same_v<T, std::vector<double>>) {
      for (double item : value) proto.add_floats(static_cast<float>(item));
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      for (const std::string& item : value) proto.add_strings(item);
    } else if constexpr (std::is_same_v<T, Tensor>) {
      to_proto(value, *proto.mutable_t());
    } else {
      write_nested(node, *value, proto);
    }
  }

  void write_nested(const Node& node, const Graph& graph, onnx::AttributeProto& proto) {
    std::vector<TensorType> types;
    for (DType type : graph.input_types) types.push_back({type, std::nullopt});
    if (node.op == "Loop") types[0].dimensions = types[1].dimensions = std::vector<Dimension>{};
    proto.mutable_g()->set_name(proto.name());
    GraphWriter(graph, this, names_).write(*proto.mutable_g(), types);
  }

  const Graph& graph_;
  const GraphWriter* outer_;
  NameSupply& names_;
  std::unordered_set<std::string_view> defined_;
  std::unordered_map<std::string_view, std::string> renamed_;  // only those defined so far
  std::unordered_set<std::string> node_names_;
};

}  // namespace

std::string encode_onnx(const Case& test_case) {
  const Program& program = test_case.program;
  onnx::ModelProto model;
  model.set_ir_version(ir_version(program.opset));
  model.set_producer_name("lockstep");
  model.add_opset_import()->set_version(program.opset);
  if (!test_case.doc.empty()) model.set_doc_string(test_case.doc);
  if (!test_case.tags.empty() || !test_case.runs.empty()) {
    auto& entry = *model.add_metadata_props();
    entry.set_key(std::string(kOnnxMetadataKey));
    entry.set_value(print_details(test_case));
  }
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name(test_case.name.empty() ? "program" : test_case.name);
  NameSupply names(program.graph);
  GraphWriter(program.graph, nullptr, names).write(graph, program.input_types);
  for (auto& output : *graph.mutable_output()) {
    const auto declared = test_case.output_types.find(output.name());
    if (declared != test_case.output_types.end())
      to_proto(declared->second, *output.mutable_type());
  }
  if (model.ByteSizeLong() > INT_MAX)
    throw Unsupported("an ONNX model past 2 GiB cannot be written");
  return model.SerializeAsString();
}

}  // namespace lockstep
