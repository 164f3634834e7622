#include "conformance/virtual_gpu/ptx/interpreter.h"

#include <algorithm>
#include <cfenv>
#include <cstring>

#include "conformance/virtual_gpu/ptx/defects.h"
#include "conformance/virtual_gpu/ptx/matrix.h"

namespace lockstep::ptx {
namespace {

// Instructions after which a path gives way, in case it spins on something another must do.
constexpr S64 kTimeSlice = 1 << 14;
constexpr U32 kNowhere = ~U32{0};

template <class T>
void fill(T* lanes, T value, LaneMask mask) {
#pragma omp simd
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const T taken = (mask & kLaneBit[lane]) != 0 ? ~T{0} : T{0};
    lanes[lane] = (value & taken) | (lanes[lane] & ~taken);
  }
}

void broadcast(const Warp& warp, const Instruction& instruction, U64 value, LaneMask mask) {
  if (instruction.storage == Storage::k64) {
    tuned<fill<U64>>()(warp.lanes<U64>(instruction.d), value, mask);
  } else {
    tuned<fill<U32>>()(warp.lanes<U32>(instruction.d), static_cast<U32>(value), mask);
  }
}

U64 read_parameter(const LaunchState& state, const Instruction& load) {
  const std::byte* bytes = &state.launch.parameters[load.immediate];
  U64 value = 0;
  std::memcpy(&value, bytes, load.size);
  const int spare = (load.flags & kSignExtend) != 0 ? 64 - 8 * load.size : 0;
  return static_cast<U64>(static_cast<S64>(value << spare) >> spare);
}

Address variable_address(const LaunchState& state, U32 variable) {
  if (state.program.variables[variable].space == Space::kGlobal) {
    return state.module.variable_address(variable);
  }
  const std::vector<U32>& used = state.function.shared_variables;
  return state.function
      .shared_offsets[std::lower_bound(used.begin(), used.end(), variable) - used.begin()];
}

bool runs_before(const Path& a, const Path& b) {
  if (a.yielded != b.yielded) return b.yielded;
  return a.depth != b.depth ? a.depth > b.depth : a.pc < b.pc;
}

Path* next_path(Warp& warp) {
  Path* best = nullptr;
  for (Path& path : warp.paths) {
    if (path.state == Path::kRunnable && (best == nullptr || runs_before(path, *best)))
      best = &path;
  }
  if (best != nullptr && best->yielded) {
    for (Path& path : warp.paths) path.yielded = false;
  }
  return best;
}

// The nearest instruction ahead where other lanes are ready to go on.
U32 rejoin_point(const Warp& warp, const Path& running) {
  U32 nearest = kNowhere;
  for (const Path& path : warp.paths) {
    if (path.state == Path::kRunnable && path.depth == running.depth && path.pc > running.pc) {
      nearest = std::min(nearest, path.pc);
    }
  }
  return nearest;
}

}  // namespace

bool Interpreter::run_warp(LaunchState& state, Warp& warp) {
  slice_end_ = clock_ + kTimeSlice;
  for (;;) {
    resolve_collectives(state, memory_.shared(), warp);
    Path* next = next_path(warp);
    if (next == nullptr) return true;
    if (clock_ >= slice_end_) {
      next->yielded = true;
      return false;
    }
    const Path path = *next;
    *next = warp.paths.back();
    warp.paths.pop_back();
    run_path(state, warp, path, rejoin_point(warp, path));
  }
}

// Runs until the path splits, waits, ends or reaches `rejoin`, and puts back what is left of it.
void Interpreter::run_path(LaunchState& state, Warp& warp, Path path, U32 rejoin) {
  const Instruction* const code = state.program.code.data();
  const LaneMask mask = path.mask;
  // With no other lanes to preserve and no defect, results go straight to their registers.
  const bool whole = mask == warp.alive;
  const DefectSet defects = state.options.defects;
  const S64 allowance = slice_end_ - clock_;
  S64 issued = 0;
  for (U32 pc = path.pc;;) {
    if (pc == rejoin) {
      warp.add({pc, mask, path.depth});
      break;
    }
    const Instruction& instruction = code[pc];
    issued += instruction.weight;
    if (instruction.op == Op::kCompute) [[likely]] {
      if (whole && (instruction.defects & defects) == 0) [[likely]] {
        instruction.function(warp.at(instruction.d), warp.at(instruction.a), warp.at(instruction.b),
                             warp.at(instruction.c), mask, instruction.mode);
      } else {
        compute_masked(state, warp, instruction, mask);
      }
    } else if (instruction.op == Op::kBranch || instruction.op == Op::kExit) {
      const LaneMask taken = (*warp.lanes<LaneMask>(instruction.a) ^ instruction.mode) & mask;
      const auto target = static_cast<U32>(instruction.immediate);
      if (instruction.op == Op::kBranch && taken == mask && target < rejoin && issued < allowance) {
        pc = target;
        continue;
      }
      if (taken != 0) {
        if (taken != mask) warp.add({pc + 1, mask & ~taken, path.depth});
        if (instruction.op == Op::kBranch) warp.add({target, taken, path.depth});
        if (instruction.op == Op::kExit) warp.alive &= ~taken;
        break;
      }
    } else if (!step(state, warp, instruction, {pc, mask, path.depth})) {
      break;
    }
    ++pc;
  }
  clock_ += issued;
  state.result.counters.thread_instructions += issued * lane_count(mask);
}

// Any instruction but the commonest. False if the path does not simply go on to the next.
bool Interpreter::step(LaunchState& state, Warp& warp, const Instruction& instruction, Path path) {
  const LaneMask mask = path.mask;
  switch (instruction.op) {
    case Op::kLoad:
    case Op::kStore:
    case Op::kAtomic:
      memory_.execute(state, warp, instruction, mask);
      return true;
    case Op::kComputeRounded:
      std::fesetround(static_cast<int>(instruction.immediate));
      compute_masked(state, warp, instruction, mask);
      std::fesetround(FE_TONEAREST);
      return true;
    case Op::kSpecial:
      read_special(state, warp, instruction, mask);
      return true;
    case Op::kLoadParameter:
      broadcast(warp, instruction, read_parameter(state, instruction), mask);
      return true;
    case Op::kFence:
      // Code that orders its own accesses is not judged, rather than judged wrongly.
      memory_.shared().order_block();
      return true;
    case Op::kMatrixMultiply:
      multiply_matrices(state, warp, instruction, mask);
      return true;
    case Op::kCollective:
      if (try_collective(state, memory_.shared(), warp, instruction, mask)) return true;
      warp.add({path.pc, mask, path.depth, Path::kAtCollective});
      return false;
    case Op::kBarrier:
      barriers_.arrive(state, warp, path);
      return false;
    case Op::kCall:
      calls_.call(state, warp, path);
      return false;
    case Op::kReturn:
      CallUnit::leave(state, warp, path);
      return false;
    default:
      state.fail(Fault::Kind::kTrap, {warp.thread(first_lane(mask)), instruction}, "trap");
  }
}

void Interpreter::read_special(const LaunchState& state, const Warp& warp,
                               const Instruction& instruction, LaneMask mask) const {
  const auto which = static_cast<U32>(instruction.immediate);
  const Launch& launch = state.launch;
  U64 value = 0;
  switch (static_cast<Special>(instruction.mode)) {
    case Special::kThreadIndex:
      return copy_lanes(warp.at(instruction.d), &thread_indices_[which][warp.index], Storage::k32,
                        mask);
    case Special::kBlockSize:
      value = block_size_[which];
      break;
    case Special::kBlockIndex:
      value = state.block[which];
      break;
    case Special::kGridSize:
      value = std::array{launch.grid.x, launch.grid.y, launch.grid.z}[which];
      break;
    case Special::kWarpIndex:
      value = warp.index;
      break;
    case Special::kClock:
      value = clock_;
      break;
    case Special::kDynamicSharedBytes:
      value = launch.dynamic_shared_bytes;
      break;
    case Special::kTotalSharedBytes:
      value = state.shared_bytes();
      break;
    case Special::kVariableAddress:
      value = variable_address(state, which);
      break;
  }
  broadcast(warp, instruction, value, mask);
}

}  // namespace lockstep::ptx
