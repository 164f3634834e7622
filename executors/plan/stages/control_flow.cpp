#include "executors/plan/stages/control_flow.h"

#include <fmt/core.h>

#include <unordered_map>

#include "executors/plan/lower/lowering.h"
#include "executors/plan/stages/nodes.h"
#include "executors/plan/stages/scan_rewrite.h"
#include "program/context.h"
#include "program/place.h"

namespace lockstep::plan {
namespace {

// The loop's own state comes before the node's carried values, as in the body's inputs.
constexpr std::size_t kAgain = 0;
constexpr std::size_t kTrip = 1;
constexpr std::size_t kCondition = 2;
constexpr std::size_t kOwnState = 3;

Value single(const Node& node, const char* role, Value value) {
  require_single(node, role, value.shape());
  return value.builder().reshape(value, {});
}

bool is_constant(Value value) { return value.builder().graph()[value.id()].is_constant; }

bool is_always_true(Value condition) {
  return is_constant(condition) && condition.builder().known(condition).as_int64(0) != 0;
}

// What does not fit may lie on a path that is never taken, so only running can tell.
template <typename Lower>
Values speculatively(const Lower& lower) {
  try {
    return lower();
  } catch (const InputError& error) {
    throw Uncapturable{error.what()};
  }
}

}  // namespace

void require_single(const Node& node, const char* role, const Shape& shape) {
  if (element_count(shape) == 1) return;
  throw InputError(fmt::format("{}: the {} must have one element, but has the shape {}", node.place,
                               role, format_shape(shape)));
}

Values NodeLowering::lower(const Node& node, const Values& reads) {
  builder_.begin_operator(node.op, 0);
  if (is_control_flow(node)) return is_loop(node) ? lower_loop(node, reads) : lower_if(node, reads);
  return at_place(node.place, [&] {
    if (is_scan_helper(node)) return lower_scan_helper(builder_, node, reads);
    if (is_composite(node) && !flags_.enabled("decompose"))
      builder_.begin_operator(node.op, ++groups_);
    return lower_node(builder_, node, reads);
  });
}

Values NodeLowering::lower_graph(const Node& owner, const Graph& graph, const Values& inputs,
                                 const Values& reads) {
  std::unordered_map<std::string_view, Value> named = {{"", Value()}};
  const auto captured = captured_by(owner, graph, reads);
  for (std::size_t i = 0; i < captured.size(); ++i) named[graph.captures[i]] = captured[i];
  for (const auto& [name, tensor] : graph.constants) named[name] = builder_.constant(tensor);
  for (std::size_t i = 0; i < inputs.size(); ++i) named[graph.inputs[i]] = inputs[i];
  for (const Node& node : graph.nodes) {
    Values operands;
    for (const std::string_view name : reads_of(node)) operands.push_back(named.at(name));
    const Values results = lower(node, operands);
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.has_output(i)) named[node.outputs[i]] = results.at(i);
    }
  }
  builder_.begin_operator(owner.op, 0);
  Values outputs;
  for (const std::string& name : graph.outputs) outputs.push_back(named.at(name));
  return outputs;
}

Values NodeLowering::lower_if(const Node& node, const Values& reads) {
  const Value condition = single(node, "condition", reads[0]);
  const auto if_true = [&] { return lower_graph(node, node.graph("then_branch"), {}, reads); };
  const auto if_false = [&] { return lower_graph(node, node.graph("else_branch"), {}, reads); };
  if (is_constant(condition)) return is_always_true(condition) ? if_true() : if_false();
  return speculatively([&] { return builder_.branch(condition, if_true, if_false); });
}

// Scan outputs are written into buffers with room for every trip. Their elements' shapes come from
// lowering the body once more, as dead code.
Values NodeLowering::scan_buffers(const Node& node, const Values& reads, const Values& initial) {
  const Graph& body = node.graph("body");
  const std::size_t first_scanned = 1 + initial.size() - kOwnState;
  if (body.outputs.size() == first_scanned) return {};

  const Uncapturable data_dependent{"the length of its scan outputs depends on data"};
  if (!node.has_input(0)) throw data_dependent;
  Values outputs;
  builder_.loop(initial, [&](const Values& carried) {
    Values inputs(carried.begin() + kTrip, carried.end());
    if (node.has_input(1))
      inputs[1] = builder_.broadcast(builder_.integer(DType::Bool, 1), inputs[1].shape());
    outputs = lower_graph(node, body, inputs, reads);
    if (node.has_input(1) && !is_always_true(outputs[0])) throw data_dependent;
    return carried;
  });
  const bool starts = !node.has_input(1) || builder_.known(reads[1]).as_int64(0) != 0;
  const std::int64_t trips =
      starts ? std::max<std::int64_t>(builder_.known(reads[0]).as_int64(0), 0) : 0;
  if (trips > kDefaultTripLimit) throw Uncapturable{"its scan outputs are too long to reserve"};

  Values buffers;
  for (std::size_t i = first_scanned; i < outputs.size(); ++i) {
    Shape shape = outputs[i].shape();
    shape.insert(shape.begin(), trips);
    buffers.push_back(builder_.broadcast(builder_.integer(outputs[i].dtype(), 0), shape));
  }
  return buffers;
}

Values NodeLowering::lower_loop(const Node& node, const Values& reads) {
  const Value yes = builder_.integer(DType::Bool, 1);
  const Value limit = node.has_input(0) ? single(node, "trip count", reads[0]) : Value();
  const bool is_conditional = node.has_input(1);
  const auto again = [&](Value trip, Value condition) {
    const Value in_range = limit ? builder_.map(ScalarOp::Less, {trip, limit}) : yes;
    if (!is_conditional) return in_range;
    return builder_.map(ScalarOp::And, {in_range, single(node, "condition", condition)});
  };

  Values initial = {Value(), builder_.integer(DType::I64, 0), is_conditional ? reads[1] : yes};
  initial[kAgain] = again(initial[kTrip], initial[kCondition]);
  const std::size_t carried_count = std::max<std::size_t>(node.inputs.size(), 2) - 2;
  for (std::size_t i = 0; i < carried_count; ++i) initial.push_back(reads[2 + i]);
  const auto scanned_from = static_cast<std::ptrdiff_t>(initial.size());

  const auto trip = [&](const Values& carried) {
    Values inputs(carried.begin() + kTrip, carried.begin() + scanned_from);
    // A trip runs only while its condition holds.
    if (is_conditional) inputs[1] = builder_.broadcast(yes, inputs[1].shape());
    const Values outputs = lower_graph(node, node.graph("body"), inputs, reads);
    const Value count =
        builder_.map(ScalarOp::Add, {carried[kTrip], builder_.integer(DType::I64, 1)});
    Values next = {again(count, outputs[0]), count,
                   builder_.reshape(outputs[0], carried[kCondition].shape())};
    for (std::size_t i = 1; i < outputs.size(); ++i) {
      const Value value = outputs[i];
      next.push_back(i <= carried_count
                         ? value
                         : builder_.scatter(carried[next.size()],
                                            start_of_slot(carried[kTrip], value.size()), value));
    }
    return next;
  };
  return speculatively([&] {
    const Values buffers = scan_buffers(node, reads, initial);
    initial.insert(initial.end(), buffers.begin(), buffers.end());
    const Values results = builder_.loop(initial, trip);
    return Values(results.begin() + kOwnState, results.end());
  });
}

}  // namespace lockstep::plan
