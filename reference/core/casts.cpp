#include <cmath>
#include <cstring>

#include "reference/core/elementwise.h"
#include "reference/core/families.h"

namespace lockstep::reference {
namespace {

// An element as a double that rounds to a narrower float as the element itself would. A 64-bit
// integer's lowest bits are folded into one, so that converting it does not round a first time.
double without_double_rounding(const Value& x, std::int64_t i) {
  const double number = x.number(i);
  if (x.is_float() || std::abs(number) < 0x1p53) return number;
  constexpr std::uint64_t kLowBits = 0x7ff;
  const std::uint64_t bits = x.elements<std::uint64_t>()[i];
  const std::uint64_t magnitude = number < 0 ? -bits : bits;
  const std::uint64_t sticky = (magnitude & kLowBits) != 0 ? kLowBits + 1 : 0;
  return std::copysign(static_cast<double>((magnitude & ~kLowBits) | sticky), number);
}

double cast_to_float(Call& call, DType to, const Value& x, std::int64_t i) {
  // Within one type nothing is converted, and a rounding that was skipped stays skipped.
  if (to == DType::F64 || to == x.dtype()) return x.number(i);
  const double number = without_double_rounding(x, i);
  const double rounded = round_to(to, number);
  if (!is_half(to) || std::isnan(number) || holds(DType::F32, number)) return rounded;
  // Most processors reach a half type only through f32.
  const double through_f32 = round_to(to, round_to(DType::F32, number));
  return through_f32 != rounded && call.alternative() ? through_f32 : rounded;
}

// Cast and CastLike. Rounding is what they are for, so it is done here and takes no noise.
void cast(Call& call) {
  const Value& x = call.input(0);
  const DType to = call.output_type();
  Value y = Value::uninitialized(to, x.shape());
  for (std::int64_t i = 0; i < x.size(); ++i) {
    if (is_float(to)) {
      y.reals()[i] = cast_to_float(call, to, x, i);
    } else if (!x.is_float()) {
      y.integers()[i] = x.integers()[i];
    } else {
      const double number = x.reals()[i];
      set_integer(y, i, to == DType::Bool ? number != 0 : truncate_to(to, number));
    }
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
