// Allocating, freeing and asking about memory.

#include <algorithm>

#include "conformance/virtual_gpu/abi/call.h"
#include "conformance/virtual_gpu/api/entry.h"

namespace lockstep::virtual_gpu {
namespace {

using abi::to_word;

// Holds nothing back: freed memory is never handed out again, so that its use is noticed.
struct Pool final : Object {
  using Handle = CUmemoryPool;
  static constexpr auto kNoun = "memory pool";
  static constexpr CUresult kInvalid = CUDA_ERROR_INVALID_VALUE;

  std::map<CUmemPool_attribute, cuuint64_t> attributes;
};

Address allocate(std::size_t size, MemoryKind kind) {
  CUcontext context = gpu().current_handle();
  gpu().check_unsafe_call();
  return gpu().allocator.allocate(size, kind, context);
}

void allocate_device(CUdeviceptr* address, std::size_t size) {
  required(address);
  *address = allocate(size, MemoryKind::kDevice);
}

void allocate_pitched(CUdeviceptr* address, std::size_t* pitch, std::size_t width,
                      std::size_t height, unsigned element_bytes) {
  require(element_bytes == 4 || element_bytes == 8 || element_bytes == 16,
          "the element size must be 4, 8 or 16");
  require(height == 0 || width <= kDeviceBytes / height, "the array is too large",
          CUDA_ERROR_OUT_OF_MEMORY);
  required(pitch) = (width + 511) / 512 * 512;
  allocate_device(address, *pitch * height);
}

void allocate_managed(CUdeviceptr* address, std::size_t size, unsigned flags) {
  required(address);
  require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, "the flags are unknown");
  *address = allocate(size, MemoryKind::kManaged);
}

void allocate_pinned(void** host, std::size_t size) {
  required(host);
  *host = reinterpret_cast<void*>(allocate(size, MemoryKind::kPinned));
}

Block& block_to_free(Address base, std::initializer_list<MemoryKind> kinds) {
  Block* block = gpu().allocator.find(base);
  if (block == nullptr || block->base != base || block->is_freed ||
      std::find(kinds.begin(), kinds.end(), block->kind) == kinds.end()) {
    throw Refusal(CUDA_ERROR_INVALID_VALUE,
                  "the address is not the start of a live allocation of this kind",
                  Refusal::Kind::kUndefined);
  }
  return *block;
}

// A graph's allocation stays mapped, because the next launch brings it back at the same address.
void end_life(Address base) {
  Allocator& allocator = gpu().allocator;
  const Block* block = allocator.find(base);
  if (block != nullptr && block->kind == MemoryKind::kGraph) {
    allocator.poison(*block);
  } else {
    allocator.release(base);
  }
}

void free_now(Address base, std::initializer_list<MemoryKind> kinds) {
  if (base == 0) return;
  gpu().check_unsafe_call();
  block_to_free(base, kinds);
  gpu().wait_for_all();
  end_life(base);
}

void free_device(CUdeviceptr address) {
  free_now(address, {MemoryKind::kDevice, MemoryKind::kManaged, MemoryKind::kGraph});
}

void register_host(void* host, std::size_t size, unsigned /*flags*/) {
  gpu().allocator.register_host(host, size, gpu().current_handle());
}

void unregister_host(void* host) {
  require(gpu().allocator.find(to_word(host)) != nullptr, "the memory is not registered",
          CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  free_now(to_word(host), {MemoryKind::kRegistered});
}

void allocate_in_order(CUdeviceptr* address, std::size_t size, CUstream handle) {
  required(address) = 0;
  Stream& stream = gpu().stream(handle);
  if (size == 0) return;
  Lifetime lifetime =
      stream.capture
          ? make_graph_allocation(size)
          : Lifetime{true, gpu().allocator.allocate(size, MemoryKind::kDevice, stream.context()),
                     size, [] {}};
  *address = lifetime.address;
  gpu().submit(stream, std::move(lifetime));
}

void free_in_order(CUdeviceptr address, CUstream handle) {
  Stream& stream = gpu().stream(handle);
  if (address == 0) return;
  if (stream.capture) return gpu().submit(stream, make_graph_free(address));
  Block& block = block_to_free(address, {MemoryKind::kDevice, MemoryKind::kGraph});
  block.is_freed = block.kind == MemoryKind::kDevice;
  gpu().submit(stream, Lifetime{false, address, block.size, [address] { end_life(address); }});
}

void get_pool(CUmemoryPool* pool, CUdevice device) {
  check_device(device);
  if (gpu().default_pool == nullptr) gpu().default_pool = handle_of(gpu().create<Pool>());
  required(pool) = gpu().default_pool;
}

bool is_byte_count(CUmemPool_attribute attribute) {
  return attribute >= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
}

void set_pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  lookup<Pool>(pool).attributes[attribute] = is_byte_count(attribute)
                                                 ? required(static_cast<cuuint64_t*>(value))
                                                 : required(static_cast<int*>(value));
}

void get_pool_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  require(attribute <= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, "a pool's usage is not modelled",
          CUDA_ERROR_NOT_SUPPORTED);
  const cuuint64_t stored = lookup<Pool>(pool).attributes[attribute];
  if (is_byte_count(attribute)) {
    required(static_cast<cuuint64_t*>(value)) = stored;
  } else {
    required(static_cast<int*>(value)) = static_cast<int>(stored);
  }
}

// Clients ask about an address to learn whether it is the driver's at all.
const Block& block_asked_about(Address address, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  const Block* block = gpu().allocator.find(address);
  if (block == nullptr) answer(otherwise);
  return *block;
}

template <class T>
void store(void* to, T value) {
  required(static_cast<T*>(to)) = value;
}

// An address that the driver does not know is described by an empty block.
void describe_pointer(void* value, CUpointer_attribute attribute, Address address,
                      const Block& block) {
  const bool is_host = block.kind == MemoryKind::kPinned || block.kind == MemoryKind::kRegistered;
  const bool is_managed = block.kind == MemoryKind::kManaged;
  const bool is_known = block.size != 0;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return store(value, block.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return store<unsigned>(value, !is_known ? 0
                                    : is_host ? CU_MEMORYTYPE_HOST
                                              : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return store<Address>(value, is_known ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return store<Address>(value, is_host || is_managed ? address : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return store<unsigned>(value, is_managed ? 1 : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return store<int>(value, is_known ? 0 : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return store(value, block.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return store(value, block.size);
    default:
      refuse("this pointer attribute is not modelled", CUDA_ERROR_NOT_SUPPORTED);
  }
}

void get_pointer_attributes(unsigned count, CUpointer_attribute* attributes, void** values,
                            CUdeviceptr address) {
  const Block* block = gpu().allocator.find(address);
  for (unsigned i = 0; i < count; ++i) {
    describe_pointer(array_of(values, count)[i], array_of(attributes, count)[i], address,
                     block != nullptr ? *block : Block{});
  }
}

void get_address_range(CUdeviceptr* base, std::size_t* size, CUdeviceptr address) {
  const Block& block = block_asked_about(address, CUDA_ERROR_NOT_FOUND);
  if (base != nullptr) *base = block.base;
  if (size != nullptr) *size = block.size;
}

// Advice and prefetching change only speed.
void accept_hint(CUdeviceptr address, std::size_t size) {
  const Block* block = gpu().allocator.find(address);
  require(block != nullptr && block->kind == MemoryKind::kManaged &&
              size <= block->base + block->size - address,
          "the range is not managed memory");
}

}  // namespace

Lifetime make_graph_allocation(std::size_t size) {
  const Address base = gpu().allocator.allocate(size, MemoryKind::kGraph, gpu().current_handle());
  return {true, base, size, [base] { end_life(base); }};
}

Lifetime make_graph_free(Address address) {
  const Block& block = block_to_free(address, {MemoryKind::kGraph});
  return {false, address, block.size, [address] { end_life(address); }};
}

std::vector<Entry> memory_entries() {
  return {
      LOCKSTEP_ENTRY(MemAlloc, 3020, allocate_device),
      LOCKSTEP_ENTRY(MemAllocPitch, 3020, allocate_pitched),
      LOCKSTEP_ENTRY(MemAllocManaged, 6000, allocate_managed),
      LOCKSTEP_ENTRY(MemAllocHost, 3020, allocate_pinned),
      LOCKSTEP_ENTRY(MemHostAlloc, 2020,
                     [](void** host, std::size_t size, unsigned) { allocate_pinned(host, size); }),
      LOCKSTEP_ENTRY(MemFree, 3020, free_device),
      LOCKSTEP_ENTRY(MemFreeHost, 2000,
                     [](void* host) { free_now(to_word(host), {MemoryKind::kPinned}); }),
      LOCKSTEP_ENTRY(MemHostRegister, 6050, register_host),
      LOCKSTEP_OTHER_ABI(MemHostRegister, 4000, register_host),
      LOCKSTEP_ENTRY(MemHostUnregister, 4000, unregister_host),
      LOCKSTEP_ENTRY(MemHostGetDevicePointer, 3020,
                     [](CUdeviceptr* address, void* host, unsigned) {
                       block_asked_about(to_word(host));
                       required(address) = to_word(host);
                     }),
      LOCKSTEP_ENTRY(MemAllocAsync, 11020, allocate_in_order),
      LOCKSTEP_ENTRY(
          MemAllocFromPoolAsync, 11020,
          [](CUdeviceptr* address, std::size_t size, CUmemoryPool pool, CUstream stream) {
            lookup<Pool>(pool);
            allocate_in_order(address, size, stream);
          }),
      LOCKSTEP_ENTRY(MemFreeAsync, 11020, free_in_order),
      LOCKSTEP_ENTRY(DeviceGetDefaultMemPool, 11020, get_pool),
      LOCKSTEP_ENTRY(DeviceGetMemPool, 11020, get_pool),
      LOCKSTEP_ENTRY(MemPoolSetAttribute, 11020, set_pool_attribute),
      LOCKSTEP_ENTRY(MemPoolGetAttribute, 11020, get_pool_attribute),
      LOCKSTEP_ENTRY(MemPoolTrimTo, 11020,
                     [](CUmemoryPool pool, std::size_t) { lookup<Pool>(pool); }),
      LOCKSTEP_ENTRY(MemGetInfo, 3020,
                     [](std::size_t* free, std::size_t* total) {
                       gpu().current_context();
                       if (free != nullptr) *free = gpu().allocator.free_bytes();
                       if (total != nullptr) *total = kDeviceBytes;
                     }),
      LOCKSTEP_ENTRY(MemGetAddressRange, 3020, get_address_range),
      LOCKSTEP_ENTRY(PointerGetAttribute, 4000,
                     [](void* value, CUpointer_attribute attribute, CUdeviceptr address) {
                       describe_pointer(value, attribute, address, block_asked_about(address));
                     }),
      LOCKSTEP_ENTRY(PointerGetAttributes, 7000, get_pointer_attributes),
      LOCKSTEP_OTHER_ABI(MemAdvise, 8000, accept_hint),
      LOCKSTEP_OTHER_ABI(MemAdvise, 12020, accept_hint),
      LOCKSTEP_OTHER_ABI(MemPrefetchAsync, 8000, accept_hint),
      LOCKSTEP_OTHER_ABI(MemPrefetchAsync, 12020, accept_hint),
  };
}

}  // namespace lockstep::virtual_gpu
