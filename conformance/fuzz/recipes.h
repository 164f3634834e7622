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
std::span<const Recipe> sampling_recipes();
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
// Picks the next operand as [batch, channels, ...], where only the batch may be empty.
const Value& take_image(Call& call, std::int64_t least_rank = 3, std::int64_t most_rank = 5);
// Adds the next two operands: a scale, and a zero point of this type.
void add_quantization(Builder& builder, Call& call, DType stored, double scale);

inline constexpr Interval kWeights{-1, 1};
// Full-range products saturate in some processors' 16-bit sums, which runtimes document.
inline constexpr Interval kByteWeights{-60, 60};

inline constexpr TypeSet kAnyType{0x1fff};
inline constexpr TypeSet kNumbers{0x1ffe};
inline constexpr TypeSet kFloats{0x1e00};

}  // namespace lockstep::fuzz
