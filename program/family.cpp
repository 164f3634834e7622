#include "program/family.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "program/size_limits.h"
#include "program/tensor_type.h"

namespace lockstep {
namespace {

using Kind = JsonValue::Kind;

struct Variable {
  std::string name;
  std::vector<JsonValue> values;
  std::vector<std::string> labels;
  std::size_t chosen = 0;
};

// What stands for a value inside a longer string. A list is its items with commas between.
std::string spelling(const JsonValue& value) {
  if (value.kind == Kind::String) return *value.text;
  if (value.kind != Kind::List && value.kind != Kind::Object) return value.describe();
  std::string text;
  for (const JsonValue& item : *value.items)
    text.append(text.empty() ? "" : ",").append(spelling(item));
  return text;
}

// Safe in a file name and in a shell. An object goes by its position.
std::string label_of(const JsonValue& value, std::size_t position) {
  constexpr std::size_t kLongest = 40;
  std::string label;
  for (const unsigned char c : spelling(value)) {
    if (c != ' ')
      label += c == ','                                       ? 'x'
               : std::isalnum(c) != 0 || c == '-' || c == '.' ? static_cast<char>(c)
                                                              : '_';
  }
  if (value.kind == Kind::Object || label.size() > kLongest) return std::to_string(position);
  return label.empty() ? "none" : label;
}

std::vector<Variable> read_variables(const JsonView& family) {
  std::vector<Variable> variables;
  std::size_t combinations = 1;
  for (const auto& [name, list] : family.members()) {
    if (name.empty()) list.refuse("a variable needs a name");
    Variable& variable = variables.emplace_back(Variable{name});
    std::set<std::string> seen;
    for (const JsonView& item : list.items()) {
      variable.labels.push_back(label_of(item.value(), variable.values.size()));
      variable.values.push_back(item.value());
      if (!seen.insert(variable.labels.back()).second) {
        item.refuse(fmt::format("two values are both named '{}'", variable.labels.back()));
      }
    }
    if (variable.values.empty()) list.refuse("a variable needs at least one value");
    combinations *= variable.values.size();
    if (combinations > kMaxFamilyMembers) {
      family.refuse(fmt::format("the family is past the limit of {} members", kMaxFamilyMembers));
    }
  }
  if (variables.empty()) family.refuse("a family needs at least one variable");
  return variables;
}

bool choose(std::vector<Variable>& variables, std::string_view member) {
  for (Variable& variable : variables) {
    const std::string_view label = member.substr(0, member.find(','));
    const auto found = std::find(variable.labels.begin(), variable.labels.end(), label);
    if (found == variable.labels.end()) return false;
    variable.chosen = static_cast<std::size_t>(found - variable.labels.begin());
    member.remove_prefix(std::min(label.size() + 1, member.size()));
  }
  return member.empty();
}

class Substitution {
 public:
  Substitution(JsonDocument& document, std::vector<Variable> variables)
      : document_(document), variables_(std::move(variables)) {}

  JsonValue apply(const JsonValue& value) {
    if (value.kind == Kind::String) return apply_to_string(value, /*is_key=*/false);
    if (value.kind != Kind::List && value.kind != Kind::Object) return value;
    std::vector<JsonValue> items;
    for (const JsonValue& item : *value.items) {
      const bool is_key = value.kind == Kind::Object && items.size() % 2 == 0;
      items.push_back(is_key ? apply_to_string(item, is_key) : apply(item));
    }
    return document_.make_container(value.kind, std::move(items), value.line);
  }

 private:
  const Variable* longest_match(std::string_view text) const {
    const Variable* best = nullptr;
    for (const Variable& variable : variables_) {
      if (text.starts_with(variable.name) &&
          (best == nullptr || variable.name.size() > best->name.size())) {
        best = &variable;
      }
    }
    return best;
  }

  JsonValue apply_to_string(const JsonValue& value, bool is_key) {
    const std::string_view text = *value.text;
    if (text.find('$') == std::string_view::npos) return value;
    std::string result;
    for (std::size_t i = 0; i < text.size(); ++i) {
      const Variable* variable = text[i] == '$' ? longest_match(text.substr(i + 1)) : nullptr;
      if (variable == nullptr) {
        result += text[i];
        continue;
      }
      const JsonValue& replacement = variable->values[variable->chosen];
      if (!is_key && text.size() == variable->name.size() + 1) return replacement;
      result += spelling(replacement);
      i += variable->name.size();
    }
    return document_.make_string(std::move(result), value.line);
  }

  JsonDocument& document_;
  std::vector<Variable> variables_;
};

}  // namespace

std::vector<std::string> family_members(const JsonView& program) {
  const auto family = program.find("family");
  if (!family) return {};
  std::vector<std::string> members = {""};
  for (const Variable& variable : read_variables(*family)) {
    std::vector<std::string> longer;
    for (const std::string& member : members) {
      for (const std::string& label : variable.labels) {
        longer.push_back(fmt::format("{}{}{}", member, member.empty() ? "" : ",", label));
      }
    }
    members = std::move(longer);
  }
  return members;
}

JsonValue instantiate_member(JsonDocument& document, const std::string& member) {
  const JsonView program = document.root();
  const auto family = program.find("family");
  if (!family && member.empty()) return program.value();
  if (!family)
    program.refuse(fmt::format("'@{}' picks from a family, and this is not one", member));
  std::vector<Variable> variables = read_variables(*family);
  if (!choose(variables, member)) {
    const std::vector<std::string> members = family_members(program);
    if (member.empty()) {
      family->refuse(fmt::format("this is a family of {} cases: pick one, as in {}@{}",
                                 members.size(), program.source(), members.front()));
    }
    family->refuse(
        fmt::format("no member is named '{}'{}", member, suggest_among(member, members)));
  }
  return Substitution(document, std::move(variables)).apply(program.value());
}

}  // namespace lockstep
