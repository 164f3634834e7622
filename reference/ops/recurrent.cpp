// RNN, GRU and LSTM.

#include <algorithm>
#include <cmath>
#include <functional>

#include "reference/ops/estimate.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

struct Activation {
  Estimate operator()(const Estimate& x) const {
    return apply([&](double at) { return function(at, alpha, beta); }, x, allowance);
  }

  std::string_view name;
  double (*function)(double x, double alpha, double beta);
  Allowance allowance = Allowance::absolutely(4);
  // How many of alpha and beta it takes from the node's lists, and their defaults.
  int parameters = 0;
  double alpha = 0;
  double beta = 0;
};

constexpr Allowance kLinear = Allowance::roundings(1);
constexpr Allowance kSmooth = Allowance::absolutely(4);
constexpr std::array<Activation, 11> kActivations = {{
    {"Relu", [](double x, double, double) { return x < 0 ? 0 : x; }, Allowance::rounded()},
    {"Tanh", [](double x, double, double) { return std::tanh(x); }},
    {"Sigmoid", [](double x, double, double) { return 1 / (1 + std::exp(-x)); }},
    {"Softsign", [](double x, double, double) { return x / (1 + std::abs(x)); }},
    {"Softplus", [](double x, double,
                    double) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }},
    {"LeakyRelu", [](double x, double a, double) { return x < 0 ? a * x : x; }, kLinear, 1, 0.01F},
    {"ThresholdedRelu", [](double x, double a, double) { return x < a ? 0 : x; }, kLinear, 1, 1},
    {"Elu", [](double x, double a, double) { return x < 0 ? a * std::expm1(x) : x; }, kSmooth, 1,
     1},
    {"Affine", [](double x, double a, double b) { return a * x + b; }, kSmooth, 2, 1, 0},
    {"ScaledTanh", [](double x, double a, double b) { return a * std::tanh(b * x); }, kSmooth, 2, 1,
     1},
    {"HardSigmoid", [](double x, double a, double b) { return std::clamp(a * x + b, 0.0, 1.0); },
     kSmooth, 2, 0.2F, 0.5},
}};

// Those of every direction, in order.
std::vector<Activation> activations_of(const Node& node, const std::vector<std::string>& usual,
                                       std::int64_t directions) {
  std::vector<std::string> names = usual;
  if (directions == 2) names.insert(names.end(), usual.begin(), usual.end());
  const std::size_t needed = names.size();
  if (node.has("activations")) names = node.texts("activations");
  require(names.size() >= needed, "activations must hold {} names, not {}", needed, names.size());
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    const auto* found = std::find_if(kActivations.begin(), kActivations.end(),
                                     [&](const Activation& each) { return each.name == name; });
    require(found != kActivations.end(), "there is no activation '{}'", name);
    activations.push_back(*found);
  }
  const auto hand_out = [&](std::string_view attribute, int least, double Activation::*field) {
    if (!node.has(attribute)) return;
    const std::vector<double> given = node.reals(attribute);
    auto next = given.begin();
    for (Activation& each : activations) {
      if (each.parameters >= least && next != given.end()) each.*field = *next++;
    }
  };
  hand_out("activation_alpha", 1, &Activation::alpha);
  hand_out("activation_beta", 2, &Activation::beta);
  return activations;
}

// One direction's weights. Its functions work on one sequence of the batch.
struct Layer {
  // The row's product with `count` gates of W (side 0) or R (side 1), with their biases.
  Estimates projected(int side, const Estimates& row, std::int64_t first,
                      std::int64_t count) const {
    const std::int64_t depth = weights[side].dim(1);
    const double* start = weights[side].reals().data() + (direction * depth * gates + first) * size;
    Estimates result =
        matrix_product(row, 1, {start, depth, count * size, gates * size, 1}, arithmetic);
    const double* bias = biases.reals().data() + ((direction * 2 + side) * gates + first) * size;
    for (Estimate& each : result) each = each + *bias++;
    return result;
  }
  Estimate activate(std::size_t which, Estimate x) const {
    x.value = std::clamp(x.value, -clip, clip);
    return activations[which](x);
  }

  Call& call;
  Arithmetic arithmetic;
  std::int64_t gates;
  std::int64_t size;
  std::int64_t direction;
  std::array<Value, 2> weights;  // W and R, each matrix transposed
  Value biases;
  Value peepholes;
  std::span<const Activation> activations;
  double clip;
};

// The hidden state, and for an LSTM the cell.
using State = std::vector<Estimates>;

void rnn_step(const Layer& layer, const Estimates& from_input, State& state) {
  const Estimates from_hidden = layer.projected(1, state[0], 0, 1);
  for (std::int64_t i = 0; i < layer.size; ++i) {
    state[0][i] = layer.activate(0, from_input[i] + from_hidden[i]);
  }
}

void gru_step(const Layer& layer, const Estimates& from_input, State& state) {
  Estimates& hidden = state[0];
  const std::int64_t size = layer.size;
  Estimates gates = layer.projected(1, hidden, 0, 2);
  for (std::int64_t i = 0; i < 2 * size; ++i)
    gates[i] = layer.activate(0, from_input[i] + gates[i]);
  const auto reset = [&](Estimates row) {
    for (std::int64_t i = 0; i < size; ++i) row[i] = gates[size + i] * row[i];
    return row;
  };
  const Estimates from_hidden = layer.call.node.integer_or("linear_before_reset", 0) != 0
                                    ? reset(layer.projected(1, hidden, 2, 1))
                                    : layer.projected(1, reset(hidden), 2, 1);
  for (std::int64_t i = 0; i < size; ++i) {
    const Estimate candidate = layer.activate(1, from_input[2 * size + i] + from_hidden[i]);
    hidden[i] = (1 - gates[i]) * candidate + gates[i] * hidden[i];
  }
}

void lstm_step(const Layer& layer, const Estimates& from_input, State& state) {
  enum Gate : std::uint8_t { Input, Output, Forget, Candidate };
  const Estimates from_hidden = layer.projected(1, state[0], 0, 4);
  const bool is_coupled = layer.call.node.integer("input_forget") != 0;
  for (std::int64_t i = 0; i < layer.size; ++i) {
    Estimate& cell = state[1][i];
    const auto sum = [&](Gate gate) {
      return from_input[gate * layer.size + i] + from_hidden[gate * layer.size + i];
    };
    const auto opening = [&](Gate gate) {
      const double peephole =
          layer.peepholes.reals()[(layer.direction * 3 + gate) * layer.size + i];
      return layer.activate(0, peephole == 0 ? sum(gate) : sum(gate) + peephole * cell);
    };
    const Estimate input = opening(Input);
    const Estimate forget = is_coupled ? 1 - input : opening(Forget);
    cell = forget * cell + input * layer.activate(1, sum(Candidate));
    // The text clips what goes into any activation. Runtimes clip only the gates.
    const bool is_clipped = std::abs(cell.value) > layer.clip && !layer.call.alternative();
    state[0][i] =
        opening(Output) * (is_clipped ? layer.activate(2, cell) : layer.activations[2](cell));
  }
}

struct Cell {
  std::int64_t gates;
  std::size_t states;
  std::vector<std::string> usual_activations;
  void (*step)(const Layer& layer, const Estimates& from_input, State& state);
};

// Where rows lie, in either layout.
struct Rows {
  explicit Rows(const Call& call) : is_batch_first(call.node.integer_or("layout", 0) != 0) {
    require_rank(call.input(0), 3, "X");
    require_rank(call.input(2), 3, "R");
    steps = call.input(0).dim(is_batch_first ? 1 : 0);
    batch = call.input(0).dim(is_batch_first ? 0 : 1);
    size = call.node.integer_or("hidden_size", call.input(2).dim(2));
    const std::size_t way =
        position_among(call.node, "direction", {"forward", "reverse", "bidirectional"});
    directions = way == 2 ? 2 : 1;
    first_reversed = way == 1 ? 0 : 1;
  }
  Shape history_shape() const {
    return is_batch_first ? Shape{batch, steps, directions, size}
                          : Shape{steps, directions, batch, size};
  }
  Shape state_shape() const {
    return is_batch_first ? Shape{batch, directions, size} : Shape{directions, batch, size};
  }
  std::int64_t input(std::int64_t step, std::int64_t sequence) const {
    return is_batch_first ? sequence * steps + step : step * batch + sequence;
  }
  std::int64_t state(std::int64_t direction, std::int64_t sequence) const {
    return size *
           (is_batch_first ? sequence * directions + direction : direction * batch + sequence);
  }
  std::int64_t history(std::int64_t step, std::int64_t direction, std::int64_t sequence) const {
    return is_batch_first ? size * (input(step, sequence) * directions + direction)
                          : size * step * directions * batch + state(direction, sequence);
  }

  bool is_batch_first;
  std::int64_t steps = 0;
  std::int64_t batch = 0;
  std::int64_t size = 0;
  std::int64_t directions = 0;
  std::int64_t first_reversed = 0;
};

void store_row(Inexact& result, std::int64_t start, const Estimates& row) {
  for (const Estimate& each : row) store(result, start++, each);
}

// `results` holds the history and then each state, which starts as its initial value.
void run_sequence(const Cell& cell, const Layer& layer, const Rows& rows, std::int64_t sequence,
                  std::vector<Inexact>& results) {
  Call& call = layer.call;
  const std::int64_t length = call.has_input(4) ? call.input(4).integers()[sequence] : rows.steps;
  if (length < 0 || length > rows.steps) {
    for (Inexact& result : results) result.value.set_all_free();
    return;
  }
  const std::int64_t at = rows.state(layer.direction, sequence);
  State state;
  for (std::size_t i = 1; i < results.size(); ++i) {
    state.push_back(estimates_of(results[i].value, at, rows.size, layer.arithmetic));
    // An empty sequence has no last output: it keeps its initial state, or gives zeros.
    if (length == 0 && call.alternative()) state.back().assign(rows.size, 0);
  }
  const std::int64_t features = call.input(0).dim(2);
  for (std::int64_t done = 0; done < length; ++done) {
    const std::int64_t step = layer.direction >= rows.first_reversed ? length - 1 - done : done;
    const Estimates x = estimates_of(call.input(0), rows.input(step, sequence) * features, features,
                                     layer.arithmetic);
    cell.step(layer, layer.projected(0, x, 0, cell.gates), state);
    store_row(results[0], rows.history(step, layer.direction, sequence), state[0]);
  }
  for (std::size_t i = 1; i < results.size(); ++i) store_row(results[i], at, state[i - 1]);
}

void recur(Call& call, const Cell& cell) {
  const Rows rows(call);
  const std::int64_t width = checked_multiply(cell.gates, rows.size);
  require_shape(call.input(1), {rows.directions, width, call.input(0).dim(2)}, "W");
  require_shape(call.input(2), {rows.directions, width, rows.size}, "R");
  if (call.has_input(4)) require_shape(call.input(4), {rows.batch}, "sequence_lens");
  const std::vector<Activation> activations =
      activations_of(call.node, cell.usual_activations, rows.directions);
  const Arithmetic arithmetic = call.arithmetic(call.input(0).dtype());
  Layer layer{
      .call = call,
      .arithmetic = arithmetic,
      .gates = cell.gates,
      .size = rows.size,
      .weights = {transposed(call.input(1), {0, 2, 1}), transposed(call.input(2), {0, 2, 1})},
      .biases = input_or_zeros(call, 3, {rows.directions, 2 * width}, "B"),
      .peepholes = input_or_zeros(call, 7, {rows.directions, 3 * rows.size}, "P"),
      .clip = call.node.has("clip") ? call.node.real("clip") : kInfinity};
  require(layer.clip >= 0, "clip cannot be {}", layer.clip);

  std::vector<Inexact> results = {float_result(arithmetic, rows.history_shape())};
  for (std::size_t i = 0; i < cell.states; ++i) {
    results.push_back(float_result(arithmetic, rows.state_shape()));
    results.back().value =
        input_or_zeros(call, 5 + i, rows.state_shape(), "an initial state").clone();
  }
  for (; layer.direction < rows.directions && rows.size > 0; ++layer.direction) {
    layer.activations =
        std::span(activations).subspan(layer.direction * cell.usual_activations.size());
    for (std::int64_t sequence = 0; sequence < rows.batch; ++sequence) {
      run_sequence(cell, layer, rows, sequence, results);
    }
  }
  for (Inexact& result : results) call.output(std::move(result));
}

}  // namespace

void add_recurrent_operators(Registry& registry) {
  registry.add("RNN", [](Call& call) { recur(call, {1, 1, {"Tanh"}, rnn_step}); });
  registry.add("GRU", [](Call& call) { recur(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); });
  registry.add("LSTM", [](Call& call) {
    recur(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step});
  });
}

}  // namespace lockstep::reference
