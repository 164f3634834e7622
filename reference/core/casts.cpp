#include <cmath>
#include <cstring>

#include "reference/core/elementwise.h"
#include "reference/core/families.h"

namespace lockstep::reference {
namespace {

// An integer as a double that rounds to a narrower float as the integer itself would. Its lowest
// bits are folded into one, so that converting it does not round a first time.
template <typename T>
double without_double_rounding(T integer) {
  const auto number = static_cast<double>(integer);
  if (std::abs(number) < 0x1p53) return number;
  constexpr std::uint64_t kLowBits = 0x7ff;
  const auto bits = static_cast<std::uint64_t>(integer);
  const std::uint64_t magnitude = number < 0 ? -bits : bits;
  const std::uint64_t sticky = (magnitude & kLowBits) != 0 ? kLowBits + 1 : 0;
  return std::copysign(static_cast<double>((magnitude & ~kLowBits) | sticky), number);
}

Value rounded_to_result(Call& call, const Value& x) {
  const FloatFormat format = format_of(call.output_type());
  const auto directly = [=](double number) { return format.rounded(number); };
  // Most processors reach a half type only through f32.
  const auto through_f32 = [=](double number) { return directly(kF32Format.rounded(number)); };
  const auto differs = [=, numbers = x.reals()](std::int64_t i) {
    return std::abs(through_f32(numbers[i]) - directly(numbers[i])) > 0;
  };
  // A cast of integers stays exact, and needs no perturbed runs, unless the two ways differ.
  const bool rounds_twice = is_half(call.output_type()) &&
                            (call.input(0).is_float() || any_element(x.size(), differs)) &&
                            call.alternative();
  return rounds_twice ? map<double>(call, x, through_f32) : map<double>(call, x, directly);
}

Value cast_to_float(Call& call, const Value& x) {
  // Within one type nothing is converted, and a rounding that was skipped stays skipped.
  if (call.output_type() == DType::F64 || call.output_type() == x.dtype()) {
    return map<double>(call, x.as_reals(), [](double number) { return number; });
  }
  if (x.is_float()) return rounded_to_result(call, x);
  const auto widened = [](auto integer) { return without_double_rounding(integer); };
  return rounded_to_result(call, x.dtype() == DType::U64 ? map<std::uint64_t>(call, x, widened)
                                                         : map<std::int64_t>(call, x, widened));
}

Value cast_to_integer(const Call& call, const Value& x) {
  if (!x.is_float())
    return map<std::int64_t>(call, x, [](std::int64_t integer) { return integer; });
  if (call.output_type() == DType::Bool) {
    return map<double>(call, x, [](double number) -> std::int64_t { return number != 0; });
  }
  const Truncation truncation(call.output_type());
  Value y = map<double>(call, x, truncation);
  free_where(y, [=, numbers = x.reals()](std::int64_t i) { return !truncation.fits(numbers[i]); });
  return y;
}

// Cast and CastLike. Rounding is what they are for, so it is done here and takes no noise.
void cast(Call& call) {
  const Value& x = call.input(0);
  Value y = is_float(call.output_type()) ? cast_to_float(call, x) : cast_to_integer(call, x);
  for (std::int64_t i = 0; x.has_free() && i < x.size(); ++i) {
    if (x.is_free(i)) y.set_free(i);
  }
  call.output(std::move(y));
}

// A NaN's bits are free, and so is a bool made from a byte above 1.
void bit_cast(Call& call) {
  const Value& x = call.input(0);
  const DType to = call.output_type();
  require(size_of(to) == size_of(x.dtype()), "{} and {} differ in width", name_of(x.dtype()),
          name_of(to));
  const Tensor from = x.to_tensor();
  Tensor bits = Tensor::uninitialized(to, x.shape());
  std::copy_n(from.bytes(), from.byte_size(), bits.bytes());
  Value y = Value::from(bits);
  for (std::int64_t i = 0; i < x.size(); ++i) {
    const bool is_lost_nan = to != x.dtype() && std::isnan(x.number(i));
    if (is_lost_nan || x.is_free(i)) y.set_free(i);
    if (to == DType::Bool && y.integers()[i] > 1) set_integer(y, i, std::nullopt);
  }
  call.output(std::move(y));
}

Tensor constant_tensor(const Node& node) {
  require(node.attributes.size() == 1, "exactly one value attribute is needed");
  const std::string& name = node.attributes[0].first;
  if (name == "value") return node.tensor(name);
  if (name == "value_float" || name == "value_floats") {
    const bool is_list = name.ends_with('s');
    const std::vector<double> values = is_list ? node.reals(name) : std::vector{node.real(name)};
    return Tensor::from_doubles(DType::F32, is_list ? Shape{std::ssize(values)} : Shape{}, values);
  }
  if (name == "value_int" || name == "value_ints") {
    const bool is_list = name.ends_with('s');
    const Shape values = is_list ? node.integers(name) : Shape{node.integer(name)};
    return Tensor::from_integers(DType::I64, is_list ? Shape{std::ssize(values)} : Shape{}, values);
  }
  throw Unsupported(fmt::format("{}: {} is not supported", node.place, name));
}

void constant(Call& call) { call.output(Value::from(constant_tensor(call.node))); }

void identity(Call& call) { call.output(call.input(0)); }

}  // namespace

void add_cast_operators(Registry& registry) {
  registry.add("Cast", cast, Flow::Tracked, ZeroSign::Fixed);
  registry.add("CastLike", cast, Flow::Tracked, ZeroSign::Fixed);
  registry.add("BitCast", bit_cast, Flow::Moves);
  registry.add("Constant", constant, Flow::Moves);
  registry.add("Identity", identity, Flow::Moves);
}

}  // namespace lockstep::reference
