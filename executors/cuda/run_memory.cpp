#include "executors/cuda/run_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "program/errors.h"

namespace lockstep::cuda {
namespace {

using plan::Buffer;
using plan::Operand;

constexpr std::size_t kLargestStagedOperand = std::size_t{256} << 10;
constexpr std::size_t kLargestStagingArea = std::size_t{4} << 20;
constexpr std::size_t kStagingAlignment = 32;
// The gaps between staged operands are copied too, so they must hold something.
constexpr unsigned char kPadding = 0xff;

bool is_device_memory(const Driver& driver, CUdeviceptr address) {
  unsigned type = 0;
  const CUresult result =
      driver.pointer_get_attribute.unchecked(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
  if (result != CUDA_ERROR_INVALID_VALUE) driver.pointer_get_attribute.check(result);
  return result == CUDA_SUCCESS;
}

// A kernel that touched a bad address would cost the process its GPU.
void check_binding(const Driver& driver, const Operand& operand, std::size_t bytes) {
  const auto refuse = [&](std::string_view cause) {
    throw InputError(fmt::format("device binding {}{} at {:#x}: {}", name_of(operand.dtype),
                                 format_shape(operand.shape), operand.address, cause));
  };
  if (operand.address % size_of(operand.dtype) != 0) {
    refuse("the address is not a multiple of the element size");
  }
  if (!is_device_memory(driver, operand.address) ||
      !is_device_memory(driver, operand.address + bytes - 1)) {
    refuse("it does not lie in memory that the CUDA driver allocated");
  }
}

}  // namespace

void RunMemory::Range::cover(std::size_t offset, std::size_t bytes) {
  begin = begin == end ? offset : std::min(begin, offset);
  end = std::max(end, offset + bytes);
}

RunMemory::RunMemory(const LoadedPlan& plan, CUstream stream)
    : plan_(plan),
      device_(*plan.device),
      stream_(stream),
      arena_(allocate(device_, plan.schedule.arena_bytes)),
      addresses_(plan.schedule.buffers.size()) {
  make_slots();
  make_staging_area();
  for (const plan::BufferId id : plan.schedule.tickets) {
    device_.driver().memset_d8_async(addresses_[id], 0, plan.schedule.buffers[id].byte_size(),
                                     stream_);
  }
}

void RunMemory::make_slots() {
  for (std::size_t id = 0; id < addresses_.size(); ++id) {
    const Buffer& buffer = plan_.schedule.buffers[id];
    if (buffer.kind == Buffer::Kind::Scratch) {
      addresses_[id] = arena_.get() + buffer.offset;
    } else if (buffer.kind == Buffer::Kind::Constant) {
      addresses_[id] = plan_.constants[id]->get();
    } else {
      std::vector<Slot>& slots = buffer.kind == Buffer::Kind::Input ? inputs_ : outputs_;
      slots.resize(std::max<std::size_t>(slots.size(), buffer.index + 1));
      Slot& slot = slots[buffer.index];
      slot.bytes = std::max(slot.bytes, buffer.byte_size());
      slot.buffers.push_back(static_cast<plan::BufferId>(id));
    }
  }
}

void RunMemory::make_staging_area() {
  std::size_t size = 0;
  const auto reserve = [&](std::size_t bytes) {
    const std::size_t units = (bytes + kStagingAlignment - 1) / kStagingAlignment;
    return std::exchange(size, size + units * kStagingAlignment);
  };
  const auto reserve_slots = [&](std::vector<Slot>& slots) {
    for (Slot& slot : slots) {
      if (slot.bytes > kLargestStagedOperand || size > kLargestStagingArea) continue;
      slot.staging_offset = reserve(slot.bytes);
    }
  };
  const bool counts_trips = plan_.schedule.trips_left >= 0;
  reserve_slots(inputs_);
  trips_offset_ = reserve(counts_trips ? sizeof(std::int64_t) : 0);
  reserve_slots(outputs_);
  condition_offset_ = reserve(1);

  const Driver& driver = device_.driver();
  staging_on_device_ = allocate(device_, size);
  staging_on_host_ = {device_, [&](void** memory) { driver.mem_host_alloc(memory, size, 0); }};
  std::memset(staged(0), kPadding, size);
  driver.memset_d8_async(staging_on_device_.get(), kPadding, size, stream_);
  if (counts_trips)
    addresses_[plan_.schedule.trips_left] = staging_on_device_.get() + trips_offset_;
}

std::byte* RunMemory::staged(std::size_t offset) const {
  return static_cast<std::byte*>(staging_on_host_.get()) + offset;
}

void RunMemory::place(Slot& slot, CUdeviceptr address) {
  slot.address = address;
  for (const plan::BufferId id : slot.buffers) addresses_[id] = address;
}

void RunMemory::place_in_own_memory(Slot& slot) {
  if (slot.staging_offset) return place(slot, staging_on_device_.get() + *slot.staging_offset);
  if (!slot.own) slot.own = allocate(device_, slot.bytes);
  place(slot, slot.own.get());
}

void RunMemory::place_at_binding(Slot& slot, const Operand& operand) {
  if (operand.allocation == nullptr) check_binding(device_.driver(), operand, slot.bytes);
  place(slot, operand.address);
}

void RunMemory::place_output(Slot& slot, Operand& output) {
  if (!output.on_device) return place_in_own_memory(slot);
  if (output.address == 0) {
    const SharedBuffer buffer = plan_.pool->result(slot.bytes);
    output.address = buffer->get();
    output.allocation = buffer;
  }
  place_at_binding(slot, output);
}

void RunMemory::begin(std::span<const Operand> inputs, std::span<Operand> outputs,
                      std::int64_t trips_left) {
  const Driver& driver = device_.driver();
  Range to_copy;
  const auto stage = [&](std::size_t offset, const void* bytes, std::size_t size) {
    std::memcpy(staged(offset), bytes, size);
    to_copy.cover(offset, size);
  };
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    Slot& slot = inputs_[index];
    const Operand& input = inputs[index];
    if (slot.bytes == 0) continue;
    if (input.on_device) {
      place_at_binding(slot, input);
      continue;
    }
    place_in_own_memory(slot);
    if (slot.staging_offset) {
      stage(*slot.staging_offset, input.host.bytes(), slot.bytes);
    } else {
      driver.memcpy_htod_async(slot.address, input.host.bytes(), slot.bytes, stream_);
    }
  }
  trips_at_start_ = trips_left;
  if (plan_.schedule.trips_left >= 0) stage(trips_offset_, &trips_left, sizeof trips_left);
  if (to_copy.end > 0) {
    driver.memcpy_htod_async(staging_on_device_.get() + to_copy.begin, staged(to_copy.begin),
                             to_copy.end - to_copy.begin, stream_);
  }

  outputs_.resize(outputs.size());
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    Operand& output = outputs[index];
    if (!output.on_device) output.host = Tensor::uninitialized(output.dtype, output.shape);
    if (outputs_[index].bytes > 0) place_output(outputs_[index], output);
  }
}

std::int64_t RunMemory::finish(std::span<Operand> outputs) {
  const Driver& driver = device_.driver();
  const bool counts_trips = plan_.schedule.trips_left >= 0;
  Range to_copy;
  if (counts_trips) to_copy.cover(trips_offset_, sizeof(std::int64_t));
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Slot& slot = outputs_[index];
    Operand& output = outputs[index];
    if (slot.bytes == 0 || output.on_device) continue;
    if (slot.staging_offset) {
      to_copy.cover(*slot.staging_offset, slot.bytes);
    } else {
      driver.memcpy_dtoh_async(output.host.bytes(), slot.address, slot.bytes, stream_);
    }
  }
  if (to_copy.end > 0) {
    driver.memcpy_dtoh_async(staged(to_copy.begin), staging_on_device_.get() + to_copy.begin,
                             to_copy.end - to_copy.begin, stream_);
  }
  driver.stream_synchronize(stream_);

  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const Slot& slot = outputs_[index];
    if (outputs[index].on_device || slot.bytes == 0 || !slot.staging_offset) continue;
    std::memcpy(outputs[index].host.bytes(), staged(*slot.staging_offset), slot.bytes);
  }
  std::int64_t trips_left = trips_at_start_;
  if (counts_trips) std::memcpy(&trips_left, staged(trips_offset_), sizeof trips_left);
  return trips_at_start_ - trips_left;
}

bool RunMemory::read_condition(plan::BufferId condition) {
  device_.driver().memcpy_dtoh_async(staged(condition_offset_), addresses_[condition], 1, stream_);
  device_.driver().stream_synchronize(stream_);
  return *staged(condition_offset_) != std::byte{0};
}

}  // namespace lockstep::cuda
