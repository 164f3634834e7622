#include "reference/core/products.h"

#include <cmath>

#include "reference/core/elementwise.h"
#include "reference/core/families.h"
#include "reference/matrix.h"

namespace lockstep::reference {
namespace {

// One matrix of a value.
struct Factor {
  std::int64_t position(std::int64_t row, std::int64_t column) const {
    return start + row * view.row_stride + column * view.column_stride;
  }
  bool row_has_free(std::int64_t row) const {
    for (std::int64_t column = 0; column < view.columns; ++column) {
      if (value.is_free(position(row, column))) return true;
    }
    return false;
  }
  Factor transposed() const { return {value, start, view.transposed()}; }

  const Value& value;
  std::int64_t start;
  Matrix view;  // its data means something only for floats
};

Factor factor_of(const Value& value, std::int64_t index = 0) {
  const std::int64_t start = index * value.dim(-2) * value.dim(-1);
  return {value, start,
          Matrix::row_major(value.reals().data() + start, value.dim(-2), value.dim(-1))};
}

void multiply_integers(const Factor& a, const Factor& b, std::uint64_t* product) {
  const auto left = a.value.elements<std::uint64_t>();
  const auto right = b.value.elements<std::uint64_t>();
  for (std::int64_t row = 0; row < a.view.rows; ++row, product += b.view.columns) {
    for (std::int64_t k = 0; k < a.view.columns; ++k) {
      const std::uint64_t factor = left[a.position(row, k)];
      for (std::int64_t column = 0; column < b.view.columns; ++column) {
        product[column] += factor * right[b.position(k, column)];
      }
    }
  }
}

// A free element frees its row or its column of the product.
void mark_free(const Factor& a, const Factor& b, Value& y, std::int64_t start) {
  if (!a.value.has_free() && !b.value.has_free()) return;
  const std::int64_t columns = b.view.columns;
  std::vector<bool> column_is_free(columns);
  for (std::int64_t i = 0; i < columns; ++i) column_is_free[i] = b.transposed().row_has_free(i);
  for (std::int64_t row = 0; row < a.view.rows; ++row) {
    const bool row_is_free = a.row_has_free(row);
    for (std::int64_t i = 0; i < columns; ++i) {
      y.set_free(start + row * columns + i, row_is_free || column_is_free[i]);
    }
  }
}

// Writes a * b to `y` from `start` on. Only floats take an addend.
void multiply_into(const Arithmetic& arithmetic, const Factor& a, const Factor& b, Inexact& y,
                   std::int64_t start, const Matrix* addend = nullptr) {
  if (y.value.is_float()) {
    multiply(a.view, b.view, arithmetic, &y.value.reals()[start], y.error_at(start), addend);
  } else {
    multiply_integers(a, b, &y.value.elements<std::uint64_t>()[start]);
  }
  mark_free(a, b, y.value, start);
}

void require_inner_match(const Value& a, const Value& b, std::int64_t left, std::int64_t right) {
  if (left == right) return;
  throw InputError(fmt::format("cannot multiply shapes {} and {}: inner sizes {} and {} differ",
                               format_shape(a.shape()), format_shape(b.shape()), left, right));
}

Shape batch_shape(const Value& x) { return {x.shape().begin(), x.shape().end() - 2}; }

// Which of a value's matrices goes with each index of the broadcast batch.
Value matrix_numbers(const Value& x, const Shape& batch) {
  Value numbers(DType::I64, batch_shape(x));
  for (std::int64_t i = 0; i < numbers.size(); ++i) numbers.integers()[i] = i;
  return broadcast_to(numbers, batch);
}

void mat_mul(Call& call) {
  call.output(matrix_products(call.input(0), call.input(1), call.arithmetic()));
}

// BLAS does not read an operand whose factor is 0, so a NaN there may or may not get through.
Value scaled(Call& call, const Value& x, double factor) {
  if (factor == 1) return x;
  const bool is_skipped = factor == 0 && call.alternative();
  Value result = x.clone();
  const double largest = format_of(call.arithmetic().working_type()).largest;
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const double element = result.reals()[i] = is_skipped ? 0 : factor * x.reals()[i];
    // Whether this overflows depends on when the factor is applied.
    if (std::isfinite(x.reals()[i]) && std::abs(element) > largest) result.set_free(i);
  }
  return result;
}

// alpha * product + beta * addend for integers: wrapping around if both factors are whole, and
// otherwise cut toward zero.
void combine_integers(double alpha, double beta, const Value& addend, Value& product) {
  const auto whole_alpha = truncate_to(DType::I64, alpha);
  const auto whole_beta = truncate_to(DType::I64, beta);
  const bool are_whole =
      whole_alpha && whole_beta && alpha == std::trunc(alpha) && beta == std::trunc(beta);
  for (std::int64_t i = 0; i < product.size(); ++i) {
    if (are_whole) {
      std::uint64_t& y = product.elements<std::uint64_t>()[i];
      y = *whole_alpha * y + *whole_beta * addend.elements<std::uint64_t>()[i];
    } else {
      const double y = alpha * product.number(i) + beta * addend.number(i);
      set_integer(product, i, truncate_to(product.dtype(), y));
    }
  }
}

// The product may overflow before alpha is applied, even where the result is in range.
void allow_late_alpha(const Arithmetic& arithmetic, const Matrix& a, const Matrix& b, Inexact& y) {
  const double largest = format_of(arithmetic.working_type()).largest;
  if (largest_sum(a, b) <= largest) return;
  std::vector<double> product(y.error.size());
  std::vector<double> error(y.error.size());
  multiply(a, b, arithmetic, product.data(), error.data());
  for (std::int64_t i = 0; i < y.value.size(); ++i) {
    if (std::abs(product[i]) <= largest && std::isfinite(error[i])) continue;
    y.error[i] = kInfinity;
    if (std::isfinite(product[i]) && std::isinf(y.value.reals()[i])) y.value.reals()[i] = 0;
  }
}

void gemm(Call& call) {
  require(call.input(0).rank() == 2 && call.input(1).rank() == 2, "A and B must be matrices");
  const bool is_float = call.input(0).is_float();
  const double alpha = call.node.real("alpha");
  const double beta = call.node.real("beta");
  const Value left = is_float ? scaled(call, call.input(0), alpha) : call.input(0);
  const auto oriented = [&](const Value& x, const char* attribute) {
    return call.node.integer(attribute) != 0 ? factor_of(x).transposed() : factor_of(x);
  };
  const Factor a = oriented(left, "transA");
  const Factor b = oriented(call.input(1), "transB");
  require_inner_match(a.value, b.value, a.view.columns, b.view.rows);

  const Shape shape = {a.view.rows, b.view.columns};
  Value c = call.has_input(2) ? broadcast_to(call.input(2), shape) : call.zeros(shape);
  if (is_float && call.has_input(2)) c = scaled(call, c, beta);
  const Matrix addend = factor_of(c).view;
  Inexact y = call.inexact(shape);
  if (y.value.size() > 0) multiply_into(call.arithmetic(), a, b, y, 0, &addend);
  if (!is_float) combine_integers(alpha, beta, c, y.value);

  // Both parts may be rounded to the declared type before they are added.
  const double step_unit = call.has_input(2) ? half_unit(c.dtype()) : 0;
  for (std::int64_t i = 0; i < c.size(); ++i) {
    if (c.is_free(i)) y.value.set_free(i);
    if (!is_float || y.error.empty()) continue;
    const double product = y.value.reals()[i] - c.reals()[i];
    for (const double part : {c.reals()[i], product}) {
      if (step_unit != 0 && !holds(c.dtype(), part)) y.error[i] += step_unit * std::abs(part);
    }
  }
  if (is_float && alpha != 1 && !y.error.empty())
    allow_late_alpha(call.arithmetic(), oriented(call.input(0), "transA").view, b.view, y);
  call.output(std::move(y));
}

}  // namespace

Inexact matrix_products(const Value& left, const Value& right, const Arithmetic& arithmetic) {
  require(left.rank() > 0 && right.rank() > 0, "cannot multiply a scalar");
  Value a = left.rank() == 1 ? left.reshaped({1, left.size()}) : left;
  const Value b = right.rank() == 1 ? right.reshaped({right.size(), 1}) : right;
  require_inner_match(left, right, a.dim(-1), b.dim(-2));

  Shape batch = broadcast_shapes(batch_shape(a), batch_shape(b));
  Shape shape = batch;
  if (left.rank() > 1) shape.push_back(a.dim(-2));
  if (right.rank() > 1) shape.push_back(b.dim(-1));
  Inexact y{Value(left.dtype(), shape)};
  y.error.resize(arithmetic.wants_error ? y.value.size() : 0);
  if (y.value.size() == 0) return y;

  if (b.rank() == 2) {  // then the whole batch is one taller product
    a = a.reshaped({count_between(a.shape(), 0, a.rank() - 1), a.dim(-1)});
    batch = {};
  }
  const Value of_a = matrix_numbers(a, batch);
  const Value of_b = matrix_numbers(b, batch);
  for (std::int64_t i = 0; i < of_a.size(); ++i) {
    multiply_into(arithmetic, factor_of(a, of_a.integers()[i]), factor_of(b, of_b.integers()[i]), y,
                  i * a.dim(-2) * b.dim(-1));
  }
  return y;
}

void add_product_operators(Registry& registry) {
  registry.add("Gemm", gemm, Flow::Tracked);
  registry.add("MatMul", mat_mul, Flow::Tracked);
}

}  // namespace lockstep::reference
