#include "conformance/reduce/trace.h"

#include <algorithm>
#include <utility>

#include "program/errors.h"
#include "program/graph_walk.h"
#include "reference/interpreter.h"

namespace lockstep::reduce {
namespace {

Tensor first_slice(const Tensor& tensor, std::int64_t signed_axis) {
  const std::size_t axis = normalize_axis(signed_axis, tensor.rank());
  Shape shape = tensor.shape();
  if (shape[axis] == 0) throw InputError("nothing is scanned");
  shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return slice_axis(tensor, axis, 0, 1).reshaped(shape);
}

std::vector<Tensor> first_trip_inputs(const Node& node, const Bindings& values) {
  std::vector<Tensor> inputs;
  if (node.op == "Loop") inputs = {scalar(DType::I64, 0), scalar(DType::Bool, 1)};
  if (node.op == "If") return inputs;
  if (node.op == "Scan" && node.version < 9) throw Unsupported("Scan with a batch axis");
  for (std::size_t i = inputs.size(); i < node.inputs.size(); ++i)
    inputs.push_back(values.at(node.inputs[i]));
  const auto scanned = static_cast<std::size_t>(node.integer_or("num_scan_inputs", 0));
  const Shape axes = node.integers_or("scan_input_axes", Shape(scanned, 0));
  for (std::size_t i = 0; i < scanned; ++i) {
    Tensor& input = inputs[inputs.size() - scanned + i];
    input = first_slice(input, axes.at(i));
  }
  return inputs;
}

void trace_graph(const Graph& graph, Bindings inputs, int opset, Trace& trace) {
  Program program{
      .opset = opset,
      .graph = {.constants = graph.constants, .nodes = graph.nodes, .outputs = graph.outputs}};
  for (const auto& [name, tensor] : inputs) {
    program.graph.inputs.push_back(name);
    program.input_types.push_back({tensor.dtype(), std::nullopt});
  }
  for (const Node& node : graph.nodes) {
    std::copy_if(node.outputs.begin(), node.outputs.end(),
                 std::back_inserter(program.graph.outputs),
                 [](const std::string& name) { return !name.empty(); });
  }
  validate(program);
  Bindings values = reference::run(program, inputs);
  values.merge(inputs);
  values.insert(graph.constants.begin(), graph.constants.end());
  for_each_defined(graph, [&](const std::string& name) {
    if (!name.empty()) trace[name].push_back(values.at(name));
  });
  for (const Node& node : graph.nodes) {
    for_each_graph(node, [&](const Graph& nested) {
      try {
        Bindings passed;
        for (const std::string& name : nested.captures) passed[name] = values.at(name);
        const std::vector<Tensor> arguments = first_trip_inputs(node, values);
        for (std::size_t i = 0; i < arguments.size(); ++i) passed[nested.inputs[i]] = arguments[i];
        trace_graph(nested, std::move(passed), opset, trace);
      } catch (const std::runtime_error&) {
        // The program never runs this graph on these values.
      }
    });
  }
}

}  // namespace

Trace trace_values(const Program& program, const std::vector<Run>& runs) {
  Trace trace;
  for (const Run& run : runs) trace_graph(program.graph, run.inputs, program.opset, trace);
  return trace;
}

Tensor slice_axis(const Tensor& tensor, std::size_t axis, std::int64_t begin, std::int64_t end) {
  Shape shape = tensor.shape();
  const std::int64_t whole = std::exchange(shape[axis], end - begin);
  const auto step =
      static_cast<std::int64_t>(row_major_strides(shape)[axis] * size_of(tensor.dtype()));
  Tensor part = Tensor::uninitialized(tensor.dtype(), std::move(shape));
  const std::int64_t row = (end - begin) * step;
  for (std::int64_t i = 0; i * row < static_cast<std::int64_t>(part.byte_size()); ++i) {
    std::copy_n(tensor.bytes() + (i * whole + begin) * step, row, part.bytes() + i * row);
  }
  return part;
}

Tensor scalar(DType dtype, std::int64_t value) {
  return Tensor::from_integers(dtype, {}, {&value, 1});
}

}  // namespace lockstep::reduce
