#include "program/node_types.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "program/errors.h"
#include "program/operator_table.h"

namespace lockstep {
namespace {

bool is_control_flow(const Node& node) {
  return node.op == "If" || node.op == "Loop" || node.op == "Scan";
}

void check_operand_names(const Node& node, const std::vector<std::string>& names,
                         std::span<const OperandSchema> operands, std::string_view role) {
  const bool variadic = !operands.empty() && operands.back().presence == Presence::Variadic;
  if (!variadic && names.size() > operands.size()) {
    throw InputError(fmt::format("{} has at most {} {}{}, not {}", node.op, operands.size(), role,
                                 operands.size() == 1 ? "" : "s", names.size()));
  }
  for (std::size_t i = 0; i < std::max(names.size(), operands.size()); ++i) {
    const OperandSchema& operand = operands[std::min(i, operands.size() - 1)];
    if (operand.presence == Presence::Optional || (i < names.size() && !names[i].empty())) continue;
    // A loop may carry nothing, and the results of control flow may go unnamed.
    if (node.op == "Loop" && role == "input" && i >= names.size()) continue;
    if (is_control_flow(node) && role == "output" && i < names.size()) continue;
    throw InputError(fmt::format("{} {} ({}) is missing", role, i, operand.name));
  }
}

void check_attributes(Node& node) {
  for (auto entry = node.attributes.begin(); entry != node.attributes.end(); ++entry) {
    const std::string& name = entry->first;
    Attribute& value = entry->second;
    const AttributeSchema& schema = require_attribute(*node.schema, name);
    if (value.index() != static_cast<std::size_t>(schema.kind)) {
      throw InputError(fmt::format("attribute '{}' must be {}, not {}", name, describe(schema.kind),
                                   describe(static_cast<AttributeKind>(value.index()))));
    }
    if (std::any_of(node.attributes.begin(), entry,
                    [&](auto& seen) { return seen.first == name; })) {
      throw InputError(fmt::format("attribute '{}' is given twice", name));
    }
    if (auto* real = std::get_if<double>(&value)) *real = static_cast<float>(*real);
    if (auto* reals = std::get_if<std::vector<double>>(&value)) {
      for (double& real : *reals) real = static_cast<float>(real);
    }
  }
  for (const AttributeSchema& schema : node.schema->attributes) {
    if (schema.need == Need::Required && !node.has(schema.name)) {
      throw InputError(fmt::format("attribute '{}' is missing", schema.name));
    }
  }
}

void require_allowed(const Node& node, const OperandSchema& operand, const std::string& name,
                     DType type) {
  if (operand.types.contains(type)) return;
  if (operand.types.bits == 0) {
    throw Unsupported(fmt::format("this version of {} takes no plain tensor", node.op));
  }
  throw InputError(fmt::format("'{}' is {}, but operand {} of {} (version {}) must be one of {}",
                               name, name_of(type), operand.name, node.op, node.version,
                               operand.types.names()));
}

// The position of the first input that has this type variable.
std::optional<std::size_t> first_input_with(const Node& node, int type_variable) {
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.has_input(i) && node.schema->input(i)->type_variable == type_variable) return i;
  }
  return std::nullopt;
}

std::size_t first_state_input(const Node& node) {
  if (node.op == "Loop") return std::min<std::size_t>(2, node.inputs.size());
  return node.version < 9 ? 1 : 0;
}

DType constant_type(const Node& node) {
  if (node.attributes.size() != 1) throw InputError("Constant needs exactly one attribute");
  const std::string& name = node.attributes[0].first;
  if (name == "value") return node.tensor(name).dtype();
  if (name.starts_with("value_string"))
    throw Unsupported("the element type string is out of scope");
  return name.starts_with("value_int") ? DType::I64 : DType::F32;
}

std::optional<DType> type_from_attribute(const Node& node) {
  if (node.op == "Constant") return constant_type(node);
  if (node.op == "ConstantOfShape") {
    return node.has("value") ? node.tensor("value").dtype() : DType::F32;
  }
  if (node.op == "Cast" && node.version == 1)
    throw Unsupported("Cast before opset 6 is out of scope");
  for (std::string_view name : {"to", "dtype", "output_datatype"}) {
    if (node.has(name)) return dtype_from_onnx(node.integer(name));
  }
  const std::int64_t code = node.integer_or("output_dtype", 0);
  return code != 0 ? std::optional(dtype_from_onnx(code)) : std::nullopt;
}

DType output_type(const Node& node, const OperandSchema& operand) {
  const std::optional<DType> chosen = type_from_attribute(node);
  if (const auto input = first_input_with(node, operand.type_variable)) {
    const DType type = node.input_types[*input];
    if (chosen && *chosen != type) {
      throw InputError(fmt::format("the output is to be {}, but '{}' is {}", name_of(*chosen),
                                   node.inputs[*input], name_of(type)));
    }
    return type;
  }
  if (chosen) return *chosen;
  if (std::has_single_bit(operand.types.bits))
    return kAllDTypes[std::countr_zero(operand.types.bits)];
  if (node.op == "QuantizeLinear") return DType::U8;
  if (node.op == "DequantizeLinear") return node.input_types[1];
  if (node.op == "LayerNormalization") return dtype_from_onnx(node.integer("stash_type"));
  return node.input_types.at(0);
}

void require_output_count(const Node& node, std::string_view graph, std::size_t count) {
  if (count == node.outputs.size()) return;
  throw InputError(fmt::format("{} gives {} values, but the node has {} outputs", graph, count,
                               node.outputs.size()));
}

std::vector<DType> branch_types(const Node& node) {
  const Graph& yes = node.graph("then_branch");
  const Graph& no = node.graph("else_branch");
  require_output_count(node, "then_branch", yes.outputs.size());
  require_output_count(node, "else_branch", no.outputs.size());
  for (std::size_t i = 0; i < yes.outputs.size(); ++i) {
    if (yes.output_types[i] == no.output_types[i]) continue;
    throw InputError(fmt::format("output {} is {} in then_branch but {} in else_branch", i,
                                 name_of(yes.output_types[i]), name_of(no.output_types[i])));
  }
  return yes.output_types;
}

std::size_t state_count(const Node& node) {
  const std::size_t operands = node.inputs.size() - first_state_input(node);
  if (node.op == "Loop") return operands;
  const std::int64_t scanned = node.integer("num_scan_inputs");
  if (scanned < 1 || static_cast<std::size_t>(scanned) > operands) {
    throw InputError(
        fmt::format("num_scan_inputs must be from 1 to {}, not {}", operands, scanned));
  }
  return operands - static_cast<std::size_t>(scanned);
}

std::vector<DType> loop_types(const Node& node) {
  const Graph& body = node.graph("body");
  const std::size_t skipped = node.op == "Loop" ? 1 : 0;
  if (skipped == 1 && (body.outputs.empty() || body.output_types[0] != DType::Bool)) {
    throw InputError("the body's first output must be a bool condition");
  }
  std::vector<DType> types(body.output_types.begin() + skipped, body.output_types.end());
  require_output_count(node, skipped == 1 ? "after its condition, the body" : "the body",
                       types.size());
  const std::size_t states = state_count(node);
  if (types.size() < states) {
    throw InputError(
        fmt::format("{} values are carried, but the body returns only {}", states, types.size()));
  }
  for (std::size_t i = 0; i < states; ++i) {
    const std::size_t input = first_state_input(node) + i;
    if (types[i] == node.input_types[input]) continue;
    throw InputError(fmt::format("the carried value '{}' is {}, but its next value '{}' is {}",
                                 node.inputs[input], name_of(node.input_types[input]),
                                 body.outputs[skipped + i], name_of(types[i])));
  }
  return types;
}

}  // namespace

void resolve_operator(Node& node, int opset) {
  node.schema = &require_operator(node.op, opset);
  node.version = node.schema->version;
  check_operand_names(node, node.inputs, node.schema->inputs, "input");
  check_operand_names(node, node.outputs, node.schema->outputs, "output");
  check_attributes(node);
}

std::vector<DType> check_input_types(const Node& node) {
  const bool control_flow = is_control_flow(node);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (!node.has_input(i)) continue;
    const OperandSchema& operand = *node.schema->input(i);
    require_allowed(node, operand, node.inputs[i], node.input_types[i]);
    const std::size_t first = *first_input_with(node, operand.type_variable);
    if (control_flow || node.input_types[first] == node.input_types[i]) continue;
    throw InputError(fmt::format("'{}' is {} and '{}' is {}, but they must have the same type",
                                 node.inputs[first], name_of(node.input_types[first]),
                                 node.inputs[i], name_of(node.input_types[i])));
  }
  std::vector<DType> passed;
  if (!control_flow || node.op == "If") return passed;
  if (node.op == "Loop") passed = {DType::I64, DType::Bool};
  for (std::size_t i = first_state_input(node); i < node.inputs.size(); ++i) {
    passed.push_back(node.input_types[i]);
  }
  return passed;
}

void infer_output_types(Node& node) {
  if (is_control_flow(node)) {
    node.output_types = node.op == "If" ? branch_types(node) : loop_types(node);
  } else {
    node.output_types.resize(node.outputs.size());
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      node.output_types[i] = output_type(node, *node.schema->output(i));
    }
  }
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.has_output(i)) {
      require_allowed(node, *node.schema->output(i), node.outputs[i], node.output_types[i]);
    }
  }
}

}  // namespace lockstep
