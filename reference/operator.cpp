#include "reference/operator.h"

#include <stdexcept>

#include "reference/execution.h"

namespace lockstep::reference {

Call::Call(const Node& called, Execution& execution, std::span<const Value* const> inputs,
           std::span<Value> outputs, std::uint64_t site)
    : node(called), execution_(execution), inputs_(inputs), outputs_(outputs), site_(site) {
  for (const Value* operand : inputs) {
    if (operand == nullptr) continue;
    if (operand->shape_is_free() || (operand->is_unvisited() && alternative()))
      steered_by_free_ = true;
  }
}

const Value& Call::input(std::size_t index) const {
  require(has_input(index), "operand {} is missing", index);
  return *inputs_[index];
}

const Value& Call::parameter(std::size_t index) {
  const Value& operand = input(index);
  if (operand.any_free()) steered_by_free_ = true;
  return operand;
}

std::vector<std::int64_t> Call::integers(std::size_t index) {
  const Value& operand = parameter(index);
  require(!operand.is_float(), "operand {} must hold integers", index);
  return {operand.integers().begin(), operand.integers().end()};
}

std::int64_t Call::integer(std::size_t index) {
  const std::vector<std::int64_t> elements = integers(index);
  require(elements.size() == 1, "operand {} must have one element, not {}", index, elements.size());
  return elements[0];
}

double Call::real(std::size_t index) {
  const Value& operand = parameter(index);
  require(operand.size() == 1, "operand {} must have one element, not {}", index, operand.size());
  return operand.number(0);
}

std::vector<std::int64_t> Call::integers(std::size_t index, std::string_view attribute) {
  return has_input(index) ? integers(index) : node.integers_or(attribute, {});
}

bool Call::is_nested() const { return execution_.schedule_.steps[site_].is_nested; }

bool Call::alternative() {
  execution_.has_latitude_ = true;
  return execution_.noise_for(*this).takes_alternative();
}

bool Call::may_break_ties() {
  return alternative() || execution_.perturbation_.alternatives == Perturbation::Choice::SomeTies;
}

void Call::allow_trap() const { execution_.may_trap_ = true; }

bool Call::breaks_tie_otherwise() {
  execution_.has_latitude_ = true;
  return execution_.noise_for(*this).breaks_tie_otherwise(tie_count_++);
}

Arithmetic Call::arithmetic(DType type) const {
  const Perturbation& perturbation = execution_.perturbation_;
  return {type, perturbation.scale != 0, perturbation.tf32_products,
          perturbation.ignores_range == Perturbation::Choice::Everywhere};
}

DType Call::output_type(std::size_t index) const {
  // An optional result that the node does not list is dropped, whatever its type.
  return node.output_types[index < node.output_types.size() ? index : 0];
}

Value Call::zeros(Shape shape, std::size_t index) const {
  return {output_type(index), std::move(shape)};
}

Inexact Call::inexact(Shape shape, std::size_t index) const {
  Inexact result{zeros(std::move(shape), index)};
  if (arithmetic().wants_error) result.error.resize(result.value.size());
  return result;
}

void Call::output(Value value, Allowance allowance) {
  if (node.has_output(output_count_)) {
    execution_.finish(*this, value, allowance, {});
    outputs_[output_count_] = std::move(value);
  }
  ++output_count_;
}

void Call::output(Inexact result) {
  if (node.has_output(output_count_)) {
    execution_.finish(*this, result.value, Allowance::rounded(), result.error);
    outputs_[output_count_] = std::move(result.value);
  }
  ++output_count_;
}

void Registry::add(std::string name, std::function<void(Call&)> evaluate, Flow flow,
                   ZeroSign zero_sign) {
  if (operators_.contains(name)) throw std::logic_error(name + " is registered twice");
  operators_.emplace(std::move(name), Operator{std::move(evaluate), flow, zero_sign});
}

}  // namespace lockstep::reference
