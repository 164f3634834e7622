#include "executors/plan/stages/host_control.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "executors/plan/silent_run.h"
#include "executors/plan/stages/control_flow.h"
#include "executors/plan/stages/nodes.h"
#include "program/errors.h"

namespace lockstep::plan {
namespace {

Operand host_scalar(DType dtype, std::int64_t value) {
  return Operand::on_host(Tensor::from_integers(dtype, {}, {&value, 1}));
}

std::int64_t read_single(const Block& block, const Node& node, const char* role,
                         const Operand& operand) {
  require_single(node, role, operand.shape);
  return block.target().elements_of(operand).as_int64(0);
}

// With no trips, a scan output still has the shape that a slice would have had, if it has one.
std::vector<Operand> rehearse(const Block& body, const std::vector<Operand>& arguments,
                              std::span<const Operand> wishes, const RunState& state) {
  try {
    SilentRun rehearsal(state.trips_left());
    return body.run(arguments, wishes, rehearsal);
  } catch (const InputError&) {
  } catch (const RunawayLoop&) {
  }
  return std::vector<Operand>(wishes.size());
}

Tensor stacked(const Node& node, DType dtype, const Shape& slice,
               const std::vector<Tensor>& pieces) {
  Shape shape = slice;
  shape.insert(shape.begin(), std::ssize(pieces));
  Tensor whole = Tensor::uninitialized(dtype, shape);
  std::byte* next = whole.bytes();
  for (const Tensor& piece : pieces) {
    if (piece.shape() != slice) {
      throw InputError(fmt::format("{}: a scan output takes the shapes {} and {}", node.place,
                                   format_shape(slice), format_shape(piece.shape())));
    }
    next = std::copy_n(piece.bytes(), piece.byte_size(), next);
  }
  return whole;
}

std::vector<Operand> run_loop(const Block& block, std::size_t position,
                              const std::vector<Operand>& reads, RunState& state) {
  const Node& node = *block.layout().entries[position].node;
  const Graph& body = node.graph("body");
  const Block& trips = block.nested(position, body);
  const std::size_t carried = body.inputs.size() - 2;
  std::vector<Operand> wishes(body.outputs.size());
  for (std::size_t i = 0; i < carried; ++i) wishes[1 + i].on_device = true;
  const std::int64_t limit = node.has_input(0) ? read_single(block, node, "trip count", reads[0])
                                               : std::numeric_limits<std::int64_t>::max();

  std::vector<Operand> arguments = first_arguments(node, body, reads);
  std::vector<std::vector<Tensor>> scanned(body.outputs.size() - 1 - carried);
  std::vector<Operand> outputs;
  for (std::int64_t trip = 0; trip < limit; ++trip) {
    if (node.has_input(1) && read_single(block, node, "condition", arguments[1]) == 0) break;
    state.count_trips(1);
    arguments[0] = host_scalar(DType::I64, trip);
    outputs = trips.run(arguments, wishes, state);
    for (std::size_t i = 0; i <= carried; ++i) arguments[1 + i] = std::move(outputs[i]);
    for (std::size_t i = 0; i < scanned.size(); ++i) {
      scanned[i].push_back(block.target().elements_of(outputs[1 + carried + i]));
    }
  }

  if (outputs.empty() && !scanned.empty()) outputs = rehearse(trips, arguments, wishes, state);
  std::vector<Operand> results;
  for (std::size_t i = 0; i < carried; ++i) results.push_back(std::move(arguments[2 + i]));
  for (std::size_t i = 0; i < scanned.size(); ++i) {
    const std::size_t output = 1 + carried + i;
    results.push_back(Operand::on_host(
        stacked(node, body.output_types[output], outputs[output].shape, scanned[i])));
  }
  return results;
}

}  // namespace

std::vector<Operand> first_arguments(const Node& node, const Graph& graph,
                                     const std::vector<Operand>& reads) {
  std::vector<Operand> arguments;
  if (is_loop(node)) {
    arguments = {host_scalar(DType::I64, 0),
                 node.has_input(1) ? reads[1] : host_scalar(DType::Bool, 1)};
    for (std::size_t i = 2; i < node.inputs.size(); ++i) arguments.push_back(reads[i]);
  }
  const auto captured = captured_by(node, graph, reads);
  arguments.insert(arguments.end(), captured.begin(), captured.end());
  return arguments;
}

std::vector<Operand> run_control_flow(const Block& block, std::size_t position,
                                      const std::vector<Operand>& reads, RunState& state) {
  const Node& node = *block.layout().entries[position].node;
  if (is_loop(node)) return run_loop(block, position, reads, state);
  const bool holds = read_single(block, node, "condition", reads[0]) != 0;
  const Graph& side = node.graph(holds ? "then_branch" : "else_branch");
  const std::vector<Operand> wishes(side.outputs.size(), Operand{.on_device = true});
  return block.nested(position, side).run(first_arguments(node, side, reads), wishes, state);
}

}  // namespace lockstep::plan
