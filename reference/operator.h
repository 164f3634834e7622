#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "program/errors.h"
#include "program/program.h"
#include "reference/rounding.h"
#include "reference/value.h"

// What an operator is written against. An operator is a function of one Call: it reads operands,
// computes floats in float64 and integers in 64 bits, and hands each result back with the error
// that one correct evaluation may add. The interpreter does the rest: noise, overflow, subnormals,
// wrapping integers to their width, and adding the node's place to an InputError.
namespace lockstep::reference {

class Execution;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// Throws InputError unless `condition` holds. The arguments are evaluated either way.
template <typename... Arguments>
void require(bool condition, fmt::format_string<Arguments...> cause, Arguments&&... arguments) {
  if (!condition) throw InputError(fmt::format(cause, std::forward<Arguments>(arguments)...));
}

// The error of one correct evaluation, the same rule for each element. With u the working type's
// unit, it is u * (relative * |y| + absolute), on top of rounding y to the declared type.
struct Allowance {
  // Moves and selections. Also any result that is not a float.
  static constexpr Allowance exact() { return {.is_exact = true}; }
  // Correctly rounded: no error where the declared type holds the result.
  static constexpr Allowance rounded() { return {}; }
  static constexpr Allowance roundings(double count) { return {.relative = count}; }
  static constexpr Allowance library_function() { return roundings(8); }
  // For functions with no relative accuracy near zero.
  static constexpr Allowance absolutely(double count) { return {count, count}; }

  double relative = 0;
  double absolute = 0;
  bool is_exact = false;
};

// A float result with an absolute error for each element, on top of rounding it to the declared
// type. An infinite error makes the element free.
struct Inexact {
  void set(std::int64_t index, double element, double element_error) {
    value.reals()[index] = element;
    if (!error.empty()) error[index] = element_error;
  }
  void set(std::int64_t index, const Sum& sum) {
    set(index, sum.value(), error.empty() ? 0 : sum.error_as_result());
  }
  // Null unless errors are wanted.
  double* error_at(std::int64_t index) { return error.empty() ? nullptr : &error[index]; }

  Value value;
  std::vector<double> error;  // empty unless Arithmetic::wants_error
};

// One evaluation of one node.
class Call {
 public:
  Call(const Node& called, Execution& execution, std::span<const Value* const> inputs,
       std::span<Value> outputs, std::uint64_t site);

  const Node& node;  // attributes, and `version` for the opset's semantics

  std::size_t input_count() const { return inputs_.size(); }
  bool has_input(std::size_t index) const {
    return index < inputs_.size() && inputs_[index] != nullptr;
  }
  // Throws InputError if it is left out.
  const Value& input(std::size_t index) const;

  // Operands that steer the operator (sizes, axes, counts) and so may decide a result's shape. If
  // one has a free element, every result is free, shape and all.
  const Value& parameter(std::size_t index);
  std::vector<std::int64_t> integers(std::size_t index);
  std::int64_t integer(std::size_t index);  // of an operand with one element
  double real(std::size_t index);           // likewise, of any type
  // For what moved from an attribute to an operand between opsets: whichever the node has, or
  // else nothing.
  std::vector<std::int64_t> integers(std::size_t index, std::string_view attribute);

  // Whether the node is in the body of a loop or a branch.
  bool is_nested() const;

  // Where the specification allows two results, return the second if this is true. It is false
  // for the reference's own value and true in some perturbed runs, so the oracle accepts both.
  bool alternative();
  // The same for a tie that rounding decides, which may fall differently from the node's last one.
  bool breaks_tie_otherwise();
  // The operands are an error that a backend may report, such as an index out of range.
  void allow_trap() const;
  // False if that is false for every tie, so that the operator need not look for any.
  bool may_break_ties();

  // Of the first result's type, or of the type given.
  Arithmetic arithmetic() const { return arithmetic(output_type()); }
  Arithmetic arithmetic(DType type) const;
  DType output_type(std::size_t index = 0) const;
  // Zeros of a result's type.
  Value zeros(Shape shape, std::size_t index = 0) const;
  Inexact inexact(Shape shape, std::size_t index = 0) const;

  // Results, in order. One that the node does not name is dropped. Unless its allowance is exact, a
  // float result is changed in place and must not share its elements with an operand.
  void output(Value value, Allowance allowance = Allowance::exact());
  void output(Inexact result);

 private:
  friend class Execution;
  friend class Body;

  Execution& execution_;
  std::span<const Value* const> inputs_;
  std::span<Value> outputs_;
  std::uint64_t site_;
  std::size_t output_count_ = 0;
  std::uint64_t tie_count_ = 0;
  bool steered_by_free_ = false;
};

// How free elements of the operands reach the results.
enum class Flow {
  // One free element makes every result free.
  Mixes,
  // A result's element is free if one that broadcasts to it is.
  Elementwise,
  // The operator marks results itself.
  Tracked,
  // As Tracked, and the operator only moves elements, with Value::copy or reference/indexing.h.
  // Their bits are kept: subnormals and the signs of zeros too.
  Moves,
};

// Whether the specification fixes the sign of a zero result. It does for whatever Moves.
enum class ZeroSign { Either, Fixed };

struct Operator {
  std::function<void(Call&)> evaluate;
  Flow flow = Flow::Mixes;
  ZeroSign zero_sign = ZeroSign::Either;
};

class Registry {
 public:
  void add(std::string name, std::function<void(Call&)> evaluate, Flow flow = Flow::Mixes,
           ZeroSign zero_sign = ZeroSign::Either);
  const std::map<std::string, Operator, std::less<>>& operators() const { return operators_; }

 private:
  std::map<std::string, Operator, std::less<>> operators_;
};

// Each calls one `add_FAMILY_operators` for each file of its folder.
void add_core_operators(Registry& registry);    // reference/core
void add_tensor_operators(Registry& registry);  // reference/ops

}  // namespace lockstep::reference
