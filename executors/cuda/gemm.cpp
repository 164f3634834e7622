#include "executors/cuda/gemm.h"

#include <algorithm>
#include <limits>

namespace lockstep::cuda {
namespace {

constexpr std::int64_t kLargestInt = std::numeric_limits<int>::max();

// The one stride that steps through all the batch axes, if there is one.
std::optional<std::int64_t> batch_stride(const Shape& batch, const Shape& strides) {
  std::optional<std::int64_t> stride;
  std::int64_t inner_count = 1;
  for (std::size_t axis = batch.size(); axis-- > 0;) {
    if (batch[axis] == 1) continue;
    if (!stride) stride = strides[axis];
    if (*stride < 0 || strides[axis] != *stride * inner_count) return std::nullopt;
    inner_count *= batch[axis];
  }
  return stride.value_or(0);
}

// Describes the transpose of a [rows, columns] operand, which is how BLAS sees row-major memory.
std::optional<GemmOperand> transpose_of(const plan::MatrixOperand& operand, const Shape& batch,
                                        std::int64_t rows, std::int64_t columns) {
  const Shape& strides = operand.access.strides;
  const std::int64_t row_stride = strides[batch.size()];
  const std::int64_t column_stride = strides[batch.size() + 1];
  const bool is_row_major = column_stride == 1 && row_stride >= columns;
  const bool is_column_major = row_stride == 1 && column_stride >= rows;
  const std::int64_t leading = is_row_major ? row_stride : column_stride;
  const std::optional<std::int64_t> step = batch_stride(batch, strides);
  if (!(is_row_major || is_column_major) || leading > kLargestInt || !step) return std::nullopt;
  return GemmOperand{.buffer = operand.buffer,
                     .offset = operand.access.offset,
                     .transposed = !is_row_major,
                     .leading_dimension = static_cast<int>(leading),
                     .batch_stride = *step};
}

}  // namespace

std::optional<Gemm> as_gemm(const plan::MatMul& product, DType dtype) {
  const std::int64_t batches = element_count(product.batch);
  if (!is_float(dtype) || std::max({product.m, product.n, product.k, batches}) > kLargestInt) {
    return std::nullopt;
  }
  // The row-major product is the column-major right' * left'.
  const auto a = transpose_of(product.right, product.batch, product.k, product.n);
  const auto b = transpose_of(product.left, product.batch, product.m, product.k);
  if (!a || !b) return std::nullopt;
  return Gemm{.dtype = dtype,
              .m = static_cast<int>(product.n),
              .n = static_cast<int>(product.m),
              .k = static_cast<int>(product.k),
              .batches = static_cast<int>(batches),
              .a = *a,
              .b = *b};
}

}  // namespace lockstep::cuda
