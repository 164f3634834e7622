#include "program/program.h"

#include <fmt/core.h>

#include "program/errors.h"
#include "program/operator_table.h"

namespace lockstep {
namespace {

const Attribute* find_written(const Node& node, std::string_view name) {
  for (const auto& [key, value] : node.attributes) {
    if (key == name) return &value;
  }
  return nullptr;
}

const AttributeSchema* find_default(const Node& node, std::string_view name) {
  const AttributeSchema* schema = node.schema != nullptr ? node.schema->attribute(name) : nullptr;
  return schema != nullptr && schema->need == Need::Defaulted ? schema : nullptr;
}

[[noreturn]] void refuse_missing(std::string_view name) {
  throw InputError(fmt::format("attribute '{}' is missing", name));
}

const AttributeSchema& require_default(const Node& node, std::string_view name) {
  if (const AttributeSchema* schema = find_default(node, name)) return *schema;
  refuse_missing(name);
}

// Null if the attribute is not written.
template <typename T>
const T* written(const Node& node, std::string_view name) {
  const Attribute* attribute = find_written(node, name);
  if (attribute == nullptr) return nullptr;
  if (const T* value = std::get_if<T>(attribute)) return value;
  const auto wanted = static_cast<AttributeKind>(Attribute(T{}).index());
  throw InputError(fmt::format("attribute '{}' is not {}", name, describe(wanted)));
}

template <typename T>
const T& require_written(const Node& node, std::string_view name) {
  if (const T* value = written<T>(node, name)) return *value;
  refuse_missing(name);
}

std::vector<std::string> default_items(const Node& node, std::string_view name) {
  std::vector<std::string> items(1);
  for (char c : require_default(node, name).default_text) {
    if (c == ',') {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  return items;
}

}  // namespace

bool Node::has(std::string_view name) const {
  return find_written(*this, name) != nullptr || find_default(*this, name) != nullptr;
}

std::int64_t Node::integer(std::string_view name) const {
  if (const auto* value = written<std::int64_t>(*this, name)) return *value;
  return static_cast<std::int64_t>(require_default(*this, name).default_number);
}

double Node::real(std::string_view name) const {
  if (const auto* value = written<double>(*this, name)) return *value;
  return require_default(*this, name).default_number;
}

std::string Node::text(std::string_view name) const {
  if (const auto* value = written<std::string>(*this, name)) return *value;
  return std::string(require_default(*this, name).default_text);
}

std::vector<std::int64_t> Node::integers(std::string_view name) const {
  if (const auto* value = written<std::vector<std::int64_t>>(*this, name)) return *value;
  std::vector<std::int64_t> values;
  for (const std::string& item : default_items(*this, name)) values.push_back(std::stoll(item));
  return values;
}

// No list of numbers has a default.
std::vector<double> Node::reals(std::string_view name) const {
  return require_written<std::vector<double>>(*this, name);
}

std::vector<std::string> Node::texts(std::string_view name) const {
  if (const auto* value = written<std::vector<std::string>>(*this, name)) return *value;
  return default_items(*this, name);
}

const Tensor& Node::tensor(std::string_view name) const {
  return require_written<Tensor>(*this, name);
}

const Graph& Node::graph(std::string_view name) const {
  return *require_written<std::shared_ptr<const Graph>>(*this, name);
}

std::int64_t Node::integer_or(std::string_view name, std::int64_t absent) const {
  return has(name) ? integer(name) : absent;
}

std::vector<std::int64_t> Node::integers_or(std::string_view name,
                                            std::vector<std::int64_t> absent) const {
  if (has(name)) return integers(name);
  return absent;
}

}  // namespace lockstep
