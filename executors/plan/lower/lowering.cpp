#include "executors/plan/lower/lowering.h"

#include <algorithm>
#include <unordered_map>

#include "executors/plan/lower/rule.h"
#include "program/errors.h"

namespace lockstep::plan {
namespace {

using lower::Form;
using lower::Rule;
using RuleTable = std::unordered_map<std::string_view, const Rule*>;

const RuleTable& rule_table() {
  static const RuleTable table = [] {
    using namespace lower;
    RuleTable rules;
    for (const Rules family :
         {attention_rules(), convolution_rules(), elementwise_rules(), indexing_rules(),
          layout_rules(), linear_algebra_rules(), normalization_rules(), pooling_rules(),
          quantization_rules(), recurrent_rules(), reduction_rules(), resize_rules(),
          sampling_rules(), selection_rules(), signal_rules(), suppression_rules()}) {
      for (const Rule& rule : family) rules.emplace(rule.name, &rule);
    }
    return rules;
  }();
  return table;
}

const Rule* find_rule(const Node& node) {
  const auto found = rule_table().find(node.op);
  return found == rule_table().end() ? nullptr : found->second;
}

bool has_outputs_from(const Node& node, std::size_t first) {
  for (std::size_t index = first; index < node.outputs.size(); ++index) {
    if (node.has_output(index)) return true;
  }
  return false;
}

}  // namespace

std::string unsupported_reason(const Node& node) {
  if (node.op == "If" || node.op == "Loop" || node.op == "Scan") return "";
  if (find_rule(node) == nullptr) return "the operator " + node.op + " has no lowering";
  if (node.op == "BatchNormalization" && node.version < 14 && has_outputs_from(node, 1)) {
    return "BatchNormalization's training outputs before opset 14 have no lowering";
  }
  if ((node.op == "Tile" && node.version < 6) || (node.op == "Pad" && node.version < 2) ||
      (node.op == "Upsample" && node.version < 7) || (node.op == "Cast" && node.version < 6)) {
    return "the first version of " + node.op + " has no lowering";
  }
  return "";
}

bool has_data_dependent_shape(const Node& node) {
  const Rule* rule = find_rule(node);
  return rule != nullptr && rule->form == Form::DataDependent;
}

bool is_composite(const Node& node) {
  const Rule* rule = find_rule(node);
  return rule != nullptr && rule->form != Form::Primitive;
}

std::vector<std::string_view> lowered_operators() {
  std::vector<std::string_view> names;
  for (const auto& [name, rule] : rule_table()) names.push_back(name);
  std::sort(names.begin(), names.end());
  return names;
}

Values lower_node(Builder& builder, const Node& node, const Values& operands) {
  const Rule* rule = find_rule(node);
  if (const std::string reason = unsupported_reason(node); rule == nullptr || !reason.empty()) {
    throw Unsupported(reason);
  }
  lower::Call call{builder, node, operands};
  if (rule->form == Form::Widened) {
    for (Value& operand : call.operands) operand = lower::widen(operand);
  }
  Values results = rule->single != nullptr ? Values{rule->single(call)} : rule->multiple(call);
  results.resize(node.outputs.size());
  for (std::size_t index = 0; index < results.size(); ++index) {
    results[index] =
        node.has_output(index) ? lower::cast(results[index], node.output_types[index]) : Value();
  }
  return results;
}

}  // namespace lockstep::plan
