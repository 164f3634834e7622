#include "reference/execution.h"

#include <algorithm>

#include "reference/indexing.h"

namespace lockstep::reference {
namespace {

// Already names its node, so the nodes around that one leave it alone.
class PlacedError : public InputError {
 public:
  using InputError::InputError;
};

void spread_free_elements(const Value& operand, Value& result) {
  const Value repeated = broadcast_to(operand, result.shape());
  for (std::int64_t i = 0; i < result.size(); ++i) {
    if (repeated.is_free(i)) result.set_free(i);
  }
}

void wrap_integers(Value& result) {
  if (size_of(result.dtype()) == sizeof(std::int64_t)) return;
  const auto y = result.elements<std::uint64_t>();
  const std::uint64_t lowest = lowest_of(result.dtype());
  const std::uint64_t bits = highest_of(result.dtype()) - lowest;
  // Elements shared with an operand are in range already, and other threads may be reading them.
  if (!any_element(result.size(), [=](std::int64_t i) { return y[i] - lowest > bits; })) return;
  if (result.dtype() == DType::Bool) {
    for_each_element(result.size(), [=](std::int64_t i) { y[i] = y[i] != 0; });
  } else {
    for_each_element(result.size(),
                     [=](std::int64_t i) { y[i] = ((y[i] - lowest) & bits) + lowest; });
  }
}

}  // namespace

Execution::Execution(const Schedule& schedule, const Perturbation& perturbation,
                     std::int64_t trip_limit)
    : schedule_(schedule),
      perturbation_(perturbation),
      trip_limit_(trip_limit),
      slots_(schedule.slot_count) {}

const Value* Execution::find(const Operand& operand) const {
  return operand.slot >= 0 ? &slots_[operand.slot] : operand.constant;
}

std::vector<Value> Execution::run(const Block& block, std::vector<Value> inputs) {
  require(inputs.size() == block.graph->inputs.size(), "the graph takes {} inputs, not {}",
          block.graph->inputs.size(), inputs.size());
  std::move(inputs.begin(), inputs.end(), slots_.begin() + block.first_input);
  std::vector<const Value*> operands;
  for (const std::size_t site : block.steps) run_step(site, operands);
  std::vector<Value> outputs;
  outputs.reserve(block.outputs.size());
  for (const Operand& output : block.outputs) outputs.push_back(*find(output));
  for (const int slot : block.last_used) slots_[slot] = {};
  return outputs;
}

void Execution::run_step(std::size_t site, std::vector<const Value*>& operands) {
  const Step& step = schedule_.steps[site];
  const Flow flow = step.op->flow;
  const std::span<Value> results(slots_.data() + step.first_output, step.node->outputs.size());

  std::vector<Value> flushed(perturbation_.flushes_subnormals ? step.inputs.size() : 0);
  operands.clear();
  for (const Operand& input : step.inputs) {
    const Value* operand = find(input);
    if (operand != nullptr && operand->is_float() && flow != Flow::Moves) {
      has_latitude_ = true;
      if (!flushed.empty()) operand = &(flushed[operands.size()] = without_subnormals(*operand));
    }
    operands.push_back(operand);
  }

  ++evaluations_;
  Call call(*step.node, *this, operands, results, site);
  evaluate(*step.op, call);

  for (Value& result : results) {
    if (!result.defined()) continue;
    if (call.steered_by_free_) {
      result.set_shape_free();
    } else if (flow == Flow::Mixes || flow == Flow::Elementwise) {
      for (const Value* operand : operands) {
        if (operand == nullptr || !operand->any_free()) continue;
        // Operands were lined up differently before opset 7.
        const bool mixes =
            flow == Flow::Mixes || (step.node->version < 7 && operand->shape() != result.shape());
        mixes ? result.set_all_free() : spread_free_elements(*operand, result);
      }
    }
  }
  for (const int slot : step.last_used) slots_[slot] = {};
}

void Execution::evaluate(const Operator& op, Call& call) {
  // A failure that noise or an undefined value brought about says nothing of the program.
  const auto excuse = [&] {
    if (!call.steered_by_free_ && !perturbation_.strays()) return false;
    call.steered_by_free_ = true;
    for (std::size_t i = 0; i < call.outputs_.size(); ++i) call.outputs_[i] = call.zeros({0}, i);
    return true;
  };
  try {
    op.evaluate(call);
    for (std::size_t i = call.output_count_; i < call.outputs_.size(); ++i) {
      require(!call.node.has_output(i), "there is no result {} with these attributes", i);
    }
  } catch (const PlacedError&) {
    if (!excuse()) throw;
  } catch (const InputError& error) {
    const std::string_view message = error.what();
    const bool is_placed = message.starts_with(call.node.place);
    if (!excuse()) {
      throw PlacedError(is_placed ? error.what() : fmt::format("{}: {}", call.node.place, message));
    }
  } catch (const RunawayLoop&) {
    if (!excuse()) throw;
  }
}

Noise Execution::noise_for(const Call& call) const {
  return {perturbation_, call.site_ | call.output_count_ << 40, evaluations_};
}

void Execution::finish(const Call& call, Value& result, Allowance allowance,
                       std::span<const double> errors) {
  const Operator& op = *schedule_.steps[call.site_].op;
  if (!result.is_float()) {
    if (op.flow != Flow::Moves) wrap_integers(result);
    return;
  }
  const Noise noise = noise_for(call);
  if (!allowance.is_exact) {
    has_latitude_ = true;
    noise.disturb(result, allowance, errors);
  }
  if (op.flow != Flow::Moves && op.zero_sign == ZeroSign::Either) {
    has_latitude_ = true;
    noise.flip_zeros(result);
  }
}

Body::Body(Call& call, std::string_view attribute) : call_(call) {
  const Graph* graph = &call.node.graph(attribute);
  for (const Block& block : call.execution_.schedule_.steps[call.site_].bodies) {
    if (block.graph == graph) block_ = &block;
  }
}

std::vector<Value> Body::run(std::vector<Value> inputs) const {
  return call_.execution_.run(*block_, std::move(inputs));
}

std::vector<Value> Body::run_trip(std::vector<Value> inputs) const {
  Execution& execution = call_.execution_;
  if (++execution.trips_ > execution.trip_limit_) throw RunawayLoop(execution.trip_limit_);
  return run(std::move(inputs));
}

std::vector<Value> Body::rehearse(std::vector<Value> inputs) const {
  // The rehearsal's own loops get a small budget, and do not count against the run's.
  constexpr std::int64_t kRehearsalTrips = 10'000;
  Execution rehearsal = call_.execution_;
  rehearsal.trips_ = 0;
  rehearsal.trip_limit_ = kRehearsalTrips;
  try {
    return rehearsal.run(*block_, std::move(inputs));
  } catch (const InputError&) {
    return {};
  } catch (const RunawayLoop&) {
    return {};
  }
}

}  // namespace lockstep::reference
