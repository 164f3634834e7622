#include "reference/matrix.h"

#include <array>
#include <functional>
#include <vector>

#include "program/tensor.h"
#include "reference/vector_loops.h"

namespace lockstep::reference {
namespace {

// A panel of `b` fits the first-level cache, and a block of `a` the second.
constexpr std::int64_t kBlockDepth = 256;
constexpr std::int64_t kBlockRows = 88 * kTileRows;

// The relative error of a product whose operands are cut to TF32's 11 bits.
constexpr double kTf32Error = 0x1p-10;

Matrix block(const Matrix& matrix, std::int64_t row, std::int64_t rows, std::int64_t column,
             std::int64_t columns) {
  return {matrix.data + row * matrix.row_stride + column * matrix.column_stride,
          std::min(rows, matrix.rows - row), std::min(columns, matrix.columns - column),
          matrix.row_stride, matrix.column_stride};
}

// Lays `panel` out as [rows, kWidth], padded with zeros.
template <std::int64_t kWidth, typename T, typename Term>
void pack(const Matrix panel, Term term, T* __restrict packed) {
  if (panel.columns == kWidth && panel.column_stride == 1) {
    return vectorized(panel.rows, [=] {
      for (std::int64_t row = 0; row < panel.rows; ++row) {
        const double* const from = panel.data + row * panel.row_stride;
        // Rows are far apart, so the processor does not foresee the next panel's.
        for (std::int64_t i = 0; i < kWidth; i += 8) __builtin_prefetch(from + kWidth + i, 0, 2);
#pragma omp simd
        for (std::int64_t i = 0; i < kWidth; ++i)
          packed[row * kWidth + i] = static_cast<T>(term(from[i]));
      }
    });
  }
  for (std::int64_t row = 0; row < panel.rows; ++row, packed += kWidth) {
    if (panel.columns == kWidth) {
#pragma GCC unroll 32
      for (std::int64_t i = 0; i < kWidth; ++i) packed[i] = static_cast<T>(term(panel.at(row, i)));
      continue;
    }
    for (std::int64_t i = 0; i < kWidth; ++i) {
      packed[i] = i < panel.columns ? static_cast<T>(term(panel.at(row, i))) : 0;
    }
  }
}

// For a tile that hangs over the product's edge.
template <typename T>
void accumulate_part(const T* a, const T* b, std::int64_t depth, T* corner, std::int64_t stride,
                     std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t kColumns = kTileColumns<T>;
  std::array<T, kTileRows * kColumns> tile{};
  for (std::int64_t row = 0; row < rows; ++row) {
    std::copy_n(corner + row * stride, columns, &tile[row * kColumns]);
  }
  accumulate_tile(a, b, depth, tile.data(), kColumns);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::copy_n(&tile[row * kColumns], columns, corner + row * stride);
  }
}

// product += term(a) * term(b), where `a` is one block.
template <typename T, typename Term>
void accumulate_block(const Matrix& a, const Matrix& b, Term term, T* product) {
  constexpr std::int64_t kColumns = kTileColumns<T>;
  const std::int64_t depth = a.columns;
  Tensor scratch = Tensor::uninitialized(
      DType::U8, {(kColumns + a.rows + kTileRows) * depth * static_cast<std::int64_t>(sizeof(T))});
  T* const packed_b = reinterpret_cast<T*>(scratch.bytes());
  T* const packed_a = packed_b + kColumns * depth;
  for (std::int64_t row = 0; row < a.rows; row += kTileRows) {
    pack<kTileRows>(block(a, row, kTileRows, 0, depth).transposed(), term, packed_a + row * depth);
  }
  for (std::int64_t column = 0; column < b.columns; column += kColumns) {
    const Matrix panel = block(b, 0, depth, column, kColumns);
    pack<kColumns>(panel, term, packed_b);
    for (std::int64_t row = 0; row < a.rows; row += kTileRows) {
      const std::int64_t rows = std::min(kTileRows, a.rows - row);
      T* const corner = product + row * b.columns + column;
      if (rows == kTileRows && panel.columns == kColumns) {
        accumulate_tile(packed_a + row * depth, packed_b, depth, corner, b.columns);
      } else {
        accumulate_part(packed_a + row * depth, packed_b, depth, corner, b.columns, rows,
                        panel.columns);
      }
    }
  }
}

// The same where `a` is one row, which is not worth packing `b` for.
template <typename T, typename Term>
void accumulate_row(const Matrix& a, const Matrix& b, Term term, T* product) {
  for (std::int64_t k = 0; k < a.columns; ++k) {
    const auto factor = static_cast<T>(term(a.at(0, k)));
    for_each_element(b.columns, [=, row = b.data + k * b.row_stride](std::int64_t i) {
      product[i] = std::fma(factor, static_cast<T>(term(row[i])), product[i]);
    });
  }
}

// product = term(addend) + term(a) * term(b), adding each element's terms in order.
template <typename T, typename Term>
void sum_products(const Matrix& a, const Matrix& b, const Matrix* addend, Term term, T* product) {
  std::fill_n(product, a.rows * b.columns, T{0});
  for (std::int64_t row = 0; addend != nullptr && row < a.rows; ++row) {
    for (std::int64_t column = 0; column < b.columns; ++column) {
      product[row * b.columns + column] = static_cast<T>(term(addend->at(row, column)));
    }
  }
  if (a.rows == 1 && b.column_stride == 1) return accumulate_row(a, b, term, product);
  for (std::int64_t row = 0; row < a.rows; row += kBlockRows) {
    for (std::int64_t k = 0; k < a.columns; k += kBlockDepth) {
      accumulate_block(block(a, row, kBlockRows, k, kBlockDepth),
                       block(b, k, kBlockDepth, 0, b.columns), term, product + row * b.columns);
    }
  }
}

// The largest power of two that divides every element, or 0 as soon as one has too many bits to be
// part of an exact sum.
double quantum_of(const Matrix& matrix, const Arithmetic& arithmetic) {
  double quantum = std::numeric_limits<double>::infinity();
  double largest = 0;
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    for (std::int64_t column = 0; column < matrix.columns; ++column) {
      quantum = std::min(quantum, lowest_bit(matrix.at(row, column)));
      largest = std::max(largest, std::abs(matrix.at(row, column)));
    }
    if (largest > format_of(arithmetic.working_type()).largest_exact_sum(quantum)) return 0;
  }
  return quantum;
}

double quantum_of_terms(const Matrix& a, const Matrix& b, const Matrix* addend,
                        const Arithmetic& arithmetic) {
  const double of_a = quantum_of(a, arithmetic);
  const double of_b = of_a == 0 ? 0 : quantum_of(b, arithmetic);
  if (of_b == 0) return 0;
  return addend == nullptr ? of_a * of_b : std::min(of_a * of_b, quantum_of(*addend, arithmetic));
}

double largest_finite(const Matrix& matrix) {
  double largest = 0;
  for (std::int64_t row = 0; row < matrix.rows; ++row) {
    for (std::int64_t column = 0; column < matrix.columns; ++column) {
      const double magnitude = std::abs(matrix.at(row, column));
      if (std::isfinite(magnitude)) largest = std::max(largest, magnitude);
    }
  }
  return largest;
}

// One element's terms, added in a type in which no product of doubles overflows.
struct WideSum {
  WideSum(const Matrix& a, const Matrix& b, const Matrix* addend, std::int64_t row,
          std::int64_t column) {
    if (addend != nullptr) add(addend->at(row, column));
    for (std::int64_t k = 0; k < a.columns; ++k)
      add(static_cast<long double>(a.at(row, k)) * b.at(k, column));
  }
  void add(long double term) {
    total += term;
    if (std::isfinite(term)) (term > 0 ? gains : losses) += std::abs(term);
  }

  long double total = 0;
  long double gains = 0;   // the finite terms above zero
  long double losses = 0;  // the magnitudes of those below
};

// Where finite terms can overflow, an infinity or a NaN may come from the order of the sum.
void settle_overflows(const Matrix& a, const Matrix& b, const Matrix* addend, double largest,
                      double* product, double* error) {
  const std::int64_t size = a.rows * b.columns;
  if (!any_element(size, [=](std::int64_t i) { return !std::isfinite(product[i]); })) return;
  if (largest_sum(a, b) + (addend == nullptr ? 0 : largest_finite(*addend)) <= largest) return;
  for (std::int64_t i = 0; i < size; ++i) {
    if (std::isfinite(product[i])) continue;
    const WideSum sum(a, b, addend, i / b.columns, i % b.columns);
    product[i] = static_cast<double>(sum.total);
    if (error == nullptr) continue;
    const long double opposed = sum.total > 0 ? sum.losses : sum.gains;
    // Terms of the other sign may overflow first, or bring a partial sum back into range.
    const bool may_cancel = opposed > 0 && std::abs(sum.total) - opposed <= largest;
    if (!std::isnan(sum.total) && (opposed > largest || may_cancel || std::isfinite(product[i]))) {
      product[i] = 0;
      error[i] = std::numeric_limits<double>::infinity();
    }
  }
}

void estimate_errors(const Matrix& a, const Matrix& b, const Matrix* addend,
                     const Arithmetic& arithmetic, const double* product, double* error) {
  const std::int64_t size = a.rows * b.columns;
  sum_products(
      a, b, addend, [](double x) { return x * x; }, error);
  std::vector<float> serial(size);
  sum_products(a, b, addend, std::identity{}, serial.data());

  const bool is_tf32 = arithmetic.tf32_products && arithmetic.type == DType::F32;
  const double quantum = is_tf32 ? 0 : quantum_of_terms(a, b, addend, arithmetic);
  const auto count = static_cast<double>(a.columns + (addend != nullptr));
  const double root = std::sqrt(count);
  const FloatFormat working = format_of(arithmetic.working_type());
  const double largest_exact = working.largest_exact_sum(quantum);
  for_each_element(size, [=, serial = serial.data()](std::int64_t i) {
    const double total = std::abs(product[i]);
    // The squares of f64 terms can underflow, but their norm is never below this.
    const double norm = std::max(std::sqrt(error[i]), total / std::max(root, 1.0));
    const double magnitude_bound = root * norm;
    const double of_sum = working.sum_error(count, norm, total, std::abs(serial[i] - product[i]));
    const double bounded = is_tf32 ? of_sum + kTf32Error * (norm + total) : of_sum;
    const bool may_overflow = magnitude_bound > working.largest && total < 0.99 * magnitude_bound;
    error[i] = magnitude_bound <= largest_exact ? 0 : may_overflow ? INFINITY : bounded;
  });
}

}  // namespace

void multiply(const Matrix& a, const Matrix& b, const Arithmetic& arithmetic, double* product,
              double* error, const Matrix* addend) {
  if (a.rows == 0 || b.columns == 0) return;
  sum_products(a, b, addend, std::identity{}, product);
  if (error != nullptr) estimate_errors(a, b, addend, arithmetic, product, error);
  // Products of narrower types do not overflow in f64.
  if (error != nullptr || arithmetic.type == DType::F64)
    settle_overflows(a, b, addend, format_of(arithmetic.working_type()).largest, product, error);
}

double largest_sum(const Matrix& a, const Matrix& b) {
  return largest_finite(a) * largest_finite(b) * static_cast<double>(a.columns);
}

}  // namespace lockstep::reference
