#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "program/program.h"

// What the stages need to know of a node's nested graphs.
namespace lockstep::plan {

// In the order of the node's attributes.
std::vector<const Graph*> graphs_of(const Node& node);

// Its operands, skipped ones too, then each graph's captures in turn.
std::vector<std::string_view> reads_of(const Node& node);

// The part of a list laid out as reads_of() that one of the node's graphs captures.
template <typename T>
std::span<const T> captured_by(const Node& node, const Graph& graph, const std::vector<T>& reads) {
  std::size_t offset = node.inputs.size();
  for (const Graph* other : graphs_of(node)) {
    if (other == &graph) break;
    offset += other->captures.size();
  }
  return std::span(reads).subspan(offset, graph.captures.size());
}

// Once scans are rewritten, a Scan has the operands and the body of a Loop.
inline bool is_loop(const Node& node) { return node.op == "Loop" || node.op == "Scan"; }
inline bool is_control_flow(const Node& node) { return is_loop(node) || node.op == "If"; }

}  // namespace lockstep::plan
