#include <algorithm>
#include <cctype>
#include <map>
#include <string>

#include "executors/plan/lower/rule.h"

namespace lockstep::plan::lower {
namespace {

Value scaled(Value value, double factor) { return factor == 1 ? value : value * factor; }

Value gemm(const Call& call) {
  const Value a = call.ranked(0, "A", 2);
  const Value b = call.ranked(1, "B", 2);
  const double alpha = call.node.real("alpha");
  const double beta = call.node.real("beta");
  Value product = matmul(call.flag("transA") ? transpose_matrices(a) : a,
                         call.flag("transB") ? transpose_matrices(b) : b);
  const auto is_whole = [](double factor) { return factor >= 0 && factor == std::int32_t(factor); };
  if (is_integer(a.dtype()) && !(is_whole(alpha) && is_whole(beta))) {
    product = cast(product, DType::F64);
  }
  product = scaled(product, alpha);
  if (!call[2]) return product;
  return product + broadcast(scaled(cast(call[2], product.dtype()), beta), product.shape());
}

// Gaussian elimination with partial pivoting, of every matrix at once. Rows stay where they are:
// a pivot's row cancels itself, and the unused rows above it decide the sign.
Value determinant(const Call& call) {
  const Value x = call.at_least_ranked(0, "X", 2);
  const Shape batch = subshape(x.shape(), 0, x.rank() - 2);
  const std::int64_t size = x.shape().back();
  require(x.shape()[x.rank() - 2] == size, "the matrices of {} are not square", x);
  const Shape shape = {element_count(batch), size, size};
  const Value row = coordinate(call.builder, shape, 1);
  const auto eliminate = [&](Value step, const Values& state) -> Values {
    const Value column = gather_along(state[0], step, 2);
    const Value unused = state[1];
    const Value best = arg_extreme(ScalarOp::Max, where(unused, abs(column), -1), 1);
    const Value pivot = gather_along(column, best, 1);
    const Value factor = where(equal(pivot, 0), 0, column / pivot);
    const Value passed = sum(cast(unused & (row < best), DType::I32), {1}, true);
    return {state[0] - factor * gather_along(state[0], best, 1),
            unused & logical_not(equal(row, best)),
            state[2] * where(equal(passed & 1, 0), pivot, -pivot)};
  };
  const Values start = {reshape(cast(x, DType::F64), shape),
                        filled(call.builder, DType::Bool, {shape[0], size, 1}, 1),
                        filled(call.builder, DType::F64, {shape[0], 1, 1}, 1)};
  return reshape(for_each_index(call.builder, size, start, eliminate)[2], batch);
}

// Einsum's labels are its letters, and 1, 2, ... for the axes of an ellipsis from the right.
using Labels = Axes;
using LabelSizes = std::map<std::size_t, std::int64_t>;
constexpr std::size_t kFirstLetter = std::size_t{1} << 20;

Labels parse_labels(const std::string& text, std::size_t ellipsis_rank) {
  Labels labels;
  const std::size_t ellipsis = text.find("...");
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (at == ellipsis) {
      for (std::size_t label = ellipsis_rank; label > 0; --label) labels.push_back(label);
      at += 2;
      continue;
    }
    const auto letter = static_cast<unsigned char>(text[at]);
    require(std::isalpha(letter) != 0, "the equation's term '{}' is malformed", text);
    labels.push_back(kFirstLetter + letter);
  }
  return labels;
}

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
  LabelSizes sizes;
};

void add_term(Equation& equation, const std::string& text, Value operand) {
  const std::size_t letters = parse_labels(text, 0).size();
  const Labels labels = parse_labels(text, operand.rank() - std::min(letters, operand.rank()));
  require(labels.size() == operand.rank(), "the term '{}' does not fit {}", text, operand);
  for (std::size_t axis = 0; axis < labels.size(); ++axis) {
    std::int64_t& size = equation.sizes.emplace(labels[axis], 1).first->second;
    const std::int64_t own = operand.shape()[axis];
    require(size == 1 || own == 1 || size == own, "axis {} of {} must have size {}", axis, operand,
            size);
    if (own != 1) size = own;
  }
  equation.inputs.push_back(labels);
}

Equation parse_equation(const Call& call) {
  std::string text = call.node.text("equation");
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::string terms = text.substr(0, arrow);
  require(std::count(terms.begin(), terms.end(), ',') + 1 == std::ssize(call.operands),
          "the equation '{}' does not have {} terms", text, call.operands.size());
  Equation equation;
  std::size_t start = 0;
  for (const Value operand : call.operands) {
    const std::size_t end = terms.find(',', start);
    add_term(equation, terms.substr(start, end - start), operand);
    start = end + 1;
  }
  std::size_t ellipsis_rank = 0;
  std::string implicit = "...";
  for (const auto& [label, size] : equation.sizes) {
    const auto letter = static_cast<char>(label - kFirstLetter);
    if (label < kFirstLetter) {
      ellipsis_rank = label;
    } else if (std::count(terms.begin(), terms.end(), letter) == 1) {
      implicit += letter;
    }
  }
  equation.output =
      parse_labels(arrow == std::string::npos ? implicit : text.substr(arrow + 2), ellipsis_rank);
  for (const std::size_t label : equation.output) {
    require(equation.sizes.contains(label) &&
                std::count(equation.output.begin(), equation.output.end(), label) == 1,
            "the output of '{}' repeats a label or has one that no input has", text);
  }
  return equation;
}

class Contraction {
 public:
  struct Term {
    Value value;
    Labels labels;
  };

  explicit Contraction(LabelSizes sizes) : sizes_(std::move(sizes)) {}

  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const std::size_t label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  // Lays the axes out as `order`. Repeated labels give a diagonal, and size 1 broadcasts.
  Value arrange(const Term& term, const Labels& order) const {
    const Shape from = row_major_strides(term.value.shape());
    Shape strides(order.size(), 0);
    for (std::size_t to = 0; to < order.size(); ++to) {
      for (std::size_t axis = 0; axis < from.size(); ++axis) {
        if (term.labels[axis] == order[to] && term.value.shape()[axis] != 1)
          strides[to] += from[axis];
      }
    }
    return strided(term.value, shape_of(order), strides);
  }

  // Sums over every label that is not `needed`.
  Term keep(const Term& term, const Labels& needed) const {
    const Labels kept = filter(needed, term.labels, true);
    const Labels order = chained(kept, filter(term.labels, needed, false));
    return {sum(arrange(term, order), axis_range(kept.size(), order.size())), kept};
  }

  Term multiply(Term left, Term right, const Labels& needed) const {
    left = keep(left, chained(needed, right.labels));
    right = keep(right, chained(needed, left.labels));
    const Labels shared = filter(left.labels, right.labels, true);
    const Labels batch = filter(shared, needed, true);
    const Labels depth = filter(shared, needed, false);
    const Labels rows = filter(left.labels, shared, false);
    const Labels columns = filter(right.labels, shared, false);
    const Labels labels = chained(chained(batch, rows), columns);
    if (depth.empty()) return {arrange(left, labels) * arrange(right, labels), labels};
    const Value product =
        matmul(matrices(left, batch, rows, depth), matrices(right, batch, depth, columns));
    return {reshape(product, shape_of(labels)), labels};
  }

  static Labels chained(Labels first, const Labels& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

 private:
  // Each of `labels` that is, or is not, among `others`, once.
  static Labels filter(const Labels& labels, const Labels& others, bool among) {
    Labels result;
    for (const std::size_t label : labels) {
      if (contains(others, label) == among && !contains(result, label)) result.push_back(label);
    }
    return result;
  }

  Value matrices(const Term& term, const Labels& batch, const Labels& rows,
                 const Labels& columns) const {
    const Shape matrix = {element_count(shape_of(rows)), element_count(shape_of(columns))};
    return reshape(arrange(term, chained(chained(batch, rows), columns)),
                   joined(shape_of(batch), matrix));
  }

  LabelSizes sizes_;
};

Value einsum(const Call& call) {
  const Equation equation = parse_equation(call);
  const Contraction contraction(equation.sizes);
  // With no terms the sum is 0. Taking an infinite factor out of it would make it NaN.
  if (std::any_of(call.operands.begin(), call.operands.end(),
                  [](Value x) { return x.size() == 0; })) {
    return filled(call.builder, call[0].dtype(), contraction.shape_of(equation.output), 0);
  }
  const auto term = [&](std::size_t index) -> Contraction::Term {
    // Narrow integers wrap to the same result in i32.
    const Value value = call[index];
    return {size_of(value.dtype()) < 4 ? cast(value, DType::I32) : value, equation.inputs[index]};
  };
  Contraction::Term result = term(0);
  for (std::size_t index = 1; index < call.operands.size(); ++index) {
    Labels needed = equation.output;
    for (std::size_t later = index + 1; later < call.operands.size(); ++later) {
      needed = Contraction::chained(needed, equation.inputs[later]);
    }
    result = contraction.multiply(result, term(index), needed);
  }
  return contraction.keep(result, equation.output).value;
}

using enum Form;

constexpr Rule kRules[] = {
    {"MatMul", Composite, [](const Call& c) { return matmul(c[0], c[1]); }},
    {"Gemm", Composite, gemm},
    {"Einsum", Widened, einsum},
    {"Det", Composite, determinant},
};

}  // namespace

Rules linear_algebra_rules() { return kRules; }

}  // namespace lockstep::plan::lower
