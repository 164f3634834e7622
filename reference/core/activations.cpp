#include <cfloat>
#include <cmath>
#include <numbers>

#include "reference/core/elementwise.h"
#include "reference/core/families.h"
#include "reference/library_functions.h"

namespace lockstep::reference {
namespace {

// One element of an activation, with the parts of its error.
struct Activation {
  double value = 0;
  // Times the working type's unit. A term that does not shrink with the value marks a function
  // that mainstream libraries compute only to an absolute accuracy.
  double library_error = 0;
  // Times a half type's unit, for following the operator's defining graph step by step.
  double step_error = 0;
  // As it stands, for a constant that the defining graph gives in f32 whatever the type.
  double constant_error = 0;
};

// y[i] = function(x[i], part[i]), where `part` is what takes a library function to compute.
template <typename Function>
void activate(Call& call, const Value& part, Function function) {
  const Value& x = call.input(0);
  const double working_unit = call.arithmetic().working_unit();
  const double step_unit = half_unit(x.dtype());
  const auto value = [=](double v, double its_part) { return function(v, its_part).value; };
  const auto error = [=](double v, double its_part, double) {
    const Activation at = function(v, its_part);
    return at.library_error * working_unit + at.step_error * step_unit + at.constant_error;
  };
  Inexact y = with_errors(call, x, part, map<double>(call, x, part, value), error);
  // x times a gate is NaN at -inf by its formula, and 0 in the limit.
  const bool takes_limit = call.alternative();
  for (std::int64_t i = 0; takes_limit && i < x.size(); ++i) {
    if (x.reals()[i] == -kInfinity && std::isnan(y.value.reals()[i])) y.set(i, -0.0, 0);
  }
  call.output(std::move(y));
}

// y[i] = function(x[i])
template <typename Function>
void activate(Call& call, Function function) {
  activate(call, call.input(0), [=](double x, double) { return function(x); });
}

// exp(-|x|), which cannot overflow.
Value decay_of(const Call& call, const Value& x) {
  return of_each(call, Library::Exp, map<double>(call, x, [](double v) { return -std::abs(v); }));
}

Value logistic_of(const Call& call, const Value& x) {
  return map<double>(call, x, decay_of(call, x),
                     [](double v, double decay) { return (v >= 0 ? 1 : decay) / (1 + decay); });
}

Value softplus_of(const Call& call, const Value& x) {
  return map<double>(call, x, of_each(call, Library::Log1p, decay_of(call, x)),
                     [](double v, double excess) { return (v > 0 ? v : 0) + excess; });
}

// scale * (exp(x) - 1), for negative x.
Activation exponential_tail(double scale, double expm1) {
  const double y = scale * expm1;
  return {y, 4 * std::abs(scale), std::abs(scale) + 2 * std::abs(y)};
}

// max(0, min(1, alpha * x + beta)), which is exact well past either end.
Activation ramp(double alpha, double beta, double x) {
  const double line = alpha * x + beta;
  const double y = std::clamp(line, 0.0, 1.0);
  const double terms = std::abs(alpha * x) + std::abs(beta);
  if (std::isinf(line) || std::abs(line - y) > terms / 32) return {y};
  return {y, 2 * terms, terms};
}

// A threshold is an f32 attribute, which an implementation may round to the operand's type.
double threshold(Call& call, std::string_view name) {
  const double written = call.node.real(name);
  const DType type = call.output_type();
  return !holds(type, written) && call.alternative() ? round_to(type, written) : written;
}

void relu(Call& call) {
  with_element_type(call.output_type(), [&]<typename T>(T zero) {
    const Larger larger(call);
    call.output(map<T>(call, call.input(0), [=](T x) { return larger(x, zero); }));
  });
}

void leaky_relu(Call& call) {
  const double alpha = call.node.real("alpha");
  const double rounding = holds(call.output_type(), alpha) ? 0 : 1;
  activate(call, [=](double x) -> Activation {
    return x < 0 ? Activation{alpha * x, std::abs(alpha * x), rounding * std::abs(alpha * x)}
                 : Activation{x};
  });
}

void prelu(Call& call) {
  const Value& x = call.input(0);
  // Before opset 7, a list of slopes has one for each channel.
  const bool is_per_channel = call.node.version < 7 && call.input(1).rank() == 1 && x.rank() > 1;
  const Value slope = broadcast_to(
      is_per_channel ? aligned_at(call.input(1), 1, x.rank()) : call.input(1), x.shape());
  if (x.is_float()) {
    Value y =
        map<double>(call, x, slope, [](double v, double factor) { return v < 0 ? factor * v : v; });
    return call.output(
        with_errors(call, x, slope, std::move(y), [](double v, double factor, double product) {
          return v < 0 ? std::abs(std::fma(factor, v, -product)) : 0;
        }));
  }
  const bool is_signed = is_signed_integer(x.dtype());
  call.output(map<std::uint64_t>(call, x, slope, [=](std::uint64_t v, std::uint64_t factor) {
    return is_signed && static_cast<std::int64_t>(v) < 0 ? factor * v : v;
  }));
}

void thresholded_relu(Call& call) {
  const double alpha = threshold(call, "alpha");
  const bool keeps_nan = call.alternative();
  call.output(map<double>(call, call.input(0), [=](double x) {
    return x > alpha || (std::isnan(x) && keeps_nan) ? x : 0;
  }));
}

void shrink(Call& call) {
  const Value& x = call.input(0);
  double bias = call.node.real("bias");
  // The function body casts the bias to the operand's type, and the text does not.
  if (!x.is_float() && bias != std::trunc(bias) && call.alternative()) bias = std::trunc(bias);
  const double lambda = threshold(call, "lambd");
  const auto shrunk = [=](double v) { return v < -lambda ? v + bias : v > lambda ? v - bias : 0; };
  if (x.is_float()) {
    return activate(call, [=, at_nan = call.alternative() ? kNaN : 0](double v) -> Activation {
      if (std::isnan(v)) return {at_nan};
      const double y = shrunk(v);
      return y == 0 || y == v ? Activation{y} : Activation{y, std::abs(y), std::abs(bias)};
    });
  }
  Value y = call.zeros(x.shape());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    // The specification does not say in which float type an integer meets the bias.
    const double v = x.number(i);
    set_integer(y, i, std::abs(v) <= 0x1p24 ? truncate_to(x.dtype(), shrunk(v)) : std::nullopt);
  }
  call.output(std::move(y));
}

void elu(Call& call) {
  const double alpha = call.node.real("alpha");
  activate(call, of_each(call, Library::Expm1, call.input(0)), [=](double x, double expm1) {
    return x < 0 ? exponential_tail(alpha, expm1) : Activation{x};
  });
}

void selu(Call& call) {
  const double alpha = call.node.real("alpha");
  const double gamma = call.node.real("gamma");
  activate(call, of_each(call, Library::Expm1, call.input(0)), [=](double x, double expm1) {
    if (x <= 0) return exponential_tail(gamma * alpha, expm1);
    return Activation{gamma * x, std::abs(gamma * x), std::abs(gamma * x)};
  });
}

void celu(Call& call) {
  const double alpha = call.node.real("alpha");
  const double at_nan = call.alternative() ? 0 : kNaN;
  const Value exponents = map<double>(call, call.input(0), [=](double x) { return x / alpha; });
  activate(call, of_each(call, Library::Expm1, exponents), [=](double x, double expm1) {
    if (std::isnan(x)) return Activation{at_nan};
    if (!(x < 0)) return Activation{x, 2 * x};  // the defining graph divides and multiplies
    Activation y = exponential_tail(alpha, expm1);
    if (alpha < 0) y.library_error += (8 + 4 * x / alpha) * std::abs(y.value);  // it grows
    return y;
  });
}

void sigmoid(Call& call) {
  call.output(logistic_of(call, call.input(0)), Allowance::absolutely(3));
}

void hard_sigmoid(Call& call) {
  const double alpha = call.node.real("alpha");
  const double beta = call.node.real("beta");
  activate(call, [=, at_nan = call.alternative() ? 0 : kNaN](double x) {
    // A Min and a Max that drop a NaN leave either end, by their order.
    if (std::isnan(x)) return Activation{at_nan, kInfinity};
    return ramp(alpha, beta, x);
  });
}

void hard_swish(Call& call) {
  activate(call, [](double x) -> Activation {
    const Activation gate = ramp(1.0 / 6, 0.5, x);
    const double slope_error = gate.library_error == 0 ? 0 : x * x * 0x1p-27;
    return {x * gate.value, std::abs(x) * gate.library_error, std::abs(x) * gate.step_error,
            slope_error};
  });
}

void softplus(Call& call) {
  // Step by step in a half type, as the defining graph has it, the exponential overflows.
  const DType type = call.output_type();
  const double limit =
      is_half(type) && call.alternative() ? std::log(format_of(type).largest) : kInfinity;
  activate(call, softplus_of(call, call.input(0)), [=](double x, double y) -> Activation {
    if (x > limit) return {kInfinity};
    return {y, 4 * (1 + y), 1 + y};
  });
}

void softsign(Call& call) {
  call.output(map<double>(call, call.input(0), [](double x) { return x / (1 + std::abs(x)); }),
              Allowance::roundings(4));
}

// Past this magnitude the gates of Gelu and Mish are 0 or 1 in every type.
constexpr double kSaturated = 40;

Value tanh_gate(const Call& call, const Value& x) {
  const double root_two_over_pi = std::sqrt(2 / std::numbers::pi);
  return logistic_of(call, map<double>(call, x, [=](double v) {
                       return 2 * root_two_over_pi * (v + 0.044715 * v * v * v);
                     }));
}

Value erf_gate(const Call& call, const Value& x) {
  const Value scaled = map<double>(call, x, [](double v) { return -v / std::numbers::sqrt2; });
  return map<double>(call, of_each(call, Library::Erfc, scaled),
                     [](double erfc) { return erfc / 2; });
}

void gelu(Call& call) {
  const std::string approximate = call.node.text("approximate");
  const bool uses_tanh = approximate == "tanh";
  require(uses_tanh || approximate == "none", "approximate is none or tanh, not '{}'", approximate);
  const Value gates = (uses_tanh ? tanh_gate : erf_gate)(call, call.input(0));
  activate(call, gates, [](double x, double gate) -> Activation {
    const double y = x * gate;
    const double reach = std::min(std::abs(x), kSaturated);
    return {y, 3 * std::max(std::max(1.0, y), reach / 2), std::abs(y) + reach / 4,
            0x1p-26 * std::min(x * x, 1.0) * (reach < 8 ? 1.0 : 0.0)};
  });
}

void mish(Call& call) {
  const Value gates = of_each(call, Library::Tanh, softplus_of(call, call.input(0)));
  activate(call, gates, [](double x, double gate) -> Activation {
    const double y = x * gate;
    const double reach = std::min(std::abs(x), kSaturated);
    return {y, 8 * std::abs(y) + 4 * reach, 2 * std::abs(y) + reach};
  });
}

void swish(Call& call) {
  const double alpha = call.node.real("alpha");
  const Value scaled = map<double>(call, call.input(0), [=](double x) { return alpha * x; });
  activate(call, logistic_of(call, scaled), [=](double x, double gate) -> Activation {
    const double y = x * gate;
    const double steepness = alpha == 1 ? 0 : std::clamp(-alpha * x, 1.0, kSaturated);
    return {y, 3 * std::abs(x) + 4 * std::abs(y), (2 + 2 * steepness) * std::abs(y)};
  });
}

// One of Clip's bounds: an operand from opset 11, and an attribute before. An absent one is the
// type's own limit, and the specification leaves open whether that of a float is infinite.
template <typename T>
T clip_bound(Call& call, bool is_upper) {
  const std::size_t operand = is_upper ? 2 : 1;
  const char* const name = is_upper ? "max" : "min";
  if (call.has_input(operand)) {
    require(call.input(operand).size() == 1, "{} must be a scalar", name);
    return call.input(operand).elements<T>()[0];
  }
  const DType type = call.output_type();
  if constexpr (std::is_floating_point_v<T>) {
    if (call.node.has(name) && std::abs(call.node.real(name)) < FLT_MAX) {
      return round_to(type, call.node.real(name));
    }
    const double limit = call.alternative() ? format_of(type).largest : kInfinity;
    return is_upper ? limit : -limit;
  } else {
    return static_cast<T>(is_upper ? highest_of(type) : lowest_of(type));
  }
}

void clip(Call& call) {
  with_element_type(call.output_type(), [&]<typename T>(T) {
    const T low = clip_bound<T>(call, false);
    const T high = clip_bound<T>(call, true);
    const Smaller smaller(call);
    const Larger larger(call);
    call.output(map<T>(call, call.input(0), [=](T x) { return smaller(high, larger(x, low)); }));
  });
}

}  // namespace

void add_activation_operators(Registry& registry) {
  constexpr std::pair<const char*, void (*)(Call&)> kActivations[] = {
      {"Celu", celu},
      {"Clip", clip},
      {"Elu", elu},
      {"Gelu", gelu},
      {"HardSigmoid", hard_sigmoid},
      {"HardSwish", hard_swish},
      {"LeakyRelu", leaky_relu},
      {"Mish", mish},
      {"PRelu", prelu},
      {"Relu", relu},
      {"Selu", selu},
      {"Shrink", shrink},
      {"Sigmoid", sigmoid},
      {"Softplus", softplus},
      {"Softsign", softsign},
      {"Swish", swish},
      {"ThresholdedRelu", thresholded_relu}};
  for (const auto& [name, function] : kActivations) registry.add(name, function, Flow::Elementwise);
}

}  // namespace lockstep::reference
