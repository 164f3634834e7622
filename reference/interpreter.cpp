#include "reference/interpreter.h"

#include <malloc.h>

#include "reference/execution.h"

namespace lockstep::reference {
namespace {

const Registry& registry() {
  static const Registry kRegistry = [] {
    Registry all;
    add_core_operators(all);
    add_tensor_operators(all);
    return all;
  }();
  return kRegistry;
}

}  // namespace

struct Interpreter::Compiled {
  explicit Compiled(Program source)
      : program(std::move(source)), schedule(program.graph, registry()) {}

  Program program;
  Schedule schedule;
};

Interpreter::Interpreter(Program program)
    : compiled_(std::make_shared<const Compiled>(std::move(program))) {}

const Program& Interpreter::program() const { return compiled_->program; }

void Interpreter::run(Context& context) const {
  if (!context.device_inputs.empty() || !context.device_outputs.empty()) {
    throw Unsupported("the reference does not take tensors in device memory");
  }
  context.outputs = outputs_of(evaluate(bind(context.inputs), context.trip_limit));
}

std::vector<Value> Interpreter::bind(const Bindings& inputs) const {
  check_bindings(program(), Context(inputs));
  std::vector<Value> values;
  for (const std::string& name : program().graph.inputs) {
    values.push_back(Value::from(inputs.at(name)));
  }
  return values;
}

Evaluation Interpreter::evaluate(const std::vector<Value>& inputs, std::int64_t trip_limit,
                                 const Perturbation& perturbation) const {
  Execution execution(compiled_->schedule, perturbation, trip_limit);
  std::vector<Value> outputs = execution.run(compiled_->schedule.main, inputs);
  return {std::move(outputs), execution.trips(), execution.has_latitude(), execution.may_trap()};
}

Bindings Interpreter::outputs_of(const Evaluation& evaluation) const {
  Bindings outputs;
  for (std::size_t i = 0; i < evaluation.outputs.size(); ++i) {
    outputs.emplace(program().graph.outputs[i], evaluation.outputs[i].to_tensor());
  }
  return outputs;
}

Bindings run(const Program& program, const Bindings& inputs) {
  Context context(inputs);
  Interpreter(program).run(context);
  return std::move(context.outputs);
}

void retain_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& [name, op] : registry().operators()) names.push_back(name);
  return names;
}

}  // namespace lockstep::reference
