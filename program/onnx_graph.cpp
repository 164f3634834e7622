#include <fmt/core.h>
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "program/onnx_proto.h"
#include "program/operator_table.h"
#include "program/place.h"
#include "program/size_limits.h"

namespace lockstep {
namespace {

using Proto = onnx::AttributeProto;
using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

// Fields that the installed protobuf classes may be too old to name.
constexpr int kNodeOverloadField = 8;
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;

std::vector<std::string> raw_fields(const google::protobuf::MessageLite& message, int number) {
  google::protobuf::UnknownFieldSet fields;
  fields.ParseFromString(message.SerializeAsString());
  std::vector<std::string> values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const auto& field = fields.field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED) {
      values.push_back(field.length_delimited());
    }
  }
  return values;
}

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string function_key(const std::string& domain, const std::string& name,
                         const std::vector<std::string>& overload) {
  return fmt::format("{}\n{}\n{}", is_standard(domain) ? "" : domain, name,
                     overload.empty() ? "" : overload[0]);
}

template <typename Owner>
std::optional<std::int64_t> standard_opset(const Owner& owner) {
  for (const auto& import : owner.opset_import()) {
    if (is_standard(import.domain())) return import.version();
  }
  return std::nullopt;
}

struct Function {
  const onnx::FunctionProto* proto;
  std::vector<Proto> defaults;
  std::optional<std::int64_t> inlined_size;
};

// What names and attribute references mean in one call of a function, or in the main graph.
struct Frame {
  int opset = 0;
  std::string prefix;
  std::unordered_map<std::string, std::string> arguments;
  std::unordered_map<std::string, Attribute> attributes;

  std::string rename(const std::string& name) const {
    if (name.empty() || prefix.empty()) return name;
    const auto found = arguments.find(name);
    return found != arguments.end() ? found->second : prefix + name;
  }
};

class ModelReader {
 public:
  ModelReader(const onnx::ModelProto& model, const std::string& source)
      : model_(model), source_(source) {
    for (const auto& proto : model.functions()) {
      Function function{&proto};
      for (const std::string& bytes : raw_fields(proto, kFunctionDefaultsField)) {
        parse_message(bytes, function.defaults.emplace_back(), "attribute");
      }
      functions_.emplace(
          function_key(proto.domain(), proto.name(), raw_fields(proto, kFunctionOverloadField)),
          std::move(function));
    }
  }

  Program read() {
    if (!model_.has_graph()) throw InputError("not an ONNX model: it has no graph");
    opset_ = model_opset();
    inlined_size(model_.graph().node(), 0);
    Program program{opset_, source_};
    read_graph(model_.graph(), Frame{opset_}, "", program.graph, &program.input_types);
    return program;
  }

 private:
  int model_opset() const {
    std::optional<std::int64_t> opset = standard_opset(model_);
    for (const auto& function : model_.functions()) {
      if (!opset) opset = standard_opset(function);
    }
    // Models from before opsets were recorded have the first.
    check_opset(opset.value_or(1));
    return static_cast<int>(opset.value_or(1));
  }

  Function* find_function(const onnx::NodeProto& node) {
    if (functions_.empty()) return nullptr;
    if (is_standard(node.domain()) && find_operator(node.op_type(), opset_) != nullptr)
      return nullptr;
    const auto found = functions_.find(
        function_key(node.domain(), node.op_type(), raw_fields(node, kNodeOverloadField)));
    return found == functions_.end() ? nullptr : &found->second;
  }

  // Refuses recursion and exponential growth before any inlining is done.
  std::int64_t inlined_size(const NodeProtos& nodes, int depth) {
    check_nesting(depth);
    std::int64_t size = nodes.size();
    for (const auto& node : nodes) {
      for (const Proto& attribute : node.attribute()) {
        if (attribute.has_g()) size += inlined_size(attribute.g().node(), depth + 1);
      }
      if (Function* function = find_function(node)) {
        if (!function->inlined_size)
          function->inlined_size = inlined_size(function->proto->node(), depth + 1);
        size += *function->inlined_size;
      }
    }
    check_node_count(size);
    return size;
  }

  void read_graph(const onnx::GraphProto& proto, const Frame& frame, const std::string& path,
                  Graph& graph, std::vector<TensorType>* input_types = nullptr) {
    std::unordered_set<std::string_view> initialized;
    const auto add_constant = [&](const std::string& name, const auto& tensor) {
      initialized.insert(name);
      graph.constants.emplace_back(
          frame.rename(name),
          at_place([&] { return fmt::format("{}initializer '{}'", path, name); },
                   [&] { return from_proto(tensor, source_); }));
    };
    for (const auto& tensor : proto.initializer()) add_constant(tensor.name(), tensor);
    for (const auto& sparse : proto.sparse_initializer())
      add_constant(sparse.values().name(), sparse);
    for (const auto& input : proto.input()) {
      if (initialized.contains(input.name())) continue;
      graph.inputs.push_back(frame.rename(input.name()));
      if (input_types == nullptr) continue;
      input_types->push_back(at_place([&] { return fmt::format("input '{}'", input.name()); },
                                      [&] { return from_proto(input.type()); }));
    }
    read_nodes(proto.node(), frame, path, graph);
    for (const auto& output : proto.output()) graph.outputs.push_back(frame.rename(output.name()));
  }

  // The counts here also catch what arrives through a graph attribute's default.
  void read_nodes(const NodeProtos& nodes, const Frame& frame, const std::string& path,
                  Graph& graph) {
    check_nesting(depth_++);
    check_node_count(nodes_read_ += nodes.size());
    for (int i = 0; i < nodes.size(); ++i) {
      const onnx::NodeProto& proto = nodes[i];
      const std::string here = fmt::format("{}nodes[{}]", path, i);
      if (const Function* function = find_function(proto)) {
        inline_call(proto, *function, frame, fmt::format("{}.{}.", here, proto.op_type()), graph);
      } else {
        graph.nodes.push_back(read_node(proto, frame, here));
      }
    }
    --depth_;
  }

  const OperatorSchema& resolve(const onnx::NodeProto& proto, const Frame& frame) const {
    if (!is_standard(proto.domain())) {
      throw Unsupported(
          fmt::format("{} of the domain '{}' is out of scope", proto.op_type(), proto.domain()));
    }
    const OperatorSchema& schema = require_operator(proto.op_type(), frame.opset);
    if (frame.opset != opset_ && &schema != find_operator(proto.op_type(), opset_)) {
      throw Unsupported(fmt::format("{} differs between the function's opset {} and the model's {}",
                                    proto.op_type(), frame.opset, opset_));
    }
    return schema;
  }

  Node read_node(const onnx::NodeProto& proto, const Frame& frame, const std::string& path) {
    const std::string place =
        proto.name().empty() ? fmt::format("{} ({})", path, proto.op_type())
                             : fmt::format("{} ({} '{}')", path, proto.op_type(), proto.name());
    const OperatorSchema& schema = at_place(
        place, [&]() -> auto& { return resolve(proto, frame); });
    Node node{proto.op_type()};
    if (!proto.name().empty()) node.name = frame.prefix + proto.name();
    node.place = fmt::format("{}: {}", source_, place);
    for (const std::string& name : proto.input()) node.inputs.push_back(frame.rename(name));
    for (const std::string& name : proto.output()) node.outputs.push_back(frame.rename(name));
    for (const Proto& attribute : proto.attribute()) {
      const std::string name = attribute.name() == "sparse_value" ? "value" : attribute.name();
      if (auto value = read_attribute(attribute, frame, path, schema.attribute(name))) {
        node.attributes.emplace_back(name, *std::move(value));
      }
    }
    return node;
  }

  // Empty for a reference to an attribute that the caller left out.
  std::optional<Attribute> read_attribute(const Proto& proto, const Frame& frame,
                                          const std::string& path, const AttributeSchema* schema) {
    if (!proto.ref_attr_name().empty()) {
      const auto found = frame.attributes.find(proto.ref_attr_name());
      return found == frame.attributes.end() ? std::nullopt : std::optional(found->second);
    }
    const bool typed = proto.type() != Proto::UNDEFINED || schema == nullptr;
    const Proto::AttributeType type = typed ? proto.type() : attribute_type(schema->kind);
    if (type != Proto::GRAPH) {
      return at_place([&] { return fmt::format("{}.{}", path, proto.name()); },
                      [&] { return read_value(proto, type); });
    }
    auto graph = std::make_shared<Graph>();
    read_graph(proto.g(), frame, fmt::format("{}.{}.", path, proto.name()), *graph);
    return graph;
  }

  Attribute read_value(const Proto& proto, Proto::AttributeType type) const {
    switch (type) {
      case Proto::INT:
        return proto.i();
      case Proto::FLOAT:
        return double{proto.f()};
      case Proto::STRING:
        return proto.s();
      case Proto::INTS:
        return std::vector<std::int64_t>(proto.ints().begin(), proto.ints().end());
      case Proto::FLOATS:
        return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case Proto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case Proto::TENSOR:
        return from_proto(proto.t(), source_);
      case Proto::SPARSE_TENSOR:
        return from_proto(proto.sparse_tensor(), source_);
      default:
        throw Unsupported(
            fmt::format("attributes of type {} are out of scope", Proto::AttributeType_Name(type)));
    }
  }

  void inline_call(const onnx::NodeProto& call, const Function& function, const Frame& caller,
                   const std::string& path, Graph& graph) {
    const onnx::FunctionProto& proto = *function.proto;
    if (call.input_size() > proto.input_size() || call.output_size() > proto.output_size()) {
      throw InputError(fmt::format("{}call: the function has only {} inputs and {} outputs", path,
                                   proto.input_size(), proto.output_size()));
    }
    const std::int64_t opset = standard_opset(proto).value_or(opset_);
    check_opset(opset);
    Frame frame{static_cast<int>(opset), fmt::format("{}#{}/", proto.name(), calls_++)};
    for (int i = 0; i < proto.input_size(); ++i) {
      frame.arguments[proto.input(i)] = i < call.input_size() ? caller.rename(call.input(i)) : "";
    }
    std::vector<Node> copies;  // for a result that is also an argument, or is returned twice
    for (int i = 0; i < call.output_size(); ++i) {
      const std::string result = caller.rename(call.output(i));
      if (result.empty()) continue;
      const auto [entry, added] = frame.arguments.emplace(proto.output(i), result);
      if (!added) copies.push_back({"Identity", {entry->second}, {result}});
    }
    const auto bind = [&](const Proto& attribute, const Frame& scope) {
      if (frame.attributes.contains(attribute.name())) return;
      if (auto value = read_attribute(attribute, scope, path + "call", nullptr)) {
        frame.attributes.emplace(attribute.name(), *std::move(value));
      }
    };
    for (const Proto& attribute : call.attribute()) bind(attribute, caller);
    for (const Proto& attribute : function.defaults) bind(attribute, frame);
    read_nodes(proto.node(), frame, path, graph);
    graph.nodes.insert(graph.nodes.end(), copies.begin(), copies.end());
  }

  const onnx::ModelProto& model_;
  const std::string& source_;
  std::unordered_map<std::string, Function> functions_;
  int opset_ = 0;
  int calls_ = 0;
  int depth_ = 0;
  std::int64_t nodes_read_ = 0;
};

// External and sparse tensors can declare far more than the file holds.
void check_declared_memory(const onnx::GraphProto& graph) {
  std::int64_t total = 0;
  const auto add = [&](const onnx::TensorProto& tensor, const auto& sizes) {
    total += at_place([&] { return fmt::format("initializer '{}'", tensor.name()); },
                      [&] {
                        return checked_byte_size(dtype_from_onnx(tensor.data_type()),
                                                 Shape(sizes.begin(), sizes.end()));
                      });
  };
  for (const auto& tensor : graph.initializer()) add(tensor, tensor.dims());
  for (const auto& sparse : graph.sparse_initializer()) add(sparse.values(), sparse.dims());
  check_total_bytes(total);
}

}  // namespace

onnx::AttributeProto::AttributeType attribute_type(AttributeKind kind) {
  constexpr Proto::AttributeType kTypes[] = {Proto::INT,    Proto::FLOAT,  Proto::STRING,
                                             Proto::INTS,   Proto::FLOATS, Proto::STRINGS,
                                             Proto::TENSOR, Proto::GRAPH};
  return kTypes[static_cast<std::size_t>(kind)];
}

Program read_onnx_program(const onnx::ModelProto& model, const std::string& source) {
  check_declared_memory(model.graph());
  return ModelReader(model, source).read();
}

}  // namespace lockstep
