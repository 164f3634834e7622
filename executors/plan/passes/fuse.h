#pragma once

#include <map>
#include <utility>
#include <vector>

#include "executors/flags.h"
#include "executors/plan/costs.h"
#include "executors/plan/primitive.h"

namespace lockstep::plan {

// A kernel before it has instructions: it stores `root`, computing all below that is not stored.
struct Draft {
  ValueId root = -1;
  ScopeId scope = 0;
  // The root's shape, then the axes of a reduction under it.
  Shape domain;
  std::vector<bool> row_axes;
  std::int64_t row_length = 1;
  // The MatMul whose epilogue this is.
  ValueId product = -1;
  int size = 0;
};

// Names a value that must be copied to a buffer of its reader's: the reader and its operand.
using CopyKey = std::pair<ValueId, std::size_t>;
inline constexpr ValueId kGraphOutputs = -1;

struct Fusion {
  std::vector<Draft> drafts;
  std::vector<bool> live;
  // The value has a buffer.
  std::vector<bool> stored;
  // For a stored value that a kernel computes, its draft; otherwise -1.
  std::vector<int> draft_of;
  std::map<CopyKey, int> copies;
};

// Decides which values are stored, and which are computed inside the kernels that read them,
// once or (with `recompute`) several times.
Fusion fuse(const PrimitiveGraph& graph, const Flags& flags, Costs costs = {});

// False for a view of an Iota, which may be far larger than the view.
bool is_view_of_memory(const PrimitiveGraph& graph, const Primitive& value);

// The stored value that a MatMul reads for an operand: views are read in place.
ValueId matrix_source(const PrimitiveGraph& graph, ValueId operand);

}  // namespace lockstep::plan
