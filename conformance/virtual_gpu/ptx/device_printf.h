#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "conformance/virtual_gpu/ptx/address_space.h"

namespace lockstep::ptx {

// Returns up to 8 bytes at a generic address.
using DeviceReader = std::function<std::uint64_t(Address address, std::size_t size)>;

struct Printed {
  std::string text;
  std::uint32_t arguments = 0;
};

std::string read_string(const DeviceReader& read, Address address);
// The arguments lie one after another, each aligned to its size.
Printed device_printf(const DeviceReader& read, Address format, Address arguments);

}  // namespace lockstep::ptx
