#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "program/context.h"
#include "program/program.h"
#include "reference/perturbation.h"
#include "reference/value.h"

namespace lockstep::reference {

struct Evaluation {
  std::vector<Value> outputs;  // in the program's order, not yet rounded
  std::int64_t trips = 0;
  // False if every correct implementation gives these very bits, free elements aside.
  bool has_latitude = false;
  // The run indexed out of range or divided an integer by zero, which a backend may refuse.
  bool may_trap = false;
};

// A program made ready to run, any number of times and from any thread.
class Interpreter {
 public:
  // Throws Unsupported for an operator that the reference lacks.
  explicit Interpreter(Program program);

  const Program& program() const;

  // As a backend: checks the bindings and sets context.outputs. Throws InputError, Unsupported or
  // RunawayLoop.
  void run(Context& context) const;

  // Checks the bindings and puts them in the program's order.
  std::vector<Value> bind(const Bindings& inputs) const;
  Evaluation evaluate(const std::vector<Value>& inputs, std::int64_t trip_limit,
                      const Perturbation& perturbation = {}) const;
  // By name, and rounded to their declared types.
  Bindings outputs_of(const Evaluation& evaluation) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

// The outputs of one run.
Bindings run(const Program& program, const Bindings& inputs);

// For a program's main(): has malloc keep freed tensors' memory for the next ones. By default it
// may hand their pages back after every run, and faulting them in again outweighs most operators.
void retain_freed_memory();

// Sorted.
std::vector<std::string> operator_names();

}  // namespace lockstep::reference
