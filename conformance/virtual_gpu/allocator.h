#pragma once

#include <map>
#include <vector>

#include "conformance/virtual_gpu/operation.h"

namespace lockstep::virtual_gpu {

inline constexpr std::size_t kDeviceBytes = std::size_t{8} << 30;

enum class MemoryKind {
  kDevice,
  kManaged,
  kPinned,
  kRegistered,  // the client's own memory
  kGraph,       // of an allocation node, which keeps its address from launch to launch
};

struct Block {
  Address base = 0;
  std::size_t size = 0;
  MemoryKind kind = MemoryKind::kDevice;
  CUcontext context = nullptr;
  bool is_freed = false;  // by an operation that has not run yet
};

// The allocations that clients made, and checks of the ranges that they pass.
class Allocator {
 public:
  explicit Allocator(ptx::AddressSpace& memory) : memory_(memory) {}
  ~Allocator();

  Address allocate(std::size_t size, MemoryKind kind, CUcontext context);
  void register_host(void* host, std::size_t size, CUcontext context);
  void release(Address base);
  void release_all_of(CUcontext context);
  void poison(const Block& block);

  using Contents = std::map<Address, std::vector<std::byte>>;
  Contents save() const;
  void restore(const Contents& contents);

  // The block that holds an address, or null.
  Block* find(Address address);
  std::size_t free_bytes() const { return kDeviceBytes - used_bytes_; }

  enum class Side { kDevice, kHost, kEither };
  // Says where `size` bytes lie, and refuses a range that leaves its allocation or its side.
  Operand locate(Address address, std::size_t size, Side side);

 private:
  ptx::AddressSpace& memory_;
  std::map<Address, Block> blocks_;
  std::size_t used_bytes_ = 0;
};

}  // namespace lockstep::virtual_gpu
