#include "executors/plan/stages/layout.h"

#include <unordered_map>

#include "executors/plan/stages/nodes.h"

namespace lockstep::plan {

Layout::Layout(const Graph& graph, Partitioning partitioning, std::span<const Tensor> captured) {
  std::unordered_map<std::string_view, Slot> named = {{"", kNoSlot}};
  const auto define = [&](std::string_view name, Tensor constant = {}) {
    slots.push_back({std::move(constant)});
    const auto slot = static_cast<Slot>(slots.size()) - 1;
    if (!name.empty()) named[name] = slot;
    return slot;
  };
  for (const std::string& name : graph.inputs) define(name);
  for (std::size_t i = 0; i < captured.size(); ++i) define(graph.captures[i], captured[i]);
  for (const auto& [name, tensor] : graph.constants) define(name, tensor);

  std::vector<Entry> in_program_order;
  for (const Node& node : graph.nodes) {
    Entry& entry = in_program_order.emplace_back(Entry{&node});
    for (const std::string_view name : reads_of(node)) entry.reads.push_back(named.at(name));
    for (const std::string& name : node.outputs) {
      entry.writes.push_back(name.empty() ? kNoSlot : define(name));
    }
  }

  for (const Partition& partition : partitioning.partitions) {
    for (const std::size_t index : partition.nodes) {
      Entry& entry = in_program_order[index];
      entry.on_host = partition.on_host;
      entry.fallback_reason = std::move(partitioning.reasons[index]);
      for (const Slot slot : entry.reads) {
        if (slot == kNoSlot) continue;
        slots[slot].last_read = entries.size();
        slots[slot].read_on_device |= !entry.on_host;
      }
      entries.push_back(std::move(entry));
    }
  }
  for (const std::string& name : graph.outputs) {
    outputs.push_back(named.at(name));
    slots[outputs.back()].last_read = entries.size();
  }
}

}  // namespace lockstep::plan
