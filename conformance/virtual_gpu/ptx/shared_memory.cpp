#include "conformance/virtual_gpu/ptx/shared_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace lockstep::ptx {
namespace {

constexpr U32 kBankBytes = 4;
constexpr U32 kPassBytes = 32 * kBankBytes;
constexpr std::size_t kMaxPendingReads = 4096;

// The hardware serves 128 bytes' worth of lanes at a time, and takes one more pass for each further
// distinct word in their busiest bank.
U32 count_conflicts(const Lanes<U32>& offsets, LaneMask mask, U32 bytes) {
  const U32 width = std::max(bytes, kBankBytes);
  const U32 group = kPassBytes / width;
  U32 conflicts = 0;
  for (U32 first = 0; first < kWarpSize; first += group) {
    std::array<std::array<U32, kWarpSize>, kWarpSize> wanted;  // the distinct units in each bank
    std::array<std::uint8_t, kWarpSize> counts{};
    U32 passes = 1;
    for_each_lane(mask & (kAllLanes >> (kWarpSize - group) << first), [&](int lane) {
      const U32 unit = offsets[lane] >> std::countr_zero(width);
      const U32 bank = unit & (group - 1);
      U32* end = wanted[bank].data() + counts[bank];
      if (std::find(wanted[bank].data(), end, unit) != end) return;
      *end = unit;
      passes = std::max<U32>(passes, ++counts[bank]);
    });
    conflicts += passes - 1;
  }
  return conflicts;
}

// Moving every lane by the same number of words changes no conflict, so counts are remembered by
// the offsets from the first lane's word.
U32 origin_of(const Lanes<U32>& offsets) { return offsets[0] & ~(kBankBytes - 1); }

bool has_pattern(const Lanes<U32>& offsets, const Lanes<U32>& pattern) {
  const U32 origin = origin_of(offsets);
  U32 differences = 0;
  for (int lane = 0; lane < kWarpSize; ++lane)
    differences |= (offsets[lane] - origin) ^ pattern[lane];
  return differences == 0;
}

void report_race(LaunchState& state, const Access& access, int lane, const char* earlier_verb,
                 U32 earlier_thread) {
  state.report(access.culprit(lane), [&] {
    return fmt::format("shared-memory race: this {} at offset {} has no barrier after a {} by {}",
                       access.verb(), access.offsets[lane], earlier_verb,
                       state.thread_name(earlier_thread));
  });
}

}  // namespace

void SharedMemory::begin_block(std::size_t size, bool checks) {
  bytes_.assign(size, std::byte{kPoison});
  if (!checks || size == 0) return;
  written_.assign(size, 0);
  // The cells need no clearing: what they hold is from before this point.
  cell_shift_ = 2;
  cells_.resize(std::max(cells_.size(), size));
  order_block();
}

SharedMemory::Stamp SharedMemory::tick() {
  now_ += kTick;
  if (now_ == 0) {
    std::fill(cells_.begin(), cells_.end(), Cell{});
    warp_ordered_.fill(0);
    pending_reads_.clear();
    now_ = block_ordered_ = kTick;
  }
  return now_;
}

bool SharedMemory::is_unordered(Stamp earlier, Stamp now) const {
  if (earlier < block_ordered_) return false;
  const U32 warp = (now & kThreadMask) / kWarpSize;
  return (earlier & kThreadMask) / kWarpSize != warp || earlier >= warp_ordered_[warp];
}

bool SharedMemory::races(Stamp earlier, Stamp now) const {
  return is_unordered(earlier, now) && ((earlier ^ now) & kThreadMask) != 0 &&
         (earlier & now & kStrongBit) == 0;
}

SharedMemory::Stamp SharedMemory::stamp_of(const Access& access) const {
  return now_ | ((access.instruction.flags & kStrong) != 0 ? kStrongBit : 0) |
         access.warp.thread(0);
}

void SharedMemory::split_cells() {
  for (std::size_t byte = bytes_.size(); byte-- > 0;) cells_[byte] = cells_[byte >> cell_shift_];
  cell_shift_ = 0;
}

// Compilers copy padding along with data, so one written byte excuses the rest of an access.
void SharedMemory::check_written(LaunchState& state, const Access& access) const {
  std::uint8_t all_written = 1;
#pragma GCC unroll 32
  for (const U32 offset : access.offsets) all_written &= written_[offset];
  if (all_written != 0) return;
  for_each_lane(access.mask, [&](int lane) {
    if (std::memchr(&written_[access.offsets[lane]], 1, access.bytes()) != nullptr) return;
    state.report(access.culprit(lane), [&] {
      return fmt::format("{}-byte {} of unwritten shared memory at offset {}", access.bytes(),
                         access.verb(), access.offsets[lane]);
    });
  });
}

void SharedMemory::check_reads(LaunchState& state, const Access& access) const {
  const Stamp warp_stamp = stamp_of(access);
  for_each_lane(access.mask, [&](int lane) {
    const Cell* cell = &cells_[access.offsets[lane] >> cell_shift_];
    for (const Cell* end = cell + (access.bytes() >> cell_shift_); cell != end; ++cell) {
      if (races(cell->write, warp_stamp + lane)) [[unlikely]] {
        report_race(state, access, lane, "write", cell->write & kThreadMask);
      }
    }
  });
}

void SharedMemory::record_pending_reads() {
  const Stamp ordered = block_ordered_;
  const U32 shift = cell_shift_;
  for (const PendingRead& read : pending_reads_) {
    for_each_lane(read.mask, [&](int lane) {
      const Stamp stamp = read.warp_stamp + lane;
      Cell* cell = &cells_[read.offsets[lane] >> shift];
      for (const Cell* end = cell + (read.bytes >> shift); cell != end; ++cell) {
        cell->oldest_read = cell->oldest_read < ordered ? stamp : cell->oldest_read;
        cell->newest_read = stamp;
      }
    });
  }
  pending_reads_.clear();
}

void SharedMemory::record_writes(LaunchState& state, const Access& access) {
  record_pending_reads();
  newest_write_ = now_;
  const Stamp warp_stamp = stamp_of(access);
  const U32 bytes = access.bytes();
  LaneMask overwriting = 0;
  Lanes<U32> rivals;
  for_each_lane(access.mask, [&](int lane) {
    const Stamp stamp = warp_stamp + lane;
    Cell* cell = &cells_[access.offsets[lane] >> cell_shift_];
    for (const Cell* end = cell + (bytes >> cell_shift_); cell != end; ++cell) {
      for (const Stamp read : {cell->newest_read, cell->oldest_read}) {
        if (races(read, stamp)) report_race(state, access, lane, "read", read & kThreadMask);
      }
      if (races(cell->write, stamp)) {
        overwriting |= kLaneBit[lane];
        rivals[lane] = cell->write & kThreadMask;
      }
      cell->write = stamp;
    }
    std::uint8_t* flags = &written_[access.offsets[lane]];
    if (bytes == 4) {
      std::memset(flags, 1, 4);
    } else {
      std::memset(flags, 1, bytes);
    }
  });
  transfer(state, access, access.mask & ~overwriting);
  // Threads that all write the same value, as to raise a flag, leave nothing to chance.
  for_each_lane(overwriting, [&](int lane) {
    std::array<std::byte, 32> before;
    const std::byte* target = &bytes_[access.offsets[lane]];
    std::memcpy(before.data(), target, bytes);
    transfer(state, access, kLaneBit[lane]);
    if (std::memcmp(before.data(), target, bytes) != 0) {
      report_race(state, access, lane, "write", rivals[lane]);
    }
  });
}

U32 SharedMemory::bank_conflicts(const Access& access) {
  if (std::has_single_bit(access.mask)) return 0;
  const Lanes<U32>& offsets = access.offsets;
  const auto matches = [&](const ConflictMemo& memo) {
    return memo.bytes == access.bytes() && memo.mask == access.mask &&
           tuned<has_pattern>()(offsets, memo.pattern);
  };
  const U32 digest = offsets[1] + 3 * offsets[8] + 7 * offsets[31] - 11 * offsets[0] + access.mask;
  auto& candidates = memos_[(digest * 0x9E3779B1 >> 24) % memos_.size()];
  for (const ConflictMemo& memo : candidates) {
    if (matches(memo)) return memo.conflicts;
  }
  std::shift_right(candidates.begin(), candidates.end(), 1);
  ConflictMemo& memo = candidates.front();
  memo = {offsets, access.mask, access.bytes(),
          count_conflicts(offsets, access.mask, access.bytes())};
  for (U32& offset : memo.pattern) offset -= origin_of(offsets);
  return memo.conflicts;
}

void SharedMemory::perform(LaunchState& state, const Access& access) {
  if (!state.options.checks) return transfer(state, access, access.mask);
  if (access.bytes() >> cell_shift_ == 0) split_cells();
  state.result.counters.bank_conflicts += bank_conflicts(access);
  if (access.instruction.op != Op::kStore) check_written(state, access);
  if (access.instruction.op != Op::kLoad) return record_writes(state, access);
  if (newest_write_ >= block_ordered_) check_reads(state, access);
  if (pending_reads_.size() == kMaxPendingReads) record_pending_reads();
  pending_reads_.emplace_back(access, stamp_of(access));
  transfer(state, access, access.mask);
}

}  // namespace lockstep::ptx
