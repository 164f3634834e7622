#include "conformance/virtual_gpu/ptx/synchronization.h"

#include <fmt/core.h>

#include <utility>

#include "conformance/virtual_gpu/ptx/defects.h"

namespace lockstep::ptx {
namespace {

// The lanes of `mask` whose members include none of `absent`.
LaneMask lanes_satisfied(const U32* members, LaneMask mask, LaneMask absent) {
  LaneMask satisfied = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    satisfied |= (members[lane] & absent) == 0 ? kLaneBit[lane] : 0;
  }
  return satisfied & mask;
}

LaneMask lanes_left_out(const U32* members, LaneMask mask) {
  LaneMask left_out = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) left_out |= ~members[lane] & kLaneBit[lane];
  return left_out & mask;
}

bool pairs_with(const Instruction& a, const Instruction& b) {
  return a.function == b.function && a.mode == b.mode;
}

void fill_lanes(const Warp& warp, Operand target, LaneMask mask, U32 value) {
  for_each_lane(mask, [&](int lane) { warp.lanes<U32>(target)[lane] = value; });
}

// Lanes may meet from different instructions of the same kind, each with its own registers.
bool resolve_kind(LaunchState& state, Warp& warp, const Instruction& kind) {
  const auto instruction_of = [&](const Path& path) -> const Instruction* {
    const Instruction& instruction = state.program.code[path.pc];
    return path.state == Path::kAtCollective && pairs_with(instruction, kind) ? &instruction
                                                                              : nullptr;
  };
  std::array<Lanes<U32>, 4> sources{};
  LaneMask present = 0;
  for (const Path& path : warp.paths) {
    const Instruction* own = instruction_of(path);
    if (own == nullptr) continue;
    present |= path.mask;
    const std::array operands = {own->members, own->a, own->b, own->c};
    for (std::size_t i = 0; i < (kind.function != nullptr ? operands.size() : 1); ++i) {
      copy_lanes(&sources[i], warp.at(operands[i]), Storage::k32, path.mask);
    }
  }
  const LaneMask ready =
      tuned<lanes_satisfied>()(sources[0].data(), present, warp.alive & ~present);
  if (ready == 0) return false;
  Lanes<U64> results;
  if (kind.function != nullptr) {
    evaluate(state, kind, &results, {&sources[1], &sources[2], &sources[3]}, ready);
  }
  for (Path path : std::exchange(warp.paths, {})) {
    if (const LaneMask released = path.mask & ready) {
      const Operand target = state.program.code[path.pc].d;
      if (kind.function != nullptr) copy_lanes(warp.at(target), &results, Storage::k32, released);
      warp.add({path.pc + 1, released, path.depth});
    }
    path.mask &= ~ready;
    if (path.mask != 0) warp.add(path);
  }
  return true;
}

}  // namespace

bool try_collective(LaunchState& state, SharedMemory& shared, Warp& warp,
                    const Instruction& instruction, LaneMask mask) {
  const U32* members = warp.lanes<U32>(instruction.members);
  if (const LaneMask left_out = tuned<lanes_left_out>()(members, mask)) {
    const int lane = first_lane(left_out);
    state.report({warp.thread(lane), instruction}, [&] {
      return fmt::format("lane {} is not in its own member mask {:#010x}", lane, members[lane]);
    });
  }
  if (mask != warp.alive && tuned<lanes_satisfied>()(members, mask, warp.alive & ~mask) != mask) {
    return false;
  }
  if (instruction.function != nullptr) compute_masked(state, warp, instruction, mask);
  shared.order_warp(warp.index);
  return true;
}

void resolve_collectives(LaunchState& state, SharedMemory& shared, Warp& warp) {
  for (std::size_t i = 0; i < warp.paths.size();) {
    const Path path = warp.paths[i++];
    if (path.state == Path::kAtCollective &&
        resolve_kind(state, warp, state.program.code[path.pc])) {
      shared.order_warp(warp.index);
      i = 0;
    }
  }
}

void Barriers::arrive(LaunchState& state, Warp& warp, Path path) {
  const Instruction& instruction = state.program.code[path.pc];
  const int lane = first_lane(path.mask);
  const Culprit culprit{warp.thread(lane), instruction};
  const U32 id = warp.lanes<U32>(instruction.a)[lane];
  const U32 expected = warp.lanes<U32>(instruction.b)[lane];
  if (id >= kCount || expected % kWarpSize != 0) {
    state.fail(Fault::Kind::kIllegalInstruction, culprit,
               fmt::format("there is no barrier {} for {} threads", id, expected));
  }
  const bool counts = (instruction.flags & kReduces) != 0;
  if (state.has(kSkippedBarrier) && warp.index == 0 && !counts) {
    if (state.threads() > kWarpSize) state.result.defects_fired |= kSkippedBarrier;
    return warp.add({path.pc + 1, path.mask, path.depth});
  }
  Barrier& barrier = barriers_[id];
  if ((in_use_ & kLaneBit[id]) == 0) {
    barrier = {.expected_threads = expected,
               .first_instruction = &instruction,
               .first_thread = culprit.thread};
    in_use_ |= kLaneBit[id];
  }
  const Instruction& first = *barrier.first_instruction;
  if (&first != &instruction && expected == 0 &&
      (first.flags & instruction.flags & kAligned) != 0) {
    state.report(culprit, [&] {
      return fmt::format("divergent barrier: {} waits at the one on line {} instead",
                         state.thread_name(barrier.first_thread), first.line);
    });
  }
  barrier.arrived[warp.index] |= path.mask;
  if (counts) barrier.votes += std::popcount(*warp.lanes<LaneMask>(instruction.c) & path.mask);
  if ((instruction.flags & kArriveOnly) != 0) return warp.add({path.pc + 1, path.mask, path.depth});
  warp.add({path.pc, path.mask, path.depth, Path::kAtBarrier, static_cast<std::uint8_t>(id)});
}

bool Barriers::is_complete(const Barrier& barrier, std::span<const Warp> warps) {
  U32 threads = 0;
  for (const Warp& warp : warps) {
    const LaneMask arrived = barrier.arrived[warp.index];
    const bool whole = (warp.alive & ~arrived) == 0;
    if (!whole && barrier.expected_threads == 0) return false;
    if (whole && arrived != 0) threads += kWarpSize;
  }
  return threads >= barrier.expected_threads;
}

bool Barriers::release(LaunchState& state, std::span<Warp> warps) {
  const U32 before = in_use_;
  for_each_lane(before, [&](int id) {
    if (!is_complete(barriers_[id], warps)) return;
    in_use_ &= ~kLaneBit[id];
    for (Warp& warp : warps) {
      for (Path& path : warp.paths) {
        if (path.state != Path::kAtBarrier || path.barrier != id) continue;
        const Instruction& instruction = state.program.code[path.pc];
        if ((instruction.flags & kReduces) != 0) {
          fill_lanes(warp, instruction.d, path.mask, barriers_[id].votes);
        }
        path = {path.pc + 1, path.mask, path.depth};
      }
    }
  });
  return in_use_ != before;
}

}  // namespace lockstep::ptx
