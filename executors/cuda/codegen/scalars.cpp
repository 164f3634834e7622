#include "executors/cuda/codegen/scalars.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <stdexcept>

namespace lockstep::cuda {
namespace {

using plan::ScalarOp;

// Defines `result name(parameters) { body }`.
std::string helper(ModuleSource& module, std::string_view result, const std::string& name,
                   std::string_view parameters, std::string_view body) {
  return module.define(name,
                       fmt::format("HELPER {} {}({}) {{\n{}\n}}", result, name, parameters, body));
}

// Defines a function of `a` and `b`, with a name such as div_i32.
std::string binary_helper(ModuleSource& module, ScalarOp op, DType dtype, std::string_view body) {
  const std::string_view type = computed_type(dtype);
  return helper(module, type, fmt::format("{}_{}", name_of(op), type),
                fmt::format("{0} a, {0} b", type), body);
}

// Signed overflow is undefined in C++, and narrower types would be promoted to int.
std::string_view wrapping_type(DType dtype) { return size_of(dtype) == 8 ? "u64" : "u32"; }

std::string with_point(std::string digits) {
  if (digits.find_first_of(".e") == std::string::npos) digits += ".0";
  return digits;
}

std::string f32_literal(float value) {
  if (value != 0 && !std::isnormal(value)) {
    return fmt::format("__uint_as_float({:#x}u)", std::bit_cast<std::uint32_t>(value));
  }
  return fmt::format("({}f)", with_point(fmt::format("{:.9g}", value)));
}

std::string f64_literal(double value) {
  if (value != 0 && !std::isnormal(value)) {
    return fmt::format("__longlong_as_double({:#x}ull)", std::bit_cast<std::uint64_t>(value));
  }
  return fmt::format("({})", with_point(fmt::format("{}", value)));
}

std::string f32_to_bf16(ModuleSource& module) {
  return helper(module, "u16", "f32_to_bf16", "float x",
                module.passes(kBf16Conversion) ? R"(
      u16 bits;
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
      return bits;)"
                                               : R"(
      const u32 bits = __float_as_uint(x);
      return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;)");
}

// Rounding to odd keeps enough for a second rounding, to bf16, to be the correct single one.
std::string to_odd_f32(ModuleSource& module, DType from, std::string_view value) {
  const bool is_signed = is_signed_integer(from);
  const std::string_view type = from == DType::F64 ? "double" : is_signed ? "i64" : "u64";
  const std::string_view source = from == DType::F64 ? "double" : is_signed ? "ll" : "ull";
  const std::string body = fmt::format(R"(
      const float low = __{}2float_rz(x);
      return __uint_as_float(__float_as_uint(low) | (({})low != x));)",
                                       source, type);
  const std::string name =
      helper(module, "float", fmt::format("{}_to_odd_f32", type), fmt::format("{} x", type), body);
  return fmt::format("{}({})", name, value);
}

std::string cast_to_half(ModuleSource& module, DType from, DType to, std::string_view value) {
  if (to == DType::F16 && from == DType::F64) {
    const std::string name = helper(module, "u16", "f64_to_f16", "double x", R"(
        u16 bits;
        asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"(x));
        return bits;)");
    return fmt::format("{}({})", name, value);
  }
  // An integer that f32 cannot hold overflows f16 anyway.
  const bool rounds_twice = to == DType::BF16 && size_of(from) >= 4 && from != DType::F32;
  return narrow(module, to,
                rounds_twice ? to_odd_f32(module, from, value) : fmt::format("(float){}", value));
}

// The intrinsics are defined for every operand, and a C++ conversion is not.
std::string float_to_integer(DType from, DType to, std::string_view value) {
  const std::string_view result = to == DType::I64   ? "ll"
                                  : to == DType::U64 ? "ull"
                                  : to == DType::U32 ? "uint"
                                                     : "int";
  return fmt::format("({})__{}2{}_rz({})", computed_type(to), computed_type(from), result, value);
}

std::string_view infix_of(ScalarOp op) {
  switch (op) {
    case ScalarOp::Add:
      return "+";
    case ScalarOp::Sub:
      return "-";
    case ScalarOp::Mul:
      return "*";
    case ScalarOp::Div:
      return "/";
    case ScalarOp::Rem:
      return "%";
    case ScalarOp::And:
      return "&";
    case ScalarOp::Or:
      return "|";
    case ScalarOp::Xor:
      return "^";
    case ScalarOp::ShiftLeft:
      return "<<";
    case ScalarOp::ShiftRight:
      return ">>";
    case ScalarOp::Equal:
      return "==";
    case ScalarOp::Less:
    case ScalarOp::Min:
      return "<";
    case ScalarOp::LessEqual:
      return "<=";
    case ScalarOp::Max:
      return ">";
    default:
      throw std::logic_error(fmt::format("{} has no operator", name_of(op)));
  }
}

std::string call(std::string_view function, std::span<const std::string> operands) {
  return operands.size() == 1 ? fmt::format("{}({})", function, operands[0])
                              : fmt::format("{}({}, {})", function, operands[0], operands[1]);
}

std::string apply_to_floats(ModuleSource& module, ScalarOp op, DType dtype,
                            std::span<const std::string> x) {
  const auto library = [&](std::string_view function) {
    return call(fmt::format("{}{}", function, dtype == DType::F64 ? "" : "f"), x);
  };
  switch (op) {
    case ScalarOp::Neg:
      return fmt::format("-{}", x[0]);
    case ScalarOp::Abs:
      return library("fabs");
    case ScalarOp::Round:
      return library("rint");
    case ScalarOp::Rem:
      return library("fmod");
    case ScalarOp::Add:
    case ScalarOp::Sub:
    case ScalarOp::Mul:
    case ScalarOp::Div:
      return fmt::format("{} {} {}", x[0], infix_of(op), x[1]);
    case ScalarOp::Max:
    case ScalarOp::Min:
      return call(binary_helper(module, op, dtype,
                                fmt::format("return a {} b || a != a ? a : b;", infix_of(op))),
                  x);
    default:
      return library(name_of(op));
  }
}

std::string integer_power(DType dtype) {
  return fmt::format(
      R"(
      {}
      {} result = 1, square = a;
      for (; b != 0; b >>= 1, square *= square) result *= b & 1 ? square : 1;
      return result;)",
      is_signed_integer(dtype) ? "if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;" : "",
      wrapping_type(dtype));
}

std::string integer_division(ScalarOp op, DType dtype) {
  std::string by_minus_one;
  if (is_signed_integer(dtype)) {
    by_minus_one = op == ScalarOp::Rem
                       ? "if (b == -1) return 0;"
                       : fmt::format("if (b == -1) return 0 - ({})a;", wrapping_type(dtype));
  }
  return fmt::format("{}\nreturn b == 0 ? 0 : a {} b;", by_minus_one, infix_of(op));
}

std::string apply_to_integers(ModuleSource& module, ScalarOp op, DType dtype,
                              std::span<const std::string> x) {
  const std::string_view type = computed_type(dtype);
  const std::string_view wide = wrapping_type(dtype);
  switch (op) {
    case ScalarOp::Neg:
      return fmt::format("({})(0 - ({}){})", type, wide, x[0]);
    case ScalarOp::Abs:
      if (!is_signed_integer(dtype)) return x[0];
      return fmt::format("({0})({2} < 0 ? 0 - ({1}){2} : ({1}){2})", type, wide, x[0]);
    case ScalarOp::Not:
      return fmt::format("({}){}{}", type, dtype == DType::Bool ? '!' : '~', x[0]);
    case ScalarOp::Div:
    case ScalarOp::Rem:
      return call(binary_helper(module, op, dtype, integer_division(op, dtype)), x);
    case ScalarOp::Pow:
      return call(binary_helper(module, op, dtype, integer_power(dtype)), x);
    case ScalarOp::Max:
    case ScalarOp::Min:
      return fmt::format("({0} {2} {1} ? {0} : {1})", x[0], x[1], infix_of(op));
    case ScalarOp::ShiftLeft:
    case ScalarOp::ShiftRight:
      return fmt::format("({0})(({1}){3} < {5} ? ({1}){2} {4} {3} : 0)", type, wide, x[0], x[1],
                         infix_of(op), 8 * size_of(dtype));
    default:
      return fmt::format("({0})(({1}){2} {4} ({1}){3})", type, wide, x[0], x[1], infix_of(op));
  }
}

std::string define_pack(ModuleSource& module) {
  return module.define("Pack", R"(
      template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
        T at[N];
      };)");
}

std::string arguments_of(const PackPlace& place) {
  return fmt::format("{}, I({}), I({}), I({}), {}", place.pointer, place.at, place.stride,
                     place.count, place.is_aligned);
}

}  // namespace

std::string literal(DType dtype, std::uint64_t bits) {
  if (dtype == DType::Bool) return (bits & 0xff) != 0 ? "true" : "false";
  if (dtype == DType::F32)
    return f32_literal(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  if (dtype == DType::F64) return f64_literal(std::bit_cast<double>(bits));
  const std::uint64_t mask = ~std::uint64_t{0} >> (64 - 8 * size_of(dtype));
  return fmt::format("({}){}u", stored_type(dtype), bits & mask);
}

std::string identity(ScalarOp op, DType dtype) {
  const bool is_extreme = op == ScalarOp::Max || op == ScalarOp::Min;
  if (!is_extreme) return fmt::format("({}){}", computed_type(dtype), op == ScalarOp::Mul ? 1 : 0);
  if (is_float(dtype)) {
    const float infinity = std::numeric_limits<float>::infinity();
    const float value = op == ScalarOp::Max ? -infinity : infinity;
    return dtype == DType::F64 ? f64_literal(value) : f32_literal(value);
  }
  const std::uint64_t lowest =
      is_signed_integer(dtype) ? std::uint64_t{1} << (8 * size_of(dtype) - 1) : 0;
  return literal(dtype, op == ScalarOp::Max ? lowest : ~lowest);
}

std::string widen(ModuleSource& module, DType dtype, std::string_view stored) {
  if (dtype == DType::Bool) return fmt::format("({} != 0)", stored);
  if (dtype == DType::BF16) return fmt::format("__uint_as_float((u32){} << 16)", stored);
  if (dtype != DType::F16) return std::string(stored);
  const std::string name = helper(module, "float", "f16_to_f32", "u16 bits", R"(
      float x;
      asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
      return x;)");
  return fmt::format("{}({})", name, stored);
}

std::string narrow(ModuleSource& module, DType dtype, std::string_view computed) {
  if (dtype == DType::BF16) return fmt::format("{}({})", f32_to_bf16(module), computed);
  if (dtype != DType::F16) return std::string(computed);
  const std::string name = helper(module, "u16", "f32_to_f16", "float x", R"(
      u16 bits;
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
      return bits;)");
  return fmt::format("{}({})", name, computed);
}

std::string cast(ModuleSource& module, DType from, DType to, std::string_view value) {
  if (to == DType::Bool) return fmt::format("({} != 0)", value);
  if (is_half(to)) return cast_to_half(module, from, to, value);
  if (is_float(from) && is_integer(to)) return float_to_integer(from, to, value);
  return fmt::format("({}){}", computed_type(to), value);
}

std::string bitcast(ModuleSource& module, DType from, DType to, std::string_view stored) {
  const std::string name = module.define("bits_as", R"(
      template <class To, class From> HELPER To bits_as(From from) {
        union { From from; To to; } both = {from};
        return both.to;
      })");
  return fmt::format("{}<{}, {}>({})", name, stored_type(to), stored_type(from), stored);
}

std::string apply(ModuleSource& module, ScalarOp op, DType dtype,
                  std::span<const std::string> operands) {
  if (op == ScalarOp::Select) {
    return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
  }
  if (is_comparison(op)) return fmt::format("{} {} {}", operands[0], infix_of(op), operands[1]);
  return is_float(dtype) ? apply_to_floats(module, op, dtype, operands)
                         : apply_to_integers(module, op, dtype, operands);
}

std::string apply(ModuleSource& module, ScalarOp op, DType dtype, std::string left,
                  std::string right) {
  return cuda::apply(module, op, dtype, std::array{std::move(left), std::move(right)});
}

std::string apply_in_bf16(ModuleSource& module, ScalarOp op, std::string_view left,
                          std::string_view right) {
  const std::string body = fmt::format(R"(
      u16 bits;
      asm("{}.rn.bf16 %0, %1, %2;" : "=h"(bits) : "h"(a), "h"(b));
      return bits;)",
                                       name_of(op));
  const std::string name =
      helper(module, "u16", fmt::format("{}_bf16", name_of(op)), "u16 a, u16 b", body);
  return fmt::format("{}({}, {})", name, left, right);
}

std::string pack_type(ModuleSource& module, std::string_view element, std::int64_t count) {
  return fmt::format("{}<{}, {}>", define_pack(module), element, count);
}

std::string fetch(ModuleSource& module, const PackPlace& from) {
  define_pack(module);
  const std::string name = module.define("fetch", R"(
      template <int N, class T, class I> HELPER Pack<T, N> fetch(const T* from, I at, I stride, I count, bool is_aligned) {
        if (is_aligned && count >= N) return *(const Pack<T, N>*)&from[at];
        Pack<T, N> pack;
        #pragma unroll
        for (int j = 0; j < N; ++j) pack.at[j] = j < count ? (from + at)[j * stride] : 0;
        return pack;
      })");
  return fmt::format("{}<{}>({})", name, from.width, arguments_of(from));
}

std::string deposit(ModuleSource& module, const PackPlace& to, std::string_view pack) {
  define_pack(module);
  const std::string name = module.define("deposit", R"(
      template <int N, class T, class I> HELPER void deposit(T* to, I at, I stride, I count, bool is_aligned, Pack<T, N> pack) {
        if (is_aligned && count >= N) {
          *(Pack<T, N>*)&to[at] = pack;
          return;
        }
        #pragma unroll
        for (int j = 0; j < N; ++j) if (j < count) (to + at)[j * stride] = pack.at[j];
      })");
  return fmt::format("{}({}, {});", name, arguments_of(to), pack);
}

}  // namespace lockstep::cuda
