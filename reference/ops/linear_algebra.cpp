// Einsum and Det.

#include <algorithm>
#include <cmath>
#include <random>

#include "reference/ops/estimate.h"
#include "reference/ops/families.h"
#include "reference/ops/support.h"

namespace lockstep::reference {
namespace {

// One character for each axis. Those under an ellipsis are the codes below 'A', last axis first.
using Labels = std::string;
using Sizes = std::map<char, std::int64_t>;

bool holds(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

// The distinct labels that pass a test, in order.
template <typename Test>
Labels those(const Labels& labels, Test test) {
  Labels kept;
  for (const char label : labels) {
    if (test(label) && !holds(kept, label)) kept += label;
  }
  return kept;
}

Labels expanded(std::string term, std::size_t unnamed) {
  const std::size_t dots = term.find("...");
  if (dots != Labels::npos) term.erase(dots, 3);
  for (const char label : term) {
    require((label >= 'A' && label <= 'Z') || (label >= 'a' && label <= 'z'),
            "the equation cannot hold '{}' there", label);
  }
  for (std::size_t i = 1; dots != Labels::npos && i <= unnamed; ++i) {
    term.insert(dots, 1, static_cast<char>(i));
  }
  return term;
}

struct Equation {
  explicit Equation(const Call& call) {
    std::string text = call.node.text("equation");
    std::erase(text, ' ');
    const std::size_t arrow = text.find("->");
    const std::string left = text.substr(0, arrow) + ',';
    require_count(std::count(left.begin(), left.end(), ','), call.input_count(),
                  "the equation's left side");
    std::size_t unnamed = 0;
    Labels all;
    for (std::size_t start = 0; start < left.size(); start = left.find(',', start) + 1) {
      const std::string term = left.substr(start, left.find(',', start) - start);
      const Value& operand = call.input(operands.size());
      const std::size_t named = expanded(term, 0).size();
      const std::size_t rest = operand.rank() - std::min(named, operand.rank());
      operands.push_back(expanded(term, rest));
      require_rank(operand, operands.back().size(), fmt::format("the operand of '{}'", term));
      note_sizes(operands.back(), operand.shape());
      unnamed = std::max(unnamed, rest);
      all += operands.back();
    }
    std::sort(all.begin(), all.end());
    const auto is_named_once = [&](char label) {
      return label >= 'A' && std::count(all.begin(), all.end(), label) == 1;
    };
    result =
        expanded(arrow == Labels::npos ? "..." + those(all, is_named_once) : text.substr(arrow + 2),
                 unnamed);
    require(those(result, [&](char label) { return holds(all, label); }) == result,
            "each letter of the result must be new to it and name an operand's axis");
  }

  void note_sizes(const Labels& labels, const Shape& shape) {
    for (std::size_t axis = 0; axis < labels.size(); ++axis) {
      std::int64_t& size = sizes.try_emplace(labels[axis], 1).first->second;
      size = broadcast_shapes({size}, {shape[axis]}).front();
    }
  }

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes.at(label));
    return shape;
  }

  std::vector<Labels> operands;
  Labels result;
  Sizes sizes;
};

// T is Estimate, or std::uint64_t for integers, which wrap.
template <typename T>
struct Term {
  // In the order of `wanted`. A repeated label takes the diagonal, and an absent one repeats.
  std::vector<T> arranged(const Equation& equation, const Labels& wanted) const {
    const Shape own = row_major_strides(shape);
    Shape strides(wanted.size(), 0);
    for (std::size_t axis = 0; axis < labels.size(); ++axis) {
      if (shape[axis] != 1) strides[wanted.find(labels[axis])] += own[axis];
    }
    const Shape sizes = equation.shape_of(wanted);
    std::vector<T> result(scratch_count(sizes));
    for_each_move(merged_axes(sizes, strides), 0, 0,
                  [&](std::int64_t to, std::int64_t from) { result[to] = elements[from]; });
    return result;
  }

  std::vector<T> elements;
  Labels labels;
  Shape shape;
};

// `b` is always an operand, so it is exact.
Estimates product_of(const Call& call, std::span<const Estimate> a, std::span<const Estimate> b,
                     std::int64_t m, std::int64_t k, std::int64_t n) {
  const std::vector<double> values = values_of(b);
  return matrix_product(a, m, Matrix::row_major(values.data(), k, n), call.arithmetic());
}

std::vector<std::uint64_t> product_of(const Call& /*call*/, std::span<const std::uint64_t> a,
                                      std::span<const std::uint64_t> b, std::int64_t m,
                                      std::int64_t k, std::int64_t n) {
  std::vector<std::uint64_t> product(m * n);
  for (std::int64_t i = 0; i < m * k; ++i) {
    for (std::int64_t j = 0; j < n; ++j) product[i / k * n + j] += a[i] * b[i % k * n + j];
  }
  return product;
}

// A stack of matrix products, which sums over those of the left's labels that are not `needed`.
template <typename T>
Term<T> contracted(const Call& call, const Equation& equation, const Term<T>& left,
                   const Term<T>& right, const Labels& needed) {
  const auto kept = [&](bool is_shared) {
    return those(left.labels, [&](char label) {
      return holds(needed, label) && holds(right.labels, label) == is_shared;
    });
  };
  const Labels batch = kept(true);
  const Labels rows = kept(false);
  const Labels summed = those(left.labels, [&](char label) { return !holds(needed, label); });
  const Labels columns =
      those(right.labels, [&](char label) { return !holds(left.labels, label); });
  Term<T> result{.labels = batch + rows + columns,
                 .shape = equation.shape_of(batch + rows + columns)};
  const std::size_t count = scratch_count(result.shape);
  const std::vector<T> a = left.arranged(equation, batch + rows + summed);
  const std::vector<T> b = right.arranged(equation, batch + summed + columns);
  const std::int64_t m = element_count(equation.shape_of(rows));
  const std::int64_t k = element_count(equation.shape_of(summed));
  const std::int64_t n = element_count(equation.shape_of(columns));
  result.elements.reserve(count);
  for (std::int64_t i = 0; result.elements.size() < count; ++i) {
    const std::vector<T> product = product_of(call, std::span(a).subspan(i * m * k, m * k),
                                              std::span(b).subspan(i * k * n, k * n), m, k, n);
    result.elements.insert(result.elements.end(), product.begin(), product.end());
  }
  return result;
}

// Takes the operands from the left, and sums each axis away as soon as nothing later needs it.
template <typename T, typename Read>
std::vector<T> einsum_elements(const Call& call, const Equation& equation, Read read) {
  const auto operand = [&](std::size_t index) {
    return Term<T>{read(call.input(index)), equation.operands[index], call.input(index).shape()};
  };
  const auto needed_after = [&](std::size_t index) {
    Labels needed = equation.result;
    while (++index < equation.operands.size()) needed += equation.operands[index];
    return needed;
  };
  Term<T> term = operand(0);
  for (std::size_t index = 0; index < equation.operands.size(); ++index) {
    const Labels needed = needed_after(index);
    if (index > 0) term = contracted(call, equation, term, operand(index), needed);
    if (term.labels.find_first_not_of(needed) != Labels::npos) {
      term = contracted(call, equation, term, Term<T>{.elements = {T(1)}}, needed);
    }
  }
  return term.arranged(equation, equation.result);
}

// Whether summing or multiplying some of the operands first may overflow.
bool may_overflow_in_part(const Call& call) {
  const auto magnitude = [](double x) { return std::isfinite(x) ? std::abs(x) : 0; };
  double bound = 1;
  for (std::size_t i = 0; i < call.input_count(); ++i)
    bound *= std::max(1.0, fold(call.input(i).reals(), 0.0, std::plus{}, magnitude));
  return bound > format_of(call.arithmetic().working_type()).largest;
}

void einsum(Call& call) {
  const Equation equation(call);
  const Shape shape = equation.shape_of(equation.result);
  // A sum of no terms is 0, whatever the other operands hold.
  for (std::size_t i = 0; i < call.input_count(); ++i) {
    if (call.input(i).size() == 0) return call.output(call.zeros(shape));
  }
  if (call.input(0).is_float()) {
    const Estimates elements = einsum_elements<Estimate>(call, equation, [&](const Value& value) {
      return estimates_of(value, 0, value.size(), call.arithmetic());
    });
    Inexact y = call.inexact(shape);
    // inf * (a + b) can be infinite where inf * a + inf * b is NaN, and either is correct.
    const bool may_factor = call.input_count() > 1;
    const bool is_unbounded = may_factor && !y.error.empty() && may_overflow_in_part(call);
    for (std::int64_t i = 0; i < y.value.size(); ++i) {
      store(y, i, is_unbounded ? unbounded(elements[i]) : elements[i]);
      if (may_factor && !std::isfinite(elements[i].value)) y.value.set_free(i);
    }
    return call.output(std::move(y));
  }
  const auto elements = einsum_elements<std::uint64_t>(call, equation, [](const Value& value) {
    const auto bits = value.elements<std::uint64_t>();
    return std::vector(bits.begin(), bits.end());
  });
  Value y = call.zeros(shape);
  std::copy(elements.begin(), elements.end(), y.elements<std::uint64_t>().begin());
  call.output(std::move(y));
}

// Elimination with partial pivoting. `rounded` is applied to the result of each step.
template <typename Rounded>
double determinant(std::vector<double> matrix, std::int64_t size, Rounded rounded) {
  const auto at = [&](std::int64_t row, std::int64_t column) -> double& {
    return matrix[row * size + column];
  };
  double product = 1;
  for (std::int64_t step = 0; step < size; ++step) {
    std::int64_t pivot = step;
    for (std::int64_t row = step; row < size; ++row) {
      if (std::abs(at(row, step)) > std::abs(at(pivot, step))) pivot = row;
    }
    if (at(pivot, step) == 0) return 0;
    if (pivot != step) std::swap_ranges(&at(step, 0), &at(step, 0) + size, &at(pivot, 0));
    product = rounded(product * (pivot == step ? at(step, step) : -at(step, step)));
    for (std::int64_t row = step + 1; row < size; ++row) {
      const double factor = rounded(at(row, step) / at(step, step));
      for (std::int64_t column = step + 1; column < size; ++column) {
        at(row, column) = rounded(at(row, column) - rounded(factor * at(step, column)));
      }
    }
  }
  return product;
}

// The error depends on the matrix's conditioning, so it is measured with roundings of random sign.
double determinant_error(const std::vector<double>& matrix, std::int64_t size, double value,
                         double unit) {
  constexpr int kTrials = 6;
  std::minstd_rand random;
  const auto rounded = [&](double x) { return x + x * (random() % 2 == 0 ? unit : -unit); };
  double worst = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    worst = std::max(worst, std::abs(determinant(matrix, size, rounded) - value));
  }
  return worst + 2 * unit * std::abs(value);
}

void det(Call& call) {
  const Value& x = call.input(0);
  require_least_rank(x, 2, "X");
  const std::int64_t size = x.dim(-1);
  require(x.dim(-2) == size, "a {} by {} matrix has no determinant", x.dim(-2), size);
  const Arithmetic arithmetic = call.arithmetic();
  Inexact y = call.inexact(axes_between(x.shape(), 0, x.rank() - 2));
  for (std::int64_t i = 0; i < y.value.size(); ++i) {
    const auto elements = x.reals().subspan(i * size * size, size * size);
    const std::vector matrix(elements.begin(), elements.end());
    const double value = determinant(matrix, size, [](double step) { return step; });
    y.value.reals()[i] = value;
    if (!std::all_of(matrix.begin(), matrix.end(),
                     [](double each) { return std::isfinite(each); })) {
      y.value.set_free(i);
    } else if (arithmetic.wants_error) {
      y.error[i] = determinant_error(matrix, size, value, arithmetic.working_unit());
    }
  }
  call.output(std::move(y));
}

}  // namespace

void add_linear_algebra_operators(Registry& registry) {
  registry.add("Einsum", einsum);
  registry.add("Det", det);
}

}  // namespace lockstep::reference
