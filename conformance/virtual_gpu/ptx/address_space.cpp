#include "conformance/virtual_gpu/ptx/address_space.h"

#include <fmt/core.h>

#include <cstring>
#include <vector>

#include "conformance/virtual_gpu/ptx/region.h"

namespace lockstep::ptx {
namespace {

// Just above the host's user addresses, so that the host faults on a device pointer.
constexpr Address kFirstAddress = Address{1} << 48;
constexpr Address kLastAddress = Address{1} << 56;
constexpr Address kGap = 1 << 20;
constexpr std::size_t kRememberedFrees = 4096;

void mark_written(Region& region, Address address, std::size_t size) {
  if (!region.written.full()) region.written.insert({address, address + size});
}

std::vector<ByteRange> unwritten_ranges(const Region& region, ByteRange range) {
  std::vector<ByteRange> ranges;
  if (region.written.full()) return ranges;
  while ((range.begin = region.written.find(range, false)) != range.end) {
    ranges.push_back({range.begin, region.written.find(range, true)});
    range.begin = ranges.back().end;
  }
  return ranges;
}

}  // namespace

AddressSpace::AddressSpace() : next_(kFirstAddress + kGap) {}
AddressSpace::~AddressSpace() = default;

Address AddressSpace::allocate(std::size_t size) {
  if (size > kFirstAddress || next_ + size > kLastAddress) throw std::bad_alloc();
  auto region = std::make_unique<Region>();
  const Address base = region->base = next_;
  region->size = size;
  region->owned = std::make_unique_for_overwrite<std::byte[]>(size);
  region->data = region->owned.get();
  std::memset(region->data, kPoison, size);
  region->written = ByteSet(base, size);
  region->written.fill_margins({base, base + size});
  live_.emplace(base, std::move(region));
  next_ += (size / kGap + 2) * kGap;
  return base;
}

bool AddressSpace::map_host(void* host, std::size_t size) {
  const auto base = reinterpret_cast<Address>(host);
  if (size == 0 || base >= kFirstAddress || size > kFirstAddress - base) return false;
  const auto after = live_.lower_bound(base);
  if (contains(base, 1) || (after != live_.end() && after->first < base + size)) return false;
  auto region = std::make_unique<Region>();
  region->base = base;
  region->size = size;
  region->data = static_cast<std::byte*>(host);
  live_.emplace(base, std::move(region));
  return true;
}

bool AddressSpace::release(Address base) {
  const auto found = live_.find(base);
  if (found == live_.end()) return false;
  if (is_device_address(base)) {
    if (freed_.size() == kRememberedFrees) freed_.erase(freed_.begin());
    freed_.emplace(base, found->second->size);
  }
  live_.erase(found);
  return true;
}

bool AddressSpace::is_device_address(Address address) {
  return address >= kFirstAddress && address < kLastAddress;
}

Region* AddressSpace::region(Address address, std::size_t size) const {
  auto after = live_.upper_bound(address);
  if (after == live_.begin()) return nullptr;
  Region* candidate = (--after)->second.get();
  return candidate->holds(address, size) ? candidate : nullptr;
}

std::optional<Allocation> AddressSpace::find(Address address) const {
  const Region* found = region(address, 1);
  if (found == nullptr) return std::nullopt;
  return Allocation{found->base, found->size, found->owned == nullptr};
}

bool AddressSpace::contains(Address address, std::size_t size) const {
  return region(address, size) != nullptr;
}

std::string AddressSpace::describe(Address address) const {
  const auto place = [](Address distance, const char* relation, std::size_t size, Address base) {
    return fmt::format("{} bytes {} {}-byte allocation at {:#x}", distance, relation, size, base);
  };
  if (auto freed = freed_.upper_bound(address); freed != freed_.begin()) {
    const auto [base, size] = *--freed;
    if (address - base < size) return place(address - base, "into the freed", size, base);
  }
  const auto after = live_.upper_bound(address);
  if (after != live_.begin()) {
    const Region& before = *std::prev(after)->second;
    const Address offset = address - before.base;
    if (offset < before.size) return place(offset, "into the", before.size, before.base);
    if (offset - before.size < kGap / 2) {
      return place(offset - before.size, "past the end of the", before.size, before.base);
    }
  }
  if (after != live_.end() && after->first - address < kGap / 2) {
    return place(after->first - address, "before the", after->second->size, after->first);
  }
  return is_device_address(address) ? "in no live allocation" : "not device or pinned memory";
}

std::optional<Address> AddressSpace::first_unwritten(Address address, std::size_t size) const {
  const Region* found = region(address, size);
  if (found == nullptr || found->written.full()) return std::nullopt;
  const Address first = found->written.find({address, address + size}, false);
  return first == address + size ? std::nullopt : std::optional(first);
}

bool AddressSpace::read(void* to, Address from, std::size_t size) const {
  const Region* source = region(from, size);
  if (source == nullptr) return false;
  if (size != 0) std::memmove(to, source->at(from), size);
  return true;
}

bool AddressSpace::write(Address to, const void* from, std::size_t size) {
  Region* target = region(to, size);
  if (target == nullptr) return false;
  if (size != 0) std::memmove(target->at(to), from, size);
  mark_written(*target, to, size);
  return true;
}

bool AddressSpace::copy(Address to, Address from, std::size_t size) {
  const Region* source = region(from, size);
  Region* target = region(to, size);
  if (source == nullptr || target == nullptr) return false;
  const std::vector<ByteRange> holes = unwritten_ranges(*source, {from, from + size});
  std::memmove(target->at(to), source->at(from), size);
  mark_written(*target, to, size);
  if (target->written.allocated()) {
    for (const ByteRange hole : holes) {
      target->written.erase({hole.begin - from + to, hole.end - from + to});
    }
  }
  return true;
}

bool AddressSpace::fill(Address to, std::uint32_t value, std::size_t element_size,
                        std::size_t count) {
  if (element_size == 0 || element_size > sizeof(value) || count > kLastAddress) return false;
  const std::size_t size = element_size * count;
  Region* target = region(to, size);
  if (target == nullptr) return false;
  std::byte* bytes = target->at(to);
  if (size != 0) std::memcpy(bytes, &value, element_size);
  for (std::size_t done = element_size; done < size; done *= 2) {
    std::memcpy(bytes + done, bytes, std::min(done, size - done));
  }
  mark_written(*target, to, size);
  return true;
}

}  // namespace lockstep::ptx
