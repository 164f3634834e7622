#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "program/json_format.h"

// A short way to write programs, for tests of the reference and the oracle:
//
//   x = f32[2] [1, 2]; noise = f32[9] ~ [0, 1]; y = ReduceSum(x) "keepdims": 0
//
// Each statement is a constant (`~` draws it uniformly) or a node, with any attributes after it.
namespace lockstep::snippet {

inline std::string trimmed(std::string_view text) {
  const std::size_t first = std::min(text.find_first_not_of(" \n"), text.size());
  return std::string(text.substr(first, text.find_last_not_of(" \n") + 1 - first));
}

inline std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; !trimmed(text).empty() && start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(trimmed(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

inline void append(std::string& list, const std::string& item) {
  list += (list.empty() ? "" : ", ") + item;
}

inline std::string names_json(std::string_view names) {
  std::string list;
  for (const std::string& name : split(names, ',')) append(list, '"' + name + '"');
  return '[' + list + ']';
}

inline std::string tensor_json(const std::string& text, std::size_t seed = 0) {
  const std::size_t end = text.find(']') + 1;
  const std::string data = trimmed(text.substr(end));
  const std::string source = data[0] == '~'
                                 ? fmt::format(R"("seed": {}, "uniform": {})", seed, data.substr(1))
                                 : R"("data": )" + data;
  return fmt::format(R"({{"type": "{}", {}}})", text.substr(0, end), source);
}

inline std::string members_json(std::string_view statements, std::string_view outputs) {
  std::string constants;
  std::string nodes;
  for (const std::string& statement : split(statements, ';')) {
    const std::string left = trimmed(statement.substr(0, statement.find('=')));
    const std::string right = trimmed(statement.substr(statement.find('=') + 1));
    const std::size_t open = right.find_first_of("([");
    if (right[open] == '[') {
      append(constants, fmt::format(R"("{}": {})", left, tensor_json(right, constants.size())));
      continue;
    }
    const std::size_t close = right.find(')');
    append(nodes,
           fmt::format(R"({{"op": "{}", "in": {}, "out": {}, "attrs": {{{}}}}})",
                       right.substr(0, open), names_json(right.substr(open + 1, close - open - 1)),
                       names_json(left), right.substr(close + 1)));
  }
  return fmt::format(R"("constants": {{{}}}, "nodes": [{}], "outputs": {})", constants, nodes,
                     names_json(outputs));
}

// "f32[2] [1, 2]"
inline Tensor tensor(const std::string& text) { return parse_tensor(tensor_json(text)); }

// A graph attribute, to follow a node.
inline std::string graph(std::string_view attribute, std::string_view inputs,
                         std::string_view statements, std::string_view outputs) {
  return fmt::format(R"( "{}": {{"inputs": {}, {}}})", attribute, names_json(inputs),
                     members_json(statements, outputs));
}

inline Program program(std::string_view statements, std::string_view outputs = "y",
                       int opset = 26) {
  return parse_case(fmt::format(R"({{"lockstep": 1, "opset": {}, "inputs": {{}}, {}}})", opset,
                                members_json(statements, outputs)))
      .program;
}

}  // namespace lockstep::snippet
