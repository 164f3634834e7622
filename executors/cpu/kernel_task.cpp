#include <algorithm>
#include <cstring>

#include "executors/cpu/pieces.h"
#include "executors/cpu/scalar_math.h"
#include "executors/cpu/task.h"
#include "executors/cpu/tile_program.h"

namespace lockstep::cpu {
namespace {

using Kind = TileOp::Kind;
using Order = Tiling::Order;

struct Range {
  std::int64_t first = 0;
  std::int64_t count = 1;
};

class Interpreter {
 public:
  Interpreter(const TileProgram& program, const Memory& memory)
      : program_(program),
        memory_(memory),
        results_(reinterpret_cast<const void**>(memory.workspace)) {}

  void run() {
    const Tiling& tiling = program_.tiling;
    execute(0, program_.sections[0].end);
    if (program_.sections.size() == 1) return;
    for (std::int64_t fence = 0; fence < program_.rows; fence += tiling.row_fence) {
      for (std::int64_t done = 0; done < tiling.row_fence; done += tiling.rows) {
        run_rows({fence + done, std::min(tiling.rows, tiling.row_fence - done)});
        is_first_tile_ = false;
      }
    }
  }

 private:
  Range& range(Rate rate) { return ranges_[static_cast<std::size_t>(rate)]; }

  void run_rows(Range rows) {
    const std::int64_t length = program_.row_length;
    const bool across = program_.tiling.order == Order::AcrossRows;
    range(Rate::PerRow) = rows;
    range(Rate::PerPoint) = {rows.first * length, rows.count * length};
    for (std::size_t i = 1; i < program_.sections.size(); ++i) {
      const std::size_t begin = program_.sections[i - 1].end;
      const auto [end, sweeps] = program_.sections[i];
      if (!sweeps) execute(begin, end);
      const std::int64_t step = across ? 1 : program_.tiling.points;
      for (std::int64_t done = 0; sweeps && done < length; done += step) {
        range(Rate::PerPoint) =
            across ? Range{done * program_.rows + rows.first, rows.count}
                   : Range{rows.first * length + done, std::min(step, length - done)};
        starts_row_ = done == 0;
        execute(begin, end);
      }
    }
  }

  const std::byte* operand(const TileOp& op) const {
    return static_cast<const std::byte*>(results_[op.operands[0]]);
  }

  void execute(std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      const TileOp& op = program_.ops[i];
      if (!op.repeats || is_first_tile_) results_[i] = result_of(op);
    }
  }

  [[gnu::always_inline]] const void* result_of(const TileOp& op) {
    const auto [first, count] = range(op.rate);
    std::byte* tile = op.target < 0
                          ? memory_.workspace + op.tile
                          : memory_.buffers[op.target] + op.place.position_of(first) * op.width;
    switch (op.kind) {
      case Kind::Literal:
        return &program_.literals[op.offset];
      case Kind::Point:
        return memory_.buffers[op.buffer] + op.walk.position_of(first) * op.width;
      case Kind::Load:
        if (op.mask == kUniform) {
          op.moves->load(tile, memory_.buffers[op.buffer] + op.walk.position_of(first) * op.width,
                         {1, kUniformLanes, 0, 0});
          break;
        }
        return load(op, memory_.buffers[op.buffer], tile);
      case Kind::ShiftedLoad:
        return shifted_load(op, first, count, tile);
      case Kind::Indices:
        op.walk.indices(*op.moves, first, count, reinterpret_cast<std::int64_t*>(tile));
        break;
      case Kind::Inside:
        op.walk.inside(first, count, reinterpret_cast<std::uint8_t*>(tile));
        break;
      case Kind::Take:
        op.moves->take(tile, memory_.buffers[op.buffer], op.offset,
                       reinterpret_cast<const std::int64_t*>(operand(op)), count);
        break;
      case Kind::TakeRuns: {
        const Range rows = range(Rate::PerRow);
        op.moves->take_runs(tile, memory_.buffers[op.buffer], op.offset,
                            reinterpret_cast<const std::int64_t*>(operand(op)),
                            first - rows.first * program_.row_length, rows.count,
                            count / rows.count);
        break;
      }
      case Kind::Map: {
        const auto lanes = [&](std::size_t i) -> Lanes {
          return {results_[std::max(op.operands[i], 0)], op.operand_masks[i]};
        };
        const Lanes operands[] = {lanes(0), lanes(1), lanes(2)};
        op.map(tile, operands, static_cast<std::size_t>(count));
        break;
      }
      case Kind::Splat:
        op.moves->load(tile, operand(op), {1, kUniformLanes, 0, 0});
        break;
      case Kind::Repeat:
        op.moves->load(tile, operand(op), {range(Rate::PerRow).count, program_.row_length, 1, 0});
        break;
      case Kind::Reduce:
        reduce(op, tile, static_cast<std::size_t>(count));
        break;
      case Kind::Store:
        op.walk.store(memory_.buffers[op.buffer], *op.moves, first, count, operand(op));
        break;
    }
    return tile;
  }

  const void* load(const TileOp& op, const std::byte* buffer, std::byte* tile) {
    const auto [first, count] = range(op.rate);
    const std::byte* elements = op.walk.load(buffer, *op.moves, first, count, tile);
    if (op.target >= 0 && elements != tile) op.moves->load(tile, elements, {1, count, 0, 1});
    return elements;
  }

  const void* shifted_load(const TileOp& op, std::int64_t first, std::int64_t count,
                           std::byte* tile) {
    const std::byte* buffer = memory_.buffers[op.buffer];
    const std::int64_t shift = *reinterpret_cast<const std::int64_t*>(operand(op));
    if (shift >= op.safe_shifts.lowest && shift <= op.safe_shifts.highest) {
      return load(op, buffer + shift * op.width, tile);
    }
    std::vector<std::int64_t> positions(static_cast<std::size_t>(count));
    op.walk.indices(*op.moves, first, count, positions.data());
    for (std::int64_t& position : positions) position = Sum()(position, shift);
    op.moves->take(tile, buffer, op.offset, positions.data(), count);
    return tile;
  }

  void reduce(const TileOp& op, std::byte* totals, std::size_t count) {
    const auto rows = static_cast<std::size_t>(range(Rate::PerRow).count);
    if (program_.tiling.order == Order::WholeRows) {
      return op.reduce(totals, operand(op), rows, static_cast<std::size_t>(program_.row_length));
    }
    if (program_.tiling.order == Order::Interleaved) return reduce_interleaved(op, totals, rows);
    alignas(8) std::byte partial[8];
    Lanes operands[] = {{totals}, {operand(op)}};
    if (program_.tiling.order == Order::AlongRow) {
      op.reduce(partial, operand(op), 1, count);
      operands[1].data = partial;
    }
    if (starts_row_) {
      std::memcpy(totals, operands[1].data, rows * op.width);
    } else {
      op.map(totals, operands, rows);
    }
  }

  void reduce_interleaved(const TileOp& op, std::byte* totals, std::size_t rows) const {
    Lanes operands[] = {{operand(op)}, {}};
    for (std::int64_t point = 1; point < program_.row_length; ++point) {
      operands[1].data = operand(op) + static_cast<std::size_t>(point) * rows * op.width;
      op.map(totals, operands, rows);
      operands[0].data = totals;
    }
  }

  const TileProgram& program_;
  const Memory& memory_;
  const void** results_;
  std::array<Range, 3> ranges_;
  bool starts_row_ = true;
  bool is_first_tile_ = true;
};

class KernelTask final : public Task {
 public:
  KernelTask(plan::Kernel kernel, const Buffers& buffers) {
    for (plan::Kernel& piece : cut_at_seams(std::move(kernel))) {
      pieces_.push_back(compile_kernel(std::move(piece), buffers));
      workspace_bytes_ = std::max(workspace_bytes_, pieces_.back().workspace_bytes);
    }
  }

  void run(const Memory& memory) const override {
    for (const TileProgram& piece : pieces_) Interpreter(piece, memory).run();
  }
  std::size_t workspace_bytes() const override { return workspace_bytes_; }

 private:
  std::vector<TileProgram> pieces_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Task> make_task(plan::Kernel kernel, const Buffers& buffers) {
  return std::make_unique<KernelTask>(std::move(kernel), buffers);
}

}  // namespace lockstep::cpu
