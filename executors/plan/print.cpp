#include "executors/plan/print.h"

#include <fmt/format.h>

#include <utility>

#include "executors/plan/passes/kernel.h"

namespace lockstep::plan {
namespace {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

std::string format_access(const Access& access) {
  return fmt::format("{}+{}", access.offset, format_shape(access.strides));
}

std::string format_instruction(const Instruction& instruction) {
  constexpr std::array kKinds = {"literal", "load", "index",   "inside",
                                 "take",    "",     "reduce ", "product"};
  using Kind = Instruction::Kind;
  std::string text = fmt::format("{} {}", name_of(instruction.dtype),
                                 kKinds[static_cast<std::size_t>(instruction.kind)]);
  if (instruction.kind == Kind::Map || instruction.kind == Kind::Reduce)
    text += name_of(instruction.op);
  if (instruction.kind == Kind::Literal) text += fmt::format(" {:#x}", instruction.bits);
  if (instruction.buffer >= 0) text += fmt::format(" b{}", instruction.buffer);
  if (instruction.kind == Kind::Load || instruction.kind == Kind::Index) {
    text += " " + format_access(instruction.access);
  }
  for (const std::int32_t operand : instruction.operands) {
    if (operand >= 0) text += fmt::format(" %{}", operand);
  }
  for (const Bound& bound : instruction.bounds) {
    text += fmt::format(" if {} < {}", format_access(bound.coordinate), bound.extent);
  }
  return text;
}

std::string headline(const Step& step) {
  return std::visit(
      Overloaded{[](const Kernel& kernel) {
                   if (kernel.row_length() == 1)
                     return fmt::format("map over {}", format_shape(kernel.domain));
                   return fmt::format("reduce {} rows of {}", kernel.rows(), kernel.row_length());
                 },
                 [](const MatMul& product) {
                   return fmt::format(
                       "matmul {} x {} x {}{}", product.m, product.k, product.n,
                       product.batch.empty() ? "" : ", batch " + format_shape(product.batch));
                 },
                 [](const Scan& scan) {
                   return fmt::format("scan {} over [{},{},{}]", name_of(scan.op), scan.outer,
                                      scan.length, scan.inner);
                 },
                 [](const Scatter& scatter) {
                   return fmt::format("scatter {}",
                                      scatter.combine ? name_of(*scatter.combine) : "replace");
                 },
                 [](const Sort& sort) {
                   return fmt::format("sort rows of {} {}", sort.length,
                                      sort.descending ? "down" : "up");
                 },
                 [](const Compact&) { return std::string("compact"); },
                 [](const Loop&) { return std::string("while"); },
                 [](const Branch&) { return std::string("if"); }},
      step.work);
}

void print_details(const Step& step, const std::string& indent, std::string& text) {
  const Kernel* kernel = std::get_if<Kernel>(&step.work);
  if (const auto* product = std::get_if<MatMul>(&step.work)) {
    text += fmt::format("{}operands {}, {}\n", indent, format_access(product->left.access),
                        format_access(product->right.access));
    kernel = &product->epilogue;
  }
  text += fmt::format("{}after [{}], buffers", indent, fmt::join(step.after, ","));
  for_each_buffer(step, [&](BufferId buffer, bool) { text += fmt::format(" b{}", buffer); });
  text += '\n';
  if (kernel == nullptr) return;
  text += fmt::format("{}domain {}\n", indent, format_shape(kernel->domain));
  for (std::size_t i = 0; i < kernel->instructions.size(); ++i) {
    text += fmt::format("{}%{} = {}\n", indent, i, format_instruction(kernel->instructions[i]));
  }
  for (const Store& store : kernel->stores) {
    text += fmt::format("{}store b{} {} %{}\n", indent, store.buffer, format_access(store.access),
                        store.value);
  }
}

void print_steps(const Steps& steps, int depth, bool detailed, std::string& text) {
  const std::string indent(static_cast<std::size_t>(2 * depth), ' ');
  for (const Step& step : steps) {
    text += fmt::format("{}{}: {}\n", indent, step.label, headline(step));
    if (detailed) print_details(step, indent + "  ", text);
    bool is_first = true;
    for_each_body(step, [&](const Steps& body) {
      if (!std::exchange(is_first, false)) text += indent + "else\n";
      print_steps(body, depth + 1, detailed, text);
    });
  }
}

void draw_steps(const Steps& steps, const std::string& prefix, std::string& text) {
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const std::string node = fmt::format("{}_{}", prefix, i);
    text += fmt::format("{} [label=\"{}\\n{}\"];\n", node, steps[i].label, headline(steps[i]));
    for (const std::int32_t earlier : steps[i].after) {
      text += fmt::format("{}_{} -> {};\n", prefix, earlier, node);
    }
    int bodies = 0;
    for_each_body(steps[i], [&](const Steps& body) {
      const char* side = std::holds_alternative<Loop>(steps[i].work) ? "body"
                         : bodies++ == 0                             ? "then"
                                                                     : "else";
      if (body.empty()) return;
      text += fmt::format("subgraph cluster_{0}_{1} {{\nlabel=\"{1}\";\n", node, side);
      draw_steps(body, fmt::format("{}_{}", node, side), text);
      text += fmt::format("}}\n{0} -> {0}_{1}_0 [style=dashed];\n", node, side);
    });
  }
}

}  // namespace

std::string print_plan(const Plan& plan) {
  constexpr std::array kKinds = {"input", "output", "constant", "scratch"};
  std::string text;
  for (std::size_t i = 0; i < plan.buffers.size(); ++i) {
    const Buffer& buffer = plan.buffers[i];
    text += fmt::format("b{} = {}[{}] {} {}\n", i, name_of(buffer.dtype), buffer.size,
                        kKinds[static_cast<std::size_t>(buffer.kind)],
                        buffer.offset + static_cast<std::size_t>(buffer.index));
  }
  print_steps(plan.steps, 0, true, text);
  return text;
}

std::string outline_plan(const Plan& plan, int depth) {
  std::string text;
  print_steps(plan.steps, depth, false, text);
  return text;
}

std::string draw_plan(const Plan& plan, const std::string& name, const std::string& title) {
  std::string text = fmt::format("subgraph cluster_{} {{\nlabel=\"{}\";\n", name, title);
  draw_steps(plan.steps, name, text);
  return text + "}\n";
}

std::size_t peak_bytes(const Plan& plan) {
  std::size_t bytes = plan.arena_bytes;
  for (const Buffer& buffer : plan.buffers) {
    if (buffer.kind != Buffer::Kind::Scratch) bytes += buffer.byte_size();
  }
  return bytes;
}

std::size_t count_kernels(const Steps& steps) {
  std::size_t count = 0;
  for (const Step& step : steps) {
    if (!is_control_flow(step)) ++count;
    for_each_body(step, [&](const Steps& body) { count += count_kernels(body); });
  }
  return count;
}

}  // namespace lockstep::plan
