#include "program/size_limits.h"

#include <fmt/core.h>

#include "program/errors.h"

#ifndef LOCKSTEP_MAX_TENSOR_BYTES
#define LOCKSTEP_MAX_TENSOR_BYTES kMaxTensorBytes
#endif

namespace lockstep {

std::int64_t checked_byte_size(DType dtype, const Shape& shape) {
  if (shape.size() > kMaxRank) {
    throw InputError(fmt::format("rank {} is past the limit of {}", shape.size(), kMaxRank));
  }
  const std::int64_t count = element_count(shape);
  const auto width = static_cast<std::int64_t>(size_of(dtype));
  if (count > LOCKSTEP_MAX_TENSOR_BYTES / width) {
    throw InputError(fmt::format("{}{} is past the size limit of {} GiB for one tensor",
                                 name_of(dtype), format_shape(shape), kMaxTensorBytes >> 30));
  }
  return count * width;
}

void check_total_bytes(std::int64_t bytes) {
  if (bytes <= kMaxTotalBytes) return;
  throw InputError(
      fmt::format("the tensors need over {} GiB, past the total memory limit of {} GiB",
                  (bytes - 1) >> 30, kMaxTotalBytes >> 30));
}

void check_nesting(int depth) {
  if (depth <= kMaxNesting) return;
  throw InputError(
      fmt::format("graphs or functions nest past the limit of {} levels", kMaxNesting));
}

void check_node_count(std::int64_t nodes) {
  if (nodes <= kMaxNodes) return;
  throw InputError(
      fmt::format("with functions inlined, the model is past the limit of {} nodes", kMaxNodes));
}

}  // namespace lockstep
