#include "program/json_tensor.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>

#include "program/files.h"
#include "program/json_format.h"
#include "program/npy.h"
#include "program/place.h"
#include "program/random.h"
#include "program/size_limits.h"
#include "program/tensor_type.h"

namespace lockstep {
namespace {

using Kind = JsonValue::Kind;

// "nan:0xffc00001" is the NaN with those bits.
constexpr std::string_view kNanPrefix = "nan:0x";

std::uint64_t element_bits(const Tensor& tensor, std::int64_t index) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, tensor.bytes() + index * size_of(tensor.dtype()), size_of(tensor.dtype()));
  return bits;
}

bool set_nan_bits(Tensor& tensor, std::int64_t index, std::string_view text) {
  if (!text.starts_with(kNanPrefix)) return false;
  std::uint64_t bits = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data() + kNanPrefix.size(), end, bits, 16).ptr != end) return false;
  std::memcpy(tensor.bytes() + index * size_of(tensor.dtype()), &bits, size_of(tensor.dtype()));
  return element_bits(tensor, index) == bits && std::isnan(tensor.as_double(index));
}

// False if the tensor's type cannot hold the value.
bool set_element(Tensor& tensor, std::int64_t index, const JsonValue& value) {
  if (is_float(tensor.dtype())) {
    const auto number = value.as_number();
    if (!number) return value.kind == Kind::String && set_nan_bits(tensor, index, *value.text);
    tensor.set_double(index, *number);
    return std::isfinite(*number) == std::isfinite(tensor.as_double(index));
  }
  std::optional<std::int64_t> whole = value.as_int64();
  if (tensor.dtype() == DType::U64) whole = value.as_uint64();
  if (tensor.dtype() == DType::Bool && value.kind == Kind::Bool) whole = value.natural;
  if (!whole) return false;
  tensor.set_int64(index, *whole);
  return tensor.as_int64(index) == *whole;
}

void read_element(Tensor& tensor, std::int64_t index, const JsonValue& value,
                  const JsonView& data) {
  if (set_element(tensor, index, value)) return;
  const bool other_word = is_float(tensor.dtype()) && !value.as_number();
  data.with_value(value).refuse(fmt::format(
      "element {} is {}, which {} cannot hold{}", index, value.describe(), name_of(tensor.dtype()),
      other_word ? R"( (write a number, "nan", "inf" or "-inf"))" : ""));
}

// The sizes of the first list at each depth.
Shape nesting_of(const JsonValue& data) {
  Shape shape;
  for (const JsonValue* level = &data; level->kind == Kind::List; level = &level->items->front()) {
    shape.push_back(static_cast<std::int64_t>(level->items->size()));
    if (level->items->empty()) break;
  }
  return shape;
}

void read_lists(Tensor& tensor, std::span<const std::int64_t> sizes, std::int64_t& next,
                const JsonValue& value, const JsonView& data) {
  if (sizes.empty()) return read_element(tensor, next++, value, data);
  if (value.kind != Kind::List || std::ssize(*value.items) != sizes[0]) {
    const std::string found = value.kind == Kind::List
                                  ? fmt::format("a list of {}", value.items->size())
                                  : value.describe();
    data.with_value(value).refuse(
        fmt::format("{} needs a list of {} here, not {}", tensor.type_name(), sizes[0], found));
  }
  for (const JsonValue& item : *value.items) read_lists(tensor, sizes.subspan(1), next, item, data);
}

Tensor read_data(DType dtype, const Shape& shape, const JsonView& data) {
  Tensor tensor = at_place(data.place(), [&] { return Tensor::uninitialized(dtype, shape); });
  if (data.value().kind == Kind::List) {
    const Shape layout =
        nesting_of(data.value()).size() == 1 || shape.empty() ? Shape{tensor.size()} : shape;
    std::int64_t next = 0;
    read_lists(tensor, layout, next, data.value(), data);
    return tensor;
  }
  Tensor one = Tensor::uninitialized(dtype, {});
  read_element(one, 0, data.value(), data);
  const std::size_t total = tensor.byte_size();
  std::copy_n(one.bytes(), std::min(total, one.byte_size()), tensor.bytes());
  for (std::size_t done = one.byte_size(); done < total; done *= 2) {
    std::copy_n(tensor.bytes(), std::min(done, total - done), tensor.bytes() + done);
  }
  return tensor;
}

std::pair<double, double> read_pair(const JsonView& json, std::string_view form) {
  const std::vector<JsonView> items = json.items();
  if (items.size() != 2 || !std::isfinite(items[0].number()) || !std::isfinite(items[1].number())) {
    json.refuse(fmt::format("expected two finite numbers, {}", form));
  }
  return {items[0].number(), items[1].number()};
}

Tensor read_random(DType dtype, const Shape& shape, const JsonView& json) {
  const auto seed = json.find("seed");
  Random random(!seed                       ? 0
                : seed->value().as_uint64() ? *seed->value().as_uint64()
                                            : seed->integer());
  if (const auto uniform = json.find("uniform")) {
    const auto [low, high] = read_pair(*uniform, "[low, high]");
    if (low > high) uniform->refuse(fmt::format("low, {}, is above high, {}", low, high));
    if (!is_float(dtype) && std::ceil(low) > high) uniform->refuse("the range holds no integer");
    return uniform_tensor(dtype, shape, low, high, random);
  }
  const auto [mean, deviation] = read_pair(json.at("normal"), "[mean, deviation]");
  if (deviation < 0) json.at("normal").refuse("the deviation is negative");
  return normal_tensor(dtype, shape, mean, deviation, random);
}

Tensor read_tensor_file(const JsonView& json) {
  const JsonView file = json.at("file");
  const std::string& name = file.text();
  Tensor tensor =
      at_place(file.place(), [&] { return read_npy(file_beside(json.source(), name)); });
  if (const auto type = json.find("type")) {
    const std::string& text = type->text();
    at_place(type->place(), [&] {
      SymbolSizes().match(name, parse_tensor_type(text), tensor.dtype(), tensor.shape());
    });
  }
  return tensor;
}

// With no sizes in the type, the nesting of `data` gives them.
std::pair<DType, Shape> read_type(const JsonView& json) {
  const JsonView type = json.at("type");
  const std::string& text = type.text();
  return at_place(
      [&] { return type.place(); },
      [&] {
        const TensorType parsed = parse_tensor_type(text);
        Shape shape;
        if (!parsed.dimensions) {
          const JsonValue* data = json.value().find("data");
          if (data == nullptr)
            throw InputError(fmt::format("sizes are missing, as in {}[2,3]", text));
          shape = nesting_of(*data);
        }
        for (const Dimension& dimension : parsed.dimensions.value_or(std::vector<Dimension>{})) {
          if (!dimension.size)
            throw InputError(fmt::format("a tensor's sizes must be numbers, not {}", text));
          shape.push_back(*dimension.size);
        }
        checked_byte_size(parsed.dtype, shape);
        return std::pair(parsed.dtype, std::move(shape));
      });
}

std::int64_t declared_bytes(const JsonView& root, const JsonValue& value) {
  if (value.kind != Kind::List && value.kind != Kind::Object) return 0;
  if (const JsonValue* type = value.find("type"); type != nullptr && type->kind == Kind::String) {
    try {
      const auto [dtype, shape] = read_type(root.with_value(value));
      return checked_byte_size(dtype, shape);
    } catch (const InputError&) {
      return 0;  // The reader reports it, with the full path.
    }
  }
  std::int64_t total = 0;
  for (const JsonValue& item : *value.items) total += declared_bytes(root, item);
  return total;
}

std::string print_element(const Tensor& tensor, std::int64_t index, bool exact) {
  std::string text = tensor.format_element(index);
  if (text == "nan" && exact) {
    const double usual[] = {std::nan("")};
    const std::uint64_t bits = element_bits(tensor, index);
    if (bits != element_bits(Tensor::from_doubles(tensor.dtype(), {}, usual), 0)) {
      return fmt::format("\"{}{:x}\"", kNanPrefix, bits);
    }
  }
  return text == "nan" || text.ends_with("inf") ? quote_json(text) : text;
}

bool is_one_repeated_value(const Tensor& tensor) {
  const std::size_t width = size_of(tensor.dtype());
  return tensor.size() > 8 &&
         std::memcmp(tensor.bytes(), tensor.bytes() + width, tensor.byte_size() - width) == 0;
}

std::string print(const Tensor& tensor, bool exact) {
  std::string text = fmt::format(R"({{"type": "{}", "data": )", tensor.type_name());
  if (tensor.rank() == 0 || (exact && is_one_repeated_value(tensor))) {
    return text + print_element(tensor, 0, exact) + "}";
  }
  text += '[';
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    text.append(i == 0 ? "" : ", ").append(print_element(tensor, i, exact));
  }
  return text + "]}";
}

}  // namespace

Tensor read_tensor(const JsonView& json) {
  if (json.value().kind != Kind::Object)
    json.refuse_kind(R"(a tensor, such as {"type": "f32[2]", "data": [1, 2]})");
  json.allow_keys({"type", "data", "uniform", "normal", "seed", "file"});
  const auto has = [&](std::string_view key) { return json.value().find(key) != nullptr; };
  if (has("data") + has("uniform") + has("normal") + has("file") != 1) {
    json.refuse("a tensor needs exactly one of 'data', 'uniform', 'normal' and 'file'");
  }
  if (has("seed") && !has("uniform") && !has("normal")) {
    json.at("seed").refuse("a seed goes with 'uniform' or 'normal'");
  }
  if (has("file")) return read_tensor_file(json);
  const auto [dtype, shape] = read_type(json);
  return has("data") ? read_data(dtype, shape, json.at("data")) : read_random(dtype, shape, json);
}

void check_declared_memory(const JsonView& json) {
  at_place(json.source(), [&] { check_total_bytes(declared_bytes(json, json.value())); });
}

Tensor parse_tensor(std::string_view json) {
  return read_tensor(JsonDocument(json, "tensor").root());
}

std::string print_tensor(const Tensor& tensor) { return print(tensor, false); }

std::string print_tensor_exactly(const Tensor& tensor) { return print(tensor, true); }

}  // namespace lockstep
