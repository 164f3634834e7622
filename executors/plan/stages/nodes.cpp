#include "executors/plan/stages/nodes.h"

namespace lockstep::plan {

std::vector<const Graph*> graphs_of(const Node& node) {
  std::vector<const Graph*> graphs;
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute)) {
      graphs.push_back(graph->get());
    }
  }
  return graphs;
}

std::vector<std::string_view> reads_of(const Node& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const Graph* graph : graphs_of(node)) {
    names.insert(names.end(), graph->captures.begin(), graph->captures.end());
  }
  return names;
}

}  // namespace lockstep::plan
