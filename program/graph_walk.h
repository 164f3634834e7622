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

// Calls `visit` with each name that the graph itself defines, and "" for an output left out.
template <typename Visit>
void for_each_defined(const Graph& graph, const Visit& visit) {
  for (const std::string& name : graph.inputs) visit(name);
  for (const auto& constant : graph.constants) visit(constant.first);
  for (const Node& node : graph.nodes) {
    for (const std::string& name : node.outputs) visit(name);
  }
}

// Replaces the graph in an attribute, which other programs may share, by a copy that can be
// changed.
inline Graph& own_graph(Attribute& attribute) {
  auto copy = std::make_shared<Graph>(*std::get<std::shared_ptr<const Graph>>(attribute));
  attribute = copy;
  return *copy;
}

template <typename Edit>
void edit_each_graph(Node& node, const Edit& edit) {
  for (auto& attribute : node.attributes) {
    if (std::holds_alternative<std::shared_ptr<const Graph>>(attribute.second))
      edit(own_graph(attribute.second));
  }
}

}  // namespace lockstep
