#include "program/tensor_type.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "program/errors.h"

namespace lockstep {
namespace {

struct Alias {
  std::string_view foreign;
  std::string_view ours;
};
constexpr Alias kAliases[] = {
    {"float", "f32"},   {"float32", "f32"},   {"fp32", "f32"},  {"double", "f64"},
    {"float64", "f64"}, {"fp64", "f64"},      {"half", "f16"},  {"float16", "f16"},
    {"fp16", "f16"},    {"bfloat16", "bf16"}, {"int", "i32"},   {"int8", "i8"},
    {"int16", "i16"},   {"int32", "i32"},     {"int64", "i64"}, {"uint8", "u8"},
    {"uint16", "u16"},  {"uint32", "u32"},    {"uint64", "u64"}};

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

bool is_word(std::string_view text) {
  const auto is_letter = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c > 127;
  };
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text[0])) == 0 &&
         std::all_of(text.begin(), text.end(), is_letter);
}

// A doubled quote stands for itself.
std::string unquoted(std::string_view text) {
  std::string symbol;
  for (std::size_t i = 1; i + 1 < text.size(); i += text[i] == '\'' ? 2 : 1) symbol += text[i];
  return symbol;
}

std::string format_dimension(const Dimension& dimension) {
  if (dimension.size) return std::to_string(*dimension.size);
  if (dimension.symbol.empty()) return "?";
  if (is_word(dimension.symbol)) return dimension.symbol;
  std::string text = "'";
  for (char c : dimension.symbol) text.append(c == '\'' ? 2 : 1, c);
  return text + "'";
}

Dimension parse_dimension(std::string_view text) {
  if (text == "?") return {};
  if (is_word(text)) return {std::nullopt, std::string(text)};
  if (text.size() > 2 && text.starts_with('\'') && text.ends_with('\'')) {
    return {std::nullopt, unquoted(text)};
  }
  std::int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error == std::errc::result_out_of_range) {
    throw InputError(fmt::format("the size {} is past the size limit", text));
  }
  if (error != std::errc() || end != text.data() + text.size() || size < 0) {
    throw InputError(
        fmt::format("'{}' is not a size: write a whole number from 0, a word or ?", text));
  }
  return {size, ""};
}

}  // namespace

DType require_dtype(std::string_view name) {
  if (const auto dtype = parse_dtype(name)) return *dtype;
  std::vector<std::string_view> known;
  for (DType type : kAllDTypes) known.push_back(name_of(type));
  std::string_view meant = name;
  for (const Alias& alias : kAliases) {
    if (alias.foreign == name) meant = alias.ours;
  }
  throw InputError(fmt::format("unknown element type '{}'{}", name, suggestion(meant, known)));
}

TensorType parse_tensor_type(std::string_view text) {
  text = trimmed(text);
  const std::size_t open = text.find('[');
  TensorType type{require_dtype(trimmed(text.substr(0, open))), std::nullopt};
  if (open == std::string_view::npos) return type;
  if (!text.ends_with(']')) throw InputError(fmt::format("the type '{}' must end in ']'", text));
  const std::string_view sizes = trimmed(text.substr(open + 1, text.size() - open - 2));
  type.dimensions.emplace();
  if (sizes.empty()) return type;
  bool in_quotes = false;
  for (std::size_t start = 0, end = 0; end <= sizes.size(); ++end) {
    if (end == sizes.size() || (sizes[end] == ',' && !in_quotes)) {
      type.dimensions->push_back(parse_dimension(trimmed(sizes.substr(start, end - start))));
      start = end + 1;
    } else if (sizes[end] == '\'') {
      in_quotes = !in_quotes;
    }
  }
  return type;
}

std::string format_tensor_type(const TensorType& type) {
  if (!type.dimensions) return std::string(name_of(type.dtype));
  std::string sizes;
  for (const Dimension& dimension : *type.dimensions) {
    sizes.append(sizes.empty() ? "" : ",").append(format_dimension(dimension));
  }
  return fmt::format("{}[{}]", name_of(type.dtype), sizes);
}

TensorType type_of(const Tensor& tensor) {
  std::vector<Dimension> dimensions;
  for (std::int64_t size : tensor.shape()) dimensions.push_back({size, ""});
  return {tensor.dtype(), std::move(dimensions)};
}

void normalize_bools(Tensor& tensor) {
  if (tensor.dtype() != DType::Bool) return;
  for (std::uint8_t& value : tensor.elements<std::uint8_t>()) value = value != 0 ? 1 : 0;
}

void SymbolSizes::match(const std::string& name, const TensorType& type, DType dtype,
                        const Shape& shape) {
  const auto mismatch = [&](std::string_view detail) {
    return InputError(fmt::format("input '{}' is declared {} but was given {}{}{}", name,
                                  format_tensor_type(type), name_of(dtype), format_shape(shape),
                                  detail));
  };
  if (dtype != type.dtype) throw mismatch("");
  if (!type.dimensions) return;
  if (type.dimensions->size() != shape.size()) throw mismatch("");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Dimension& dimension = (*type.dimensions)[axis];
    if (dimension.size && *dimension.size != shape[axis]) throw mismatch("");
    if (dimension.size || dimension.symbol.empty()) continue;
    const Known& known =
        known_.try_emplace(dimension.symbol, Known{shape[axis], name}).first->second;
    if (known.size != shape[axis]) {
      throw mismatch(
          fmt::format(", and '{}' is {} in input '{}'", dimension.symbol, known.size, known.input));
    }
  }
}

void SymbolSizes::assume(const TensorType& type, const Shape& shape) {
  for (std::size_t axis = 0; type.dimensions && axis < shape.size(); ++axis) {
    known_.try_emplace(type.dimensions->at(axis).symbol, Known{shape[axis], ""});
  }
}

std::optional<std::int64_t> SymbolSizes::find(const std::string& symbol) const {
  const auto found = known_.find(symbol);
  return found == known_.end() ? std::nullopt : std::optional(found->second.size);
}

std::string suggest_among(std::string_view given, const std::vector<std::string>& known) {
  return suggestion(given, std::vector<std::string_view>(known.begin(), known.end()));
}

}  // namespace lockstep
