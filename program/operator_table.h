#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "program/dtype.h"

namespace lockstep {

inline constexpr int kNewestOpset = 26;

struct TypeSet {
  std::uint16_t bits = 0;  // one for each DType

  constexpr bool contains(DType type) const { return ((bits >> static_cast<int>(type)) & 1) != 0; }
  // "f16, f32, f64"
  std::string names() const;
};

enum class Presence : std::uint8_t { Single, Optional, Variadic };

struct OperandSchema {
  std::string_view name;
  // Operands with the same variable have the same type, but for the lists of If, Loop and Scan.
  int type_variable = 0;
  TypeSet types;
  Presence presence = Presence::Single;
};

// In the order of Attribute's alternatives.
enum class AttributeKind : std::uint8_t {
  Int,
  Float,
  String,
  Ints,
  Floats,
  Strings,
  Tensor,
  Graph
};

enum class Need : std::uint8_t { Optional, Required, Defaulted };

struct AttributeSchema {
  std::string_view name;
  AttributeKind kind = AttributeKind::Int;
  Need need = Need::Optional;
  double default_number = 0;
  std::string_view default_text;  // a string, or a list joined by commas
};

// One version of one of ONNX's operators.
struct OperatorSchema {
  std::string_view name;
  int version = 0;
  std::span<const OperandSchema> inputs;
  std::span<const OperandSchema> outputs;
  std::span<const AttributeSchema> attributes;
  bool removed = false;  // from this version on

  const AttributeSchema* attribute(std::string_view attribute_name) const;
  // A variadic operand stands for all later positions too. Null past the end.
  const OperandSchema* input(std::size_t index) const;
  const OperandSchema* output(std::size_t index) const;
};

// Throws InputError or Unsupported for an opset that the table does not cover.
void check_opset(std::int64_t opset);
// Every version of every operator in scope, sorted by name and then version.
std::span<const OperatorSchema> operator_table();
// The version in force at `opset`, or null.
const OperatorSchema* find_operator(std::string_view name, int opset);
// Like find_operator, but throws InputError or Unsupported with the cause.
const OperatorSchema& require_operator(std::string_view name, int opset);
const AttributeSchema& require_attribute(const OperatorSchema& schema, std::string_view name);

// "a list of integers"
std::string_view describe(AttributeKind kind);
// Whether an integer attribute holds an element type, as Cast's `to` does.
bool names_element_type(std::string_view attribute);

}  // namespace lockstep
