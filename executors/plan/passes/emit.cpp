#include "executors/plan/passes/emit.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <unordered_map>

#include "executors/plan/passes/kernel.h"
#include "executors/plan/passes/liveness.h"
#include "executors/plan/passes/use.h"
#include "executors/plan/simplify.h"

namespace lockstep::plan {
namespace {

using Kind = PrimitiveKind;
using Op = Instruction::Kind;

void extend_label(std::string& label, std::string_view origin) {
  std::string name(origin);
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return !std::isalnum(c); }, '_');
  if (label.size() > kMaxLabelLength || ("_" + label + "_").find("_" + name + "_") != label.npos) {
    return;
  }
  label += (label.empty() || name.empty() ? "" : "_") + name;
}

class KernelWriter {
 public:
  KernelWriter(const PrimitiveGraph& graph, const Fusion& fusion,
               const std::vector<BufferId>& buffers, int draft)
      : graph_(graph),
        fusion_(fusion),
        buffers_(buffers),
        draft_index_(draft),
        draft_(fusion.drafts[draft]) {}

  Step write(BufferId target) && {
    Use use = identity_use(graph_[draft_.root].shape);
    use.extend_to(draft_.domain.size());
    kernel_.domain = draft_.domain;
    kernel_.stores.push_back({target, use.position, value_at(draft_.root, use)});
    if (reduces(kernel_)) set_row_axes(kernel_, draft_.row_axes);
    tidy(kernel_);
    if (label_.empty()) label_ = "copy";
    Step step{std::move(kernel_), std::move(label_)};
    step.is_stock = graph_[draft_.root].group != 0;
    if (draft_.product >= 0) step.work = product_with(std::get<Kernel>(std::move(step.work)));
    return step;
  }

 private:
  std::int32_t value_at(ValueId id, const Use& use) {
    for (auto [it, end] = written_.equal_range(id); it != end; ++it) {
      if (it->second.first.reads_same_elements(use)) return it->second.second;
    }
    const bool loaded = fusion_.stored[id] && fusion_.draft_of[id] != draft_index_;
    const std::int32_t index = loaded ? load(id, use) : compute(graph_[id], use);
    if (!loaded && graph_[id].kind != Kind::View) extend_label(label_, graph_[id].origin);
    written_.emplace(id, std::pair(use, index));
    return index;
  }

  std::int32_t load(ValueId id, const Use& use) {
    const Primitive& value = graph_[id];
    Instruction instruction{.dtype = value.dtype};
    if (const Tensor* constant =
            value.kind == Kind::Constant ? uniform_constant(graph_, id) : nullptr) {
      std::memcpy(&instruction.bits, constant->bytes(), constant->byte_size());
      return intern(kernel_, std::move(instruction));
    }
    instruction.kind = Op::Load;
    instruction.buffer = buffers_[id];
    instruction.access = use.position;
    // Where padding would read some other element of the buffer, no mask is needed.
    const Interval range = range_of(use.position, draft_.domain);
    if (range.lowest < 0 || range.highest >= element_count(value.shape)) {
      instruction.bounds = use.bounds;
    }
    return intern(kernel_, std::move(instruction));
  }

  std::int32_t compute(const Primitive& value, const Use& use) {
    Instruction instruction{Op::Map, value.dtype};
    switch (value.kind) {
      case Kind::View:
        return value_at(value.operands[0], use_through_view(draft_.domain, use, value).value());
      case Kind::Pad:
        return pad(value, use);
      case Kind::Iota:
        instruction.kind = Op::Index;
        instruction.access = use.position;
        break;
      case Kind::Take:
        instruction.kind = Op::Take;
        instruction.buffer = buffers_[without_reshapes(graph_, value.operands[0])];
        instruction.operands[0] = value_at(value.operands[1], use);
        break;
      case Kind::Reduce:
        instruction.kind = Op::Reduce;
        instruction.op = value.op;
        instruction.operands[0] =
            value_at(value.operands[0], use_through_reduce(draft_.domain, use, draft_.row_axes));
        break;
      case Kind::MatMul:
        instruction.kind = Op::Product;
        break;
      default:
        instruction.op = value.op;
        for (std::size_t i = 0; i < value.operands.size(); ++i) {
          instruction.operands[i] = value_at(value.operands[i], use);
        }
    }
    return intern(kernel_, std::move(instruction));
  }

  std::int32_t pad(const Primitive& value, const Use& use) {
    PaddedUse padded =
        use_through_pad(draft_.domain, use, value, graph_[value.operands[0]].shape).value();
    if (!padded.operand) return value_at(value.operands[1], use);
    const std::int32_t operand = value_at(value.operands[0], *padded.operand);
    if (padded.inside.empty()) return operand;
    const std::int32_t fill = value_at(value.operands[1], use);
    const Instruction& zero = kernel_.instructions[fill];
    if (zero.kind == Op::Literal && zero.bits == 0 &&
        kernel_.instructions[operand].kind == Op::Load) {
      Instruction masked = kernel_.instructions[operand];
      masked.bounds = padded.operand->bounds;
      return intern(kernel_, std::move(masked));
    }
    const std::int32_t inside = intern(
        kernel_, {.kind = Op::Inside, .dtype = DType::Bool, .bounds = std::move(padded.inside)});
    return intern(kernel_, {Op::Map, value.dtype, ScalarOp::Select, {inside, operand, fill}});
  }

  MatrixOperand matrix(ValueId id) const {
    const Primitive& value = graph_[id];
    if (fusion_.stored[id]) return {buffers_[id], row_major(value.shape)};
    return {buffers_[matrix_source(graph_, id)],
            is_view_of_memory(graph_, value) ? value.access : row_major(value.shape)};
  }

  MatMul product_with(Kernel epilogue) const {
    const Primitive& value = graph_[draft_.product];
    const Shape& shape = value.shape;
    MatMul product{.batch = {shape.begin(), shape.end() - 2},
                   .m = shape.end()[-2],
                   .n = shape.back(),
                   .k = graph_[value.operands[0]].shape.back(),
                   .left = matrix(value.operands[0]),
                   .right = matrix(value.operands[1]),
                   .epilogue = std::move(epilogue)};
    // Matrices that share their right operand and lie end to end are one tall matrix.
    while (!product.batch.empty()) {
      Shape& left = product.left.access.strides;
      Shape& right = product.right.access.strides;
      const std::int64_t count = product.batch.back();
      const bool adjacent =
          count == 1 || product.m == 1 || left.end()[-3] == left.end()[-2] * product.m;
      if (!adjacent || right.end()[-3] != 0) break;
      left.erase(left.end() - (product.m == 1 ? 2 : 3));
      right.erase(right.end() - 3);
      product.m *= count;
      product.batch.pop_back();
    }
    return product;
  }

  const PrimitiveGraph& graph_;
  const Fusion& fusion_;
  const std::vector<BufferId>& buffers_;
  int draft_index_;
  const Draft& draft_;
  Kernel kernel_;
  std::string label_;
  std::unordered_multimap<ValueId, std::pair<Use, std::int32_t>> written_;
};

class PlanWriter {
 public:
  PlanWriter(const PrimitiveGraph& graph, const Fusion& fusion)
      : graph_(graph), fusion_(fusion), buffers_(graph.values.size(), -1) {}

  Plan write() && {
    for (ValueId id = 0; id < graph_.size(); ++id) {
      if (fusion_.live[id]) visit(id);
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const ValueId id = graph_.outputs[i];
      if (element_count(graph_[id].shape) == 0) continue;
      const bool copied = fusion_.copies.contains({kGraphOutputs, i});
      const BufferId buffer = copied ? new_buffer(graph_[id]) : buffer_of(id);
      if (copied) copy({kGraphOutputs, i}, buffer);
      plan_.buffers[buffer].kind = Buffer::Kind::Output;
      plan_.buffers[buffer].index = static_cast<std::int32_t>(i);
    }
    plan_.steps = std::move(steps_[0]);
    return std::move(plan_);
  }

 private:
  BufferId new_buffer(const Primitive& value) {
    Buffer& buffer = plan_.buffers.emplace_back();
    buffer.dtype = value.dtype;
    buffer.size = element_count(value.shape);
    return static_cast<BufferId>(plan_.buffers.size()) - 1;
  }

  BufferId buffer_of(ValueId id) const { return buffers_[without_reshapes(graph_, id)]; }

  void write_kernel(int draft, BufferId target) {
    steps_[fusion_.drafts[draft].scope].push_back(
        KernelWriter(graph_, fusion_, buffers_, draft).write(target));
  }

  void copy(CopyKey key, BufferId target) { write_kernel(fusion_.copies.at(key), target); }

  void add_step(const Primitive& value, decltype(Step::work) work) {
    Step step{std::move(work)};
    extend_label(step.label, value.origin.empty() ? "step" : value.origin);
    steps_[value.scope].push_back(std::move(step));
  }

  void visit(ValueId id) {
    const Primitive& value = graph_[id];
    if (value.kind == Kind::Loop) return write_loop(id);
    if (value.kind == Kind::Branch) return write_branch(id);
    if (value.kind == Kind::Result || (!fusion_.stored[id] && value.kind != Kind::Carried)) return;
    const BufferId buffer = buffers_[id] = new_buffer(value);
    const auto operand = [&](std::size_t i) { return buffer_of(value.operands[i]); };
    switch (value.kind) {
      case Kind::Input:
      case Kind::Constant:
        plan_.buffers[buffer].kind =
            value.kind == Kind::Input ? Buffer::Kind::Input : Buffer::Kind::Constant;
        plan_.buffers[buffer].index = value.index;
        plan_.buffers[buffer].constant = value.constant;
        break;
      case Kind::Carried:
        break;
      case Kind::Scan: {
        const std::int64_t length = value.shape[value.index];
        const std::int64_t outer =
            element_count({value.shape.begin(), value.shape.begin() + value.index});
        add_step(value, Scan{operand(0), buffer, value.op, outer, length,
                             element_count(value.shape) / outer / length});
        break;
      }
      case Kind::Scatter:
        copy({id, 0}, buffer);
        add_step(value,
                 Scatter{buffer, operand(1), operand(2),
                         value.op == ScalarOp::Select ? std::nullopt : std::optional(value.op)});
        break;
      case Kind::Sort:
        add_step(value, Sort{operand(0), buffer, value.shape.back(), value.index != 0});
        break;
      case Kind::Compact:
        add_step(value, Compact{operand(0), buffer});
        break;
      default:
        write_kernel(fusion_.draft_of[id], buffer);
    }
  }

  Step copy_between(BufferId source, BufferId target) const {
    const Buffer& buffer = plan_.buffers[source];
    const Shape domain = {buffer.size};
    Kernel kernel{domain, 1};
    kernel.instructions.push_back(
        {.kind = Op::Load, .dtype = buffer.dtype, .buffer = source, .access = row_major(domain)});
    kernel.stores.push_back({target, row_major(domain), 0});
    tidy(kernel);
    return {std::move(kernel), kCarryLabel};
  }

  void write_loop(ValueId id) {
    const Primitive& loop = graph_[id];
    const std::size_t count = result_count(loop);
    Steps carries;
    for (std::size_t i = 0; i < count; ++i) {
      if (!fusion_.live[loop.operands[i]]) continue;
      const BufferId carried = buffers_[id + 1 + i] = buffers_[loop.operands[i]];
      copy({id, i}, carried);
      const ValueId next = loop.operands[count + i];
      const bool copied = fusion_.copies.contains({id, count + i});
      const BufferId source = copied ? new_buffer(graph_[next]) : buffer_of(next);
      if (copied) copy({id, count + i}, source);
      if (source != carried) carries.push_back(copy_between(source, carried));
    }
    Steps& body = steps_[loop.index];
    std::move(carries.begin(), carries.end(), std::back_inserter(body));
    add_step(loop, Loop{buffers_[loop.operands[0]], std::move(body)});
  }

  void write_branch(ValueId id) {
    const Primitive& branch = graph_[id];
    const std::size_t count = result_count(branch);
    for (std::size_t i = 1; i <= count; ++i) {
      const ValueId result = id + static_cast<ValueId>(i);
      if (!fusion_.live[result]) continue;
      buffers_[result] = new_buffer(graph_[result]);
      copy({id, i}, buffers_[result]);
      copy({id, count + i}, buffers_[result]);
    }
    add_step(branch, Branch{buffer_of(branch.operands[0]), std::move(steps_[branch.index]),
                            std::move(steps_[branch.index + 1])});
  }

  const PrimitiveGraph& graph_;
  const Fusion& fusion_;
  std::vector<BufferId> buffers_;
  std::unordered_map<ScopeId, Steps> steps_;
  Plan plan_;
};

}  // namespace

Plan emit_plan(const PrimitiveGraph& graph, const Fusion& fusion) {
  return PlanWriter(graph, fusion).write();
}

}  // namespace lockstep::plan
