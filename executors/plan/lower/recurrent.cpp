#include <algorithm>
#include <optional>
#include <string>

#include "executors/plan/lower/rule.h"

namespace lockstep::plan::lower {
namespace {

struct Activation {
  std::string_view name;
  Value (*function)(Value x, double alpha, double beta);
  // Set for the parameters that it takes.
  std::optional<double> alpha;
  std::optional<double> beta;
};

constexpr Activation kActivations[] = {
    {"Relu", [](Value x, double, double) { return maximum(x, 0); }},
    {"Tanh", [](Value x, double, double) { return tanh(x); }},
    {"Sigmoid", [](Value x, double, double) { return sigmoid(x); }},
    {"Softsign", [](Value x, double, double) { return x / (1 + abs(x)); }},
    {"Softplus", [](Value x, double, double) { return softplus(x); }},
    {"Affine", [](Value x, double a, double b) { return a * x + b; }, 1, 0},
    {"LeakyRelu", [](Value x, double a, double) { return where(x < 0, a * x, x); }, 0.01F},
    {"ThresholdedRelu", [](Value x, double a, double) { return where(x >= a, x, 0); }, 1},
    {"ScaledTanh", [](Value x, double a, double b) { return a * tanh(b * x); }, 1, 1},
    {"HardSigmoid", [](Value x, double a, double b) { return clamp(a * x + b, 0, 1); }, 0.2F, 0.5},
    {"Elu", [](Value x, double a, double) { return where(x < 0, a * expm1(x), x); }, 1},
};

using Activations = std::vector<Activation>;

void assign_parameters(const Node& node, std::string_view name,
                       std::optional<double> Activation::*parameter, Activations& activations) {
  if (!node.has(name)) return;
  const std::vector<double> given = node.reals(name);
  auto next = given.begin();
  for (Activation& activation : activations) {
    if ((activation.*parameter) && next != given.end()) activation.*parameter = *next++;
  }
}

// One direction of a layer. Gates lie side by side along the last axis.
struct Cell {
  const Call& call;
  std::int64_t hidden;
  std::span<const Activation> activations;
  Value recurrence;       // [hidden, gates * hidden]
  Value recurrence_bias;  // for GRU, where it cannot all be added to the input's
  Value peepholes;

  Value gate(Value gates, std::int64_t first, std::int64_t count = 1) const {
    return slice(gates, gates.rank() - 1, first * hidden, count * hidden);
  }

  Value activate(std::size_t index, Value x) const {
    if (call.node.has("clip")) x = clamp(x, -call.node.real("clip"), call.node.real("clip"));
    const Activation& activation = activations[index];
    return activation.function(x, activation.alpha.value_or(0), activation.beta.value_or(0));
  }
};

// Each takes the projected input of one step and the state, whose first value is the output.

Values rnn_step(const Cell& cell, Value input, const Values& state) {
  return {cell.activate(0, input + matmul(state[0], cell.recurrence))};
}

Values gru_step(const Cell& cell, Value input, const Values& state) {
  const bool linear_first = cell.call.flag("linear_before_reset");
  const Value recurrent = matmul(state[0], cell.gate(cell.recurrence, 0, linear_first ? 3 : 2));
  const auto biased = [&](Value term, std::int64_t gate) {
    return cell.recurrence_bias ? term + cell.gate(cell.recurrence_bias, gate) : term;
  };
  const auto open = [&](std::int64_t gate) {
    return cell.activate(0, cell.gate(input, gate) + biased(cell.gate(recurrent, gate), gate));
  };
  const Value update = open(0);
  const Value recalled = linear_first
                             ? open(1) * biased(cell.gate(recurrent, 2), 2)
                             : biased(matmul(open(1) * state[0], cell.gate(cell.recurrence, 2)), 2);
  return {(1 - update) * cell.activate(1, cell.gate(input, 2) + recalled) + update * state[0]};
}

Values lstm_step(const Cell& cell, Value input, const Values& state) {
  enum Gate { kInput, kOutput, kForget, kCandidate };
  const Value gates = input + matmul(state[0], cell.recurrence);
  const auto open = [&](Gate gate, Value memory) {
    const Value own = cell.gate(gates, gate);
    return cell.activate(0, cell.peepholes ? own + cell.gate(cell.peepholes, gate) * memory : own);
  };
  const Value admit = open(kInput, state[1]);
  const Value retain = cell.call.flag("input_forget") ? 1 - admit : open(kForget, state[1]);
  const Value memory = retain * state[1] + admit * cell.activate(1, cell.gate(gates, kCandidate));
  return {open(kOutput, memory) * cell.activate(2, memory), memory};
}

struct CellKind {
  std::int64_t gates;
  std::size_t states;
  std::vector<std::string> default_activations;
  Values (*step)(const Cell&, Value, const Values&);
};

class Layer {
 public:
  Layer(const Call& call, CellKind kind)
      : call_(call),
        kind_(std::move(kind)),
        direction_(call.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == kBoth ? 2 : 1),
        hidden_(call.node.integer_or("hidden_size", call.ranked(2, "R", 3).shape()[2])),
        x_(swap_layout(call.ranked(0, "X", 3))),
        activations_(read_activations()) {
    const std::int64_t width = element_count({kind_.gates, hidden_});
    call.shaped(1, "W", {directions_, width, x_.shape()[2]});
    call.shaped(2, "R", {directions_, width, hidden_});
    call.shaped(3, "B", {directions_, 2 * width});
    call.shaped(4, "sequence_lens", {batch()});
    call.shaped(7, "P", {directions_, 3 * hidden_});
  }

  Values outputs() const {
    std::vector<Values> runs;
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      runs.push_back(run(direction));
    }
    const auto both = [&](std::size_t index, std::size_t axis) {
      Values parts;
      for (const Values& run : runs) parts.push_back(run[index]);
      return stack(parts, axis);
    };
    Values results(1);
    if (call_.node.has_output(0)) {
      results[0] = both(kind_.states, 1);
      if (call_.flag("layout")) results[0] = move_axis(results[0], 2, 0);
    }
    for (std::size_t state = 0; state < kind_.states; ++state) {
      results.push_back(swap_layout(both(state, 0)));
    }
    return results;
  }

 private:
  enum Direction { kForward, kReverse, kBoth };

  std::int64_t batch() const { return x_.shape()[1]; }
  Value swap_layout(Value value) const {
    return call_.flag("layout") ? move_axis(value, 0, 1) : value;
  }

  Activations read_activations() const {
    std::vector<std::string> names = kind_.default_activations;
    const std::size_t count = names.size() * static_cast<std::size_t>(directions_);
    names.insert(names.end(), kind_.default_activations.begin(), kind_.default_activations.end());
    if (call_.node.has("activations")) names = call_.node.texts("activations");
    require(names.size() >= count, "activations must have {} elements", count);
    Activations activations;
    for (const std::string& name : names) {
      const auto* found = std::find_if(std::begin(kActivations), std::end(kActivations),
                                       [&](const Activation& known) { return known.name == name; });
      require(found != std::end(kActivations), "unknown activation '{}'", name);
      activations.push_back(*found);
    }
    assign_parameters(call_.node, "activation_alpha", &Activation::alpha, activations);
    assign_parameters(call_.node, "activation_beta", &Activation::beta, activations);
    return activations;
  }

  Values initial_state(std::int64_t direction) const {
    const Shape shape = call_.flag("layout") ? Shape{batch(), directions_, hidden_}
                                             : Shape{directions_, batch(), hidden_};
    Values state;
    for (std::size_t index = 0; index < kind_.states; ++index) {
      const Value given = call_.shaped(5 + index, index == 0 ? "initial_h" : "initial_c", shape);
      state.push_back(given ? pick(swap_layout(given), 0, direction)
                            : filled(call_.builder, x_.dtype(), {batch(), hidden_}, 0));
    }
    if (call_.node.has_output(0)) {
      state.push_back(filled(call_.builder, x_.dtype(), {x_.shape()[0], batch(), hidden_}, 0));
    }
    return state;
  }

  // The last state, then the output of every step if that is wanted.
  Values run(std::int64_t direction) const {
    const auto own = [&](std::size_t index) { return pick(call_[index], 0, direction); };
    const std::size_t count = kind_.default_activations.size();
    Cell cell{call_, hidden_, std::span(activations_).subspan(count * direction, count),
              transpose_matrices(own(2))};
    if (call_[7]) cell.peepholes = own(7);
    Value inputs = matmul(x_, transpose_matrices(own(1)));
    if (call_[3]) {
      Value bias = cell.gate(own(3), 0, kind_.gates);
      cell.recurrence_bias = cell.gate(own(3), kind_.gates, kind_.gates);
      inputs = inputs + (kind_.step == gru_step ? bias : bias + cell.recurrence_bias);
    }
    const std::int64_t steps = x_.shape()[0];
    const bool backward = direction_ == kReverse || direction == 1;
    const auto advance = [&](Value index, const Values& state) {
      const Value time = backward ? steps - 1 - index : index;
      Values next = kind_.step(cell, gather(inputs, time, 0), state);
      Value output = next[0];
      if (call_[4]) {
        const Value active = time < along(cast(call_[4], DType::I64), 0, 2);
        output = where(active, output, 0);
        for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(active, next[i], state[i]);
      }
      if (state.size() > next.size()) next.push_back(put(state.back(), time, output, 0));
      return next;
    };
    return for_each_index(call_.builder, steps, initial_state(direction), advance);
  }

  const Call& call_;
  CellKind kind_;
  std::size_t direction_;
  std::int64_t directions_;
  std::int64_t hidden_;
  Value x_;  // [steps, batch, input]
  Activations activations_;
};

constexpr Rule kRules[] = {
    {"RNN", Form::Widened,
     [](const Call& c) {
       return Layer(c, {1, 1, {"Tanh"}, rnn_step}).outputs();
     }},
    {"GRU", Form::Widened,
     [](const Call& c) {
       return Layer(c, {3, 1, {"Sigmoid", "Tanh"}, gru_step}).outputs();
     }},
    {"LSTM", Form::Widened,
     [](const Call& c) {
       return Layer(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}).outputs();
     }},
};

}  // namespace

Rules recurrent_rules() { return kRules; }

}  // namespace lockstep::plan::lower
