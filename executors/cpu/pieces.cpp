#include "executors/cpu/pieces.h"

#include <algorithm>
#include <optional>

#include "executors/cpu/tiling.h"
#include "executors/plan/passes/kernel.h"

namespace lockstep::cpu {
namespace {

using plan::Instruction;
using plan::Kernel;
using Kind = Instruction::Kind;

// Cutting a smaller kernel costs more than it saves, and a thinner piece reads in short runs.
constexpr std::int64_t kFewestPoints = 8192;
constexpr std::int64_t kShortestRun = 64;

struct Seam {
  std::size_t axis;
  std::int64_t at;
};

std::optional<Seam> seam_of(const plan::Bound& bound, const Shape& domain) {
  const Shape& strides = bound.coordinate.strides;
  const auto axis = static_cast<std::size_t>(std::ranges::find(strides, 1) - strides.begin());
  if (axis == strides.size() || std::ranges::count(strides, 0) + 1 != std::ssize(strides)) {
    return std::nullopt;
  }
  const std::int64_t run = row_major_strides(domain)[axis];
  for (const std::int64_t edge : {std::int64_t{0}, bound.extent}) {
    const std::int64_t at = edge - bound.coordinate.offset;
    const std::int64_t thinner = std::min(at, domain[axis] - at);
    if (thinner * run >= kShortestRun && element_count(domain) >= kFewestPoints) {
      return Seam{axis, at};
    }
  }
  return std::nullopt;
}

std::optional<Seam> find_seam(const Kernel& kernel) {
  if (const std::int64_t group = interleaved_rows(kernel); group > 0) {
    const std::size_t axis = kernel.outer_rank - 1;
    const std::int64_t rest = kernel.domain[axis] % group;
    if (rest > 0) return Seam{axis, kernel.domain[axis] - rest};
  }
  if (kernel.outer_rank != kernel.domain.size()) return std::nullopt;
  for (const Instruction& instruction : kernel.instructions) {
    if (instruction.kind != Kind::Inside) continue;
    for (const plan::Bound& bound : instruction.bounds) {
      if (const auto seam = seam_of(bound, kernel.domain)) return seam;
    }
  }
  return std::nullopt;
}

void drop_decided_bounds(Instruction& instruction, const Shape& domain) {
  bool never = false;
  std::erase_if(instruction.bounds, [&](const plan::Bound& bound) {
    const plan::Interval range = plan::range_of(bound.coordinate, domain);
    never = never || range.highest < 0 || range.lowest >= bound.extent;
    return range.lowest >= 0 && range.highest < bound.extent;
  });
  if (never || (instruction.kind == Kind::Inside && instruction.bounds.empty())) {
    instruction = {.kind = Kind::Literal, .dtype = instruction.dtype, .bits = never ? 0U : 1U};
  }
}

void drop_decided_selects(Kernel& kernel) {
  std::vector<std::int32_t> stand_in;
  for (Instruction& instruction : kernel.instructions) {
    for (std::int32_t& operand : instruction.operands) {
      if (operand >= 0) operand = stand_in[operand];
    }
    stand_in.push_back(static_cast<std::int32_t>(stand_in.size()));
    if (instruction.kind != Kind::Map || instruction.op != plan::ScalarOp::Select) continue;
    const Instruction& condition = kernel.instructions[instruction.operands[0]];
    if (condition.kind == Kind::Literal)
      stand_in.back() = instruction.operands[condition.bits != 0 ? 1 : 2];
  }
  for (plan::Store& store : kernel.stores) store.value = stand_in[store.value];
}

Kernel piece_of(Kernel kernel, std::size_t axis, std::int64_t begin, std::int64_t end) {
  kernel.domain[axis] = end - begin;
  plan::for_each_access(kernel, [&](plan::Access& access) {
    access.offset += begin * access.strides[axis];
    if (end - begin == 1) access.strides[axis] = 0;
  });
  for (Instruction& instruction : kernel.instructions)
    drop_decided_bounds(instruction, kernel.domain);
  drop_decided_selects(kernel);
  plan::tidy(kernel);
  return kernel;
}

}  // namespace

std::vector<Kernel> cut_at_seams(Kernel kernel) {
  constexpr std::size_t kMostPieces = 16;
  std::vector<Kernel> pieces;
  pieces.push_back(std::move(kernel));
  for (std::size_t index = 0; index < pieces.size() && pieces.size() < kMostPieces;) {
    const std::optional<Seam> seam = find_seam(pieces[index]);
    if (!seam) {
      ++index;
      continue;
    }
    const Kernel whole = std::move(pieces[index]);
    pieces[index] = piece_of(whole, seam->axis, 0, seam->at);
    pieces.push_back(piece_of(whole, seam->axis, seam->at, whole.domain[seam->axis]));
  }
  return pieces;
}

}  // namespace lockstep::cpu
