#include "conformance/fuzz/builder.h"

#include <fmt/core.h>

#include <cmath>

#include "conformance/reduce/graph_edits.h"
#include "program/errors.h"
#include "program/graph_walk.h"
#include "program/size_limits.h"
#include "reference/interpreter.h"

namespace lockstep::fuzz {
namespace {

constexpr std::int64_t kMostTrips = 200;
constexpr std::size_t kMostAxes = 6;
constexpr std::int64_t kScratchGrowth = 64;

// Past this, f16 overflows within a step or two, and periodic functions lose all their digits.
bool is_tame(const reference::Value& value) {
  constexpr double kLargest = 2000;
  if (!value.is_float()) return true;
  const auto reals = value.reals();
  return std::all_of(reals.begin(), reals.end(),
                     [](double real) { return std::abs(real) <= kLargest; });
}

// Extents that are equal in every run get the same symbol.
TensorType declared_type(const Value& value, bool all_symbolic) {
  std::vector<Dimension> dimensions;
  for (const Extent& extent : value.shape) {
    if (extent.is_fixed() && !(all_symbolic && extent != 1)) {
      dimensions.push_back({extent.sizes[0], ""});
    } else {
      dimensions.push_back({std::nullopt, fmt::format("n{}_{}_{}", extent.sizes[0], extent.sizes[1],
                                                      extent.sizes[2])});
    }
  }
  return {value.dtype, std::move(dimensions)};
}

}  // namespace

Builder::Builder(std::uint64_t seed, const Steering& steering, int tries)
    : random_(seed),
      steering_(steering),
      theme_(Theme::draw(random_)),
      scopes_(1),
      tries_left_(tries) {}

Value& Builder::record(std::string_view prefix, std::vector<Tensor> runs, std::size_t depth) {
  runs.resize(theme_.runs, Tensor(runs.front()));
  Extents shape(runs.front().shape().begin(), runs.front().shape().end());
  for (std::size_t run = 1; run < runs.size(); ++run) {
    require(runs[run].rank() == shape.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      shape[axis].sizes[run] = runs[run].shape()[axis];
  }
  const DType dtype = runs.front().dtype();
  Value& value = values_.emplace_back(Value{fmt::format("{}{}", prefix, values_.size()), dtype,
                                            std::move(shape), std::move(runs), "", depth});
  by_name_[value.name] = &value;
  return value;
}

const Value& Builder::input(std::vector<Tensor> runs) {
  return *inputs_.emplace_back(&record("x", std::move(runs), 0));
}

const Value& Builder::given(std::vector<Tensor> runs, double input_chance) {
  const bool same = std::all_of(runs.begin(), runs.end(),
                                [&](const Tensor& run) { return identical(run, runs.front()); });
  if (!same || chance(input_chance)) return input(std::move(runs));
  const Value& value = record("c", std::move(runs), chance(0.5) ? depth() : 0);
  Graph& graph = scopes_[value.depth].graph;
  if (value.depth == depth() && theme_.opset >= 13 && chance(0.05)) {
    graph.nodes.push_back({"Constant", {}, {value.name}, {{"value", value.runs.front()}}});
  } else {
    graph.constants.emplace_back(value.name, value.runs.front());
  }
  return value;
}

std::vector<const Value*> Builder::operands_of(const Node& node) const {
  std::vector<const Value*> operands;
  const auto read = [&](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      const Value* value = name.empty() ? nullptr : by_name_.at(name);
      if (value == nullptr || value->depth > depth()) continue;
      if (std::find(operands.begin(), operands.end(), value) == operands.end())
        operands.push_back(value);
    }
  };
  const auto read_all = [&](const Node& reader) {
    read(reader.inputs);
    for_each_graph(reader, [&](const Graph& nested) { read(nested.outputs); });
  };
  read_all(node);
  for_each_graph(node, [&](const Graph& nested) { for_each_node(nested, read_all); });
  return operands;
}

// Each output's value in each run.
std::vector<std::vector<Tensor>> Builder::evaluate(Node& node) {
  const std::vector<const Value*> operands = operands_of(node);
  Program program{.opset = theme_.opset, .graph = {.nodes = {node}, .outputs = node.outputs}};
  std::vector<std::string> producers;
  for (const Value* operand : operands) {
    program.graph.inputs.push_back(operand->name);
    program.input_types.push_back({operand->dtype, std::nullopt});
    producers.push_back(operand->producer);
  }
  validate(program);
  require(chance(steering_.chance_of_keeping(program.graph.nodes.front(), producers)));
  const reference::Interpreter interpreter(std::move(program));
  // A result that is far too large is refused before it is computed.
  const ElementLimit limit(kScratchGrowth * theme_.most_elements);
  std::vector<std::vector<Tensor>> outputs(node.outputs.size());
  for (std::size_t run = 0; run < theme_.runs; ++run) {
    std::vector<reference::Value> arguments;
    for (const Value* operand : operands)
      arguments.push_back(reference::Value::from(operand->runs[run]));
    const reference::Evaluation evaluation = interpreter.evaluate(arguments, kMostTrips);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const reference::Value& result = evaluation.outputs[i];
      require(result.size() <= 4 * theme_.most_elements && result.rank() <= kMostAxes);
      require(!result.shape_is_free() && !result.any_free() &&
              (theme_.special_values || is_tame(result)));
      outputs[i].push_back(result.to_tensor());
    }
  }
  return outputs;
}

std::vector<const Value*> Builder::add(Node node, std::size_t output_count) {
  for (std::size_t i = 0; i < output_count; ++i)
    node.outputs.push_back(fmt::format("v{}", values_.size() + i));
  std::vector<std::vector<Tensor>> results;
  try {
    results = evaluate(node);
  } catch (const std::runtime_error&) {
    throw Rejected{};
  }
  std::vector<const Value*> outputs;
  for (std::vector<Tensor>& runs : results) {
    Value& value = record("v", std::move(runs), depth());
    value.producer = node.op;
    outputs.push_back(&value);
  }
  visible_.insert(visible_.end(), outputs.rbegin(), outputs.rend());
  scopes_.back().graph.nodes.push_back(std::move(node));
  ++node_count_;
  return outputs;
}

void Builder::enter() { scopes_.push_back({.visible_before = visible_.size()}); }

const Value& Builder::parameter(std::vector<Tensor> runs) {
  Value& value = record("p", std::move(runs), depth());
  value.producer = "Loop";
  scopes_.back().graph.inputs.push_back(value.name);
  return *visible_.emplace_back(&value);
}

std::shared_ptr<const Graph> Builder::leave(const std::vector<const Value*>& outputs) {
  Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  visible_.resize(scope.visible_before);
  focus_ = nullptr;
  for (const Value* output : outputs) scope.graph.outputs.push_back(output->name);
  return std::make_shared<const Graph>(std::move(scope.graph));
}

// Unused inputs and constants stay behind, for finish() to remove.
bool Builder::attempt(const std::function<void()>& recipe) {
  const std::size_t scopes = scopes_.size();
  const std::size_t nodes = scopes_.back().graph.nodes.size();
  const std::size_t visible = visible_.size();
  const int count = node_count_;
  --tries_left_;
  try {
    recipe();
    return true;
  } catch (const Rejected&) {
    scopes_.resize(scopes);
    scopes_.back().graph.nodes.resize(nodes);
    visible_.resize(visible);
    node_count_ = count;
    focus_ = nullptr;
    return false;
  }
}

Case Builder::finish() {
  Case test{.program = {.opset = theme_.opset,
                        .source = "program",
                        .graph = std::move(scopes_.front().graph)}};
  test.runs.resize(theme_.runs);
  const bool all_symbolic = chance(0.1);
  for (const Value* input : inputs_) {
    test.program.graph.inputs.push_back(input->name);
    test.program.input_types.push_back(declared_type(*input, all_symbolic));
    for (std::size_t run = 0; run < theme_.runs; ++run)
      test.runs[run].inputs[input->name] = input->runs[run];
  }
  // A value that is both read and returned must not be fused away or overwritten.
  if (chance(0.25)) test.program.graph.outputs.push_back(random_.pick(visible_)->name);
  test = reduce::pruned(reduce::with_dead_ends_as_outputs(std::move(test)));
  validate(test.program);
  return test;
}

Call::Call(Builder& builder, std::string_view op) : builder_(builder), node_{std::string(op)} {
  node_.schema = find_operator(op, builder.theme().opset);
  require(node_.schema != nullptr);
  // Recipes count axes and indices from the end, which opset 11 added to the operators it revised.
  constexpr int kNegativeAxes = 11;
  if (builder.theme().opset >= kNegativeAxes) return;
  const OperatorSchema* later = find_operator(op, kNegativeAxes);
  require(later == nullptr || later == node_.schema);
}

const Value& Call::take(std::int64_t least_rank, std::int64_t most_rank) {
  const Value& value = builder_.pick(types(node_.inputs.size()), least_rank, most_rank);
  in(value);
  return value;
}

Call& Call::in(const Value& value) {
  node_.inputs.push_back(value.name);
  return *this;
}

Call& Call::operand(std::string_view name, const Value& value) {
  for (std::size_t i = 0; i < schema().inputs.size(); ++i) {
    if (schema().inputs[i].name != name) continue;
    node_.inputs.resize(std::max(node_.inputs.size(), i + 1));
    node_.inputs[i] = value.name;
  }
  return *this;
}

Call& Call::set(std::string_view name, Attribute value) {
  const auto* list = std::get_if<Shape>(&value);
  if (schema().attribute(name) == nullptr)
    return list != nullptr ? operand(name, builder_.integers(*list)) : *this;
  // An empty list in an attribute reads as a missing one.
  require(list == nullptr || !list->empty());
  node_.attributes.emplace_back(name, std::move(value));
  return *this;
}

std::int64_t Call::axis_of(const Value& value) {
  require(value.rank() > 0);
  const std::int64_t axis =
      builder_.chance(0.3) ? value.rank() - 1 : builder_.between(0, value.rank() - 1);
  integer("axis", builder_.spell(axis, value.rank()));
  return axis;
}

const Value& apply(Builder& builder, std::string_view op,
                   std::initializer_list<const Value*> operands) {
  Call call(builder, op);
  for (const Value* operand : operands) call.in(*operand);
  return call.done();
}

const Value& cast(Builder& builder, const Value& value, DType dtype) {
  return value.dtype == dtype
             ? value
             : Call(builder, "Cast").in(value).integer("to", onnx_code(dtype)).done();
}

const Value& within(Builder& builder, const Value& value, Interval interval) {
  const auto lies_within = [&](const Tensor& tensor) {
    const std::vector<double> numbers = tensor.to_doubles();
    return std::all_of(numbers.begin(), numbers.end(),
                       [&](double x) { return x >= interval.low && x <= interval.high; });
  };
  if (std::all_of(value.runs.begin(), value.runs.end(), lies_within)) return value;
  if (builder.theme().special_values && builder.chance(0.5)) return value;
  if (builder.chance(0.3)) return builder.fresh(value.dtype, value.shape, interval);
  const double low = is_float(value.dtype) ? interval.low : std::ceil(interval.low);
  return apply(
      builder, "Clip",
      {&value, &builder.number(value.dtype, low), &builder.number(value.dtype, interval.high)});
}

}  // namespace lockstep::fuzz
