#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "conformance/virtual_gpu/ptx/address_space.h"

namespace lockstep::virtual_gpu {

// Sorted and disjoint.
using Ranges = std::vector<ptx::ByteRange>;

// The bytes that one operation touched.
struct Footprint {
  std::string who;  // as in "kernel scale"
  Ranges read;
  Ranges written;
  Ranges updated;  // atomically

  void merge(const Footprint& other);
};

void unite(Ranges& ranges, const Ranges& more);

// Two accesses to the same byte whose outcome depends on their order.
struct Hazard {
  std::string accesses;  // as in "kernel fill writes what kernel scale reads"
  ptx::Address address;
};

std::optional<Hazard> find_hazard(std::span<const Footprint> first,
                                  std::span<const Footprint> second);

}  // namespace lockstep::virtual_gpu
