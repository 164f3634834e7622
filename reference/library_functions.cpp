#include "reference/library_functions.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "reference/vectorized.h"

namespace lockstep::reference {
namespace {

using RealFunction = double (*)(double);

template <RealFunction kFunction>
[[gnu::noinline]] void in_vectors(const double* x, std::int64_t count, double* y) {
  for_each_element(count, [=](std::int64_t i) { y[i] = kFunction(x[i]); });
}

struct Forms {
  RealFunction scalar;
  void (*vector)(const double* x, std::int64_t count, double* y);
};

template <RealFunction... kFunctions>
constexpr std::array kFormsOf{Forms{kFunctions, in_vectors<kFunctions>}...};

// In the order of Library's enumerators.
constexpr auto kForms =
    kFormsOf<std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atanh, std::cos,
             std::cosh, std::erf, std::erfc, std::exp, std::expm1, std::log, std::log1p, std::sin,
             std::sinh, std::tan, std::tanh>;

// A vector form may be 4 ULPs of f64 out. That shows in no narrower type, but it can keep a loop
// from ever settling on one number. On few elements it saves nothing.
bool takes_vector_form(const Call& call, const Value& x) {
  constexpr std::int64_t kLeastElements = 1024;
  return x.size() >= kLeastElements && x.dtype() != DType::F64 && !call.is_nested();
}

}  // namespace

Value of_each(const Call& call, Library function, const Value& x) {
  const Forms& forms = kForms[static_cast<std::size_t>(function)];
  Value y = Value::uninitialized(x.dtype(), x.shape());
  const double* const from = x.reals().data();
  double* const to = y.reals().data();
  if (!takes_vector_form(call, x)) {
    std::transform(from, from + x.size(), to, forms.scalar);
    return y;
  }
  // The last few are padded to whole vectors, so that equal elements give equal results.
  const std::int64_t rest = x.size() % kLeastVectorized;
  const std::int64_t whole = x.size() - rest;
  forms.vector(from, whole, to);
  if (rest == 0) return y;
  std::array<double, kLeastVectorized> padded;
  padded.fill(from[whole]);
  std::copy_n(from + whole, rest, padded.data());
  std::array<double, kLeastVectorized> results;
  forms.vector(padded.data(), kLeastVectorized, results.data());
  std::copy_n(results.data(), rest, to + whole);
  return y;
}

}  // namespace lockstep::reference
