#include <cmath>
#include <functional>

#include "reference/core/elementwise.h"
#include "reference/core/families.h"
#include "reference/library_functions.h"

namespace lockstep::reference {
namespace {

// A correctly rounded operation on floats. `error(formats, a, b, y)` is zero where `y` is the
// true result, so that a result which the declared type holds takes no noise.
template <typename Function, typename Error>
void output_rounded(Call& call, const Value& a, const Value& b, Function function, Error error) {
  const Formats in(call.arithmetic());
  call.output(
      with_errors(call, a, b, map<double>(call, a, b, function),
                  [=](double left, double right, double y) { return error(in, left, right, y); }));
}

// The same, or else wrapping around, on integers.
template <typename Function, typename Error>
void ring_operation(Call& call, Function function, Error error) {
  const auto [a, b] = broadcast_operands(call);
  if (a.is_float()) return output_rounded(call, a, b, function, error);
  call.output(map<std::uint64_t>(call, a, b, function));
}

constexpr auto kAdditionError = [](const Formats& in, double a, double b, double sum) {
  // An inexact value less itself is not zero once a fused multiply-add skips one rounding of it.
  if (sum == 0) return in.declared.holds(a) ? 0 : in.declared.unit * std::abs(a);
  const double b_kept = sum - a;
  return std::abs((a - (sum - b_kept)) + (b - b_kept));
};

void add(Call& call) { ring_operation(call, std::plus{}, kAdditionError); }

void sub(Call& call) {
  ring_operation(call, std::minus{}, [](const Formats& in, double a, double b, double y) {
    return kAdditionError(in, a, -b, y);
  });
}

void mul(Call& call) {
  ring_operation(call, std::multiplies{}, [](const Formats&, double a, double b, double y) {
    return std::abs(std::fma(a, b, -y));
  });
}

// Division by zero is undefined, and so is the one quotient that does not fit.
template <typename Function>
void integer_division(Call& call, const Value& a, const Value& b, Function function) {
  Value y = call.zeros(a.shape());
  const bool is_signed = is_signed_integer(a.dtype());
  const std::int64_t lowest = lowest_of(a.dtype());
  for (std::int64_t i = 0; i < y.size(); ++i) {
    const std::int64_t n = a.integers()[i];
    const std::int64_t d = b.integers()[i];
    if (d == 0 || (is_signed && d == -1 && n == lowest)) {
      call.allow_trap();
      y.set_free(i);
    } else if (is_signed) {
      y.integers()[i] = function(n, d);
    } else {
      y.elements<std::uint64_t>()[i] =
          function(static_cast<std::uint64_t>(n), static_cast<std::uint64_t>(d));
    }
  }
  call.output(std::move(y));
}

void divide_reals(Call& call, const Value& a, const Value& b) {
  output_rounded(call, a, b, std::divides{}, [](const Formats& in, double n, double d, double y) {
    return division_error(in, n, d, y);
  });
}

void div(Call& call) {
  const auto [a, b] = broadcast_operands(call);
  if (a.is_float()) return divide_reals(call, a, b);
  integer_division(call, a, b, std::divides{});
}

void reciprocal(Call& call) {
  const Value& x = call.input(0);
  divide_reals(call, map<double>(call, x, [](double) { return 1.0; }), x);
}

void mod(Call& call) {
  const auto [a, b] = broadcast_operands(call);
  const bool has_sign_of_dividend = call.node.integer("fmod") != 0;
  if (a.is_float()) {
    require(has_sign_of_dividend, "floats need fmod=1");
    return call.output(map<double>(call, a, b, [](double n, double d) { return std::fmod(n, d); }));
  }
  integer_division(call, a, b, [&](auto n, auto d) {
    const auto remainder = n % d;
    const bool keeps = has_sign_of_dividend || remainder == 0 || (remainder > 0) == (d > 0);
    return keeps ? remainder : remainder + d;
  });
}

// Nothing if it overflows.
template <typename T>
std::optional<std::int64_t> whole_power(DType type, T base, std::uint64_t exponent) {
  T power = 1;
  for (; exponent != 0; exponent >>= 1) {
    if ((exponent & 1) != 0 && __builtin_mul_overflow(power, base, &power)) return std::nullopt;
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return std::nullopt;
  }
  const auto bits = static_cast<std::int64_t>(power);
  return wrap_to(type, bits) == bits ? std::optional(bits) : std::nullopt;
}

std::optional<std::int64_t> integer_power(const Value& bases, const Value& exponents,
                                          std::int64_t i) {
  const DType type = bases.dtype();
  const double base = bases.number(i);
  const double exponent = exponents.number(i);
  const std::optional<std::int64_t> whole =
      exponents.is_float() ? truncate_to(DType::I64, exponent) : exponents.integers()[i];
  if (whole && std::trunc(exponent) == exponent) {
    if (exponent < 0 && std::abs(base) != 1) return std::nullopt;
    return whole_power(type, bases.integers()[i], static_cast<std::uint64_t>(*whole));
  }
  // The rounding of a float power decides the result when that is nearly whole.
  const double power = std::pow(base, exponent);
  const double margin = 32 * format_of(DType::F32).unit * std::abs(power);
  const bool is_clear = std::trunc(power - margin) == std::trunc(power + margin);
  return is_clear || std::trunc(power) == power ? truncate_to(type, power) : std::nullopt;
}

void pow(Call& call) {
  const auto [x, exponents] = broadcast_operands(call);
  if (!x.is_float()) {
    Value y = call.zeros(x.shape());
    for (std::int64_t i = 0; i < y.size(); ++i) set_integer(y, i, integer_power(x, exponents, i));
    return call.output(std::move(y));
  }
  const Arithmetic arithmetic = call.arithmetic();
  Inexact y = unwritten(call, x.shape());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const double base = x.reals()[i];
    const double exponent = exponents.number(i);
    const double power = exponent == 2 ? base * base : std::pow(base, exponent);
    double roundings = exponent == 0 || base == 1 ? 0 : 8;
    // An exponent of a wider type may be rounded first.
    if (arithmetic.wants_error && !holds(arithmetic.working_type(), exponent) && power != 0) {
      roundings += std::abs(std::log(std::abs(power)));
    }
    y.set(i, power, roundings * arithmetic.working_unit() * std::abs(power));
  }
  call.output(std::move(y));
}

void sqrt(Call& call) {
  const Value& x = call.input(0);
  output_rounded(
      call, x, x, [](double square, double) { return std::sqrt(square); },
      [](const Formats& in, double square, double, double root) {
        const bool is_exact = in.declared.holds(root) && std::fma(root, root, -square) == 0;
        return is_exact ? 0 : in.working.unit * root;
      });
}

void neg(Call& call) {
  const Value& x = call.input(0);
  call.output(x.is_float() ? map<double>(call, x, std::negate{})
                           : map<std::uint64_t>(call, x, std::negate{}));
}

void abs(Call& call) {
  const Value& x = call.input(0);
  if (x.is_float()) return call.output(map<double>(call, x, [](double v) { return std::abs(v); }));
  const bool is_signed = is_signed_integer(x.dtype());
  call.output(map<std::uint64_t>(call, x, [=](std::uint64_t v) {
    return is_signed && static_cast<std::int64_t>(v) < 0 ? -v : v;
  }));
}

void sign(Call& call) {
  const Value& x = call.input(0);
  const bool drops_nan = x.is_float() && call.alternative();
  with_element_type(x.dtype(), [&]<typename T>(T zero) {
    call.output(map<T>(call, x, [=](T v) {
      if (std::isnan(v)) return drops_nan ? zero : v;
      return v > zero ? T{1} : v < zero ? static_cast<T>(-1) : zero;
    }));
  });
}

std::vector<Value> broadcast_all(const Call& call) {
  Shape shape;
  for (std::size_t i = 0; i < call.input_count(); ++i) {
    shape = broadcast_shapes(shape, call.input(i).shape());
  }
  std::vector<Value> operands;
  for (std::size_t i = 0; i < call.input_count(); ++i) {
    require(call.node.version >= 8 || call.input(i).shape() == shape,
            "before opset 8 the operands must have one shape");
    operands.push_back(broadcast_to(call.input(i), shape));
  }
  return operands;
}

// Adding in order gives a Sum's value, unless a total leaves the range.
std::optional<Value> plain_quotients(const Call& call, std::span<const Value> terms,
                                     double divisor) {
  Value totals = terms[0];
  for (const Value& term : terms.subspan(1)) totals = map<double>(call, totals, term, std::plus{});
  const auto is_lost = [x = totals.reals()](std::int64_t i) { return !std::isfinite(x[i]); };
  if (any_element(totals.size(), is_lost)) return std::nullopt;
  return map<double>(call, totals, [=](double total) { return (0 + total) / divisor; });
}

void sum_or_mean(Call& call, bool is_mean) {
  const std::vector<Value> operands = broadcast_all(call);
  const Arithmetic arithmetic = call.arithmetic();
  const auto divisor = static_cast<double>(is_mean ? operands.size() : 1);
  if (!arithmetic.wants_error) {
    if (auto y = plain_quotients(call, operands, divisor)) return call.output(Inexact{*y});
  }
  // These may be a chain of Adds, each of which rounds.
  const double chain_unit = operands.size() > 2 ? half_unit(arithmetic.type) : 0;
  Inexact y = unwritten(call, operands[0].shape());
  for (std::int64_t i = 0; i < y.value.size(); ++i) {
    Sum sum(arithmetic);
    double partial_squares = 0;
    for (const Value& operand : operands) {
      sum.add(operand.reals()[i]);
      if (chain_unit != 0 && !holds(arithmetic.type, sum.value())) {
        partial_squares += sum.value() * sum.value();
      }
    }
    const double result = sum.over(divisor);
    double error = ((is_mean ? sum.error() : sum.error_as_result()) +
                    chain_unit * std::sqrt(partial_squares)) /
                   divisor;
    if (is_mean && arithmetic.wants_error) {
      error += division_error(Formats(arithmetic), sum.value(), divisor, result);
    }
    y.set(i, result, error);
  }
  call.output(std::move(y));
}

template <typename Extreme>
void max_or_min(Call& call) {
  const std::vector<Value> operands = broadcast_all(call);
  with_element_type(operands[0].dtype(), [&]<typename T>(T) {
    Value y = operands.size() == 1 ? operands[0].clone() : operands[0];
    for (std::size_t i = 1; i < operands.size(); ++i) {
      y = map<T>(call, y, operands[i], Extreme(call));
    }
    call.output(std::move(y));
  });
}

// Whether the rounding of an inexact angle can move it by a good part of a turn, or onto a pole of
// the tangent. The outcomes are then too wild for a few perturbed runs to sample.
bool loses_phase(const FloatFormat& format, double angle, double result) {
  const double slip = format.unit * std::abs(angle) * std::max(1.0, 4 * std::abs(result) - 3);
  return slip > 1.0 / 8 && !format.holds(angle);
}

// error(x, x, y) of a library function's result.
auto library_error(const Arithmetic& arithmetic, bool is_periodic) {
  const Formats in(arithmetic);
  const double relative =
      Allowance::library_function().relative * in.working.unit + half_unit(arithmetic.type);
  // Vector libraries have no wider type in which to reduce an f64 angle.
  const double least_reduced = is_periodic && arithmetic.type == DType::F64 ? 1 : kInfinity;
  return [=](double x, double, double y) {
    // A value at zero that the type holds is exact in every library.
    if (x == 0 && in.declared.holds(y)) return 0.0;
    if (is_periodic && loses_phase(in.declared, x, y)) return kInfinity;
    // Just above the subnormals, a polynomial's terms are among them.
    const double underflow = std::min(std::abs(y) / 16, 32 * in.working.smallest);
    const double of_reduction = std::abs(x) > least_reduced ? in.working.unit * (1 + y * y) : 0;
    return relative * std::abs(y) + underflow + of_reduction;
  };
}

void library_function(Call& call, Library function) {
  const Value& x = call.input(0);
  const Value y = of_each(call, function, x.as_reals());
  if (!x.is_float()) {  // Erf, before opset 13
    return call.output(map<double>(call, y, Truncation(x.dtype())));
  }
  const bool is_periodic =
      function == Library::Cos || function == Library::Sin || function == Library::Tan;
  call.output(with_errors(call, x, x, y, library_error(call.arithmetic(), is_periodic)));
}

constexpr std::pair<const char*, Library> kLibraryFunctions[] = {
    {"Acos", Library::Acos},   {"Acosh", Library::Acosh}, {"Asin", Library::Asin},
    {"Asinh", Library::Asinh}, {"Atan", Library::Atan},   {"Atanh", Library::Atanh},
    {"Cos", Library::Cos},     {"Cosh", Library::Cosh},   {"Erf", Library::Erf},
    {"Exp", Library::Exp},     {"Log", Library::Log},     {"Sin", Library::Sin},
    {"Sinh", Library::Sinh},   {"Tan", Library::Tan},     {"Tanh", Library::Tanh}};

template <double (*kRound)(double)>
void to_whole(Call& call) {
  call.output(map<double>(call, call.input(0), [](double x) { return kRound(x); }));
}

}  // namespace

void add_arithmetic_operators(Registry& registry) {
  constexpr Flow kFlow = Flow::Elementwise;
  registry.add("Abs", abs, kFlow, ZeroSign::Fixed);
  registry.add("Add", add, kFlow, ZeroSign::Fixed);
  registry.add("Div", div, kFlow, ZeroSign::Fixed);
  registry.add("Mul", mul, kFlow, ZeroSign::Fixed);
  registry.add("Neg", neg, kFlow, ZeroSign::Fixed);
  registry.add("Reciprocal", reciprocal, kFlow, ZeroSign::Fixed);
  registry.add("Sqrt", sqrt, kFlow, ZeroSign::Fixed);
  registry.add("Sub", sub, kFlow, ZeroSign::Fixed);
  registry.add("Mod", mod, kFlow);
  registry.add("Pow", pow, kFlow);
  registry.add("Sign", sign, kFlow);
  registry.add("Max", max_or_min<Larger>, kFlow);
  registry.add("Min", max_or_min<Smaller>, kFlow);
  registry.add(
      "Mean", [](Call& call) { sum_or_mean(call, true); }, kFlow);
  registry.add(
      "Sum", [](Call& call) { sum_or_mean(call, false); }, kFlow);
  for (const auto& [name, function] : kLibraryFunctions) {
    registry.add(
        name, [f = function](Call& call) { library_function(call, f); }, kFlow);
  }
  registry.add("Ceil", to_whole<std::ceil>, kFlow, ZeroSign::Fixed);
  registry.add("Floor", to_whole<std::floor>, kFlow, ZeroSign::Fixed);
  registry.add("Round", to_whole<std::rint>, kFlow, ZeroSign::Fixed);
}

}  // namespace lockstep::reference
