#pragma once

#include "program/program.h"

namespace lockstep {

// Calls `visit` with each graph that is one of the node's attributes.
template <typename Visit>
void for_each_graph(const Node& node, const Visit& visit) {
  for (const auto& attribute : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute.second))
      visit(**graph);
  }
}

// Calls `visit` with each node, at any depth, in order.
template <typename Visit>
void for_each_node(const Graph& graph, const Visit& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for_each_graph(node, [&](const Graph& nested) { for_each_node(nested, visit); });
  }
}

}  // namespace lockstep
