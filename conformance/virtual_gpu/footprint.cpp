#include "conformance/virtual_gpu/footprint.h"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::virtual_gpu {
namespace {

std::optional<ptx::Address> first_overlap(const Ranges& a, const Ranges& b) {
  if (a.empty() || b.empty()) return std::nullopt;
  if (a.back().end <= b.front().begin || b.back().end <= a.front().begin) return std::nullopt;
  for (auto i = a.begin(), j = b.begin(); i != a.end() && j != b.end();) {
    if (i->end <= j->begin) {
      ++i;
    } else if (j->end <= i->begin) {
      ++j;
    } else {
      return std::max(i->begin, j->begin);
    }
  }
  return std::nullopt;
}

// What `writer` changes and `other` depends on. Atomic updates commute with each other.
std::optional<Hazard> find_overwrite(const Footprint& writer, const Footprint& other) {
  struct Pairing {
    const Ranges& changed;
    const Ranges& used;
    const char* verbs;
  };
  const Pairing pairings[] = {{writer.written, other.read, "{} writes what {} reads"},
                              {writer.written, other.written, "{} writes what {} writes"},
                              {writer.written, other.updated, "{} writes what {} updates"},
                              {writer.updated, other.read, "{} updates what {} reads"}};
  for (const Pairing& pairing : pairings) {
    if (const auto address = first_overlap(pairing.changed, pairing.used)) {
      return Hazard{fmt::format(fmt::runtime(pairing.verbs), writer.who, other.who), *address};
    }
  }
  return std::nullopt;
}

}  // namespace

void unite(Ranges& ranges, const Ranges& more) {
  if (more.empty() || ranges == more) return;
  const auto middle = ranges.insert(ranges.end(), more.begin(), more.end());
  std::inplace_merge(ranges.begin(), middle, ranges.end(),
                     [](const auto& a, const auto& b) { return a.begin < b.begin; });
  auto last = ranges.begin();
  for (const ptx::ByteRange& range : ranges) {
    if (range.begin <= last->end) {
      last->end = std::max(last->end, range.end);
    } else {
      *++last = range;
    }
  }
  ranges.erase(last + 1, ranges.end());
}

void Footprint::merge(const Footprint& other) {
  if (who.empty()) who = other.who;
  unite(read, other.read);
  unite(written, other.written);
  unite(updated, other.updated);
}

std::optional<Hazard> find_hazard(std::span<const Footprint> first,
                                  std::span<const Footprint> second) {
  for (const Footprint& a : first) {
    for (const Footprint& b : second) {
      if (auto hazard = find_overwrite(a, b)) return hazard;
      if (auto hazard = find_overwrite(b, a)) return hazard;
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::virtual_gpu
