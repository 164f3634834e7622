#include "conformance/fuzz/cause.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "program/graph_walk.h"
#include "reports/text.h"

namespace lockstep::fuzz {
namespace {

using Features = std::set<std::string>;

// Such as Pad's `mode`. An equation has too many values to tell bugs apart.
void add_modes(const Node& node, Features& features) {
  for (const auto& [name, value] : node.attributes) {
    const auto* word = std::get_if<std::string>(&value);
    if (word != nullptr && name != "equation") features.insert(*word);
  }
}

void add_oddities(const Tensor& tensor, Features& features) {
  if (tensor.size() == 0) features.insert("empty");
  for (const double value : tensor.to_doubles()) {
    if (!std::isfinite(value)) features.insert("not finite");
  }
}

bool forks_a_half(const Graph& graph) {
  if (graph.nodes.empty() || !is_half(graph.nodes.front().output_types.front())) return false;
  const std::string& name = graph.nodes.front().outputs.front();
  return std::count_if(graph.nodes.begin(), graph.nodes.end(), [&](const Node& reader) {
           return std::find(reader.inputs.begin(), reader.inputs.end(), name) !=
                  reader.inputs.end();
         }) > 1;
}

bool rounds_to_half(const Node& node) {
  return node.op.starts_with("Cast") && is_half(node.output_types.front());
}

}  // namespace

std::vector<std::string> operators_in(const Case& test) {
  std::vector<std::string> operators;
  for_each_node(test.program.graph, [&](const Node& node) {
    const bool repeated = std::find(operators.begin(), operators.end(), node.op) != operators.end();
    if (!repeated && node.op != "Constant") operators.push_back(node.op);
  });
  if (operators.empty()) operators.emplace_back("passthrough");
  return operators;
}

std::string cause_of(const reduce::Reduction& reduction) {
  constexpr std::size_t kTellingLength = 30;
  const reports::Result& result = reduction.result;
  const std::string gist = result.cell.backend + " " + reduce::failure_gist(result);
  if (result.verdict == reports::Verdict::Error &&
      gist.size() - result.cell.backend.size() > kTellingLength)
    return gist;

  const Graph& graph = reduction.reduced.program.graph;
  const bool wrong_values = !result.mismatches.empty();
  // A rounding that is skipped shows through whichever operator comes next.
  if (wrong_values && graph.nodes.size() > 1 && rounds_to_half(graph.nodes.front()))
    return gist + " Cast to " + std::string(name_of(graph.nodes.front().output_types.front()));
  // So does a rounding that only one of a value's readers sees.
  if (wrong_values && forks_a_half(graph)) return gist + " a half type's value, read twice";
  Features features;
  for_each_node(graph, [&](const Node& node) {
    // All reductions work out their shapes with the same code.
    const bool reduces = node.op.starts_with("Reduce") || node.op.starts_with("Arg");
    if (node.op != "Constant")
      features.insert(!wrong_values && reduces ? "Reduce"
                      : node.op == "CastLike"  ? "Cast"
                                               : node.op);
    add_modes(node, features);
  });
  for (const Run& run : reduction.reduced.runs) {
    for (const auto& input : run.inputs) add_oddities(input.second, features);
  }
  if (wrong_values) features.insert(is_float(graph.output_types.front()) ? "floats" : "integers");
  return gist + " " + reports::join(features, " ");
}

}  // namespace lockstep::fuzz
