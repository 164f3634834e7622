#pragma once

#include <array>
#include <cstddef>

#include "conformance/virtual_gpu/ptx/address_space.h"
#include "conformance/virtual_gpu/ptx/byte_set.h"

namespace lockstep::ptx {

// A live allocation's bytes and shadows.
struct Region {
  Address base = 0;
  std::size_t size = 0;
  std::byte* data = nullptr;
  std::unique_ptr<std::byte[]> owned;  // null for host memory
  ByteSet written;                     // unallocated for host memory, so always full

  // What the running launch has read, written and updated. Each is allocated when first needed.
  std::array<ByteSet, 3> footprint;
  bool touched = false;

  bool holds(Address address, std::size_t bytes) const {
    return bytes <= size && address - base <= size - bytes;
  }
  std::byte* at(Address address) const { return data + (address - base); }
};

}  // namespace lockstep::ptx
