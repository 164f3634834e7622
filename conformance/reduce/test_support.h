#pragma once

#include <set>

#include "conformance/runner/backends.h"
#include "program/graph_walk.h"
#include "reference/interpreter.h"

namespace lockstep::reduce {

// The reference with planted bugs. Its Sin is always Cos. With fuse=true it also fuses Tanh into a
// following Neg and forgets the sign, unless the Tanh is an output. With flaky=true, every other
// program is spared.
class BuggyBackend final : public Backend {
 public:
  static void install() {
    runner::add_backend_kind({.name = "buggy", .make = [](const runner::BackendSetup&) {
                                return std::make_unique<BuggyBackend>();
                              }});
  }

  std::string name() const override { return "buggy"; }
  std::span<const FlagSpec> flag_specs() const override { return flags_; }

  std::unique_ptr<Executable> compile(const Program& program, const Flags& flags) const override {
    Program wrong = program;
    if (!flags.enabled("flaky") || compiled_++ % 2 == 0) plant(wrong.graph, flags.enabled("fuse"));
    validate(wrong);
    return std::make_unique<Interpreted>(std::move(wrong));
  }

 private:
  struct Interpreted final : Executable {
    explicit Interpreted(Program program) : interpreter(std::move(program)) {}
    void run(Context& context) const override { interpreter.run(context); }

    reference::Interpreter interpreter;
  };

  static void plant(Graph& graph, bool fuse) {
    std::set<std::string> fusable;
    for (Node& node : graph.nodes) {
      if (node.op == "Tanh" && fuse) fusable.insert(node.outputs[0]);
      for (const std::string& output : graph.outputs) fusable.erase(output);
      if (node.op == "Neg" && fusable.contains(node.inputs[0])) node.op = "Identity";
      if (node.op == "Sin") node.op = "Cos";
      edit_each_graph(node, [&](Graph& nested) { plant(nested, fuse); });
    }
  }

  std::vector<FlagSpec> flags_ = {
      {.name = "fuse", .default_value = "true", .values = {"true", "false"}},
      {.name = "flaky", .default_value = "false", .values = {"false"}},
      {.name = "idle", .default_value = "false", .values = {"false", "true"}}};
  mutable int compiled_ = 0;
};

}  // namespace lockstep::reduce
