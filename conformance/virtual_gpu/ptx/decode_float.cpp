// Floating-point arithmetic. Halves are computed as floats and rounded again, which for a single
// sum or product gives the correctly rounded half.

#include <cfenv>
#include <cmath>
#include <functional>

#include "conformance/virtual_gpu/ptx/decode.h"

namespace lockstep::ptx {
namespace {

bool take_flush(Statement& s, Type type) {
  return is(element_of(type), kF32 | kF16) && s.take("ftz");
}

struct Finish {
  bool flushes = false;
  bool saturates = false;
  bool rectifies = false;
};

// Sets the result to f of the sources, each a float or a double, with .ftz, .sat and .relu applied.
template <class F>
void map_floats(Statement& s, Type type, std::size_t source_count, Finish finish, F f) {
  Builder& code = s.code;
  const Type element = element_of(type);
  map_elements(s, type, source_count, [&](Sources x) {
    for (Value& source : std::span(x).first(source_count)) {
      if (finish.flushes) source = flush(code, source, element);
      source = half_to_float(code, source, element);
    }
    Value result = f(x);
    if (finish.saturates) result = clamp_to_unit(code, result);
    if (finish.rectifies) result = clamp_to_positive(code, result);
    result = float_to_half(code, result, element);
    return finish.flushes ? flush(code, result, element) : result;
  });
}

// One correctly rounded operation.
void arithmetic(Statement& s, Type type, std::size_t source_count, Computation computation,
                DefectSet float_defects) {
  const Type element = element_of(type);
  const Rounding rounding = take_rounding(s).value_or(Rounding::kNearestEven);
  if (is(type, kHalfTypes) && rounding != Rounding::kNearestEven) s.fail("halves round with .rn");
  const Finish finish{.flushes = take_flush(s, type),
                      .saturates = is(element, kF32 | kF16) && s.take("sat"),
                      .rectifies = is(type, kHalfTypes) && source_count == 3 && s.take("relu")};
  if (finish.rectifies) s.require_sm(80);
  DefectSet defects = 0;
  if (rounding == Rounding::kNearestEven && !is(type, kHalfTypes)) {
    defects = type == kF64 ? kSinglePrecisionF64 : float_defects;
  }
  map_floats(s, type, source_count, finish, [&](Sources x) {
    const Value result = s.code.compute(computation, x[0], x[1], x[2]);
    set_rounding(s.code, rounding);
    return prone_to(defects, s.code, result);
  });
}

void decode_sum_or_product(Statement& s) {
  const Type type = s.take_type(kFloatTypes);
  if (is(type, kBf16 | kBf16x2)) s.require_sm(90);
  const Storage storage = storage_of(element_of(type));
  if (s.opcode() == "mul") {
    return arithmetic(s, type, 2, by_precision(storage, std::multiplies()), kTf32Products);
  }
  arithmetic(s, type, 2,
             s.opcode() == "add" ? by_precision(storage, std::plus())
                                 : by_precision(storage, std::minus()),
             kF16Accumulation);
}

// a * b + c for halves, as a float with its last bit set if it is inexact. That bit keeps the
// later rounding to a half from seeing a tie that is not there.
float fused_for_halves(double a, double b, double c) {
  const double product = a * b;
  const double sum = product + c;
  const double from_c = sum - product;
  const double error = (product - (sum - from_c)) + (c - from_c);
  const auto nearest = static_cast<float>(sum);
  const double excess = (sum - nearest) + error;
  if (!std::isfinite(nearest) || excess == 0 || (std::bit_cast<U32>(nearest) & 1) != 0) {
    return nearest;
  }
  return std::nextafter(nearest, excess > 0 ? INFINITY : -INFINITY);
}

void decode_fused(Statement& s) {
  const Type type = s.take_type(kFloatTypes);
  const auto fused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
  const auto of_halves = [](float a, float b, float c) { return fused_for_halves(a, b, c); };
  arithmetic(s, type, 3,
             is(type, kHalfTypes) ? per_lane<float, float, float>(of_halves)
             : type == kF64       ? vectorized<double, double, double>(fused)
                                  : vectorized<float, float, float>(fused),
             kTf32Products | kF16Accumulation);
}

void decode_divide(Statement& s) {
  const Type type = s.take_type(kF32 | kF64);
  // A subnormal divisor is scaled up first, or its reciprocal could overflow. fmodf relies on it.
  const auto by_reciprocal = [](float a, float b) {
    const float scale = std::abs(b) < 0x1p-126F ? 0x1p24F : 1;
    return a * scale * flush_subnormal(1 / (b * scale));
  };
  const bool approximate = type == kF32 && s.take_any({"approx", "full"}) == 0;
  arithmetic(s, type, 2,
             approximate ? vectorized<float, float>(by_reciprocal)
                         : by_precision(storage_of(type), std::divides()),
             kApproximateMath);
}

// The fast f64 forms read and write only the upper 32 bits, and flush subnormals.
double upper_half(double value) {
  if (std::isnan(value)) return std::bit_cast<double>(U64{kCanonicalNan} << 32);
  if (std::fpclassify(value) == FP_SUBNORMAL) return std::copysign(0.0, value);
  return std::bit_cast<double>(std::bit_cast<U64>(value) >> 32 << 32);
}

template <class F>
void decode_root_or_reciprocal(Statement& s, F f) {
  const Type type = s.take_type(kF32 | kF64);
  if (s.take("approx") && type == kF64 && s.take("ftz")) {
    const auto coarse = [](double a) { return upper_half(F{}(upper_half(a))); };
    return s.set_result(s.code.compute(per_lane<double>(coarse), s.source(1, type)));
  }
  arithmetic(s, type, 1, type == kF64 ? vectorized<double>(f) : vectorized<float>(f),
             kApproximateMath);
}

void decode_reciprocal(Statement& s) {
  decode_root_or_reciprocal(s, [](auto a) { return 1 / a; });
}

void decode_root(Statement& s) {
  decode_root_or_reciprocal(s, [](auto a) { return std::sqrt(a); });
}

void decode_reciprocal_root(Statement& s) {
  decode_root_or_reciprocal(
      s, [](auto a) { return static_cast<decltype(a)>(1 / std::sqrt(static_cast<double>(a))); });
}

// Within an ulp, as a polynomial because every exponential and sigmoid goes through it.
float power_of_two(float exponent) {
  const float above = exponent > -160 ? exponent : -160;
  const double x = above < 130 ? above : 130;
  const double shifted = x + (0x1.8p52 + 1023);  // its low bits are the scale's exponent field
  const double t = (x - (shifted - (0x1.8p52 + 1023))) * 0.6931471805599453;
  const double tail = 1.0 / 24 + t * (1.0 / 120 + t * (1.0 / 720 + t * (1.0 / 5040)));
  const double series = 1 + t * (1 + t * (1.0 / 2 + t * (1.0 / 6 + t * tail)));
  const auto power =
      static_cast<float>(series * std::bit_cast<double>(std::bit_cast<U64>(shifted) << 52));
  return exponent != exponent ? exponent : power;
}

Computation approximation(std::string_view name) {
  if (name == "ex2") return vectorized<float>([](float a) { return power_of_two(a); });
  if (name == "lg2") return per_lane<float>([](float a) { return std::log2(a); });
  if (name == "sin") return per_lane<float>([](float a) { return std::sin(a); });
  if (name == "cos") return per_lane<float>([](float a) { return std::cos(a); });
  return per_lane<float>([](float a) { return std::tanh(a); });
}

void decode_approximation(Statement& s) {
  s.take_one({"approx"});
  const bool takes_halves = s.opcode() == "ex2" || s.opcode() == "tanh";
  const Type type = s.take_type(takes_halves ? kF32 | kHalfTypes : kF32);
  if (type != kF32) s.require_sm(is(type, kBf16 | kBf16x2) ? 90 : 75);
  map_floats(s, type, 1, {.flushes = s.take("ftz")}, [&](Sources x) {
    return prone_to(kApproximateMath, s.code, s.code.compute(approximation(s.opcode()), x[0]));
  });
}

// A NaN gives way to the other operand, and -0 is less than +0.
template <bool greatest>
Computation extremum(Storage storage) {
  return by_precision(storage, [](auto a, auto b) {
    using Bits = detail::LaneBits<decltype(a)>;
    const auto x = std::bit_cast<Bits>(a);
    const auto y = std::bit_cast<Bits>(b);
    const auto tied = std::bit_cast<decltype(a)>(greatest ? x & y : x | y);
    const auto best = (greatest ? a > b : a < b) ? a : b;
    const auto number = std::isnan(b) ? a : best;
    return a == b ? tied : number;
  });
}

Value sign_bits(Builder& code, Type type, bool inverted = false) {
  const U64 sign = U64{1} << (bit_count(element_of(type)) - 1);
  const U64 bits = is(type, kPairTypes) ? sign << 16 | sign : sign;
  return code.constant(inverted ? ~bits : bits, storage_of(type));
}

Value copy_sign(Builder& code, Value sign, Value magnitude, Type type) {
  const Value sign_only = combine(code, kAnd, sign, sign_bits(code, type));
  return combine(code, kOr, sign_only, combine(code, kAnd, magnitude, sign_bits(code, type, true)));
}

void decode_extremum(Statement& s) {
  Builder& code = s.code;
  const Type type = s.take_type(kF32 | kF64 | kHalfTypes);
  const bool keeps_nan = type != kF64 && s.take("NaN");
  const bool xors_signs = type != kF64 && s.take("xorsign");
  const bool absolute = type != kF64 && s.take("abs");
  const std::size_t count = type == kF32 && s.size() == 4 ? 3 : 2;
  s.require_sm(count == 3 ? 100 : absolute ? 86 : keeps_nan || is(type, kHalfTypes) ? 80 : 0);
  const Storage storage = storage_of(type);
  const Computation pick = s.opcode() == "max" ? extremum<true>(storage) : extremum<false>(storage);
  map_floats(s, type, count, {.flushes = take_flush(s, type)}, [&](Sources x) {
    const auto operand = [&](std::size_t i) {
      return absolute ? combine(code, kAnd, x[i], sign_bits(code, kF32, true)) : x[i];
    };
    Value result = operand(0);
    for (std::size_t i = 1; i < count; ++i) {
      const Value before = result;
      result = code.compute(pick, before, operand(i));
      if (xors_signs) result = copy_sign(code, combine(code, kXor, x[0], x[1]), result, kF32);
      if (keeps_nan) {
        const Value nan = code.constant(kCanonicalNan);
        result = select(code, is_either_nan(code, before, x[i]), nan, result);
      }
    }
    return result;
  });
}

void decode_sign_change(Statement& s) {
  const Type type = s.take_type(kF32 | kF64 | kHalfTypes);
  const Type element = element_of(type);
  const bool flushes = take_flush(s, type);
  const bool absolute = s.opcode() == "abs";
  map_elements(s, type, 1, [&](Sources x) {
    return combine(s.code, absolute ? kAnd : kXor, flushes ? flush(s.code, x[0], element) : x[0],
                   sign_bits(s.code, element, absolute));
  });
}

void decode_copy_sign(Statement& s) {
  const Type type = s.take_type(kF32 | kF64);
  map_elements(s, type, 2, [&](Sources x) { return copy_sign(s.code, x[0], x[1], type); });
}

constexpr Opcode kOpcodes[] = {
    {"add", decode_sum_or_product},
    {"sub", decode_sum_or_product},
    {"mul", decode_sum_or_product},
    {"fma", decode_fused},
    {"mad", decode_fused},
    {"div", decode_divide},
    {"rcp", decode_reciprocal},
    {"sqrt", decode_root},
    {"rsqrt", decode_reciprocal_root},
    {"ex2", decode_approximation},
    {"lg2", decode_approximation},
    {"sin", decode_approximation},
    {"cos", decode_approximation},
    {"tanh", decode_approximation, 75},
    {"min", decode_extremum},
    {"max", decode_extremum},
    {"abs", decode_sign_change},
    {"neg", decode_sign_change},
    {"copysign", decode_copy_sign},
};

}  // namespace

std::span<const Opcode> float_opcodes() { return kOpcodes; }

std::optional<Rounding> take_rounding(Statement& statement) {
  const std::optional<U32> choice = statement.take_any({"rn", "rz", "rm", "rp"});
  return choice ? std::optional(static_cast<Rounding>(*choice)) : std::nullopt;
}

void set_rounding(Builder& code, Rounding rounding) {
  if (rounding == Rounding::kNearestEven) return;
  code.last().op = Op::kComputeRounded;
  code.last().immediate = rounding == Rounding::kZero   ? FE_TOWARDZERO
                          : rounding == Rounding::kDown ? FE_DOWNWARD
                                                        : FE_UPWARD;
}

Value flush(Builder& code, Value value, Type type) {
  if (type == kF64) return value;
  const U32 exponent_field = type == kF32 ? 0x7F800000 : type == kF16 ? 0x7C00 : 0x7F80;
  const auto flushed = [](U32 bits, U32 sign, Mode exponent) {
    return bits & ((bits & exponent.value) == 0 ? sign : ~U32{0});
  };
  return code.compute(vectorized<U32, U32, Mode>(flushed), value, sign_bits(code, type), {},
                      exponent_field);
}

Value clamp_to_unit(Builder& code, Value value) {
  const auto clamp = [](auto a) {
    const auto positive = a > 0 ? a : 0;
    return positive < 1 ? positive : 1;
  };
  return code.compute(
      value.storage == Storage::k64 ? per_lane<double>(clamp) : vectorized<float>(clamp), value);
}

Value clamp_to_positive(Builder& code, Value value) {
  return code.compute(per_lane<float>([](float a) { return a <= 0 ? 0.0F : a; }), value);
}

}  // namespace lockstep::ptx
