#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "program/errors.h"
#include "program/json_value.h"
#include "program/size_limits.h"

namespace lockstep {
namespace {

using Kind = JsonValue::Kind;

// A graph inside a graph costs four levels, and a tensor's data one for each axis.
constexpr std::size_t kMaxDepth = 4 * kMaxNesting + kMaxRank + 16;

// Tells the builder how far the parser has read, which nlohmann's SAX interface does not.
struct TrackingIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char* position;
  const char** reached;

  reference operator*() const { return *position; }
  TrackingIterator& operator++() {
    *reached = position++;
    return *this;
  }
  bool operator==(const TrackingIterator& other) const { return position == other.position; }
};

// The members down to parse_error are nlohmann's SAX interface.
class Builder {
 public:
  Builder(JsonDocument& document, const std::string& source)
      : document_(document), source_(source) {}

  JsonValue parse(std::string_view text) {
    text_ = text;
    counted_ = reached_ = text.data();
    if (const std::size_t nul = text.find('\0'); nul != std::string_view::npos) {
      reached_ += nul;
      refuse("the text holds a NUL byte: save it as UTF-8, not UTF-16");
    }
    nlohmann::json::sax_parse(TrackingIterator{text.data(), &reached_},
                              TrackingIterator{text.data() + text.size(), &reached_}, this,
                              nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
    return open_.front().items.front();
  }

  bool null() { return add(scalar(Kind::Null)); }
  bool boolean(bool value) { return add(scalar(Kind::Bool, value ? 1 : 0)); }
  bool number_unsigned(std::uint64_t value) { return add(scalar(Kind::Natural, value)); }
  bool number_integer(std::int64_t value) {
    JsonValue number = scalar(Kind::Negative);
    number.negative = value;
    return add(number);
  }
  bool number_float(double value, const std::string& text) {
    // A double would drop the last digits of a large integer written as "9007199254740993.0".
    if (std::abs(value) >= 0x1p53 && text.ends_with(".0")) {
      std::int64_t negative = 0;
      std::uint64_t natural = 0;
      const char* end = text.data() + text.size();
      if (std::from_chars(text.data(), end, natural).ec == std::errc())
        return number_unsigned(natural);
      if (std::from_chars(text.data(), end, negative).ec == std::errc())
        return number_integer(negative);
    }
    JsonValue number = scalar(Kind::Real);
    number.real = value;
    return add(number);
  }
  bool string(std::string& text) { return add(document_.make_string(text, line())); }
  bool binary(nlohmann::json::binary_t&) { return false; }
  bool key(std::string& text) { return string(text); }
  bool start_object(std::size_t) { return open(); }
  bool start_array(std::size_t) { return open(); }
  bool end_object() {
    refuse_duplicate_keys(open_.back().items);
    return close(Kind::Object);
  }
  bool end_array() { return close(Kind::List); }
  bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception& error) {
    const std::string_view message = error.what();
    const std::size_t dash = message.find(" - ");
    const std::size_t start = dash != std::string_view::npos ? dash + 3 : message.find("] ") + 2;
    refuse(fmt::format("malformed JSON: {}{}", message.substr(start, 200), remedy()));
  }

 private:
  struct Container {
    int line;
    std::vector<JsonValue> items;
  };

  // The last character read may be the line break after a number, so it is not counted yet.
  int line() {
    line_ += static_cast<int>(std::count(counted_, reached_, '\n'));
    counted_ = reached_;
    return line_;
  }

  // For what Python's json module and hand editing often leave.
  std::string_view remedy() const {
    const std::string_view read = text_.substr(0, reached_ - text_.data());
    const std::string_view rest = text_.substr(read.size());
    if (rest.starts_with("NaN") || rest.starts_with("Inf"))
      return R"( (write "nan", "inf" or "-inf", in quotes))";
    const bool after_comma = read.substr(0, read.find_last_not_of(" \t\r\n") + 1).ends_with(',');
    return after_comma && (rest.starts_with(']') || rest.starts_with('}'))
               ? " (remove the comma before it)"
               : "";
  }

  [[noreturn]] void refuse(std::string_view cause) {
    throw InputError(fmt::format("{}:{}: {}", source_, line(), cause));
  }

  JsonValue scalar(Kind kind, std::uint64_t natural = 0) { return {kind, line(), {natural}}; }

  bool add(const JsonValue& value) {
    open_.back().items.push_back(value);
    return true;
  }

  bool open() {
    if (open_.size() > kMaxDepth) {
      refuse(
          fmt::format("the JSON nests too deeply: the limit is {} graphs, or {} lists and objects",
                      kMaxNesting, kMaxDepth));
    }
    open_.push_back({line(), {}});
    return true;
  }

  bool close(Kind kind) {
    Container container = std::move(open_.back());
    open_.pop_back();
    return add(document_.make_container(kind, std::move(container.items), container.line));
  }

  void refuse_duplicate_keys(const std::vector<JsonValue>& items) const {
    std::unordered_map<std::string_view, int> lines;
    for (std::size_t i = 0; i < items.size(); i += 2) {
      const auto [first, added] = lines.emplace(*items[i].text, items[i].line);
      if (added) continue;
      throw InputError(fmt::format("{}:{}: duplicate key '{}' (first on line {})", source_,
                                   items[i].line, first->first, first->second));
    }
  }

  JsonDocument& document_;
  const std::string& source_;
  std::vector<Container> open_ = std::vector<Container>(1);
  std::string_view text_;
  const char* reached_ = nullptr;
  const char* counted_ = nullptr;
  int line_ = 1;
};

}  // namespace

JsonDocument::JsonDocument(std::string_view text, std::string source) : source_(std::move(source)) {
  root_ = Builder(*this, source_).parse(text);
}

JsonValue JsonDocument::make_string(std::string text, int line) {
  JsonValue value{Kind::String, line};
  value.text = &strings_.emplace_back(std::move(text));
  return value;
}

JsonValue JsonDocument::make_container(Kind kind, std::vector<JsonValue> items, int line) {
  JsonValue value{kind, line};
  value.items = &containers_.emplace_back(std::move(items));
  return value;
}

std::string quote_json(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace lockstep
