#include "program/json_value.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "program/errors.h"

namespace lockstep {

using Kind = JsonValue::Kind;

std::optional<double> JsonValue::as_number() const {
  using Limits = std::numeric_limits<double>;
  if (kind == Kind::Real) return real;
  if (kind == Kind::Natural) return static_cast<double>(natural);
  if (kind == Kind::Negative) return negative == 0 ? -0.0 : static_cast<double>(negative);
  if (kind != Kind::String) return std::nullopt;
  if (*text == "nan") return Limits::quiet_NaN();
  if (*text == "inf") return Limits::infinity();
  if (*text == "-inf") return -Limits::infinity();
  return std::nullopt;
}

std::optional<std::uint64_t> JsonValue::as_uint64() const {
  if (kind == Kind::Natural) return natural;
  if (kind == Kind::Negative && negative == 0) return 0;
  if (kind == Kind::Real && real == std::trunc(real) && real >= 0 && real < 0x1p64) {
    return static_cast<std::uint64_t>(real);
  }
  return std::nullopt;
}

std::optional<std::int64_t> JsonValue::as_int64() const {
  if (kind == Kind::Negative) return negative;
  if (kind == Kind::Natural && natural >> 63 == 0) return static_cast<std::int64_t>(natural);
  if (kind == Kind::Real && real == std::trunc(real) && std::abs(real) < 0x1p63) {
    return static_cast<std::int64_t>(real);
  }
  return std::nullopt;
}

const JsonValue* JsonValue::find(std::string_view key) const {
  for (std::size_t i = 0; kind == Kind::Object && i < items->size(); i += 2) {
    if (*(*items)[i].text == key) return &(*items)[i + 1];
  }
  return nullptr;
}

std::string JsonValue::describe() const {
  switch (kind) {
    case Kind::Null:
      return "null";
    case Kind::Bool:
      return natural != 0 ? "true" : "false";
    case Kind::Negative:
      return std::to_string(negative);
    case Kind::Natural:
      return std::to_string(natural);
    case Kind::Real:
      return fmt::format("{}", real);
    case Kind::String:
      return quote_json(text->substr(0, 80));
    case Kind::List:
      return "a list";
    case Kind::Object:
      break;
  }
  return "an object";
}

std::string JsonView::place() const {
  return fmt::format("{}:{}{}{}", *source_, value_->line, path_.empty() ? "" : ": ", path_);
}

void JsonView::refuse(std::string_view cause) const {
  throw InputError(fmt::format("{}: {}", place(), cause));
}

void JsonView::refuse_kind(std::string_view wanted) const {
  refuse(fmt::format("expected {}, not {}", wanted, value_->describe()));
}

const std::string& JsonView::text() const {
  if (value_->kind != Kind::String) refuse_kind("a string");
  return *value_->text;
}

std::int64_t JsonView::integer() const {
  if (const auto whole = value_->as_int64()) return *whole;
  refuse_kind("an integer");
}

double JsonView::number() const {
  if (const auto real = value_->as_number()) return *real;
  refuse_kind("a number");
}

std::vector<JsonView> JsonView::items() const {
  if (value_->kind != Kind::List) refuse_kind("a list");
  std::vector<JsonView> views;
  views.reserve(value_->items->size());
  for (const JsonValue& item : *value_->items) {
    views.emplace_back(item, *source_, fmt::format("{}[{}]", path_, views.size()));
  }
  return views;
}

std::vector<std::string> JsonView::texts() const {
  if (value_->kind != Kind::List) refuse_kind("a list of strings");
  std::vector<std::string> strings;
  strings.reserve(value_->items->size());
  for (const JsonValue& item : *value_->items) {
    strings.push_back(item.kind == Kind::String ? *item.text : items()[strings.size()].text());
  }
  return strings;
}

const std::vector<JsonValue>& JsonView::object() const {
  if (value_->kind != Kind::Object) refuse_kind("an object");
  return *value_->items;
}

JsonView JsonView::member(std::string_view key, const JsonValue& value) const {
  return {value, *source_, fmt::format("{}{}{}", path_, path_.empty() ? "" : ".", key)};
}

std::vector<std::pair<std::string, JsonView>> JsonView::members() const {
  const std::vector<JsonValue>& all = object();
  std::vector<std::pair<std::string, JsonView>> views;
  for (std::size_t i = 0; i < all.size(); i += 2) {
    views.emplace_back(*all[i].text, member(*all[i].text, all[i + 1]));
  }
  return views;
}

void JsonView::allow_keys(std::initializer_list<std::string_view> keys) const {
  const std::vector<JsonValue>& all = object();
  for (std::size_t i = 0; i < all.size(); i += 2) {
    const std::string& key = *all[i].text;
    if (std::find(keys.begin(), keys.end(), key) != keys.end()) continue;
    std::string hint = suggestion(key, keys);
    if (hint.empty()) {
      for (std::string_view known : keys)
        hint.append(hint.empty() ? "; the keys are " : ", ").append(known);
    }
    with_value(all[i]).refuse(fmt::format("unknown key '{}'{}", key, hint));
  }
}

std::optional<JsonView> JsonView::find(std::string_view key) const {
  object();
  const JsonValue* found = value_->find(key);
  return found == nullptr ? std::nullopt : std::optional(member(key, *found));
}

JsonView JsonView::at(std::string_view key) const {
  if (auto found = find(key)) return *std::move(found);
  refuse(fmt::format("the key '{}' is missing", key));
}

}  // namespace lockstep
