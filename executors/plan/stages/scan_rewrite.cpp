#include "executors/plan/stages/scan_rewrite.h"

#include <fmt/core.h>

#include <algorithm>

#include "executors/plan/stages/nodes.h"
#include "program/errors.h"

namespace lockstep::plan {
namespace {

// sequences -> their common length, then each with its scanned axis first and running forwards
constexpr char kOpen[] = "Scan.open";
// sequence, trip -> that element
constexpr char kElement[] = "Scan.element";
// stacked outputs -> each along its axis and in its direction
constexpr char kClose[] = "Scan.close";

using Integers = std::vector<std::int64_t>;

bool holds_scan(const Graph& graph) {
  return std::any_of(graph.nodes.begin(), graph.nodes.end(), [](const Node& node) {
    const std::vector<const Graph*> graphs = graphs_of(node);
    return node.op == "Scan" || std::any_of(graphs.begin(), graphs.end(),
                                            [](const Graph* each) { return holds_scan(*each); });
  });
}

class ScanRewriter {
 public:
  void rewrite(Graph& graph) {
    if (!holds_scan(graph)) return;
    for (Node& node : std::exchange(graph.nodes, {})) {
      for (auto& [name, attribute] : node.attributes) {
        auto* nested = std::get_if<std::shared_ptr<const Graph>>(&attribute);
        if (nested == nullptr) continue;
        auto copy = std::make_shared<Graph>(**nested);
        rewrite(*copy);
        *nested = std::move(copy);
      }
      if (node.op != "Scan") {
        graph.nodes.push_back(std::move(node));
      } else if (node.version < 9) {
        append_batched(node, graph.nodes);
      } else {
        append(node, graph.nodes);
      }
    }
  }

 private:
  // No name in a program can start with a NUL and hide one of these.
  std::string fresh_name() { return std::string(1, '\0') + std::to_string(names_++); }

  std::vector<std::string> fresh_names(std::size_t count) {
    std::vector<std::string> names(count);
    std::generate(names.begin(), names.end(), [&] { return fresh_name(); });
    return names;
  }

  static Integers listed(const Node& scan, const char* name, std::size_t count) {
    Integers values = scan.integers_or(name, Integers(count, 0));
    if (values.size() != count) {
      throw InputError(fmt::format("{}: {} needs {} values", scan.place, name, count));
    }
    return values;
  }

  // Opset 8 scans each member of a batch, which is a Scan inside a Scan.
  void append_batched(const Node& scan, std::vector<Node>& nodes) {
    if (scan.has_input(0)) throw Unsupported(scan.place + ": Scan's sequence_lens");
    Node inner{scan.op, fresh_names(scan.inputs.size() - 1), fresh_names(scan.outputs.size()),
               scan.attributes, scan.place};
    for (auto& [name, value] : inner.attributes) {
      if (name == "directions") name = "scan_input_directions";
    }
    auto member = std::make_shared<Graph>();
    member->inputs = inner.inputs;
    member->outputs = inner.outputs;
    member->output_types = scan.output_types;
    member->captures = scan.graph("body").captures;
    append(inner, member->nodes);
    const auto count = static_cast<std::int64_t>(inner.inputs.size());
    append({scan.op,
            {scan.inputs.begin() + 1, scan.inputs.end()},
            scan.outputs,
            {{"body", std::move(member)}, {"num_scan_inputs", count}},
            scan.place},
           nodes);
  }

  void append(const Node& scan, std::vector<Node>& nodes) {
    const auto scanned = static_cast<std::size_t>(scan.integer("num_scan_inputs"));
    const auto states = static_cast<std::ptrdiff_t>(scan.inputs.size() - scanned);
    auto body = std::make_shared<Graph>(scan.graph("body"));
    const std::size_t stacked = body->outputs.size() - static_cast<std::size_t>(states);
    std::vector<std::string> results = scan.outputs;
    results.resize(body->outputs.size());

    Node open{kOpen,
              {scan.inputs.begin() + states, scan.inputs.end()},
              fresh_names(1 + scanned),
              {{"axes", listed(scan, "scan_input_axes", scanned)},
               {"directions", listed(scan, "scan_input_directions", scanned)}},
              scan.place};
    Node close{kClose,
               fresh_names(stacked),
               {results.begin() + states, results.end()},
               {{"axes", listed(scan, "scan_output_axes", stacked)},
                {"directions", listed(scan, "scan_output_directions", stacked)}},
               scan.place};

    const std::string trip = fresh_name();
    const std::string again = fresh_name();
    for (std::size_t i = 0; i < scanned; ++i) {
      body->nodes.insert(
          body->nodes.begin(),
          {kElement, {open.outputs[1 + i], trip}, {body->inputs[states + i]}, {}, scan.place});
      body->captures.push_back(open.outputs[1 + i]);
    }
    body->inputs.resize(static_cast<std::size_t>(states));
    body->inputs.insert(body->inputs.begin(), {trip, again});
    body->outputs.insert(body->outputs.begin(), again);
    body->output_types.insert(body->output_types.begin(), DType::Bool);

    Node loop{scan.op,
              {open.outputs[0], ""},
              {results.begin(), results.begin() + states},
              {{"body", std::move(body)}},
              scan.place};
    loop.inputs.insert(loop.inputs.end(), scan.inputs.begin(), scan.inputs.begin() + states);
    loop.outputs.insert(loop.outputs.end(), close.inputs.begin(), close.inputs.end());
    nodes.insert(nodes.end(), {std::move(open), std::move(loop)});
    if (stacked > 0) nodes.push_back(std::move(close));
  }

  int names_ = 0;
};

Value with_axis_moved(Value value, std::size_t from, std::size_t to, bool reversed) {
  Shape shape = value.shape();
  Access access = row_major(shape);
  if (reversed) {
    access.offset = access.strides[from] * (shape[from] - 1);
    access.strides[from] *= -1;
  }
  for (Shape* values : {&shape, &access.strides}) {
    const std::int64_t moved = (*values)[from];
    values->erase(values->begin() + static_cast<std::ptrdiff_t>(from));
    values->insert(values->begin() + static_cast<std::ptrdiff_t>(to), moved);
  }
  return value.builder().view(value, std::move(shape), std::move(access));
}

}  // namespace

void rewrite_scans(Graph& graph) { ScanRewriter().rewrite(graph); }

bool is_scan_helper(const Node& node) { return node.op.starts_with("Scan."); }

Values lower_scan_helper(Builder& builder, const Node& node, const Values& operands) {
  if (node.op == kElement) {
    const Shape shape(operands[0].shape().begin() + 1, operands[0].shape().end());
    const std::int64_t size = element_count(shape);
    const Value positions =
        builder.map(ScalarOp::Add, {start_of_slot(operands[1], size), builder.iota(size)});
    return {builder.reshape(builder.take(operands[0], positions), shape)};
  }
  const Integers axes = node.integers("axes");
  const Integers directions = node.integers("directions");
  Values results;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const std::size_t axis = normalize_axis(axes[i], operands[i].rank());
    results.push_back(node.op == kOpen ? with_axis_moved(operands[i], axis, 0, directions[i] != 0)
                                       : with_axis_moved(operands[i], 0, axis, directions[i] != 0));
  }
  if (node.op == kClose) return results;
  const std::int64_t length = results[0].shape()[0];
  for (const Value& sequence : results) {
    if (sequence.shape()[0] != length) {
      throw InputError(
          fmt::format("the scanned lengths {} and {} differ", length, sequence.shape()[0]));
    }
  }
  results.insert(results.begin(), builder.integer(DType::I64, length));
  return results;
}

Value start_of_slot(Value slot, std::int64_t size) {
  Builder& builder = slot.builder();
  return builder.map(ScalarOp::Mul, {slot, builder.integer(DType::I64, size)});
}

}  // namespace lockstep::plan
