#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace lockstep::ptx {

using Address = std::uint64_t;

// Fills new memory: a NaN in every float type, and -1 in every signed one.
inline constexpr std::uint8_t kPoison = 0xFF;

struct ByteRange {
  Address begin = 0;
  Address end = 0;

  bool operator==(const ByteRange&) const = default;
};

struct Allocation {
  Address base = 0;
  std::size_t size = 0;
  bool on_host = false;  // from map_host
};

struct Region;

// The memory that kernels can address. Device addresses are never valid host pointers, are never
// handed out twice, and have unmapped gaps between them. Not thread-safe.
class AddressSpace {
 public:
  AddressSpace();
  ~AddressSpace();
  AddressSpace(const AddressSpace&) = delete;
  AddressSpace& operator=(const AddressSpace&) = delete;

  // Poisoned, unwritten and aligned to 256 bytes. Throws std::bad_alloc.
  Address allocate(std::size_t size);
  // Makes pinned or managed memory, which the caller owns, addressable at its host address.
  // It counts as written. False if it overlaps a live mapping.
  bool map_host(void* host, std::size_t size);
  // Undoes either of the above. False unless `base` is the start of a live allocation.
  bool release(Address base);

  // Whether the address is of the kind that allocate returns, live or not.
  static bool is_device_address(Address address);
  std::optional<Allocation> find(Address address) const;
  // Whether one live allocation holds the whole range.
  bool contains(Address address, std::size_t size) const;
  // Where a bad address lies, as in "4 bytes past the end of the 64-byte allocation at 0x...".
  std::string describe(Address address) const;
  // The first byte of a contained range that nothing has written.
  std::optional<Address> first_unwritten(Address address, std::size_t size) const;

  // Each of these does nothing and returns false unless its ranges are contained.
  [[nodiscard]] bool read(void* to, Address from, std::size_t size) const;
  [[nodiscard]] bool write(Address to, const void* from, std::size_t size);
  // Unwritten bytes stay unwritten in their new place.
  [[nodiscard]] bool copy(Address to, Address from, std::size_t size);
  // Writes `count` copies of the low `element_size` bytes (1, 2 or 4) of `value`.
  [[nodiscard]] bool fill(Address to, std::uint32_t value, std::size_t element_size,
                          std::size_t count);

  // For the interpreter: the live region that holds the whole range, or null.
  Region* region(Address address, std::size_t size) const;

 private:
  std::map<Address, std::unique_ptr<Region>> live_;
  std::map<Address, std::size_t> freed_;  // the most recent ones, for messages
  Address next_;
};

}  // namespace lockstep::ptx
