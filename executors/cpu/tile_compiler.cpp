#include <algorithm>

#include "executors/cpu/library_math.h"
#include "executors/cpu/tile_passes.h"
#include "executors/cpu/tile_program.h"
#include "executors/plan/passes/kernel.h"

namespace lockstep::cpu {
namespace {

using plan::Instruction;
using plan::ScalarOp;
using Kind = TileOp::Kind;
using OpId = std::int32_t;
using Operands = std::array<OpId, 3>;

class TileCompiler {
 public:
  TileCompiler(const plan::Kernel& kernel, const Buffers& buffers)
      : kernel_(kernel), buffers_(buffers), values_(kernel.instructions.size()) {
    program_.tiling = choose_tiling(kernel);
    program_.rows = kernel.rows();
    program_.row_length = kernel.row_length();
    program_.ops.reserve(kernel.instructions.size() + kernel.stores.size() + 4);
    for (std::size_t i = 0; i < values_.size(); ++i) classify(i);
  }

  TileProgram compile() && {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].rate == Rate::Once) write(i);
    }
    for (std::size_t i = 0; i < values_.size(); ++i) splat_operands_of(i);
    for (const plan::Store& store : kernel_.stores) {
      if (values_[store.value].rate == Rate::Once) widened(store.value, rate_of(store));
    }
    end_section(false);
    if (program_.tiling.holds_whole_rows()) {
      write_single_sweep();
    } else {
      write_sweeps();
    }
    write_stores(Rate::PerRow);
    end_section(false);
    return std::move(program_);
  }

 private:
  struct Value {
    Rate rate = Rate::Once;
    // How many sweeps along the row must finish before it is known.
    int level = 0;
    OpId op = -1;
    // The same value for readers that change more often.
    OpId wide = -1;
  };

  Rate rate_of(bool per_row) const { return per_row ? Rate::PerRow : Rate::PerPoint; }
  Rate rate_of(const plan::Store& store) const {
    return kernel_.domain.empty() ? Rate::Once : rate_of(store.per_row);
  }
  bool is_reduce(std::size_t index) const {
    return kernel_.instructions[index].kind == Instruction::Kind::Reduce;
  }
  Rate reading_rate(std::size_t index) const {
    return is_reduce(index) ? Rate::PerPoint : values_[index].rate;
  }

  void classify(std::size_t index) {
    const Instruction& instruction = kernel_.instructions[index];
    bool varies = is_reduce(index) || !plan::is_uniform(instruction.access);
    for (const plan::Bound& bound : instruction.bounds)
      varies |= !plan::is_uniform(bound.coordinate);
    Value& value = values_[index];
    for (const std::int32_t operand : instruction.operands) {
      if (operand < 0) continue;
      varies |= values_[operand].rate != Rate::Once;
      value.level = std::max(value.level, values_[operand].level + (is_reduce(index) ? 1 : 0));
    }
    value.rate = varies ? rate_of(instruction.per_row) : Rate::Once;
  }

  void splat_operands_of(std::size_t index) {
    if (!kernel_.instructions[index].access.strides.empty()) return;
    for (const std::int32_t operand : kernel_.instructions[index].operands) {
      if (operand >= 0 && values_[operand].rate == Rate::Once)
        widened(operand, reading_rate(index));
    }
  }

  void write_single_sweep() {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].rate != Rate::Once) write(i);
    }
    write_stores(Rate::PerPoint);
  }

  // A tile holds only part of a row, so each sweep computes again the points that it needs.
  void write_sweeps() {
    int deepest = 0;
    for (const Value& value : values_) deepest = std::max(deepest, value.level);
    for (int level = 0; level <= deepest; ++level) {
      for (std::size_t i = 0; i < values_.size(); ++i) {
        if (values_[i].rate == Rate::PerRow && values_[i].level == level && !is_reduce(i)) write(i);
      }
      end_section(false);
      // Stores join the last sweep that reduces, unless they need its result.
      const bool stores = level == std::max(deepest - 1, deepest_point_store());
      std::vector<bool> needed(values_.size(), false);
      for (const plan::Store& store : kernel_.stores) {
        if (stores && !store.per_row) needed[store.value] = true;
      }
      for (std::size_t i = values_.size(); i-- > 0;) {
        needed[i] = is_reduce(i) ? values_[i].level == level + 1
                                 : needed[i] && values_[i].rate == Rate::PerPoint;
        for (const std::int32_t operand : kernel_.instructions[i].operands) {
          if (needed[i] && operand >= 0) needed[operand] = true;
        }
      }
      for (std::size_t i = 0; i < values_.size(); ++i) {
        if (needed[i]) write(i);
      }
      if (stores) write_stores(Rate::PerPoint);
      end_section(true);
    }
  }

  int deepest_point_store() const {
    int deepest = 0;
    for (const plan::Store& store : kernel_.stores) {
      if (!store.per_row) deepest = std::max(deepest, values_[store.value].level);
    }
    return deepest;
  }

  void end_section(bool sweeps) {
    if (program_.sections.empty() || program_.sections.back().end < program_.ops.size()) {
      program_.sections.push_back({program_.ops.size(), sweeps});
    }
  }

  OpId add(TileOp op) {
    op.moves = &moves_for(op.width);
    program_.ops.push_back(std::move(op));
    return static_cast<OpId>(program_.ops.size()) - 1;
  }

  OpId map(MapFunction function, Rate rate, DType result, Operands operands) {
    TileOp op{.rate = rate, .width = width_of(result), .operands = operands, .map = function};
    for (std::size_t i = 0; i < operands.size() && operands[i] >= 0; ++i)
      op.operand_masks[i] = mask_of(operands[i], rate);
    return add(std::move(op));
  }

  // Among interleaved rows, the rows' values come round again at each point.
  std::size_t mask_of(OpId id, Rate reader) const {
    const TileOp& op = program_.ops[id];
    const bool cycles = program_.tiling.order == Tiling::Order::Interleaved &&
                        reader == Rate::PerPoint &&
                        (op.rate == Rate::PerRow || op.kind == Kind::Reduce);
    return cycles ? static_cast<std::size_t>(program_.tiling.rows) - 1 : op.mask;
  }

  static std::uint8_t width_of(DType dtype) { return static_cast<std::uint8_t>(size_of(dtype)); }

  OpId widened(std::int32_t index, Rate rate) {
    Value& value = values_[index];
    const TileOp& op = program_.ops[value.op];
    const bool across = program_.tiling.order >= Tiling::Order::AcrossRows;
    if (value.rate == rate || op.kind == Kind::Literal || (across && value.rate == Rate::PerRow)) {
      return value.op;
    }
    if (value.wide >= 0) return value.wide;
    const bool is_uniform = value.rate == Rate::Once || program_.tiling.rows == 1;
    return value.wide = add({.kind = is_uniform ? Kind::Splat : Kind::Repeat,
                             .rate = is_uniform ? value.rate : Rate::PerPoint,
                             .width = op.width,
                             .operands = {value.op, -1, -1},
                             .mask = is_uniform ? kUniform : kDense});
  }

  OpId copy_of(OpId op, Rate rate, DType dtype) {
    return map(map_function(ScalarOp::Bitcast, dtype), rate, dtype, {op, -1, -1});
  }

  OpId dense(std::int32_t index, Rate rate) {
    const OpId op = widened(index, rate);
    const bool is_dense = mask_of(op, rate) == kDense || rate == Rate::Once;
    return is_dense ? op : copy_of(op, rate, kernel_.instructions[index].dtype);
  }

  OpId cast(OpId op, Rate rate, DType from, DType to) {
    if (from == to) return op;
    if (is_half(from) && to != DType::F32)
      return cast(cast(op, rate, from, DType::F32), rate, DType::F32, to);
    if (is_half(to) && from != DType::F32) {
      const OpId narrow =
          map(narrow_keeping_trace, rate, DType::F32, {cast(op, rate, from, DType::F64), -1, -1});
      return cast(narrow, rate, DType::F32, to);
    }
    return map(cast_function(from, to), rate, to, {op, -1, -1});
  }

  OpId compute(const Instruction& instruction, Rate rate) {
    const DType from = kernel_.instructions[instruction.operands[arity(instruction.op) - 1]].dtype;
    const bool only_moves =
        instruction.op == ScalarOp::Select || instruction.op <= ScalarOp::Bitcast;
    const DType working = is_half(from) && !only_moves ? DType::F32 : from;
    Operands operands = instruction.operands;
    for (OpId& operand : operands) {
      if (operand >= 0) operand = cast(widened(operand, rate), rate, from, working);
    }
    if (instruction.op == ScalarOp::Cast) return cast(operands[0], rate, from, instruction.dtype);
    const DType result =
        working == from || is_comparison(instruction.op) ? instruction.dtype : working;
    const OpId op = map(map_function(instruction.op, working), rate, result, operands);
    if (working == DType::F32) program_.ops[op].f32_op = instruction.op;
    return cast(op, rate, result, instruction.dtype);
  }

  Walk walk_of(Rate rate, const plan::Access& access,
               const std::vector<plan::Bound>& bounds) const {
    if (rate == Rate::PerPoint) return element_walk(kernel_, program_.tiling, access, bounds);
    const auto rank = static_cast<std::ptrdiff_t>(rate == Rate::Once ? 0 : kernel_.outer_rank);
    return {{kernel_.domain.begin(), kernel_.domain.begin() + rank}, access, bounds};
  }

  // Whether each tile's elements lie this far apart in the buffer.
  bool has_step_in_each_tile(const Walk& walk, Rate rate, std::int64_t step) const {
    const Tiling& tiling = program_.tiling;
    const bool whole_rows = rate == Rate::PerPoint && tiling.order != Tiling::Order::AcrossRows;
    const std::int64_t rows = tiling.rows == 1 || rate == Rate::Once ? 1 : tiling.row_fence;
    return walk.step() == step && walk.runs_for(whole_rows ? rows * program_.row_length : rows);
  }

  void write(std::size_t index) {
    const Instruction& instruction = kernel_.instructions[index];
    const Rate rate = values_[index].rate;
    TileOp op{.rate = reading_rate(index),
              .width = width_of(instruction.dtype),
              .buffer = instruction.buffer};
    switch (instruction.kind) {
      case Instruction::Kind::Map:
        values_[index].op = compute(instruction, rate);
        return;
      case Instruction::Kind::Literal:
        op.kind = Kind::Literal;
        op.mask = kUniform;
        op.offset = std::ssize(program_.literals);
        moves_for(op.width).load(program_.literals.emplace_back().bytes.data(), &instruction.bits,
                                 {1, kUniformLanes, 0, 0});
        break;
      case Instruction::Kind::Take:
        op.kind = Kind::Take;
        op.offset = buffers_[instruction.buffer].size;
        if (instruction.access.strides.empty()) {
          op.operands[0] = dense(instruction.operands[0], rate);
          break;
        }
        op.operands[0] = values_[instruction.operands[0]].op;
        if (values_[instruction.operands[0]].rate != Rate::Once) {
          op.kind = Kind::TakeRuns;
          break;
        }
        op.kind = Kind::ShiftedLoad;
        op.walk = walk_of(rate, instruction.access, {});
        op.safe_shifts = {
            0, op.offset - 1 - plan::range_of(instruction.access, kernel_.domain).highest};
        break;
      case Instruction::Kind::Reduce:
        op.kind = Kind::Reduce;
        op.operands[0] = dense(instruction.operands[0], Rate::PerPoint);
        op.map = map_function(instruction.op, instruction.dtype);
        op.reduce = reduce_function(instruction.op, instruction.dtype);
        break;
      default:
        op.walk = walk_of(rate, instruction.access, instruction.bounds);
        // As a channel's scale is, when tiles end where the image does.
        if (instruction.kind == Instruction::Kind::Load && program_.row_length == 1 &&
            has_step_in_each_tile(op.walk, rate, 0)) {
          op.kind = Kind::Load;
          op.mask = kUniform;
          break;
        }
        op.kind = instruction.kind == Instruction::Kind::Index    ? Kind::Indices
                  : instruction.kind == Instruction::Kind::Inside ? Kind::Inside
                  : has_step_in_each_tile(op.walk, rate, 1)       ? Kind::Point
                                                                  : Kind::Load;
    }
    values_[index].op = add(std::move(op));
  }

  bool is_loaded_from_target(OpId id) const {
    const TileOp& op = program_.ops[id];
    return (op.kind == Kind::Point || op.kind == Kind::Load) &&
           std::any_of(kernel_.stores.begin(), kernel_.stores.end(),
                       [&](const plan::Store& store) { return store.buffer == op.buffer; });
  }

  void write_stores(Rate rate) {
    std::vector<TileOp> stores;
    for (const plan::Store& store : kernel_.stores) {
      if (rate_of(store.per_row) != rate) continue;
      const DType dtype = buffers_[store.buffer].dtype;
      OpId value = dense(store.value, rate_of(store));
      // A load may only point at its elements, which another store is about to replace.
      if (is_loaded_from_target(value)) value = copy_of(value, rate, dtype);
      stores.push_back({.kind = Kind::Store,
                        .rate = rate,
                        .width = width_of(dtype),
                        .operands = {value, -1, -1},
                        .buffer = store.buffer,
                        .walk = walk_of(rate, store.access, {})});
    }
    for (TileOp& store : stores) {
      if (!computes_into_place(store)) add(std::move(store));
    }
  }

  // Has the last operation write to memory itself, if nothing after it reads what it replaces.
  bool computes_into_place(TileOp& store) {
    std::vector<TileOp>& ops = program_.ops;
    TileOp& source = ops[store.operands[0]];
    const bool same_rate = source.rate == store.rate || kernel_.domain.empty();
    const bool fills_a_tile =
        source.kind >= Kind::Load && source.kind <= Kind::Map && source.target < 0;
    if (!fills_a_tile || !same_rate || !has_step_in_each_tile(store.walk, store.rate, 1))
      return false;
    const auto touches_target = [&](OpId id) {
      return id >= 0 && (ops[id].buffer == store.buffer || ops[id].target == store.buffer);
    };
    for (OpId later = store.operands[0] + 1; later < std::ssize(ops); ++later) {
      if (touches_target(later) || std::ranges::any_of(ops[later].operands, touches_target))
        return false;
    }
    source.target = store.buffer;
    source.place = std::move(store.walk);
    return true;
  }

  const plan::Kernel& kernel_;
  const Buffers& buffers_;
  std::vector<Value> values_;
  TileProgram program_;
};

}  // namespace

TileProgram compile_kernel(plan::Kernel kernel, const Buffers& buffers) {
  block_transposes(kernel);
  split_take_positions(kernel);
  take_whole_rows(kernel);
  TileProgram program = TileCompiler(kernel, buffers).compile();
  mark_repeats(program);
  join_pairs(program);
  assign_tiles(program);
  return program;
}

}  // namespace lockstep::cpu
