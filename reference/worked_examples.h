#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "reference/interpreter.h"
#include "reference/snippet.h"

// For tests: tables of small programs, each with its result in words.
namespace lockstep::reference {

// "f32[2] 0.5 ?", where ? is a free element, or "?" if even the shape is free.
inline std::string result_of(const std::string& statements, int opset = 26) {
  const Interpreter interpreter(snippet::program(statements, "y", opset));
  const Value y = interpreter.evaluate({}, kDefaultTripLimit).outputs[0];
  if (y.shape_is_free()) return "?";
  const Tensor rounded = y.to_tensor();
  std::string text = rounded.type_name();
  for (std::int64_t i = 0; i < y.size(); ++i) {
    text += " " + (y.is_free(i) ? "?" : rounded.format_element(i));
  }
  return text;
}

struct Example {
  std::string statements;
  std::string result;
  int opset = 26;
};

inline void expect_results(const std::vector<Example>& examples) {
  for (const auto& [statements, result, opset] : examples) {
    EXPECT_EQ(result_of(statements, opset), result) << statements;
  }
}

}  // namespace lockstep::reference
