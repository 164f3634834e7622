#include "conformance/virtual_gpu/ptx/access.h"

#include <cstring>

namespace lockstep::ptx {
namespace {

template <class F>
void for_each_lane_unrolled(LaneMask mask, F visit) {
  if (mask != kAllLanes) return for_each_lane(mask, visit);
#pragma GCC unroll 8
  for (int lane = 0; lane < kWarpSize; ++lane) visit(lane);
}

template <class Stored, class Held>
void load(const Access& access, LaneMask mask, const Operand* operands) {
  const U32* offsets = access.offsets.data();
  for (U32 element = 0; element < access.instruction.count; ++element) {
    const std::byte* memory = access.memory + element * sizeof(Stored);
    Held* lanes = access.warp.lanes<Held>(operands[element]);
    for_each_lane_unrolled(mask, [=](int lane) {
      Stored value;
      std::memcpy(&value, memory + offsets[lane], sizeof(value));
      lanes[lane] = static_cast<Held>(value);
    });
  }
}

template <class Stored, class Held>
void store(const Access& access, LaneMask mask, const Operand* operands) {
  const U32* offsets = access.offsets.data();
  for (U32 element = 0; element < access.instruction.count; ++element) {
    std::byte* memory = access.memory + element * sizeof(Stored);
    const Held* lanes = access.warp.lanes<Held>(operands[element]);
    for_each_lane_unrolled(mask, [=](int lane) {
      const auto value = static_cast<Stored>(lanes[lane]);
      std::memcpy(memory + offsets[lane], &value, sizeof(value));
    });
  }
}

void update(LaunchState& state, const Access& access, LaneMask mask) {
  const Instruction& instruction = access.instruction;
  const Warp& warp = access.warp;
  Lanes<U64> before;
  Lanes<U64> after;
  const auto read = [&](int lane) {
    U64 value = 0;
    std::memcpy(&value, access.memory + access.offsets[lane], instruction.size);
    return value;
  };
  // With this defect every lane reads before any writes.
  const bool loses = (instruction.defects & state.options.defects) != 0;
  if (loses) {
    for_each_lane(mask,
                  [&](int lane) { write_lane(&before, instruction.storage, lane, read(lane)); });
  }
  for_each_lane(mask, [&](int lane) {
    if (!loses) {
      write_lane(&before, instruction.storage, lane, read(lane));
    } else if (read_lane(&before, instruction.storage, lane) != read(lane)) {
      state.result.defects_fired |= kLostAtomicUpdate;
    }
    instruction.function(&after, &before, warp.at(instruction.b), warp.at(instruction.c),
                         kLaneBit[lane], 0);
    const U64 value = read_lane(&after, instruction.storage, lane);
    std::memcpy(access.memory + access.offsets[lane], &value, instruction.size);
    write_lane(warp.at(instruction.d), instruction.storage, lane,
               read_lane(&before, instruction.storage, lane));
  });
}

}  // namespace

void transfer(LaunchState& state, const Access& access, LaneMask mask) {
  const Instruction& instruction = access.instruction;
  if (instruction.op == Op::kAtomic) return update(state, access, mask);
  const Operand* operands = &state.program.operands[instruction.list];
  if (instruction.op == Op::kStore) {
    switch (instruction.size) {
      case 1:
        return store<std::uint8_t, U32>(access, mask, operands);
      case 2:
        return store<std::uint16_t, U32>(access, mask, operands);
      case 4:
        return store<U32, U32>(access, mask, operands);
      default:
        return store<U64, U64>(access, mask, operands);
    }
  }
  switch ((instruction.flags & kSignExtend) != 0 ? -instruction.size : instruction.size) {
    case -1:
      return load<std::int8_t, U32>(access, mask, operands);
    case 1:
      return load<std::uint8_t, U32>(access, mask, operands);
    case -2:
      return load<std::int16_t, U32>(access, mask, operands);
    case 2:
      return load<std::uint16_t, U32>(access, mask, operands);
    case -4:
    case 4:
      return load<U32, U32>(access, mask, operands);
    default:
      return load<U64, U64>(access, mask, operands);
  }
}

}  // namespace lockstep::ptx
