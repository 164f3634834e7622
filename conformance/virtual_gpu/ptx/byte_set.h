#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "conformance/virtual_gpu/ptx/address_space.h"

namespace lockstep::ptx {

struct FreeMemory {
  void operator()(void* memory) const { std::free(memory); }
};

// Large arrays of zeros cost nothing until they are touched.
template <class T>
using ZeroedArray = std::unique_ptr<T[], FreeMemory>;

template <class T>
ZeroedArray<T> make_zeroed(std::size_t count) {
  void* memory = std::calloc(std::max<std::size_t>(count, 1), sizeof(T));
  if (memory == nullptr) throw std::bad_alloc();
  return ZeroedArray<T>(static_cast<T*>(memory));
}

// A set of the addresses in a range, one bit each.
class ByteSet {
 public:
  ByteSet() = default;
  ByteSet(Address base, std::size_t size);

  bool allocated() const { return words_ != nullptr; }
  bool full() const { return full_words_ == word_count_; }

  // These two take a naturally aligned access of at most 32 bytes.
  void insert_aligned(Address address, std::size_t size) {
    add((address - origin_) / 64, bits(address, size));
  }
  bool intersects_aligned(Address address, std::size_t size) const {
    return (words_[(address - origin_) / 64] & bits(address, size)) != 0;
  }

  void insert(ByteRange range);
  void erase(ByteRange range);
  // The first address of the range that is (or is not) in the set, or else the range's end.
  Address find(ByteRange range, bool present) const;
  // Counts the bytes outside the range as present, so that full() speaks of the range alone.
  void fill_margins(ByteRange range);
  // Empties the set into `ranges`, in time that grows with its contents.
  void drain(std::vector<ByteRange>& ranges);

 private:
  static constexpr std::uint64_t kAll = ~std::uint64_t{0};

  static std::uint64_t bits(Address address, std::size_t size) {
    return (kAll >> (64 - size)) << (address % 64);
  }

  void add(std::size_t index, std::uint64_t added) {
    const std::uint64_t before = words_[index];
    if ((before | added) == before) return;
    words_[index] = before | added;
    full_words_ += (before | added) == kAll ? 1 : 0;
    if (before == 0) note_used(index);
  }

  void note_used(std::size_t index) {
    used_[index / 64] |= std::uint64_t{1} << (index % 64);
    first_used_ = std::min(first_used_, index / 64);
    end_used_ = std::max(end_used_, index / 64 + 1);
  }

  template <class F>
  void for_each_word(ByteRange range, F visit) const;

  Address origin_ = 0;
  std::size_t word_count_ = 0;
  std::size_t full_words_ = 0;
  ZeroedArray<std::uint64_t> words_;
  ZeroedArray<std::uint64_t> used_;  // a bit for each word that may be non-zero
  std::size_t first_used_ = SIZE_MAX;
  std::size_t end_used_ = 0;
};

}  // namespace lockstep::ptx
