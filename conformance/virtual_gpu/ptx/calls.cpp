#include "conformance/virtual_gpu/ptx/calls.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "conformance/virtual_gpu/ptx/device_printf.h"

namespace lockstep::ptx {
namespace {

// CUDA's default sizes of the malloc heap and the printf buffer.
constexpr std::size_t kHeapBytes = std::size_t{8} << 20;
constexpr std::size_t kPrintedBytes = std::size_t{8} << 20;

U32 frame_of(const Warp& warp, int lane) {
  return warp.calls[lane].empty() ? 0 : warp.lanes<U32>(kFramePointer)[lane];
}

bool same_sizes(const std::vector<Parameter>& a, const std::vector<Parameter>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](Parameter x, Parameter y) { return x.size == y.size; });
}

void copy_parameters(std::byte* to_frame, const std::vector<Parameter>& to,
                     const std::byte* from_frame, const std::vector<Parameter>& from) {
  for (std::size_t i = 0; i < to.size(); ++i) {
    std::memcpy(to_frame + to[i].offset, from_frame + from[i].offset, to[i].size);
  }
}

U32 find_callee(const LaunchState& state, const Warp& warp, int lane, const Instruction& call) {
  const Program& program = state.program;
  const U32 named = program.call_sites[call.immediate].callee;
  const bool direct = named != CallSite::kIndirect;
  const U64 index = direct ? named : warp.lanes<U64>(call.a)[lane] - kFunctionAddresses;
  if (index >= program.functions.size() || program.functions[index].is_kernel ||
      (!direct && !program.functions[index].address_taken)) {
    state.fail(Fault::Kind::kIllegalInstruction, {warp.thread(lane), call},
               "the call's target is not a device function");
  }
  return static_cast<U32>(index);
}

void enter(const LaunchState& state, Warp& warp, int lane, U32 call_pc, U32 function) {
  const Program& program = state.program;
  const Instruction& call = program.code[call_pc];
  const CallSite& site = program.call_sites[call.immediate];
  const Function& callee = program.functions[function];
  if (!same_sizes(site.arguments, callee.parameters) ||
      (!site.results.empty() && !same_sizes(site.results, callee.results))) {
    state.fail(Fault::Kind::kIllegalInstruction, {warp.thread(lane), call},
               fmt::format("the call does not match the parameters of {}", callee.name));
  }
  std::vector<CallFrame>& calls = warp.calls[lane];
  const Function& caller =
      calls.empty() ? state.function : program.functions[calls.back().function];
  CallFrame frame{call_pc, function, frame_of(warp, lane)};
  const U32 base = frame.caller_frame + caller.frame_bytes;
  if (base + callee.frame_bytes > state.function.stack_bytes) {
    state.fail(Fault::Kind::kStackOverflow, {warp.thread(lane), call},
               fmt::format("stack overflow in a call to {}, {} deep", callee.name, calls.size()));
  }
  if (std::any_of(calls.rbegin(), calls.rend(),
                  [&](const CallFrame& active) { return active.function == function; })) {
    for (const Value saved : callee.registers) {
      frame.saved_registers.push_back(read_lane(warp.at(saved.operand), saved.storage, lane));
    }
  }
  std::byte* stack = state.stack_of(warp, lane);
  copy_parameters(stack + base, callee.parameters, stack + frame.caller_frame, site.arguments);
  warp.lanes<U32>(kFramePointer)[lane] = base;
  calls.push_back(std::move(frame));
}

}  // namespace

// One thread in a call to a built-in function.
struct CallUnit::Caller {
  LaunchState& state;
  MemoryUnit& memory;
  const Warp& warp;
  int lane;
  const Instruction& call;

  Culprit culprit() const { return {warp.thread(lane), call}; }
  const CallSite& site() const { return state.program.call_sites[call.immediate]; }
  std::byte* frame() const { return state.stack_of(warp, lane) + frame_of(warp, lane); }

  U64 argument(std::size_t index) const {
    if (index >= site().arguments.size()) {
      state.fail(Fault::Kind::kIllegalInstruction, culprit(), "the call has too few arguments");
    }
    const Parameter place = site().arguments[index];
    U64 value = 0;
    std::memcpy(&value, frame() + place.offset, std::min(place.size, sizeof(value)));
    return value;
  }

  DeviceReader reader() const {
    return [this](Address address, std::size_t size) {
      const std::byte* bytes = memory.peek(state, warp, lane, address, size);
      if (bytes == nullptr) {
        state.fail(Fault::Kind::kIllegalAddress, culprit(),
                   fmt::format("illegal read of text or an argument at {:#x}", address));
      }
      U64 value = 0;
      std::memcpy(&value, bytes, size);
      return value;
    };
  }

  std::string text(std::size_t index) const { return read_string(reader(), argument(index)); }
};

void CallUnit::set_conditional(const Caller& caller) {
  LaunchState& state = caller.state;
  const U64 handle = caller.argument(0);
  const auto& set = state.options.set_conditional;
  if (!set || !set(handle, static_cast<U32>(caller.argument(1)))) {
    state.fail(Fault::Kind::kIllegalInstruction, caller.culprit(),
               fmt::format("cudaGraphSetConditional: {:#x} is not a handle of this graph", handle));
  }
  const U32 thread = caller.culprit().thread;
  const Setter first = setters_.try_emplace(handle, Setter{state.block, thread}).first->second;
  if (first.block == state.block && first.thread == thread) return;
  state.report(caller.culprit(), [&] {
    return fmt::format("racing calls to cudaGraphSetConditional: block ({},{},{}), {} also sets it",
                       first.block[0], first.block[1], first.block[2],
                       state.thread_name(first.thread));
  });
}

U64 CallUnit::call_builtin(const Caller& caller, Builtin builtin) {
  LaunchState& state = caller.state;
  switch (builtin) {
    case Builtin::kPrintf: {
      if (caller.argument(0) == 0) return ~U64{0};
      const Printed printed =
          device_printf(caller.reader(), caller.argument(0), caller.argument(1));
      if (state.result.printed.size() < kPrintedBytes) state.result.printed += printed.text;
      return printed.arguments;
    }
    case Builtin::kAssert:
      state.fail(Fault::Kind::kAssert, caller.culprit(),
                 fmt::format("{}:{}: {}: Assertion `{}` failed", caller.text(1), caller.argument(2),
                             caller.text(3), caller.text(0)));
    case Builtin::kMalloc:
      if (caller.argument(0) > kHeapBytes - heap_bytes_) return 0;
      heap_bytes_ += caller.argument(0);
      return heap_.emplace(memory_.global().allocate(caller.argument(0)), caller.argument(0))
          .first->first;
    case Builtin::kFree:
      if (caller.argument(0) != 0) free_block(caller);
      return 0;
    default:
      set_conditional(caller);
      return 0;
  }
}

void CallUnit::free_block(const Caller& caller) {
  const auto block = heap_.find(caller.argument(0));
  if (block == heap_.end() || !memory_.release(block->first)) {
    caller.state.fail(Fault::Kind::kIllegalAddress, caller.culprit(),
                      fmt::format("free of {:#x}, which is not from malloc", caller.argument(0)));
  }
  heap_bytes_ -= block->second;
  heap_.erase(block);
}

void CallUnit::call(LaunchState& state, Warp& warp, Path path) {
  const Instruction& call = state.program.code[path.pc];
  for_each_lane(path.mask, [&](int lane) {
    const U32 function = find_callee(state, warp, lane, call);
    const Function& callee = state.program.functions[function];
    if (callee.defined) {
      enter(state, warp, lane, path.pc, function);
      return warp.add({callee.entry, kLaneBit[lane], path.depth + 1});
    }
    const Caller caller{state, memory_, warp, lane, call};
    const U64 result = call_builtin(caller, callee.builtin);
    for (const Parameter place : caller.site().results) {
      std::memcpy(caller.frame() + place.offset, &result, std::min(place.size, sizeof(result)));
    }
    warp.add({path.pc + 1, kLaneBit[lane], path.depth});
  });
}

void CallUnit::leave(const LaunchState& state, Warp& warp, Path path) {
  const Program& program = state.program;
  for_each_lane(path.mask, [&](int lane) {
    const CallFrame& frame = warp.calls[lane].back();
    const Function& callee = program.functions[frame.function];
    const CallSite& site = program.call_sites[program.code[frame.call_pc].immediate];
    std::byte* stack = state.stack_of(warp, lane);
    copy_parameters(stack + frame.caller_frame, site.results, stack + frame_of(warp, lane),
                    callee.results);
    for (std::size_t i = 0; i < frame.saved_registers.size(); ++i) {
      const Value saved = callee.registers[i];
      write_lane(warp.at(saved.operand), saved.storage, lane, frame.saved_registers[i]);
    }
    warp.lanes<U32>(kFramePointer)[lane] = frame.caller_frame;
    warp.add({frame.call_pc + 1, kLaneBit[lane], path.depth - 1});
    warp.calls[lane].pop_back();
  });
}

}  // namespace lockstep::ptx
