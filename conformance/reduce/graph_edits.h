#pragma once

#include <cstddef>
#include <vector>

#include "conformance/reduce/trace.h"
#include "program/case.h"

// Each edit gives a case that may be invalid, and has not been validated. All but the first need
// names that are unique across graphs.
namespace lockstep::reduce {

// The way to a nested graph: at each level, a node and one of its attributes.
struct Step {
  std::size_t node;
  std::size_t attribute;
};
using GraphPath = std::vector<Step>;

// Outer graphs first.
std::vector<GraphPath> graph_paths(const Graph& graph);
const Graph& graph_at(const Graph& root, const GraphPath& path);
std::size_t count_nodes(const Graph& graph);

Case with_unique_names(Case test);
// Without the nodes, constants and inputs that no output needs.
Case pruned(Case test);
// Each top-level value that nothing reads becomes an output.
Case with_dead_ends_as_outputs(Case test);

// What takes the place of a removed node's result.
enum class Substitute {
  Operand,   // an operand of the same type and shape if there is one, and otherwise an input
  Input,     // a new input with the traced values; in a nested graph, a constant
  Constant,  // the first run's traced value
};

// A value becomes an output only when its last reader is removed. One that is still read stays
// hidden, because making it an output could switch off the fusion at fault.
Case without_nodes(Case test, const GraphPath& path, std::size_t begin, std::size_t end,
                   Substitute substitute, const Trace& trace);
// The graph at `path` takes the place of its node: a branch, or a loop's first trip.
Case with_graph_hoisted(Case test, const GraphPath& path, const Trace& trace);
// The Loop around the body at `path` makes exactly this many trips.
Case with_trip_count(Case test, const GraphPath& path, std::int64_t trips);
// A value that is no longer carried keeps its first value.
Case without_control_flow_output(Case test, const GraphPath& path, std::size_t output);
Case without_attribute(Case test, const GraphPath& path, std::size_t node, std::size_t attribute);
// Leaves out an optional operand.
Case without_operand(Case test, const GraphPath& path, std::size_t node, std::size_t operand);

// The narrowest type that fits all the values.
TensorType common_type(const std::vector<Tensor>& values);

}  // namespace lockstep::reduce
