#pragma once

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep {

// A JSON value that knows its line. It is 16 bytes, since a tensor's data is one for each element.
struct JsonValue {
  enum class Kind : std::uint8_t { Null, Bool, Negative, Natural, Real, String, List, Object };

  Kind kind = Kind::Null;
  int line = 0;
  union {
    std::uint64_t natural = 0;  // a Bool too
    std::int64_t negative;      // 0 stands for -0
    double real;
    const std::string* text;
    const std::vector<JsonValue>* items;  // an Object's keys and values, in turn
  };

  std::optional<double> as_number() const;
  // Whole numbers only, however they are written.
  std::optional<std::int64_t> as_int64() const;
  std::optional<std::uint64_t> as_uint64() const;
  const JsonValue* find(std::string_view key) const;
  // For messages: `2.5`, `"abc"`, `a list`.
  std::string describe() const;
};

// A value with its path. Accessors throw InputError, as "file:line: path: cause".
class JsonView {
 public:
  JsonView(const JsonValue& value, const std::string& source, std::string path)
      : value_(&value), source_(&source), path_(std::move(path)) {}

  const JsonValue& value() const { return *value_; }
  const std::string& source() const { return *source_; }
  const std::string& path() const { return path_; }
  std::string place() const;
  JsonView with_path(std::string path) const { return {*value_, *source_, std::move(path)}; }
  JsonView with_value(const JsonValue& value) const { return {value, *source_, path_}; }

  [[noreturn]] void refuse(std::string_view cause) const;
  [[noreturn]] void refuse_kind(std::string_view wanted) const;

  const std::string& text() const;
  std::int64_t integer() const;
  // Takes "nan", "inf" and "-inf" too.
  double number() const;
  std::vector<JsonView> items() const;
  std::vector<std::string> texts() const;
  std::vector<std::pair<std::string, JsonView>> members() const;

  void allow_keys(std::initializer_list<std::string_view> keys) const;
  std::optional<JsonView> find(std::string_view key) const;
  JsonView at(std::string_view key) const;

 private:
  const std::vector<JsonValue>& object() const;
  JsonView member(std::string_view key, const JsonValue& value) const;

  const JsonValue* value_;
  const std::string* source_;
  std::string path_;
};

// Owns what its values point to. Accepts comments and a byte-order mark; refuses duplicate keys.
class JsonDocument {
 public:
  JsonDocument(std::string_view text, std::string source);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  JsonView root() const { return {root_, source_, ""}; }

  JsonValue make_string(std::string text, int line);
  JsonValue make_container(JsonValue::Kind kind, std::vector<JsonValue> items, int line);

 private:
  std::string source_;
  std::deque<std::string> strings_;
  std::deque<std::vector<JsonValue>> containers_;
  JsonValue root_;
};

// As a JSON string. Bytes that are not UTF-8 become U+FFFD.
std::string quote_json(std::string_view text);

}  // namespace lockstep
