#include "conformance/virtual_gpu/allocator.h"

#include <fmt/core.h>

#include <cstring>
#include <new>

namespace lockstep::virtual_gpu {
namespace {

constexpr std::align_val_t kHostAlignment{256};

bool owns_host_memory(MemoryKind kind) {
  return kind == MemoryKind::kPinned || kind == MemoryKind::kManaged;
}

}  // namespace

Allocator::~Allocator() {
  while (!blocks_.empty()) release(blocks_.begin()->first);
}

Address Allocator::allocate(std::size_t size, MemoryKind kind, CUcontext context) {
  require(size != 0, "the size is zero");
  require(size <= free_bytes(), "the virtual GPU has 8 GiB of memory", CUDA_ERROR_OUT_OF_MEMORY);
  Address base = 0;
  if (owns_host_memory(kind)) {
    void* host = std::memset(::operator new(size, kHostAlignment), ptx::kPoison, size);
    memory_.map_host(host, size);
    base = reinterpret_cast<Address>(host);
  } else {
    base = memory_.allocate(size);
  }
  blocks_[base] = {base, size, kind, context};
  used_bytes_ += size;
  return base;
}

void Allocator::register_host(void* host, std::size_t size, CUcontext context) {
  require(host != nullptr && size != 0, "the range is empty");
  require(memory_.map_host(host, size), "the range is already pinned",
          CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  const auto base = reinterpret_cast<Address>(host);
  blocks_[base] = {base, size, MemoryKind::kRegistered, context};
}

void Allocator::release(Address base) {
  const auto entry = blocks_.extract(base);
  if (entry.empty()) return;
  const Block& block = entry.mapped();
  memory_.release(base);
  if (block.kind != MemoryKind::kRegistered) used_bytes_ -= block.size;
  if (owns_host_memory(block.kind)) {
    ::operator delete(reinterpret_cast<void*>(base), kHostAlignment);
  }
}

void Allocator::release_all_of(CUcontext context) {
  for (auto next = blocks_.begin(); next != blocks_.end();) {
    const Block& block = (next++)->second;
    if (block.context == context) release(block.base);
  }
}

void Allocator::poison(const Block& block) {
  static_cast<void>(memory_.fill(block.base, ptx::kPoison, 1, block.size));
}

Allocator::Contents Allocator::save() const {
  Contents contents;
  for (const auto& [base, block] : blocks_) {
    auto& bytes = contents[base] = std::vector<std::byte>(block.size);
    static_cast<void>(memory_.read(bytes.data(), base, bytes.size()));
  }
  return contents;
}

void Allocator::restore(const Contents& contents) {
  for (const auto& [base, bytes] : contents) {
    static_cast<void>(memory_.write(base, bytes.data(), bytes.size()));
  }
}

Block* Allocator::find(Address address) {
  auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return nullptr;
  Block& block = (--after)->second;
  return address - block.base < block.size ? &block : nullptr;
}

Operand Allocator::locate(Address address, std::size_t size, Side side) {
  require(address != 0, "the address is null");
  const bool on_device = ptx::AddressSpace::is_device_address(address);
  require(!on_device || side != Side::kHost, "a device address was given for host memory");
  const Block* block = find(address);
  if (!on_device && block == nullptr) {
    require(side != Side::kDevice, "pageable host memory was given for device memory");
    return {address, Place::kPageable};
  }
  if (!memory_.contains(address, size)) {
    throw Refusal(
        CUDA_ERROR_INVALID_VALUE,
        fmt::format("the last of {} bytes lies {}", size, memory_.describe(address + size - 1)),
        Refusal::Kind::kUndefined);
  }
  // A module's variables are in no block.
  return {address, on_device ? Place::kDevice : Place::kPinned,
          block != nullptr ? block->context : nullptr};
}

}  // namespace lockstep::virtual_gpu
