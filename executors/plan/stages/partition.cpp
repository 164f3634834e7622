#include "executors/plan/stages/partition.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <unordered_map>

#include "executors/plan/lower/lowering.h"
#include "executors/plan/stages/nodes.h"
#include "executors/plan/stages/scan_rewrite.h"
#include "program/errors.h"

namespace lockstep::plan {
namespace {

bool computes(const Node& node) {
  constexpr std::array kFree = {"Constant", "Flatten", "Identity", "Reshape",
                                "Shape",    "Size",    "Squeeze",  "Unsqueeze"};
  return std::find(kFree.begin(), kFree.end(), node.op) == kFree.end();
}

std::int64_t weight_of(const Node& node, bool computing_only) {
  if (is_scan_helper(node) || (computing_only && !computes(node))) return 0;
  std::int64_t weight = 1;
  for (const Graph* graph : graphs_of(node)) {
    for (const Node& nested : graph->nodes) weight += weight_of(nested, computing_only);
  }
  return weight;
}

// Levels alternate between the device (even) and the host (odd), and run in order.
std::size_t level_from(std::size_t earliest, bool on_host) {
  return earliest + (earliest % 2 != static_cast<std::size_t>(on_host) ? 1 : 0);
}

std::vector<std::size_t> adjacent_levels(const std::vector<std::string>& reasons) {
  std::vector<std::size_t> levels;
  for (const std::string& reason : reasons) {
    levels.push_back(level_from(levels.empty() ? 0 : levels.back(), !reason.empty()));
  }
  return levels;
}

// Each node takes the earliest level that its operands allow, so no group could be larger.
std::vector<std::size_t> global_levels(const Graph& graph,
                                       const std::vector<std::string>& reasons) {
  std::unordered_map<std::string_view, std::size_t> level_of;
  std::vector<std::size_t> levels;
  for (const Node& node : graph.nodes) {
    std::size_t earliest = 0;
    for (const std::string_view name : reads_of(node)) {
      if (!name.empty()) earliest = std::max(earliest, level_of[name]);
    }
    levels.push_back(level_from(earliest, !reasons[levels.size()].empty()));
    for (const std::string& name : node.outputs) level_of[name] = levels.back();
  }
  return levels;
}

std::vector<Partition> grouped(const std::vector<std::size_t>& levels) {
  std::vector<Partition> partitions;
  for (std::size_t node = 0; node < levels.size(); ++node) {
    while (partitions.size() <= levels[node]) partitions.push_back({partitions.size() % 2 == 1});
    partitions[levels[node]].nodes.push_back(node);
  }
  std::erase_if(partitions, [](const Partition& partition) { return partition.nodes.empty(); });
  return partitions;
}

void send_small_blocks_to_host(const Graph& graph, const Flags& flags, Partitioning& result) {
  const std::int64_t least = flags.integer("min_block_size");
  if (least <= 1 || flags.enabled("require_full_compilation")) return;
  const bool computing_only = flags.text("partitioner") == "global";
  std::vector<Partition> joined;
  for (Partition& partition : result.partitions) {
    std::int64_t weight = 0;
    for (const std::size_t node : partition.nodes)
      weight += weight_of(graph.nodes[node], computing_only);
    if (!partition.on_host && weight < least) {
      partition.on_host = true;
      for (const std::size_t node : partition.nodes) {
        result.reasons[node] =
            fmt::format("its block of {} is below min_block_size={}", weight, least);
      }
    }
    if (joined.empty() || joined.back().on_host != partition.on_host)
      joined.push_back({partition.on_host});
    joined.back().nodes.insert(joined.back().nodes.end(), partition.nodes.begin(),
                               partition.nodes.end());
  }
  result.partitions = std::move(joined);
}

}  // namespace

std::string fallback_reason(const Node& node, const Flags& flags) {
  if (is_scan_helper(node)) return "";
  const std::vector<std::string> forced = flags.list("host_ops");
  if (std::find(forced.begin(), forced.end(), node.op) != forced.end()) return "host_ops names it";
  if (!is_control_flow(node) && has_data_dependent_shape(node) &&
      flags.enabled("fallback_data_dependent_ops")) {
    return "its shape depends on data, and fallback_data_dependent_ops=true";
  }
  return "";
}

bool holds_fallback(const Node& node, const Flags& flags) {
  for (const Graph* graph : graphs_of(node)) {
    for (const Node& nested : graph->nodes) {
      if (!fallback_reason(nested, flags).empty() || holds_fallback(nested, flags)) return true;
    }
  }
  return false;
}

Partitioning partition(const Graph& graph, const Flags& flags) {
  Partitioning result;
  bool is_mixed = false;
  for (const Node& node : graph.nodes) {
    const std::string& reason = result.reasons.emplace_back(fallback_reason(node, flags));
    if (reason.empty()) continue;
    if (flags.enabled("require_full_compilation")) {
      throw Unsupported(fmt::format(
          "{}: falls back to cpu as {}, but require_full_compilation=true", node.place, reason));
    }
    is_mixed = true;
  }
  result.partitions = grouped(is_mixed && flags.text("partitioner") == "global"
                                  ? global_levels(graph, result.reasons)
                                  : adjacent_levels(result.reasons));
  send_small_blocks_to_host(graph, flags, result);
  return result;
}

Partitioning single_partition(const Graph& graph, bool on_host) {
  Partition all{on_host, std::vector<std::size_t>(graph.nodes.size())};
  std::iota(all.nodes.begin(), all.nodes.end(), 0);
  return {{std::move(all)}, std::vector<std::string>(graph.nodes.size())};
}

}  // namespace lockstep::plan
