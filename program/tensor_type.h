#pragma once

#include <map>
#include <string>
#include <string_view>

#include "program/program.h"

namespace lockstep {

// These throw InputError with the cause alone.

// Like parse_dtype, but says what was probably meant.
DType require_dtype(std::string_view name);
// "f32[batch,96]". `?` is any size, and a bare "f32" any rank. A symbol that is not a plain word
// goes in single quotes.
TensorType parse_tensor_type(std::string_view text);
std::string format_tensor_type(const TensorType& type);
TensorType type_of(const Tensor& tensor);
// For data from outside, where true may be any byte but 0.
void normalize_bools(Tensor& tensor);

// The sizes that one run gives to a program's symbols.
class SymbolSizes {
 public:
  // Checks a value for the input `name`, and learns its symbols' sizes.
  void match(const std::string& name, const TensorType& type, DType dtype, const Shape& shape);
  // Learns, without checks, the symbols that have no size yet.
  void assume(const TensorType& type, const Shape& shape);
  std::optional<std::int64_t> find(const std::string& symbol) const;

 private:
  struct Known {
    std::int64_t size;
    std::string input;
  };
  std::map<std::string, Known> known_;
};

// suggestion() for names that are held as strings.
std::string suggest_among(std::string_view given, const std::vector<std::string>& known);

}  // namespace lockstep
