#pragma once

#include <fmt/core.h>

#include <cctype>
#include <sstream>
#include <string>

#include "conformance/oracle/oracle.h"
#include "executors/cpu/cpu_backend.h"
#include "program/json_format.h"
#include "program/operator_table.h"

// For tests: programs of one node, written in one line.
//
//   MaxPool f32[1,2,5,5] kernel_shape=[2,2] auto_pad=VALID outputs=2 opset=12
//
// An operand is a type with random data, `TYPE=JSON` with given data, `TYPE~LOW,HIGH` with uniform
// data, or `_` if it is skipped. The other words are attributes, but for `outputs` and `opset`.
namespace lockstep::plan::lower {

inline std::string one_node_tensor(const std::string& word, int seed) {
  const std::size_t end = word.find(']') + 1;
  const std::string type = word.substr(0, end);
  if (end < word.size() && word[end] == '=') {
    return fmt::format(R"({{"type": "{}", "data": {}}})", type, word.substr(end + 1));
  }
  const std::string range = end < word.size()          ? word.substr(end + 1)
                            : type.starts_with("bool") ? "0,1"
                            : type.starts_with('u')    ? "0,9"
                            : type.starts_with('i')    ? "-9,9"
                                                       : "-2,2";
  return fmt::format(R"({{"type": "{}", "uniform": [{}], "seed": {}}})", type, range, seed);
}

inline Case one_node_case(const std::string& line) {
  const auto append = [](std::string& list, const std::string& item) {
    list += list.empty() ? item : "," + item;
  };
  std::istringstream words(line);
  std::string op, types, tensors, names, attributes, outputs;
  int opset = kNewestOpset;
  int output_count = 1;
  int index = 0;
  words >> op;
  for (std::string word; words >> word; ++index) {
    const std::string key = word.substr(0, word.find('='));
    const std::string value = word.substr(std::min(key.size() + 1, word.size()));
    if (word == "_") {
      append(names, R"("")");
    } else if (key.find('[') != std::string::npos) {
      append(names, fmt::format(R"("x{}")", index));
      append(types, fmt::format(R"("x{}": "{}")", index, word.substr(0, word.find(']') + 1)));
      append(tensors, fmt::format(R"("x{}": {})", index, one_node_tensor(word, index)));
    } else if (key == "opset" || key == "outputs") {
      (key == "opset" ? opset : output_count) = std::stoi(value);
    } else {
      const char* quote = std::isalpha(value[0]) != 0 ? "\"" : "";
      append(attributes, fmt::format(R"("{}": {}{}{})", key, quote, value, quote));
    }
  }
  for (int output = 0; output < output_count; ++output) {
    append(outputs, fmt::format(R"("y{}")", output));
  }
  return parse_case(fmt::format(
      R"({{"lockstep": 1, "opset": {0}, "inputs": {{{1}}}, "outputs": [{2}],
           "nodes": [{{"op": "{3}", "in": [{4}], "out": [{2}], "attrs": {{{5}}}}}],
           "runs": [{{"inputs": {{{6}}}}}]}})",
      opset, types, outputs, op, names, attributes, tensors));
}

inline Bindings run_on_cpu(const Case& test_case, const Flags& flags = Flags()) {
  Context context(test_case.runs[0].inputs);
  make_cpu_backend()->compile(test_case.program, flags)->run(context);
  return context.outputs;
}

// What is wrong with `cpu` on the line's program, with the compiler on and off, or "".
inline std::string disagreement_on(const std::string& line) {
  try {
    const Case test_case = one_node_case(line);
    oracle::Expectation expectation(test_case.program, test_case.runs[0].inputs);
    for (const char* flag : {"compiler=true", "compiler=false"}) {
      const oracle::Judgement judgement =
          expectation.judge(run_on_cpu(test_case, Flags().set(flag)));
      if (judgement.outcome != oracle::Outcome::Pass) return flag + (": " + judgement.message);
    }
    return "";
  } catch (const std::exception& error) {
    return std::string("thrown: ") + error.what();
  }
}

}  // namespace lockstep::plan::lower
