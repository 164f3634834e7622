#include <hwy/contrib/sort/vqsort.h>

#include "executors/cpu/element_types.h"
#include "executors/cpu/scalar_math.h"
#include "executors/cpu/task.h"

namespace lockstep::cpu {
namespace {

// Unsigned integers in the order of the keys.
template <typename T>
auto rank_of(T key) {
  using Rank = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  constexpr Rank kSign = Rank{1} << (8 * sizeof(Rank) - 1);
  if constexpr (std::floating_point<T>) {
    const auto bits = std::bit_cast<Rank>(key + 0);
    return (bits ^ (mask_if<T>((bits & kSign) != 0) | kSign)) | mask_if<T>(std::isnan(key));
  } else {
    return static_cast<Rank>(static_cast<Rank>(key) ^ (std::is_signed_v<T> ? kSign : 0));
  }
}

// Up to this length, counting costs less than starting a sort.
constexpr std::size_t kShortRow = 20;

void order_by_counting(const std::uint64_t* ranks, std::size_t length, std::uint64_t* order) {
  for (std::size_t i = 0; i < length; ++i) {
    std::size_t place = 0;
    for (std::size_t j = 0; j < i; ++j) place += ranks[j] <= ranks[i] ? 1 : 0;
    for (std::size_t j = i + 1; j < length; ++j) place += ranks[j] < ranks[i] ? 1 : 0;
    order[place] = i;
  }
}

// Sorts numbers with the rank in their high half and the index in their low, which keeps ties in
// order.
class SortTask final : public Task {
 public:
  SortTask(const plan::Sort& sort, const plan::Buffer& keys)
      : sort_(sort), dtype_(keys.dtype), size_(keys.size) {}

  std::size_t workspace_bytes() const override {
    return static_cast<std::size_t>(sort_.length) * sizeof(hwy::uint128_t);
  }

  void run(const Memory& memory) const override {
    if (dtype_ == DType::F16) return sort_rows<std::uint16_t>(memory, widen_f16);
    if (dtype_ == DType::BF16) return sort_rows<std::uint16_t>(memory, widen_bf16);
    with_number_type(dtype_, [&](auto zero) {
      sort_rows<decltype(zero)>(memory, [](auto key) { return key; });
    });
  }

 private:
  template <typename T>
  void sort_rows(const Memory& memory, const auto& value_of) const {
    const hwy::Sorter sorter;
    const auto length = static_cast<std::size_t>(sort_.length);
    const std::uint64_t flip = sort_.descending ? ~std::uint64_t{0} : 0;
    const auto* keys = reinterpret_cast<const T*>(memory.buffers[sort_.keys]);
    auto* order = reinterpret_cast<std::uint64_t*>(memory.buffers[sort_.order]);
    auto* wide = reinterpret_cast<hwy::uint128_t*>(memory.workspace);
    for (const T* end = keys + size_; keys < end; keys += length, order += length) {
      const auto rank = [&](std::size_t i) { return rank_of(value_of(keys[i])) ^ flip; };
      if (length <= kShortRow) {
        std::uint64_t ranks[kShortRow];
        for (std::size_t i = 0; i < length; ++i) ranks[i] = rank(i);
        order_by_counting(ranks, length, order);
      } else if (sizeof(T) < 8 && length <= UINT32_MAX) {
#pragma omp simd
        for (std::size_t i = 0; i < length; ++i) order[i] = rank(i) << 32 | i;
        sorter(order, length, hwy::SortAscending());
#pragma omp simd
        for (std::size_t i = 0; i < length; ++i) order[i] &= UINT32_MAX;
      } else {
        for (std::size_t i = 0; i < length; ++i) wide[i] = {.lo = i, .hi = rank(i)};
        sorter(wide, length, hwy::SortAscending());
        for (std::size_t i = 0; i < length; ++i) order[i] = wide[i].lo;
      }
    }
  }

  plan::Sort sort_;
  DType dtype_;
  std::int64_t size_;
};

}  // namespace

std::unique_ptr<Task> make_task(const plan::Sort& sort, const Buffers& buffers) {
  return std::make_unique<SortTask>(sort, buffers[sort.keys]);
}

}  // namespace lockstep::cpu
