#include "executors/cpu/tile_passes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "executors/plan/passes/kernel.h"

namespace lockstep::cpu {
namespace {

using plan::Instruction;
using Kind = TileOp::Kind;
using OpId = std::int32_t;

// The value of instruction `shift` (if any), which is the same everywhere, plus `access`.
struct Affine {
  std::int32_t shift = -1;
  plan::Access access;
};

std::optional<Affine> sum_of(const std::optional<Affine>& left,
                             const std::optional<Affine>& right) {
  if (!left || !right || (left->shift >= 0 && right->shift >= 0)) return std::nullopt;
  Affine sum{std::max(left->shift, right->shift), left->access};
  sum.access.offset += right->access.offset;
  for (std::size_t i = 0; i < sum.access.strides.size(); ++i)
    sum.access.strides[i] += right->access.strides[i];
  return sum;
}

// By how much each value grows along the last axis, where that is known.
std::vector<std::optional<std::int64_t>> slopes_of(const plan::Kernel& kernel) {
  const auto slope_of = [](const plan::Access& access) {
    return access.strides.empty() ? 0 : access.strides.back();
  };
  std::vector<std::optional<std::int64_t>> slopes;
  for (const Instruction& instruction : kernel.instructions) {
    const auto [first, second, third] = instruction.operands;
    bool is_flat = slope_of(instruction.access) == 0;
    for (const plan::Bound& bound : instruction.bounds) is_flat &= slope_of(bound.coordinate) == 0;
    for (const std::int32_t operand : instruction.operands)
      is_flat &= operand < 0 || slopes[operand] == 0;
    std::optional<std::int64_t> slope;
    if (is_flat || instruction.kind == Instruction::Kind::Index) {
      slope = slope_of(instruction.access);
    } else if (instruction.kind == Instruction::Kind::Map &&
               instruction.op == plan::ScalarOp::Add && slopes[first] && slopes[second]) {
      slope = *slopes[first] + *slopes[second];
    }
    slopes.push_back(slope);
  }
  return slopes;
}

// Drops the operations whose place is -1.
void drop_operations(TileProgram& program, std::vector<OpId> places) {
  for (TileProgram::Section& section : program.sections) {
    section.end -= static_cast<std::size_t>(
        std::count(places.begin(), places.begin() + static_cast<std::ptrdiff_t>(section.end), -1));
  }
  OpId kept = 0;
  for (OpId id = 0; id < std::ssize(places); ++id) {
    if (places[id] < 0) continue;
    for (OpId& operand : program.ops[id].operands) {
      if (operand >= 0) operand = places[operand];
    }
    if (kept != id) program.ops[kept] = std::move(program.ops[id]);
    places[id] = kept++;
  }
  program.ops.resize(static_cast<std::size_t>(kept));
}

bool is_take(const Instruction& instruction) { return instruction.kind == Instruction::Kind::Take; }

}  // namespace

void take_whole_rows(plan::Kernel& kernel) {
  constexpr std::int64_t kShortestRow = 8;
  const std::size_t rank = kernel.domain.size();
  if (rank < 2 || kernel.outer_rank != rank || kernel.domain.back() < kShortestRow ||
      std::ranges::none_of(kernel.instructions, is_take)) {
    return;
  }
  const auto slopes = slopes_of(kernel);
  plan::Kernel by_rows{kernel.domain, rank - 1, {}, kernel.stores};
  // Each instruction's new place, and that of its value at the start of the row.
  std::vector<std::int32_t> moved;
  std::vector<std::int32_t> at_start;
  const auto append = [&](Instruction instruction, const std::vector<std::int32_t>& places) {
    for (std::int32_t& operand : instruction.operands) {
      if (operand >= 0) operand = places[operand];
    }
    by_rows.instructions.push_back(std::move(instruction));
    return static_cast<std::int32_t>(by_rows.instructions.size()) - 1;
  };
  bool found = false;
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    Instruction instruction = kernel.instructions[i];
    const bool takes_row = is_take(instruction) && instruction.access.strides.empty() &&
                           slopes[instruction.operands[0]] == 1;
    if (takes_row) {
      found = true;
      instruction.access.strides.resize(rank);
      instruction.access.strides.back() = 1;
    }
    moved.push_back(append(instruction, takes_row ? at_start : moved));
    if (instruction.kind == Instruction::Kind::Index) instruction.access.strides.back() = 0;
    at_start.push_back(slopes[i].value_or(0) == 0 ? moved.back() : append(instruction, at_start));
  }
  if (!found) return;
  for (plan::Store& store : by_rows.stores) store.value = moved[store.value];
  plan::drop_unused_instructions(by_rows);
  plan::mark_per_row(by_rows);
  kernel = std::move(by_rows);
}

void split_take_positions(plan::Kernel& kernel) {
  if (std::none_of(kernel.instructions.begin(), kernel.instructions.end(), is_take)) return;
  const plan::Access nowhere{0, Shape(kernel.domain.size(), 0)};
  std::vector<std::optional<Affine>> forms;
  for (Instruction& instruction : kernel.instructions) {
    const auto [first, second, third] = instruction.operands;
    if (is_take(instruction) && forms[first] && forms[first]->shift >= 0 &&
        forms[first]->access != nowhere &&
        plan::range_of(forms[first]->access, kernel.domain).lowest >= 0) {
      instruction.operands[0] = forms[first]->shift;
      instruction.access = forms[first]->access;
    }
    const bool is_uniform =
        instruction.kind != Instruction::Kind::Reduce && instruction.bounds.empty() &&
        plan::is_uniform(instruction.access) &&
        std::all_of(instruction.operands.begin(), instruction.operands.end(),
                    [&](std::int32_t operand) {
                      return operand < 0 || (forms[operand] && forms[operand]->shift == operand);
                    });
    std::optional<Affine> form;
    if (is_uniform) {
      form = {static_cast<std::int32_t>(forms.size()), nowhere};
    } else if (instruction.kind == Instruction::Kind::Index) {
      form = {-1, instruction.access};
    } else if (instruction.kind == Instruction::Kind::Map &&
               instruction.op == plan::ScalarOp::Add) {
      form = sum_of(forms[first], forms[second]);
    }
    forms.push_back(std::move(form));
  }
  plan::drop_unused_instructions(kernel);
}

void mark_repeats(TileProgram& program) {
  const Tiling& tiling = program.tiling;
  if (!tiling.holds_whole_rows() || tiling.rows == program.rows) return;
  for (TileOp& op : program.ops) {
    if (op.rate == Rate::Once || op.target >= 0) continue;
    if (op.kind == Kind::Load || op.kind == Kind::Indices || op.kind == Kind::Inside) {
      const std::int64_t per_row = op.rate == Rate::PerPoint ? program.row_length : 1;
      op.repeats =
          op.walk.repeats_every(std::gcd(tiling.rows, tiling.row_fence) * per_row) ||
          (tiling.row_fence == program.rows && op.walk.repeats_every(tiling.rows * per_row));
    } else if (op.kind == Kind::Map) {
      op.repeats = std::all_of(op.operands.begin(), op.operands.end(), [&](OpId operand) {
        return operand < 0 || program.ops[operand].repeats ||
               program.ops[operand].rate == Rate::Once;
      });
    }
  }
}

void join_pairs(TileProgram& program) {
  std::vector<TileOp>& ops = program.ops;
  std::vector<int> readers(ops.size(), 0);
  for (const TileOp& op : ops) {
    for (const OpId operand : op.operands) {
      if (operand >= 0) ++readers[operand];
    }
  }
  std::vector<OpId> places(ops.size(), 0);
  // The first operation is put off until the second, so none between them may write to memory.
  OpId earliest = 0;

  for (OpId id = 0; id < std::ssize(ops); ++id) {
    TileOp& second = ops[id];
    for (std::size_t side = 0; side < 2 && second.f32_op; ++side) {
      const OpId source = second.operands[side];
      if (source < earliest || readers[source] != 1) continue;
      const TileOp& first = ops[source];
      if (!first.f32_op || first.rate != second.rate || first.repeats != second.repeats) continue;
      const MapFunction both = f32_pair_function(*first.f32_op, *second.f32_op, side);
      if (both == nullptr) continue;
      second.operands = {first.operands[0], first.operands[1], second.operands[1 - side]};
      second.operand_masks = {first.operand_masks[0], first.operand_masks[1],
                              second.operand_masks[1 - side]};
      second.map = both;
      second.f32_op.reset();
      places[source] = -1;
    }
    const bool ends_section =
        std::ranges::any_of(program.sections, [&](const TileProgram::Section& section) {
          return static_cast<OpId>(section.end) == id + 1;
        });
    if (ends_section || second.kind == Kind::Store || second.target >= 0) earliest = id + 1;
  }
  drop_operations(program, places);
}

void assign_tiles(TileProgram& program) {
  std::vector<TileOp>& ops = program.ops;
  std::vector<std::size_t> last_read(ops.size(), 0);
  for (std::size_t i = 0; i < ops.size(); ++i) {
    for (const OpId operand : ops[i].operands) {
      if (operand >= 0) last_read[operand] = i;
    }
  }
  const auto bytes_of = [&](const TileOp& op) -> std::size_t {
    if (op.kind == Kind::Literal || op.kind == Kind::Point || op.target >= 0 ||
        op.kind == Kind::Store)
      return 0;
    const std::int64_t count = op.mask == kUniform     ? std::int64_t{kUniformLanes}
                               : op.rate == Rate::Once ? 1
                               : op.rate == Rate::PerRow || op.kind == Kind::Reduce
                                   ? program.tiling.rows
                                   : program.tiling.points;
    return aligned(static_cast<std::size_t>(count) * op.width);
  };

  program.workspace_bytes = aligned(ops.size() * sizeof(void*));
  std::size_t begin = 0;
  for (const TileProgram::Section& section : program.sections) {
    std::vector<const TileOp*> finished;
    for (std::size_t i = begin; i < section.end; ++i) {
      const std::size_t bytes = bytes_of(ops[i]);
      // What outlives a sweep's tile must not lie where the sweep's next tile is computed.
      const bool may_reuse =
          ops[i].kind != Kind::Reduce && !ops[i].repeats && last_read[i] < section.end;
      const auto free = std::find_if(finished.rbegin(), finished.rend(),
                                     [&](const TileOp* op) { return bytes_of(*op) == bytes; });
      if (may_reuse && free != finished.rend()) {
        ops[i].tile = (*free)->tile;
        finished.erase(std::next(free).base());
      } else {
        ops[i].tile = std::exchange(program.workspace_bytes, program.workspace_bytes + bytes);
      }
      for (const OpId operand : ops[i].operands) {
        if (operand < static_cast<OpId>(begin) || last_read[operand] != i || ops[operand].repeats)
          continue;
        if (std::find(finished.begin(), finished.end(), &ops[operand]) == finished.end()) {
          finished.push_back(&ops[operand]);
        }
      }
    }
    begin = section.end;
  }
}

}  // namespace lockstep::cpu
