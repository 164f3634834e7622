#pragma once

#include <span>
#include <string>
#include <vector>

#include "executors/plan/stages/partition.h"
#include "program/program.h"

namespace lockstep::plan {

using Slot = std::int32_t;
inline constexpr Slot kNoSlot = -1;

// A graph's nodes in running order, with names resolved to slots. The first slots hold its inputs
// and then its captures.
struct Layout {
  struct Entry {
    const Node* node = nullptr;
    std::vector<Slot> reads;  // laid out as reads_of()
    std::vector<Slot> writes;
    bool on_host = false;
    std::string fallback_reason;
    // Its graphs are split between the device and the host.
    bool holds_fallback = false;
  };

  struct SlotFacts {
    Tensor constant;
    // The position of its last reader. For an output, that is past the last node.
    std::size_t last_read = 0;
    bool read_on_device = false;
  };

  // `captured` holds, for each capture, its value if that is a constant.
  Layout(const Graph& graph, Partitioning partitioning, std::span<const Tensor> captured);

  std::vector<Entry> entries;
  std::vector<SlotFacts> slots;
  std::vector<Slot> outputs;
};

}  // namespace lockstep::plan
