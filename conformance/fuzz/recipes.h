#pragma once

#include <span>
#include <string_view>

#include "conformance/fuzz/builder.h"

namespace lockstep::fuzz {

// How to propose a node of any of some operators. It returns the node's first output.
struct Recipe {
  std::string_view operators;  // separated by spaces
  int weight;                  // of them all together
  const Value& (*make)(Builder&, Call&);
};

std::span<const Recipe> arithmetic_recipes();
std::span<const Recipe> layout_recipes();
std::span<const Recipe> network_recipes();
std::span<const Recipe> control_flow_recipes();

// A node of this operator by its recipe. Throws Rejected.
const Value& add_operator(Builder& builder, std::string_view op);
// Several nodes that optimizers like to rewrite. Throws Rejected.
void add_idiom(Builder& builder);
// Adds at least this many nodes, if it can.
void grow(Builder& builder, int nodes);

std::vector<std::string_view> words_of(std::string_view text);
// A random non-empty set of axes, in any order and spelling.
Shape some_axes(Builder& builder, std::int64_t rank);

inline constexpr TypeSet kAnyType{0x1fff};
inline constexpr TypeSet kNumbers{0x1ffe};
inline constexpr TypeSet kFloats{0x1e00};

}  // namespace lockstep::fuzz
