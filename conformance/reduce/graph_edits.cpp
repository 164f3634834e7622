#include "conformance/reduce/graph_edits.h"

#include <algorithm>
#include <unordered_set>

#include "program/errors.h"
#include "program/graph_walk.h"
#include "program/tensor_type.h"

namespace lockstep::reduce {
namespace {

using Names = std::unordered_set<std::string>;
using Renaming = std::unordered_map<std::string, std::string>;

// The graphs along a path, from the root, each now the case's own copy.
std::vector<Graph*> open(Case& test, const GraphPath& path) {
  std::vector<Graph*> chain = {&test.program.graph};
  for (const Step& step : path) {
    chain.push_back(&own_graph(chain.back()->nodes[step.node].attributes[step.attribute].second));
  }
  return chain;
}

void rename(std::string& name, const Renaming& renaming) {
  if (const auto found = renaming.find(name); found != renaming.end()) name = found->second;
}

void rename_reads(Graph& graph, const Renaming& renaming) {
  for (Node& node : graph.nodes) {
    for (std::string& name : node.inputs) rename(name, renaming);
    edit_each_graph(node, [&](Graph& nested) { rename_reads(nested, renaming); });
  }
  for (std::string& name : graph.outputs) rename(name, renaming);
}

Names reads_of(const Graph& graph) {
  Names reads(graph.outputs.begin(), graph.outputs.end());
  for_each_node(graph, [&](const Node& node) {
    reads.insert(node.inputs.begin(), node.inputs.end());
    for_each_graph(node, [&](const Graph& nested) {
      reads.insert(nested.outputs.begin(), nested.outputs.end());
    });
  });
  return reads;
}

std::vector<std::string> dead_ends(const Graph& graph) {
  const Names reads = reads_of(graph);
  std::vector<std::string> ends;
  for (const Node& node : graph.nodes) {
    for (const std::string& name : node.outputs) {
      if (!name.empty() && !reads.contains(name)) ends.push_back(name);
    }
  }
  return ends;
}

// The top-level graph keeps its names, as runs refer to them.
void make_unique(Graph& graph, Renaming visible, Names& taken, bool is_top) {
  const auto define = [&](std::string& name) {
    if (name.empty()) return;
    std::string& unique = visible[name] = name;
    for (int suffix = 2; !is_top && !taken.insert(unique).second; ++suffix) {
      unique = name + "_" + std::to_string(suffix);
    }
    name = unique;
  };
  for (std::string& name : graph.inputs) define(name);
  for (auto& constant : graph.constants) define(constant.first);
  for (Node& node : graph.nodes) {
    for (std::string& name : node.inputs) rename(name, visible);
    edit_each_graph(node, [&](Graph& nested) { make_unique(nested, visible, taken, false); });
    for (std::string& name : node.outputs) define(name);
  }
  for (std::string& name : graph.outputs) rename(name, visible);
}

void prune(Graph& graph, Names& live) {
  live.insert(graph.outputs.begin(), graph.outputs.end());
  std::vector<Node> kept;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const auto is_live = [&](const std::string& name) {
      return !name.empty() && live.contains(name);
    };
    if (std::none_of(node->outputs.begin(), node->outputs.end(), is_live)) continue;
    live.insert(node->inputs.begin(), node->inputs.end());
    edit_each_graph(*node, [&](Graph& nested) { prune(nested, live); });
    kept.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(kept.rbegin()), std::make_move_iterator(kept.rend()));
  std::erase_if(graph.constants,
                [&](const auto& constant) { return !live.contains(constant.first); });
}

const std::vector<Tensor>& traced(const Trace& trace, const std::string& name) {
  const auto found = trace.find(name);
  if (found == trace.end()) throw InputError("the value is never computed");
  return found->second;
}

// The first operand of the result's type and shape, preferring one that is not a constant.
std::optional<std::string> matching_operand(const Node& node, const std::string& result,
                                            const Names& constants, const Trace& trace) {
  const auto type_of = [&](const std::string& name) {
    return trace.contains(name) ? trace.at(name).front().type_name() : "";
  };
  std::optional<std::string> match;
  for (const std::string& operand : node.inputs) {
    if (operand.empty() || type_of(operand) != type_of(result)) continue;
    if (!constants.contains(operand)) return operand;
    if (!match) match = operand;
  }
  return match;
}

void add_input(Case& test, const std::string& name, const std::vector<Tensor>& values) {
  test.program.graph.inputs.push_back(name);
  test.program.input_types.push_back(common_type(values));
  for (std::size_t run = 0; run < test.runs.size(); ++run)
    test.runs[run].inputs[name] = values[run];
}

// From inside loops, a value gets out as a scan output of each.
void expose(const std::vector<Graph*>& chain, const GraphPath& path, std::string name) {
  for (std::size_t level = 0; level < path.size(); ++level) {
    if (chain[level]->nodes[path[level].node].op != "Loop") return;
  }
  for (std::size_t level = path.size(); level > 0; --level) {
    chain[level]->outputs.push_back(name);
    name += "_trips";
    chain[level - 1]->nodes[path[level - 1].node].outputs.push_back(name);
  }
  chain.front()->outputs.push_back(name);
}

template <typename T>
void erase_at(std::vector<T>& items, std::size_t index) {
  items.erase(items.begin() + static_cast<std::ptrdiff_t>(index));
}

void collect_paths(const Graph& graph, const GraphPath& path, std::vector<GraphPath>& paths) {
  paths.push_back(path);
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    for (std::size_t j = 0; j < graph.nodes[i].attributes.size(); ++j) {
      const auto* nested =
          std::get_if<std::shared_ptr<const Graph>>(&graph.nodes[i].attributes[j].second);
      if (nested == nullptr) continue;
      GraphPath longer = path;
      longer.push_back({i, j});
      collect_paths(**nested, longer, paths);
    }
  }
}

}  // namespace

std::vector<GraphPath> graph_paths(const Graph& graph) {
  std::vector<GraphPath> paths;
  collect_paths(graph, {}, paths);
  return paths;
}

const Graph& graph_at(const Graph& root, const GraphPath& path) {
  const Graph* graph = &root;
  for (const Step& step : path) {
    graph = std::get<std::shared_ptr<const Graph>>(
                graph->nodes[step.node].attributes[step.attribute].second)
                .get();
  }
  return *graph;
}

std::size_t count_nodes(const Graph& graph) {
  std::size_t count = 0;
  for_each_node(graph, [&](const Node&) { ++count; });
  return count;
}

Case with_unique_names(Case test) {
  Names taken;
  for_each_defined(test.program.graph, [&](const std::string& name) { taken.insert(name); });
  make_unique(test.program.graph, {}, taken, true);
  return test;
}

Case pruned(Case test) {
  Graph& graph = test.program.graph;
  Names outputs;
  std::erase_if(graph.outputs,
                [&](const std::string& name) { return !outputs.insert(name).second; });
  Names live;
  prune(graph, live);
  for (std::size_t i = graph.inputs.size(); i-- > 0;) {
    if (live.contains(graph.inputs[i])) continue;
    erase_at(graph.inputs, i);
    erase_at(test.program.input_types, i);
  }
  for (Run& run : test.runs) {
    std::erase_if(run.inputs, [&](const auto& input) { return !live.contains(input.first); });
    std::erase_if(run.fed_back, [&](const auto& input) { return !live.contains(input.first); });
    std::erase_if(run.expect, [&](const auto& output) { return !outputs.contains(output.first); });
  }
  return test;
}

Case with_dead_ends_as_outputs(Case test) {
  Graph& graph = test.program.graph;
  for (std::string& name : dead_ends(graph)) graph.outputs.push_back(std::move(name));
  return test;
}

Case without_nodes(Case test, const GraphPath& path, std::size_t begin, std::size_t end,
                   Substitute substitute, const Trace& trace) {
  const std::vector<Graph*> chain = open(test, path);
  Graph& graph = *chain.back();
  const Graph removed{.nodes = {graph.nodes.begin() + begin, graph.nodes.begin() + end}};
  graph.nodes.erase(graph.nodes.begin() + begin, graph.nodes.begin() + end);
  Names constants;
  for (const Graph* scope : chain) {
    for (const auto& constant : scope->constants) constants.insert(constant.first);
  }
  Renaming bypassed;
  for (const Node& node : removed.nodes) {
    for (const std::string& result : node.outputs) {
      if (result.empty()) continue;
      if (path.empty()) std::erase(graph.outputs, result);
      auto operand = substitute == Substitute::Operand
                         ? matching_operand(node, result, constants, trace)
                         : std::nullopt;
      if (operand) {
        rename(*operand, bypassed);
        bypassed[result] = *operand;
      } else if (path.empty() && substitute != Substitute::Constant) {
        add_input(test, result, traced(trace, result));
      } else {
        graph.constants.emplace_back(result, traced(trace, result).front());
      }
    }
  }
  rename_reads(graph, bypassed);
  const Names were_read = reads_of(removed);
  for (const std::string& name : dead_ends(graph)) {
    if (were_read.contains(name)) expose(chain, path, name);
  }
  return pruned(std::move(test));
}

Case with_graph_hoisted(Case test, const GraphPath& path, const Trace& trace) {
  const std::vector<Graph*> chain = open(test, path);
  Graph body = *chain.back();
  Graph& outer = *chain[chain.size() - 2];
  const Node node = outer.nodes[path.back().node];
  Renaming arguments;
  for (std::size_t i = 0; i < body.inputs.size(); ++i) {
    if (node.op == "Loop" && i >= 2) {
      arguments[body.inputs[i]] = node.inputs[i];
    } else {
      outer.constants.emplace_back(body.inputs[i], traced(trace, body.inputs[i]).front());
    }
  }
  rename_reads(body, arguments);
  Renaming results;
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.has_output(i)) results[node.outputs[i]] = body.outputs[node.op == "Loop" ? i + 1 : i];
  }
  outer.constants.insert(outer.constants.end(), body.constants.begin(), body.constants.end());
  const auto position = outer.nodes.erase(outer.nodes.begin() + path.back().node);
  outer.nodes.insert(position, body.nodes.begin(), body.nodes.end());
  rename_reads(outer, results);
  // What is wrong may be the loop's condition.
  if (path.size() == 1) test = with_dead_ends_as_outputs(std::move(test));
  return pruned(std::move(test));
}

Case with_trip_count(Case test, const GraphPath& path, std::int64_t trips) {
  const std::vector<Graph*> chain = open(test, path);
  Graph& body = *chain.back();
  Graph& outer = *chain[chain.size() - 2];
  Node& loop = outer.nodes[path.back().node];
  const std::string count = body.inputs[0] + "_count";
  std::erase_if(outer.constants, [&](const auto& constant) { return constant.first == count; });
  outer.constants.emplace_back(count, scalar(DType::I64, trips));
  loop.inputs.resize(std::max<std::size_t>(loop.inputs.size(), 2));
  loop.inputs[0] = count;
  loop.inputs[1].clear();
  body.outputs[0] = body.inputs[1];
  return pruned(std::move(test));
}

Case without_control_flow_output(Case test, const GraphPath& path, std::size_t output) {
  const std::vector<Graph*> chain = open(test, path);
  Graph& outer = *chain[chain.size() - 2];
  Node& node = outer.nodes[path.back().node];
  const std::string result = node.outputs[output];
  const std::size_t carried = output + 2;
  erase_at(node.outputs, output);
  std::erase(chain.front()->outputs, result);
  edit_each_graph(node, [&](Graph& nested) {
    erase_at(nested.outputs, node.op == "Loop" ? output + 1 : output);
  });
  if (node.op == "Loop" && carried < node.inputs.size()) {
    Graph& body = own_graph(node.attributes.front().second);
    Renaming first_values = {{body.inputs[carried], node.inputs[carried]},
                             {result, node.inputs[carried]}};
    first_values.erase("");
    erase_at(body.inputs, carried);
    erase_at(node.inputs, carried);
    rename_reads(outer, first_values);
  }
  return pruned(std::move(test));
}

Case without_attribute(Case test, const GraphPath& path, std::size_t node, std::size_t attribute) {
  erase_at(open(test, path).back()->nodes[node].attributes, attribute);
  return test;
}

Case without_operand(Case test, const GraphPath& path, std::size_t node, std::size_t operand) {
  std::vector<std::string>& inputs = open(test, path).back()->nodes[node].inputs;
  inputs[operand].clear();
  while (!inputs.empty() && inputs.back().empty()) inputs.pop_back();
  return pruned(std::move(test));
}

TensorType common_type(const std::vector<Tensor>& values) {
  TensorType type = type_of(values.front());
  for (const Tensor& value : values) {
    if (value.rank() != values.front().rank()) return {type.dtype, std::nullopt};
    for (std::size_t axis = 0; axis < value.rank(); ++axis) {
      std::optional<std::int64_t>& size = (*type.dimensions)[axis].size;
      if (size != value.shape()[axis]) size.reset();
    }
  }
  return type;
}

}  // namespace lockstep::reduce
