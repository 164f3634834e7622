#include <cmath>
#include <functional>

#include "reference/core/elementwise.h"
#include "reference/core/families.h"

namespace lockstep::reference {
namespace {

// A correctly rounded operation on floats. `error(arithmetic, a, b, y)` is zero where `y` is the
// true result, so that a result which the declared type holds takes no noise.
template <typename Function, typename Error>
void output_rounded(Call& call, const Value& a, const Value& b, Function function, Error error) {
  Inexact y{map<double>(call, a, b, function)};
  const Arithmetic arithmetic = call.arithmetic();
  y.error.resize(arithmetic.wants_error ? a.size() : 0);
  for (std::size_t i = 0; i < y.error.size(); ++i) {
    y.error[i] = error(arithmetic, a.reals()[i], b.reals()[i], y.value.reals()[i]);
  }
  call.output(std::move(y));
}

// The same, or else wrapping around, on integers.
template <typename Function, typename Error>
void ring_operation(Call& call, Function function, Error error) {
  const auto [a, b] = broadcast_operands(call);
  if (a.is_float()) return output_rounded(call, a, b, function, error);
  call.output(map<std::uint64_t>(call, a, b, function));
}

double addition_error(const Arithmetic& arithmetic, double a, double b, double sum) {
  // An inexact value less itself is not zero once a fused multiply-add skips one rounding of it.
  if (sum == 0) return holds(arithmetic.type, a) ? 0 : arithmetic.unit() * std::abs(a);
  const double b_kept = sum - a;
  return std::abs((a - (sum - b_kept)) + (b - b_kept));
}

void add(Call& call) { ring_operation(call, std::plus{}, addition_error); }

void sub(Call& call) {
  ring_operation(call, std::minus{}, [](const Arithmetic& in, double a, double b, double y) {
    return addition_error(in, a, -b, y);
  });
}

void mul(Call& call) {
  ring_operation(call, std::multiplies{}, [](const Arithmetic&, double a, double b, double y) {
    return std::abs(std::fma(a, b, -y));
  });
}

// Division by zero is undefined, and so is the one quotient that does not fit.
template <typename Function>
void integer_division(Call& call, const Value& a, const Value& b, Function function) {
  Value y = call.zeros(a.shape());
  const bool is_signed = is_signed_integer(a.dtype());
  for (std::int64_t i = 0; i < y.size(); ++i) {
    const std::int64_t n = a.integers()[i];
    const std::int64_t d = b.integers()[i];
    if (d == 0 || (is_signed && d == -1 && n == lowest_of(a.dtype()))) {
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

void div(Call& call) {
  const auto [a, b] = broadcast_operands(call);
  if (a.is_float()) return output_rounded(call, a, b, std::divides{}, division_error);
  integer_division(call, a, b, std::divides{});
}

void reciprocal(Call& call) {
  const Value& x = call.input(0);
  output_rounded(call, map<double>(call, x, [](double) { return 1.0; }), x, std::divides{},
                 division_error);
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
  Inexact y = call.inexact(x.shape());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const double base = x.reals()[i];
    const double exponent = exponents.number(i);
    const double power = exponent == 2 ? base * base : std::pow(base, exponent);
    double roundings = exponent == 0 || base == 1 ? 0 : 8;
    // An exponent of a wider type may be rounded first.
    if (!holds(arithmetic.working_type(), exponent) && power != 0) {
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
      [](const Arithmetic& in, double square, double, double root) {
        const bool is_exact = holds(in.type, root) && std::fma(root, root, -square) == 0;
        return is_exact ? 0 : in.working_unit() * root;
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
  call.output(map<std::uint64_t>(call, x, [&](std::uint64_t v) {
    return is_signed && static_cast<std::int64_t>(v) < 0 ? -v : v;
  }));
}

void sign(Call& call) {
  const Value& x = call.input(0);
  with_element_type(x.dtype(), [&]<typename T>(T zero) {
    call.output(map<T>(call, x, [&](T v) {
      if (std::isnan(v)) return call.alternative() ? zero : v;
      return static_cast<T>((v > zero) - (v < zero));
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

void sum_or_mean(Call& call, bool is_mean) {
  const std::vector<Value> operands = broadcast_all(call);
  const Arithmetic arithmetic = call.arithmetic();
  const auto divisor = static_cast<double>(is_mean ? operands.size() : 1);
  // These may be a chain of Adds, each of which rounds.
  const double chain_unit = operands.size() > 2 ? half_unit(arithmetic.type) : 0;
  Inexact y = call.inexact(operands[0].shape());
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
      error += division_error(arithmetic, sum.value(), divisor, result);
    }
    y.set(i, result, error);
  }
  call.output(std::move(y));
}

void max_or_min(Call& call, bool is_max) {
  const std::vector<Value> operands = broadcast_all(call);
  with_element_type(operands[0].dtype(), [&]<typename T>(T) {
    const auto pick = [&](T a, T b) { return extreme(call, is_max, a, b); };
    Value y = operands[0].clone();
    for (std::size_t i = 1; i < operands.size(); ++i) y = map<T>(call, y, operands[i], pick);
    call.output(std::move(y));
  });
}

using RealFunction = double (*)(double);

// Whether the rounding of an inexact angle can move it by a good part of a turn, or onto a pole of
// the tangent. The outcomes are then too wild for a few perturbed runs to sample.
bool loses_phase(const Arithmetic& arithmetic, double angle, double result) {
  const double slip = arithmetic.unit() * std::abs(angle) * std::max(1.0, 4 * std::abs(result) - 3);
  return slip > 1.0 / 8 && !holds(arithmetic.type, angle);
}

double library_error(const Arithmetic& arithmetic, double x, double y, bool is_periodic) {
  // A value at zero that the type holds is exact in every library.
  if (x == 0 && holds(arithmetic.type, y)) return 0;
  if (is_periodic && loses_phase(arithmetic, x, y)) return kInfinity;
  const FloatFormat& working = format_of(arithmetic.working_type());
  const double relative =
      Allowance::library_function().relative * working.unit + half_unit(arithmetic.type);
  // Just above the subnormals, a polynomial's terms are among them.
  const double underflow = std::min(std::abs(y) / 16, 32 * working.smallest);
  // Vector libraries have no wider type in which to reduce an f64 angle.
  const bool is_reduced = is_periodic && arithmetic.type == DType::F64 && std::abs(x) > 1;
  return relative * std::abs(y) + underflow + (is_reduced ? working.unit * (1 + y * y) : 0);
}

void library_function(Call& call, RealFunction function, bool is_periodic) {
  const Value& x = call.input(0);
  if (!x.is_float()) {  // Erf, before opset 13
    Value y = call.zeros(x.shape());
    for (std::int64_t i = 0; i < x.size(); ++i) {
      set_integer(y, i, truncate_to(x.dtype(), function(x.number(i))));
    }
    return call.output(std::move(y));
  }
  const Arithmetic arithmetic = call.arithmetic();
  Inexact y{map<double>(call, x, function)};
  y.error.resize(arithmetic.wants_error ? x.size() : 0);
  for (std::size_t i = 0; i < y.error.size(); ++i) {
    y.error[i] = library_error(arithmetic, x.reals()[i], y.value.reals()[i], is_periodic);
  }
  call.output(std::move(y));
}

struct LibraryFunction {
  const char* name;
  RealFunction function;
  bool is_periodic = false;
};

constexpr LibraryFunction kLibraryFunctions[] = {
    {"Acos", std::acos}, {"Acosh", std::acosh},   {"Asin", std::asin},     {"Asinh", std::asinh},
    {"Atan", std::atan}, {"Atanh", std::atanh},   {"Cos", std::cos, true}, {"Cosh", std::cosh},
    {"Erf", std::erf},   {"Exp", std::exp},       {"Log", std::log},       {"Sin", std::sin, true},
    {"Sinh", std::sinh}, {"Tan", std::tan, true}, {"Tanh", std::tanh}};

constexpr std::pair<const char*, RealFunction> kRoundings[] = {
    {"Ceil", std::ceil}, {"Floor", std::floor}, {"Round", std::nearbyint}};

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
  registry.add(
      "Max", [](Call& call) { max_or_min(call, true); }, kFlow);
  registry.add(
      "Min", [](Call& call) { max_or_min(call, false); }, kFlow);
  registry.add(
      "Mean", [](Call& call) { sum_or_mean(call, true); }, kFlow);
  registry.add(
      "Sum", [](Call& call) { sum_or_mean(call, false); }, kFlow);
  for (const LibraryFunction& entry : kLibraryFunctions) {
    registry.add(
        entry.name,
        [&entry](Call& call) { library_function(call, entry.function, entry.is_periodic); }, kFlow);
  }
  for (const auto& [name, function] : kRoundings) {
    registry.add(
        name, [f = function](Call& call) { call.output(map<double>(call, call.input(0), f)); },
        kFlow, ZeroSign::Fixed);
  }
}

}  // namespace lockstep::reference
