#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "executors/plan/lower/array.h"
#include "program/program.h"

namespace lockstep::plan::lower {

// A node with its operands.
struct Call {
  Builder& builder;
  const Node& node;
  Values operands;

  // Empty if skipped.
  Value operator[](std::size_t index) const;
  // These refuse an operand of any other form. `name` is the specification's.
  Value ranked(std::size_t index, std::string_view name, std::size_t rank) const;
  Value at_least_ranked(std::size_t index, std::string_view name, std::size_t rank) const;
  Value shaped(std::size_t index, std::string_view name, const Shape& shape) const;
  // One element, given the shape [].
  Value scalar(std::size_t index, std::string_view name) const;

  // For operands that act as shapes: the plan is specialised on what these read.
  Shape known_list(std::size_t index) const;
  std::int64_t known_integer(std::size_t index, std::string_view name) const;
  // A list that older opsets give as the attribute `name`, and newer ones as an operand.
  std::optional<Shape> list(std::size_t index, std::string_view name) const;

  bool flag(std::string_view name) const { return node.integer_or(name, 0) != 0; }
  // The attribute `axis`, for operand 0.
  std::size_t axis() const;
  // Which of `choices` a text attribute is. An opset that lacks it means the first.
  std::size_t choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
};

enum class Form : std::uint8_t {
  Primitive,      // one primitive, but for views
  Composite,      // several
  Widened,        // several, and is given f32 in place of f16 and bf16
  DataDependent,  // several, and an output's shape depends on data
};

// How one operator lowers. Results are then cast to the node's output types.
struct Rule {
  using Single = Value (*)(const Call&);
  using Multiple = Values (*)(const Call&);

  constexpr Rule(std::string_view name, Form form, Single single)
      : name(name), form(form), single(single) {}
  constexpr Rule(std::string_view name, Form form, Multiple multiple)
      : name(name), form(form), multiple(multiple) {}

  std::string_view name;
  Form form;
  Single single = nullptr;
  Multiple multiple = nullptr;
};

using Rules = std::span<const Rule>;

Rules attention_rules();
Rules convolution_rules();
Rules elementwise_rules();
Rules indexing_rules();
Rules layout_rules();
Rules linear_algebra_rules();
Rules normalization_rules();
Rules pooling_rules();
Rules quantization_rules();
Rules recurrent_rules();
Rules reduction_rules();
Rules resize_rules();
Rules sampling_rules();
Rules selection_rules();
Rules signal_rules();
Rules suppression_rules();

}  // namespace lockstep::plan::lower
