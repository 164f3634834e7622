#pragma once

#include <cstddef>
#include <deque>
#include <vector>

#include "reference/operator.h"

namespace lockstep::reference {

// Where a name's value is while a program runs. Neither, for an operand that is left out.
struct Operand {
  const Value* constant = nullptr;
  int slot = -1;
};

struct Block;

// One node, with its names resolved.
struct Step {
  const Node* node = nullptr;
  const Operator* op = nullptr;
  bool is_nested = false;
  std::vector<Operand> inputs;
  int first_output = 0;        // its results take consecutive slots
  std::vector<int> last_used;  // slots that nothing after it reads
  std::vector<Block> bodies;
};

// One graph.
struct Block {
  const Graph* graph = nullptr;
  int first_input = 0;  // likewise
  std::vector<std::size_t> steps;
  std::vector<Operand> outputs;
  std::vector<int> last_used;  // by the outputs, or by nothing at all
};

// A program's graphs, in one numbering of steps and slots. It points into the program.
struct Schedule {
  // Throws Unsupported for an operator that the registry lacks.
  Schedule(const Graph& graph, const Registry& registry);
  Schedule(const Schedule&) = delete;

  std::deque<Value> constants;
  std::deque<Step> steps;
  int slot_count = 0;
  Block main;
};

}  // namespace lockstep::reference
