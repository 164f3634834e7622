#include "program/operator_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "program/errors.h"

namespace lockstep {
namespace {

struct OutOfScope {
  std::string_view name;
  std::string_view subject;
};

namespace generated {
using enum AttributeKind;
using enum Presence;
#include "program/operator_table.inc"
}  // namespace generated

std::span<const OperatorSchema> versions_of(std::string_view name) {
  const auto table = operator_table();
  const auto first = std::partition_point(table.begin(), table.end(),
                                          [&](const auto& row) { return row.name < name; });
  return {first, std::find_if(first, table.end(), [&](auto& row) { return row.name != name; })};
}

const OperandSchema* operand_at(std::span<const OperandSchema> operands, std::size_t index) {
  if (index < operands.size()) return &operands[index];
  if (!operands.empty() && operands.back().presence == Presence::Variadic) return &operands.back();
  return nullptr;
}

[[noreturn]] void refuse_unknown_operator(std::string_view name) {
  for (const OutOfScope& row : generated::kOutOfScope) {
    if (row.name == name) {
      throw Unsupported(fmt::format("{} is out of scope: it needs {}", name, row.subject));
    }
  }
  std::vector<std::string_view> known = {"DoWhile"};
  for (const OperatorSchema& row : operator_table()) {
    if (row.name != known.back()) known.push_back(row.name);
  }
  throw InputError(fmt::format("unknown operator '{}'{}", name, suggestion(name, known)));
}

}  // namespace

std::string TypeSet::names() const {
  std::string text;
  for (DType type : kAllDTypes) {
    if (contains(type)) text.append(text.empty() ? "" : ", ").append(name_of(type));
  }
  return text;
}

const AttributeSchema* OperatorSchema::attribute(std::string_view attribute_name) const {
  for (const AttributeSchema& candidate : attributes) {
    if (candidate.name == attribute_name) return &candidate;
  }
  return nullptr;
}

const OperandSchema* OperatorSchema::input(std::size_t index) const {
  return operand_at(inputs, index);
}

const OperandSchema* OperatorSchema::output(std::size_t index) const {
  return operand_at(outputs, index);
}

void check_opset(std::int64_t opset) {
  if (opset < 1)
    throw InputError(fmt::format("opset must be from 1 to {}, not {}", kNewestOpset, opset));
  if (opset > kNewestOpset) {
    throw Unsupported(
        fmt::format("opset {} is out of scope: the newest known is {}", opset, kNewestOpset));
  }
}

std::span<const OperatorSchema> operator_table() { return generated::kOperators; }

const OperatorSchema* find_operator(std::string_view name, int opset) {
  const OperatorSchema* found = nullptr;
  for (const OperatorSchema& row : versions_of(name)) {
    if (row.version <= opset) found = &row;
  }
  return found != nullptr && !found->removed ? found : nullptr;
}

const OperatorSchema& require_operator(std::string_view name, int opset) {
  if (const OperatorSchema* schema = find_operator(name, opset)) return *schema;
  const auto versions = versions_of(name);
  if (versions.empty()) refuse_unknown_operator(name);
  if (opset < versions.front().version) {
    throw InputError(fmt::format("{} needs opset {} or later, and the program has opset {}", name,
                                 versions.front().version, opset));
  }
  throw InputError(fmt::format("{} was removed in opset {}, and the program has opset {}", name,
                               versions.back().version, opset));
}

const AttributeSchema& require_attribute(const OperatorSchema& schema, std::string_view name) {
  if (const AttributeSchema* attribute = schema.attribute(name)) return *attribute;
  std::vector<std::string_view> known;
  for (const AttributeSchema& attribute : schema.attributes) known.push_back(attribute.name);
  std::string hint = suggestion(name, known);
  for (const OperandSchema& input : schema.inputs) {
    if (input.name == name) hint = fmt::format(" (it is an input since opset {})", schema.version);
  }
  for (const OperatorSchema& later : versions_of(schema.name)) {
    if (later.version > schema.version && later.attribute(name) != nullptr) {
      hint = fmt::format(" (it needs opset {} or later)", later.version);
      break;
    }
  }
  throw InputError(fmt::format("unknown attribute '{}'{}", name, hint));
}

std::string_view describe(AttributeKind kind) {
  constexpr std::string_view kNames[] = {
      "an integer",        "a number",          "a string", "a list of integers",
      "a list of numbers", "a list of strings", "a tensor", "a graph"};
  return kNames[static_cast<std::size_t>(kind)];
}

bool names_element_type(std::string_view attribute) {
  constexpr std::string_view kNames[] = {
      "to",         "dtype",     "output_dtype",     "output_datatype",
      "stash_type", "precision", "softmax_precision"};
  return std::find(std::begin(kNames), std::end(kNames), attribute) != std::end(kNames);
}

}  // namespace lockstep
