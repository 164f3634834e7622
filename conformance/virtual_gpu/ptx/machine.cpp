#include "conformance/virtual_gpu/ptx/machine.h"

#include <fmt/core.h>

#include <algorithm>
#include <cfenv>
#include <cstring>
#include <stdexcept>

#include "conformance/virtual_gpu/ptx/interpreter.h"

namespace lockstep::ptx {
namespace {

constexpr U32 kWrappedGridSize = 16;
constexpr std::size_t kCacheLine = 64;

// The host program may flush subnormals or round otherwise, as under -ffast-math.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

void check_launch(const Kernel& kernel, const Launch& launch) {
  const U64 plane = U64{launch.block.x} * launch.block.y;
  const U64 threads = std::min<U64>(plane, 1 << 20) * launch.block.z;
  if (threads == 0 || threads > U64{kMaxWarps} * kWarpSize) {
    throw std::invalid_argument("a block has 1 to 1024 threads");
  }
  if (launch.parameters.size() < kernel.parameter_bytes) {
    throw std::invalid_argument(
        fmt::format("{} takes {} bytes of parameters", kernel.name, kernel.parameter_bytes));
  }
}

}  // namespace

void Interpreter::prepare(const LaunchState& state) {
  warp_count_ = (state.threads() + kWarpSize - 1) / kWarpSize;
  const Dim3 block = state.launch.block;
  if (const std::array size = {block.x, block.y, block.z}; size != block_size_) {
    block_size_ = size;
    std::array<U32, 3> index{};
    for (U32 thread = 0; thread < state.threads(); ++thread) {
      for (int axis = 0; axis < 3; ++axis) {
        thread_indices_[axis][thread / kWarpSize][thread % kWarpSize] = index[axis];
      }
      for (int axis = 0; axis < 3 && ++index[axis] == size[axis]; ++axis) index[axis] = 0;
    }
  }
  const Function& function = state.function;
  function_bank_bytes_ = function.has_calls ? state.program.function_register_bytes : 0;
  const std::size_t each = std::size_t{function.register_bytes} + function_bank_bytes_ +
                           std::size_t{function.stack_bytes} * kWarpSize;
  if (const std::size_t needed = each * warp_count_ + kCacheLine; needed > storage_bytes_) {
    storage_ = make_zeroed<std::byte>(needed);
    storage_bytes_ = needed;
  }
  std::byte* first =
      storage_.get() + -reinterpret_cast<std::uintptr_t>(storage_.get()) % kCacheLine;
  spare_storage_.clear();
  for (U32 index = warp_count_; index-- > 0;) spare_storage_.push_back(first + index * each);
  calls_.begin_launch();
  clock_ = 0;
}

void Interpreter::start_warp(const LaunchState& state, Warp& warp) {
  const Function& function = state.function;
  std::byte* registers = spare_storage_.back();
  spare_storage_.pop_back();
  // Constants are only ever read.
  auto* constants =
      reinterpret_cast<std::byte*>(const_cast<Lanes<U32>*>(state.program.constants.data()));
  warp.banks = {registers, registers + function.register_bytes, constants};
  warp.local = warp.banks[kFunctionBank] + function_bank_bytes_;
  if (function.frame_bytes == 0 && !function.has_calls && !warp.used_calls) return;
  warp.used_calls = function.has_calls;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    std::memset(state.stack_of(warp, lane), kPoison, function.frame_bytes);
    warp.calls[lane].clear();
  }
}

void Interpreter::fail_runaway(const LaunchState& state, bool deadlocked) const {
  const Warp* stuck = nullptr;
  const Path* where = nullptr;
  for (const Warp& warp : std::span(warps_).first(warp_count_)) {
    for (const Path& path : warp.paths) {
      if (where != nullptr && path.state >= where->state) continue;
      stuck = &warp;
      where = &path;
    }
  }
  state.fail(Fault::Kind::kRunaway,
             {stuck->thread(first_lane(where->mask)), state.program.code[where->pc]},
             deadlocked ? "deadlock at a divergent barrier: the threads that this one waits for "
                          "are waiting elsewhere"
                        : fmt::format("the block is still running after {} instructions",
                                      state.options.block_instruction_limit));
}

void Interpreter::run_block(LaunchState& state) {
  const std::span warps = std::span(warps_).first(warp_count_);
  for (U32 index = 0; index < warp_count_; ++index) {
    Warp& warp = warps[index];
    const U32 lanes = std::min<U32>(state.threads() - index * kWarpSize, kWarpSize);
    warp.index = index;
    warp.alive = kAllLanes >> (kWarpSize - lanes);
    warp.paths.assign(1, {state.function.entry, warp.alive});
    warp.banks = {};
  }
  memory_.shared().begin_block(state.shared_bytes(), state.options.checks);
  barriers_.clear();
  ++state.result.counters.blocks_run;
  const S64 start = clock_;
  for (U32 unfinished = warp_count_;;) {
    bool all_waiting = true;
    for (Warp& warp : warps) {
      if (warp.alive == 0) continue;
      if (warp.banks[kKernelBank] == nullptr) start_warp(state, warp);
      all_waiting &= run_warp(state, warp);
      if (warp.alive != 0) continue;
      spare_storage_.push_back(warp.banks[kKernelBank]);
      if (--unfinished == 0) return;
    }
    if (barriers_.release(state, warps)) {
      memory_.shared().order_block();
    } else if (all_waiting) {
      fail_runaway(state, true);
    }
    if (clock_ - start > state.options.block_instruction_limit) fail_runaway(state, false);
  }
}

void Interpreter::run_grid(LaunchState& state) {
  const Dim3 grid = state.launch.grid;
  U64 count = U64{grid.x} * grid.y * grid.z;
  if (state.has(kSkippedLastBlock) && count > 1) {
    --count;
    state.result.defects_fired |= kSkippedLastBlock;
  }
  for (U64 turn = 0; turn < count; ++turn) {
    const U64 index = state.options.reverse_blocks ? count - 1 - turn : turn;
    state.block = {static_cast<U32>(index % grid.x), static_cast<U32>(index / grid.x % grid.y),
                   static_cast<U32>(index / grid.x / grid.y)};
    for (U32& coordinate : state.block) {
      if (!state.has(kGridWrap) || coordinate < kWrappedGridSize) continue;
      coordinate %= kWrappedGridSize;
      state.result.defects_fired |= kGridWrap;
    }
    run_block(state);
  }
}

void Interpreter::run(LaunchState& state) {
  prepare(state);
  try {
    run_grid(state);
  } catch (Fault& fault) {
    state.result.fault = std::move(fault);
  } catch (...) {
    memory_.end_launch(state.result);
    throw;
  }
  memory_.end_launch(state.result);
}

Machine::Machine(AddressSpace& memory) : interpreter_(std::make_unique<Interpreter>(memory)) {}
Machine::~Machine() = default;

LaunchResult Machine::launch(const LoadedModule& module, const Kernel& kernel, const Launch& launch,
                             const LaunchOptions& options) {
  check_launch(kernel, launch);
  const Program& program = module.module().program();
  LaunchState state{module, program, kernel, program.functions[kernel.function], launch, options};
  const DefaultFloatEnvironment environment;
  interpreter_->run(state);
  return std::move(state.result);
}

}  // namespace lockstep::ptx
