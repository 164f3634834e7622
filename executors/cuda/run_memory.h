#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "executors/cuda/loaded_plan.h"
#include "executors/plan/engine.h"

namespace lockstep::cuda {

// The memory of one run at a time: the arena, and the way in and out for operands. Small host
// operands travel together, in one copy each way through pinned memory. Large ones are copied
// directly, and those on the device are used where they lie.
class RunMemory {
 public:
  RunMemory(const LoadedPlan& plan, CUstream stream);

  const Addresses& addresses() const { return addresses_; }

  // Places every operand, and starts the copies in.
  void begin(std::span<const plan::Operand> inputs, std::span<plan::Operand> outputs,
             std::int64_t trips_left);
  // Copies out and waits. Gives the number of trips that loops on the device asked for.
  std::int64_t finish(std::span<plan::Operand> outputs);
  // Waits.
  bool read_condition(plan::BufferId condition);

 private:
  // The bytes [begin, end) of the staging area.
  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;

    void cover(std::size_t offset, std::size_t bytes);
  };

  struct Slot {
    std::size_t bytes = 0;
    std::vector<plan::BufferId> buffers;
    std::optional<std::size_t> staging_offset;
    // For an operand too large to stage, made when first needed.
    DeviceBuffer own;
    CUdeviceptr address = 0;
  };

  void make_slots();
  void make_staging_area();
  void place(Slot& slot, CUdeviceptr address);
  void place_in_own_memory(Slot& slot);
  void place_at_binding(Slot& slot, const plan::Operand& operand);
  void place_output(Slot& slot, plan::Operand& output);
  std::byte* staged(std::size_t offset) const;

  const LoadedPlan& plan_;
  const Device& device_;
  CUstream stream_;
  DeviceBuffer arena_;
  DeviceBuffer staging_on_device_;
  PinnedBuffer staging_on_host_;
  // By operand.
  std::vector<Slot> inputs_;
  std::vector<Slot> outputs_;
  // Between the staged inputs and outputs, so that it can go with both.
  std::size_t trips_offset_ = 0;
  std::size_t condition_offset_ = 0;
  std::int64_t trips_at_start_ = 0;
  Addresses addresses_;
};

}  // namespace lockstep::cuda
