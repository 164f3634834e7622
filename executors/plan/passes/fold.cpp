#include "executors/plan/passes/fold.h"

#include <algorithm>
#include <unordered_set>

#include "executors/plan/passes/liveness.h"
#include "executors/plan/passes/pipeline.h"
#include "executors/plan/silent_run.h"
#include "executors/plan/simplify.h"

namespace lockstep::plan {
namespace {

using Kind = PrimitiveKind;

constexpr std::int64_t kAlwaysFoldedSize = 4096;

// One view of a constant is free to read, and an Iota is free to compute.
bool does_work(const PrimitiveGraph& graph, const Primitive& value) {
  if (value.kind == Kind::View) return graph[value.operands[0]].kind == Kind::View;
  return value.kind != Kind::Constant && value.kind != Kind::Iota;
}

std::vector<bool> foldable_values(const PrimitiveGraph& graph) {
  std::vector<bool> foldable(graph.values.size(), false);
  std::vector<std::int64_t> source_size(graph.values.size(), 0);
  for (ValueId id = 0; id < graph.size(); ++id) {
    const Primitive& value = graph[id];
    if (!value.is_constant) continue;
    const std::int64_t size = element_count(value.shape);
    std::int64_t sources = value.kind == Kind::Constant ? size : 0;
    for (const ValueId operand : value.operands) sources += source_size[operand];
    foldable[id] = does_work(graph, value) && size <= std::max(sources, kAlwaysFoldedSize);
    source_size[id] = std::min(sources, size);
  }
  return foldable;
}

}  // namespace

std::vector<ValueId> ancestors_of(const PrimitiveGraph& graph, const std::vector<ValueId>& values) {
  std::unordered_set<ValueId> seen;
  for (std::vector<ValueId> pending = values; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (!seen.insert(id).second) continue;
    pending.insert(pending.end(), graph[id].operands.begin(), graph[id].operands.end());
  }
  std::vector<ValueId> ancestors(seen.begin(), seen.end());
  std::sort(ancestors.begin(), ancestors.end());
  return ancestors;
}

std::vector<Tensor> evaluate(const PrimitiveGraph& graph, const std::vector<ValueId>& values,
                             const Engine& host,
                             const std::function<Tensor(const Primitive&)>& input) {
  const std::vector<ValueId> ancestors = ancestors_of(graph, values);
  const auto renumbered = [&](ValueId id) {
    return static_cast<ValueId>(std::lower_bound(ancestors.begin(), ancestors.end(), id) -
                                ancestors.begin());
  };
  PrimitiveGraph part;
  for (const ValueId id : ancestors) {
    Primitive& value = part.values.emplace_back(graph[id]);
    value.scope = 0;
    value.group = 0;
    for (ValueId& operand : value.operands) operand = renumbered(operand);
    if (value.kind == Kind::Input) value = constant_primitive(input(value));
  }
  std::vector<Operand> outputs;
  for (const ValueId id : values) {
    part.outputs.push_back(renumbered(id));
    outputs.push_back({graph[id].dtype, graph[id].shape});
  }

  // The caller's flags play no part, so that a constant has one value under all of them.
  static const Flags flags;
  SilentRun state(0);
  host.compile(make_plan(part, flags), flags)->run({}, outputs, state);
  std::vector<Tensor> tensors;
  for (Operand& output : outputs) tensors.push_back(std::move(output.host));
  return tensors;
}

void fold_constants(PrimitiveGraph& graph, const Engine& host) {
  const std::vector<bool> foldable = foldable_values(graph);
  if (std::find(foldable.begin(), foldable.end(), true) == foldable.end()) return;

  const std::vector<bool> live = live_values(graph);
  std::vector<bool> read(graph.values.size(), false);
  for (const ValueId output : graph.outputs) read[output] = true;
  std::vector<ValueId> frontier;
  for (ValueId id = graph.size(); id-- > 0;) {
    if (!live[id] || (graph[id].is_constant && !read[id])) continue;
    if (foldable[id]) {
      frontier.push_back(id);
    } else {
      for (const ValueId operand : graph[id].operands) read[operand] = true;
    }
  }
  if (frontier.empty()) return;
  std::vector<Tensor> tensors = evaluate(graph, frontier, host);
  for (std::size_t i = 0; i < frontier.size(); ++i) {
    graph[frontier[i]] = constant_primitive(std::move(tensors[i]));
  }
}

}  // namespace lockstep::plan
