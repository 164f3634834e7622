#include <algorithm>

#include "executors/cpu/gemm.h"
#include "executors/cpu/lanes.h"
#include "executors/cpu/task.h"

namespace lockstep::cpu {
namespace {

using plan::Instruction;

// Where the product can be put before the epilogue reads it: a buffer that it is about to fill.
plan::BufferId room_in_outputs(const plan::Kernel& epilogue, DType dtype, const Buffers& buffers) {
  for (const plan::Store& store : epilogue.stores) {
    const bool is_read =
        std::any_of(epilogue.instructions.begin(), epilogue.instructions.end(),
                    [&](const Instruction& each) { return each.buffer == store.buffer; });
    if (!is_read && buffers[store.buffer].dtype == dtype &&
        store.access == plan::row_major(epilogue.domain)) {
      return store.buffer;
    }
  }
  return -1;
}

class MatMulTask final : public Task {
 public:
  MatMulTask(plan::MatMul product, Buffers& buffers) : product_(std::move(product)) {
    const DType operands = buffers[product_.left.buffer].dtype;
    const DType dtype = is_half(operands) ? DType::F32 : operands;
    width_ = static_cast<std::int64_t>(size_of(dtype));
    gemm_ = gemm_for(dtype);
    if (is_half(operands)) {
      widen_ = cast_function(operands, dtype);
      widened_sizes_ = {buffers[product_.left.buffer].size, buffers[product_.right.buffer].size};
    } else {
      pack_if_constant(buffers[product_.right.buffer]);
    }
    attach_epilogue(dtype, buffers);
  }

  std::size_t workspace_bytes() const override {
    return std::max(kGemmWorkspaceBytes + widened_bytes(0) + widened_bytes(1),
                    epilogue_ ? epilogue_->workspace_bytes() : 0);
  }

  void run(const Memory& memory) const override {
    const std::byte* sources[] = {memory.buffers[product_.left.buffer],
                                  memory.buffers[product_.right.buffer]};
    for (std::size_t side = 0; widen_ != nullptr && side < 2; ++side) {
      std::byte* wide = memory.workspace + kGemmWorkspaceBytes + side * widened_bytes(0);
      const Lanes narrow{sources[side]};
      widen_(wide, &narrow, static_cast<std::size_t>(widened_sizes_[side]));
      sources[side] = wide;
    }
    const std::int64_t count = element_count(product_.batch);
    for (std::int64_t i = 0; i < count; ++i) {
      gemm_.multiply({product_.m, product_.n, product_.k, matrix(product_.left, sources[0], i),
                      matrix(product_.right, sources[1], i), packed_.bytes(),
                      memory.buffers[target_] + i * product_.m * product_.n * width_,
                      memory.workspace});
    }
    if (epilogue_) epilogue_->run(memory);
  }

 private:
  std::size_t widened_bytes(std::size_t side) const {
    return aligned(static_cast<std::size_t>(widened_sizes_[side] * width_));
  }

  Matrix matrix(const plan::MatrixOperand& operand, const std::byte* source,
                std::int64_t index) const {
    const Shape& strides = operand.access.strides;
    std::int64_t offset = operand.access.offset;
    for (std::size_t axis = product_.batch.size(); axis-- > 0; index /= product_.batch[axis]) {
      offset += index % product_.batch[axis] * strides[axis];
    }
    return {source + offset * width_, strides.end()[-2], strides.back()};
  }

  void pack_if_constant(const plan::Buffer& right) {
    const std::int64_t columns =
        (product_.n + gemm_.panel_width - 1) / gemm_.panel_width * gemm_.panel_width;
    if (gemm_.pack == nullptr || !right.constant.defined() || !product_.batch.empty() ||
        product_.n <= 2)
      return;
    packed_ = Tensor::uninitialized(right.dtype, {product_.k, columns});
    gemm_.pack({.n = product_.n,
                .k = product_.k,
                .right = matrix(product_.right, right.constant.bytes(), 0),
                .out = packed_.bytes()});
  }

  void attach_epilogue(DType dtype, Buffers& buffers) {
    plan::Kernel epilogue = std::move(product_.epilogue);
    target_ = room_in_outputs(epilogue, dtype, buffers);
    if (target_ >= 0 && epilogue.instructions.size() == 1 && epilogue.stores.size() == 1) return;
    if (target_ < 0) {
      target_ = static_cast<plan::BufferId>(buffers.size());
      buffers.push_back({.dtype = dtype, .size = element_count(epilogue.domain)});
    }
    for (Instruction& instruction : epilogue.instructions) {
      if (instruction.kind != Instruction::Kind::Product) continue;
      instruction.kind = Instruction::Kind::Load;
      instruction.buffer = target_;
      instruction.access = plan::row_major(epilogue.domain);
    }
    epilogue_ = make_task(std::move(epilogue), buffers);
  }

  plan::MatMul product_;
  std::int64_t width_ = 0;
  Gemm gemm_;
  MapFunction widen_ = nullptr;
  std::array<std::int64_t, 2> widened_sizes_ = {0, 0};
  Tensor packed_;
  plan::BufferId target_ = -1;
  std::unique_ptr<Task> epilogue_;
};

}  // namespace

std::unique_ptr<Task> make_task(plan::MatMul product, Buffers& buffers) {
  return std::make_unique<MatMulTask>(std::move(product), buffers);
}

}  // namespace lockstep::cpu
