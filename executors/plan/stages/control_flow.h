#pragma once

#include <string>

#include "executors/flags.h"
#include "executors/plan/builder.h"
#include "program/program.h"

namespace lockstep::plan {

// Thrown while lowering a Loop or an If that no single plan can hold, so the host must drive it.
struct Uncapturable {
  std::string reason;
};

// Lowers any node, with the graphs nested in it.
class NodeLowering {
 public:
  NodeLowering(Builder& builder, const Flags& flags) : builder_(builder), flags_(flags) {}

  // `reads` are laid out as reads_of(). Errors name the node's place.
  Values lower(const Node& node, const Values& reads);

 private:
  Values lower_graph(const Node& owner, const Graph& graph, const Values& inputs,
                     const Values& reads);
  Values lower_if(const Node& node, const Values& reads);
  Values lower_loop(const Node& node, const Values& reads);
  Values scan_buffers(const Node& node, const Values& reads, const Values& initial);

  Builder& builder_;
  const Flags& flags_;
  std::int32_t groups_ = 0;
};

// Throws InputError unless the operand of a Loop or an If has one element.
void require_single(const Node& node, const char* role, const Shape& shape);

}  // namespace lockstep::plan
