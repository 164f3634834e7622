#include "conformance/virtual_gpu/ptx/byte_set.h"

#include <bit>

namespace lockstep::ptx {

ByteSet::ByteSet(Address base, std::size_t size)
    : origin_(base / 64 * 64),
      word_count_((base + size - origin_ + 63) / 64),
      words_(make_zeroed<std::uint64_t>(word_count_)),
      used_(make_zeroed<std::uint64_t>((word_count_ + 63) / 64)) {}

// Calls visit(word index, the range's bits in that word) until it returns false.
template <class F>
void ByteSet::for_each_word(ByteRange range, F visit) const {
  for (Address address = range.begin; address < range.end;) {
    const std::size_t size = std::min<Address>(64 - address % 64, range.end - address);
    if (!visit((address - origin_) / 64, bits(address, size))) return;
    address += size;
  }
}

void ByteSet::insert(ByteRange range) {
  for_each_word(range, [&](std::size_t index, std::uint64_t covered) {
    add(index, covered);
    return true;
  });
}

void ByteSet::erase(ByteRange range) {
  for_each_word(range, [&](std::size_t index, std::uint64_t covered) {
    full_words_ -= words_[index] == kAll ? 1 : 0;
    words_[index] &= ~covered;
    return true;
  });
}

Address ByteSet::find(ByteRange range, bool present) const {
  Address found = range.end;
  for_each_word(range, [&](std::size_t index, std::uint64_t covered) {
    const std::uint64_t matches = (present ? words_[index] : ~words_[index]) & covered;
    if (matches != 0) found = origin_ + index * 64 + std::countr_zero(matches);
    return matches == 0;
  });
  return found;
}

void ByteSet::fill_margins(ByteRange range) {
  insert({origin_, range.begin});
  insert({range.end, origin_ + word_count_ * 64});
}

void ByteSet::drain(std::vector<ByteRange>& ranges) {
  for (std::size_t group = first_used_; group < end_used_; ++group) {
    for (std::uint64_t& used = used_[group]; used != 0; used &= used - 1) {
      const std::size_t index = group * 64 + std::countr_zero(used);
      for (std::uint64_t& word = words_[index]; word != 0;) {
        const int start = std::countr_zero(word);
        const int length = std::countr_one(word >> start);
        const Address begin = origin_ + index * 64 + start;
        if (ranges.empty() || ranges.back().end != begin) ranges.push_back({begin, begin});
        ranges.back().end += length;
        word &= ~bits(begin, length);
      }
    }
  }
  full_words_ = 0;
  first_used_ = SIZE_MAX;
  end_used_ = 0;
}

}  // namespace lockstep::ptx
