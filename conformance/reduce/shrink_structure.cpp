#include <algorithm>

#include "conformance/reduce/graph_edits.h"
#include "conformance/reduce/shrinker.h"
#include "conformance/runner/prepared_case.h"
#include "program/operator_table.h"

namespace lockstep::reduce {
namespace {

// Edits add and remove nested graphs, so a graph is found again by its position in graph_paths().
std::optional<GraphPath> nth_path(const Shrinker& shrinker, std::size_t index) {
  std::vector<GraphPath> paths = graph_paths(shrinker.best().program.graph);
  return index < paths.size() ? std::optional(std::move(paths[index])) : std::nullopt;
}

const Graph& best_graph(const Shrinker& shrinker, const GraphPath& path) {
  return graph_at(shrinker.best().program.graph, path);
}

// Stops when the graph itself has been pruned away, or has moved.
void remove_nodes(Shrinker& shrinker, std::size_t index) {
  const auto size = [&] {
    const auto path = nth_path(shrinker, index);
    return path ? best_graph(shrinker, *path).nodes.size() : 0;
  };
  remove_chunks(size, [&](std::size_t begin, std::size_t end) {
    const GraphPath path = *nth_path(shrinker, index);
    const auto attempt = [&](Substitute substitute) {
      return shrinker.attempt([&](Case test) {
        return without_nodes(std::move(test), path, begin, end, substitute, shrinker.trace());
      });
    };
    if (!path.empty()) return attempt(Substitute::Operand) || attempt(Substitute::Constant);
    return attempt(Substitute::Input) ||
           (end - begin == 1 && (attempt(Substitute::Operand) || attempt(Substitute::Constant)));
  });
}

// True if the graph's node changed.
bool simplify_control_flow(Shrinker& shrinker, const GraphPath& path) {
  const Node node = best_graph(shrinker, {path.begin(), path.end() - 1}).nodes[path.back().node];
  if (shrinker.attempt(
          [&](Case test) { return with_graph_hoisted(std::move(test), path, shrinker.trace()); })) {
    return true;
  }
  for (std::size_t i = 0; node.op != "Scan" && node.outputs.size() > 1 && i < node.outputs.size();
       ++i) {
    if (shrinker.attempt(
            [&](Case test) { return without_control_flow_output(std::move(test), path, i); })) {
      return true;
    }
  }
  if (node.op != "Loop" || node.inputs[0].ends_with("_count")) return false;
  for (const std::int64_t trips : {1, 2, 3, 8, 64, 0}) {
    if (shrinker.attempt([&](Case test) { return with_trip_count(std::move(test), path, trips); }))
      return true;
  }
  return false;
}

// The attribute or operand that could be left out, counting through both.
bool drop_option(Shrinker& shrinker, const GraphPath& path, std::size_t index) {
  const Node node = best_graph(shrinker, path).nodes[index];
  for (std::size_t i = 0; i < node.attributes.size(); ++i) {
    if (shrinker.attempt(
            [&](Case test) { return without_attribute(std::move(test), path, index, i); }))
      return true;
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const bool optional = node.schema->input(i)->presence != Presence::Single;
    if (optional && node.has_input(i) && shrinker.attempt([&](Case test) {
          return without_operand(std::move(test), path, index, i);
        })) {
      return true;
    }
  }
  return false;
}

}  // namespace

const Trace& Shrinker::trace() {
  if (trace_) return *trace_;
  const bool feeds_back = std::any_of(best_.runs.begin(), best_.runs.end(),
                                      [](const Run& run) { return !run.fed_back.empty(); });
  return trace_.emplace(trace_values(
      best_.program, feeds_back ? runner::PreparedCase(best_).workload()->runs : best_.runs));
}

bool Shrinker::attempt(const std::function<Case(Case)>& edit) {
  if (!may_go_on_()) return false;
  try {
    Case candidate = edit(best_);
    validate(candidate.program);
    if (!fails_(candidate)) return false;
    best_ = std::move(candidate);
  } catch (const std::exception&) {
    return false;
  }
  trace_.reset();
  ++improvements_;
  return true;
}

void remove_chunks(const std::function<std::size_t()>& size,
                   const std::function<void(std::size_t, std::size_t)>& remove) {
  for (std::size_t chunk = size(); chunk > 0; chunk = chunk == 1 ? 0 : (chunk + 1) / 2) {
    // From the end: what comes after a fault can always go, and often takes more with it.
    for (std::size_t end = size(); end > 0;) {
      const std::size_t begin = end - std::min(chunk, end);
      remove(begin, end);
      end = std::min(begin, size());
    }
  }
}

void shrink_runs(Shrinker& shrinker) {
  const auto size = [&] { return shrinker.best().runs.size(); };
  remove_chunks(size, [&](std::size_t begin, std::size_t end) {
    const bool orphans_feedback =
        begin == 0 && end < size() && !shrinker.best().runs[end].fed_back.empty();
    return end - begin < size() && !orphans_feedback && shrinker.attempt([&](Case test) {
      test.runs.erase(test.runs.begin() + begin, test.runs.begin() + end);
      return test;
    });
  });
}

void shrink_outputs(Shrinker& shrinker) {
  remove_chunks([&] { return shrinker.best().program.graph.outputs.size(); },
                [&](std::size_t begin, std::size_t end) {
                  return shrinker.attempt([&](Case test) {
                    std::vector<std::string>& outputs = test.program.graph.outputs;
                    outputs.erase(outputs.begin() + begin, outputs.begin() + end);
                    return pruned(std::move(test));
                  });
                });
}

void shrink_nodes(Shrinker& shrinker) {
  remove_nodes(shrinker, 0);
  for (std::size_t index = 1; const auto path = nth_path(shrinker, index);) {
    if (simplify_control_flow(shrinker, *path)) continue;
    remove_nodes(shrinker, index++);
  }
}

void shrink_attributes(Shrinker& shrinker) {
  const auto has_node = [&](std::size_t index, std::size_t node) {
    const auto path = nth_path(shrinker, index);
    return path && node < best_graph(shrinker, *path).nodes.size();
  };
  for (std::size_t index = 0; nth_path(shrinker, index); ++index) {
    for (std::size_t node = 0; has_node(index, node);) {
      if (!drop_option(shrinker, *nth_path(shrinker, index), node)) ++node;
    }
  }
}

}  // namespace lockstep::reduce
