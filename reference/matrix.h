#pragma once

#include <cstdint>

#include "reference/rounding.h"

namespace lockstep::reference {

// A view of doubles.
struct Matrix {
  static Matrix row_major(const double* data, std::int64_t rows, std::int64_t columns) {
    return {data, rows, columns, columns, 1};
  }
  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  double at(std::int64_t row, std::int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }

  const double* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

// Writes a * b + addend, row-major, to `product`. Unless `error` is null, it gets each element's
// error as a sum of products in `arithmetic`, TF32 included. Inexact::error_at gives such a
// pointer. An addend has the product's shape, and broadcasts with a stride of 0.
void multiply(const Matrix& a, const Matrix& b, const Arithmetic& arithmetic, double* product,
              double* error, const Matrix* addend = nullptr);
// A bound on every partial sum of the finite terms of a * b.
double largest_sum(const Matrix& a, const Matrix& b);

}  // namespace lockstep::reference
