#pragma once

#include <vector>

#include "executors/plan/stages/block.h"

namespace lockstep::plan {

// Runs the Loop or If at a position from the host, one graph at a time, so that shapes and
// partitions may differ each time. `reads` are laid out as reads_of().
std::vector<Operand> run_control_flow(const Block& block, std::size_t position,
                                      const std::vector<Operand>& reads, RunState& state);

// The arguments of one of a node's graphs: for a Loop's body, those of the first trip.
std::vector<Operand> first_arguments(const Node& node, const Graph& graph,
                                     const std::vector<Operand>& reads);

}  // namespace lockstep::plan
