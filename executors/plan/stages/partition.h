#pragma once

#include <string>
#include <vector>

#include "executors/flags.h"
#include "program/program.h"

namespace lockstep::plan {

struct Partition {
  bool on_host = false;
  std::vector<std::size_t> nodes;
};

struct Partitioning {
  // In an order that can run.
  std::vector<Partition> partitions;
  // For each node, why it runs on the host. Empty on the device.
  std::vector<std::string> reasons;
};

// Why the flags send this node to the host, or "".
std::string fallback_reason(const Node& node, const Flags& flags);

// Whether a node nested in this one, at any depth, is sent to the host.
bool holds_fallback(const Node& node, const Flags& flags);

// Throws Unsupported if `require_full_compilation` forbids the result.
Partitioning partition(const Graph& graph, const Flags& flags);

Partitioning single_partition(const Graph& graph, bool on_host);

}  // namespace lockstep::plan
