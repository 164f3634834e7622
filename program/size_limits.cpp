#include "program/size_limits.h"

#include <fmt/core.h>

#include <utility>

#include "program/errors.h"

#ifndef LOCKSTEP_MAX_TENSOR_BYTES
#define LOCKSTEP_MAX_TENSOR_BYTES kMaxTensorBytes
#endif

namespace lockstep {
namespace {

thread_local std::int64_t most_elements = INT64_MAX;

}  // namespace

ElementLimit::ElementLimit(std::int64_t elements)
    : previous_(std::exchange(most_elements, elements)) {}

ElementLimit::~ElementLimit() { most_elements = previous_; }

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
  if (count > most_elements) {
    throw InputError(
        fmt::format("{} is past the limit of {} elements", format_shape(shape), most_elements));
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
