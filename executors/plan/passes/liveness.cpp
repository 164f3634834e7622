#include "executors/plan/passes/liveness.h"

namespace lockstep::plan {

std::size_t result_count(const Primitive& control) { return control.operands.size() / 2; }

std::vector<bool> live_values(const PrimitiveGraph& graph) {
  std::vector<ValueId> next_value(graph.values.size(), -1);
  for (const Primitive& value : graph.values) {
    const std::size_t count = value.kind == PrimitiveKind::Loop ? result_count(value) : 0;
    for (std::size_t i = 0; i < count; ++i)
      next_value[value.operands[i]] = value.operands[count + i];
  }

  std::vector<bool> live(graph.values.size(), false);
  std::vector<ValueId> pending = graph.outputs;
  while (!pending.empty()) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (live[id]) continue;
    live[id] = true;
    const Primitive& value = graph[id];
    if (value.kind == PrimitiveKind::Loop || value.kind == PrimitiveKind::Branch) {
      pending.push_back(value.operands[0]);
      continue;
    }
    pending.insert(pending.end(), value.operands.begin(), value.operands.end());
    if (value.kind == PrimitiveKind::Carried) pending.push_back(next_value[id]);
    if (value.kind != PrimitiveKind::Result) continue;
    const Primitive& control = graph[value.operands[0]];
    if (control.kind == PrimitiveKind::Loop) {
      pending.push_back(control.operands[value.index]);
    } else {
      pending.push_back(control.operands[1 + value.index]);
      pending.push_back(control.operands[1 + value.index + result_count(control)]);
    }
  }
  return live;
}

}  // namespace lockstep::plan
