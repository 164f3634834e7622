#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "conformance/virtual_gpu/ptx/access.h"

namespace lockstep::ptx {

// A block's shared memory, with the checks for unwritten reads, races and bank conflicts.
class SharedMemory {
 public:
  void begin_block(std::size_t size, bool checks);
  std::byte* data() { return bytes_.data(); }
  U32 size() const { return static_cast<U32>(bytes_.size()); }

  // Checks the access and carries it out.
  void perform(LaunchState& state, const Access& access);

  // After these, earlier accesses of the block or the warp cannot race with later ones.
  void order_block() {
    block_ordered_ = tick();
    pending_reads_.clear();
  }
  void order_warp(U32 warp) { warp_ordered_[warp] = tick(); }

 private:
  // An access: the time, whether it was volatile or atomic, and the thread. 0 is long ago.
  using Stamp = U32;
  static constexpr Stamp kThreadMask = 1023;
  static constexpr Stamp kStrongBit = 1024;
  static constexpr Stamp kTick = 2048;

  // Two readers are kept, so that a writer who was one of them is still compared with another.
  struct Cell {
    Stamp write = 0;
    Stamp oldest_read = 0;
    Stamp newest_read = 0;
  };

  // Most reads are followed by a barrier before any write, and so never need to reach the cells.
  struct PendingRead {
    PendingRead(const Access& access, Stamp stamp)
        : offsets(access.offsets), mask(access.mask), bytes(access.bytes()), warp_stamp(stamp) {}

    std::array<U32, kWarpSize> offsets;
    LaneMask mask;
    U32 bytes;
    Stamp warp_stamp;
  };

  struct ConflictMemo {
    Lanes<U32> pattern{};
    LaneMask mask = 0;
    U32 bytes = 0;
    U32 conflicts = 0;
  };

  Stamp tick();
  bool is_unordered(Stamp earlier, Stamp now) const;
  bool races(Stamp earlier, Stamp now) const;
  Stamp stamp_of(const Access& access) const;
  void split_cells();
  void check_written(LaunchState& state, const Access& access) const;
  void check_reads(LaunchState& state, const Access& access) const;
  void record_pending_reads();
  void record_writes(LaunchState& state, const Access& access);
  U32 bank_conflicts(const Access& access);

  std::vector<std::byte> bytes_;
  std::vector<std::uint8_t> written_;
  std::vector<Cell> cells_;  // one a word, until the block accesses less than a word
  U32 cell_shift_ = 2;
  std::vector<PendingRead> pending_reads_;
  Stamp newest_write_ = 0;
  Stamp now_ = kTick;
  Stamp block_ordered_ = kTick;
  std::array<Stamp, kMaxWarps> warp_ordered_{};
  std::array<std::array<ConflictMemo, 4>, 32> memos_;
};

}  // namespace lockstep::ptx
