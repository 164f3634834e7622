#include "conformance/virtual_gpu/ptx/memory_unit.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace lockstep::ptx {
namespace {

// Offsets have 32 bits, so a larger allocation is accessed through a window of this reach.
constexpr Address kReach = Address{1} << 29;
constexpr U32 kTruncatedIndexMask = 0xFFFF;

U32 bitwise_or(const Lanes<U32>& words) {
  U32 bits = 0;
  for (const U32 word : words) bits |= word;
  return bits;
}

// Sets offsets to addresses + shift, and returns the lanes of `mask` where that exceeds `limit`.
// Idle lanes get the first lane's offset, so that all are safe to use.
template <class T>
LaneMask place(const T* addresses, T shift, U32 limit, LaneMask mask, U32* offsets) {
  const auto anchor = static_cast<U32>(addresses[first_lane(mask)] + shift);
  Lanes<LaneMask> outside;
#pragma omp simd
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const LaneMask own = mask & kLaneBit[lane];
    const U64 offset = static_cast<T>(addresses[lane] + shift);
    const auto low = static_cast<U32>(offset);
    const auto high = static_cast<U32>(offset >> 32);
    outside[lane] = own & (-U32{high != 0} | -U32{low > limit});
    offsets[lane] = own != 0 ? low : anchor;
  }
  return bitwise_or(outside);
}

// Whether each lane's bytes follow those of the lane before.
bool is_dense(const Access& access) {
  const int first = first_lane(access.mask);
  const U32 bytes = access.bytes();
  const U32 start = access.offsets[first] - first * bytes;
  U32 gaps = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const U32 active = (access.mask & kLaneBit[lane]) != 0 ? ~U32{0} : 0;
    gaps |= (access.offsets[lane] ^ (start + lane * bytes)) & active;
  }
  const LaneMask run = access.mask >> first;
  return gaps == 0 && (run & (run + 1)) == 0;
}

const char* name_of(Space space) {
  return space == Space::kShared ? "shared" : space == Space::kLocal ? "local" : "parameter";
}

void check_alignment(const LaunchState& state, const Access& access, Address origin) {
  const U32 low_bits = std::bit_ceil(access.bytes()) - 1;
  if (((tuned<bitwise_or>()(access.offsets) | origin) & low_bits) == 0) return;
  for_each_lane(access.mask, [&](int lane) {
    const Address address = origin + access.offsets[lane];
    if ((address & low_bits) == 0) return;
    state.fail(Fault::Kind::kMisalignedAddress, access.culprit(lane),
               fmt::format("misaligned {}-byte {} at {:#x}", low_bits + 1, access.verb(), address));
  });
}

void count_traffic(Counters& counters, const Access& access) {
  const std::int64_t bytes = std::int64_t{access.bytes()} * lane_count(access.mask);
  if (access.instruction.op != Op::kStore) counters.bytes_loaded += bytes;
  if (access.instruction.op != Op::kLoad) counters.bytes_stored += bytes;
  if (access.bytes() >= 16) counters.bytes_in_16_byte_accesses += bytes;
}

void truncate_indices(LaunchState& state, Access& access) {
  for (U32& offset : access.offsets) {
    if (offset > kTruncatedIndexMask) state.result.defects_fired |= kIndexTruncation;
    offset &= kTruncatedIndexMask;
  }
}

void flip_low_bit(LaunchState& state, const Access& access) {
  if (access.warp.index != 0 || (access.mask & 1) == 0 || state.block != std::array<U32, 3>{})
    return;
  access.memory[access.offsets[0]] ^= std::byte{1};
  state.result.defects_fired |= kFlippedLowBit;
}

ByteRange hull(const Access& access, Address origin) {
  const Address begin = origin + access.offsets[first_lane(access.mask)];
  return {begin, begin + Address{access.bytes()} * lane_count(access.mask)};
}

void insert_lanes(ByteSet& set, const Access& access, Address origin, bool dense) {
  if (set.full()) return;
  if (dense) return set.insert(hull(access, origin));
  const U32 bytes = access.bytes();
  for_each_lane(access.mask,
                [&](int lane) { set.insert_aligned(origin + access.offsets[lane], bytes); });
}

}  // namespace

void MemoryUnit::execute(LaunchState& state, Warp& warp, const Instruction& instruction,
                         LaneMask mask) {
  Access access(instruction, warp);
  if (instruction.space == Space::kGlobal) return access_global(state, access, mask);
  if (instruction.space == Space::kGeneric) return access_generic(state, access, mask);
  access.mask = mask;
  access_window(state, access, instruction.space, warp.lanes<U32>(instruction.a));
}

void MemoryUnit::access_generic(LaunchState& state, Access& access, LaneMask mask) {
  const U64* addresses = access.warp.lanes<U64>(access.instruction.a);
  std::array<LaneMask, 4> masks{};
  Lanes<U32> low_words;
  U64 all_bits = 0;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    low_words[lane] = static_cast<U32>(addresses[lane]);
    all_bits |= (mask & kLaneBit[lane]) != 0 ? addresses[lane] : 0;
  }
  if (all_bits < kFunctionAddresses) return access_global(state, access, mask);
  for_each_lane(mask, [&](int lane) {
    const Space space = space_of(addresses[lane] + access.instruction.immediate);
    masks[static_cast<int>(space)] |= kLaneBit[lane];
  });
  access_global(state, access, masks[static_cast<int>(Space::kGlobal)]);
  for (const Space space : {Space::kShared, Space::kLocal, Space::kParameter}) {
    access.mask = masks[static_cast<int>(space)];
    if (access.mask != 0) access_window(state, access, space, low_words.data());
  }
}

void MemoryUnit::access_window(LaunchState& state, Access& access, Space space,
                               const U32* addresses) {
  const U32 size = space == Space::kShared  ? shared_.size()
                   : space == Space::kLocal ? state.function.stack_bytes
                                            : static_cast<U32>(state.kernel.parameter_bytes);
  const auto shift = static_cast<U32>(access.instruction.immediate);
  const U32 bytes = access.bytes();
  const LaneMask beyond =
      tuned<place<U32>>()(addresses, shift, size - bytes, access.mask, access.offsets.data());
  if (const LaneMask outside = bytes <= size ? beyond : access.mask) {
    const int lane = first_lane(outside);
    state.fail(Fault::Kind::kIllegalAddress, access.culprit(lane),
               fmt::format("out-of-range {}-byte {} at offset {} of {} bytes of {} memory", bytes,
                           access.verb(), static_cast<S32>(addresses[lane] + shift), size,
                           name_of(space)));
  }
  check_alignment(state, access, 0);
  if (space == Space::kShared) {
    access.memory = shared_.data();
    return shared_.perform(state, access);
  }
  if (space == Space::kLocal) {
    access.memory = access.warp.local;
    for (int lane = 0; lane < kWarpSize; ++lane) access.offsets[lane] += lane * size;
  } else if (access.instruction.op == Op::kLoad) {
    access.memory = const_cast<std::byte*>(state.launch.parameters.data());
  } else {
    state.fail(Fault::Kind::kIllegalAddress, access.culprit(first_lane(access.mask)),
               "a kernel's parameters are read-only");
  }
  transfer(state, access, access.mask);
}

Region& MemoryUnit::find_region(const LaunchState& state, const Access& access, int lane,
                                Address address) {
  Region*& region = recent_[(address >> 21) % recent_.size()];
  if (region != nullptr && region->holds(address, access.bytes())) return *region;
  region = global_.region(address, access.bytes());
  if (region == nullptr) {
    state.fail(Fault::Kind::kIllegalAddress, access.culprit(lane),
               fmt::format("illegal {}-byte {} at {:#x}, which is {}", access.bytes(),
                           access.verb(), address, global_.describe(address)));
  }
  return *region;
}

// Each round serves the lanes that fall in the same allocation as the first one left.
void MemoryUnit::access_global(LaunchState& state, Access& access, LaneMask mask) {
  const Instruction& instruction = access.instruction;
  const U64* addresses = access.warp.lanes<U64>(instruction.a);
  const U32 bytes = access.bytes();
  for (; mask != 0; mask &= ~access.mask) {
    const Address first = addresses[first_lane(mask)] + instruction.immediate;
    Region& region = find_region(state, access, first_lane(mask), first);
    const Address origin =
        first - region.base > kReach ? (first - kReach) / 256 * 256 + 256 : region.base;
    const auto limit =
        static_cast<U32>(std::min(region.base + region.size - bytes - origin, 2 * kReach));
    access.mask = mask;
    while (const LaneMask elsewhere =
               tuned<place<U64>>()(addresses, instruction.immediate - origin, limit, access.mask,
                                   access.offsets.data())) {
      access.mask &= ~elsewhere;
    }
    access.memory = region.at(origin);
    check_alignment(state, access, origin);
    if (state.has(kIndexTruncation) && instruction.op == Op::kLoad) truncate_indices(state, access);
    count_traffic(state.result.counters, access);
    track(state, access, region, origin);
    transfer(state, access, access.mask);
    if (state.has(kFlippedLowBit) && instruction.op == Op::kStore) flip_low_bit(state, access);
  }
}

void MemoryUnit::track(LaunchState& state, const Access& access, Region& region, Address origin) {
  const Op op = access.instruction.op;
  if (op == Op::kLoad && !state.options.checks) return;
  const bool dense = tuned<is_dense>()(access);
  if (state.options.checks) {
    if (op != Op::kStore) check_written(state, access, region, origin, dense);
    ByteSet& footprint = region.footprint[op == Op::kLoad ? 0 : op == Op::kStore ? 1 : 2];
    if (!footprint.allocated()) footprint = ByteSet(region.base, region.size);
    if (!std::exchange(region.touched, true)) touched_.push_back(&region);
    insert_lanes(footprint, access, origin, dense);
  }
  if (op != Op::kLoad) insert_lanes(region.written, access, origin, dense);
}

// Compilers copy padding along with data, so one written byte excuses the rest of an access.
void MemoryUnit::check_written(LaunchState& state, const Access& access, const Region& region,
                               Address origin, bool dense) const {
  if (region.written.full()) return;
  if (dense && region.written.find(hull(access, origin), false) == hull(access, origin).end) return;
  const U32 bytes = access.bytes();
  for_each_lane(access.mask, [&](int lane) {
    const Address address = origin + access.offsets[lane];
    if (region.written.intersects_aligned(address, bytes)) [[likely]]
      return;
    state.report(access.culprit(lane), [&] {
      return fmt::format("{}-byte {} of unwritten memory at {:#x}, which is {}", bytes,
                         access.verb(), address, global_.describe(address));
    });
  });
}

const std::byte* MemoryUnit::peek(const LaunchState& state, const Warp& warp, int lane,
                                  Address address, std::size_t size) {
  std::span<const std::byte> memory;
  switch (space_of(address)) {
    case Space::kShared:
      memory = {shared_.data(), shared_.size()};
      break;
    case Space::kLocal:
      memory = {state.stack_of(warp, lane), state.function.stack_bytes};
      break;
    case Space::kParameter:
      memory = state.launch.parameters;
      break;
    default: {
      const Region* region = global_.region(address, size);
      return region == nullptr ? nullptr : region->at(address);
    }
  }
  const auto offset = static_cast<U32>(address);
  return offset + size <= memory.size() ? &memory[offset] : nullptr;
}

bool MemoryUnit::release(Address base) {
  recent_.fill(nullptr);
  std::erase_if(touched_, [&](const Region* region) { return region->base == base; });
  return global_.release(base);
}

void MemoryUnit::end_launch(LaunchResult& result) {
  std::sort(touched_.begin(), touched_.end(),
            [](const Region* a, const Region* b) { return a->base < b->base; });
  for (Region* region : touched_) {
    region->footprint[0].drain(result.read);
    region->footprint[1].drain(result.written);
    region->footprint[2].drain(result.updated);
    region->touched = false;
  }
  touched_.clear();
  recent_.fill(nullptr);
}

}  // namespace lockstep::ptx
