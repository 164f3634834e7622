#pragma once

#include <cstddef>
#include <cstdint>

#include "program/dtype.h"
#include "program/shape.h"

namespace lockstep {

inline constexpr std::int64_t kMaxTensorBytes = std::int64_t{4} << 30;
// For all the tensors that a case declares, and for all that one process holds at once.
inline constexpr std::int64_t kMaxTotalBytes = std::int64_t{16} << 30;
inline constexpr std::size_t kMaxFileBytes = std::size_t{5} << 30;
inline constexpr std::size_t kMaxRank = 64;
// Graphs inside graphs, and functions calling functions.
inline constexpr int kMaxNesting = 64;
// After ONNX functions have been inlined.
inline constexpr std::int64_t kMaxNodes = 1'000'000;
inline constexpr std::size_t kMaxFamilyMembers = 10'000;

// These throw InputError past a limit.
std::int64_t checked_byte_size(DType dtype, const Shape& shape);
void check_total_bytes(std::int64_t bytes);
void check_nesting(int depth);
void check_node_count(std::int64_t nodes);

// While this lives, a tensor of more elements is past the limit for the calling thread too.
class ElementLimit {
 public:
  explicit ElementLimit(std::int64_t elements);
  ~ElementLimit();
  ElementLimit(const ElementLimit&) = delete;
  ElementLimit& operator=(const ElementLimit&) = delete;

 private:
  std::int64_t previous_;
};

}  // namespace lockstep
