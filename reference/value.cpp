#include "reference/value.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "program/errors.h"
#include "program/half.h"
#include "program/size_limits.h"
#include "reference/vectorized.h"

namespace lockstep::reference {
namespace {

// Calls `visit` with a zero of the C++ type that stores `dtype`, which is not a half type.
template <typename Visit>
void with_stored_type(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::I8:
      return visit(std::int8_t{});
    case DType::I16:
      return visit(std::int16_t{});
    case DType::I32:
      return visit(std::int32_t{});
    case DType::Bool:
    case DType::U8:
      return visit(std::uint8_t{});
    case DType::U16:
      return visit(std::uint16_t{});
    case DType::U32:
      return visit(std::uint32_t{});
    case DType::F32:
      return visit(float{});
    case DType::F64:
      return visit(double{});
    default:
      return visit(std::int64_t{});
  }
}

template <typename Stored>
using Word = std::conditional_t<std::is_floating_point_v<Stored>, double, std::int64_t>;

template <typename From, typename To, typename Convert>
void convert_each(std::span<const From> from, std::span<To> to, Convert convert) {
  for_each_element(std::ssize(to),
                   [=](std::int64_t i) { to[i] = static_cast<To>(convert(from[i])); });
}

Shape within_limit(DType dtype, Shape shape) {
  constexpr std::int64_t kMostElements = kMaxTensorBytes / sizeof(double);
  if (element_count(shape) <= kMostElements) return shape;
  throw InputError(fmt::format("{}{} is past the reference's size limit of {} elements",
                               name_of(dtype), format_shape(shape), kMostElements));
}

}  // namespace

Value::Value(DType dtype, Shape shape)
    : dtype_(dtype), words_(Tensor::zeros(DType::I64, within_limit(dtype, std::move(shape)))) {}

Value Value::uninitialized(DType dtype, Shape shape) {
  Value value;
  value.dtype_ = dtype;
  value.words_ = Tensor::uninitialized(DType::I64, within_limit(dtype, std::move(shape)));
  return value;
}

Value Value::from(const Tensor& tensor) {
  Value value = uninitialized(tensor.dtype(), tensor.shape());
  const auto halves = tensor.elements<std::uint16_t>();
  if (tensor.dtype() == DType::F16) {
    convert_each(halves, value.reals(), [](std::uint16_t x) { return f16_to_double(x); });
  } else if (tensor.dtype() == DType::BF16) {
    convert_each(halves, value.reals(), [](std::uint16_t x) { return bf16_to_double(x); });
  } else {
    with_stored_type(tensor.dtype(), [&]<typename Stored>(Stored) {
      convert_each(tensor.elements<Stored>(), value.elements<Word<Stored>>(), std::identity{});
    });
  }
  return value;
}

Value Value::of_integers(DType dtype, Shape shape, std::span<const std::int64_t> elements) {
  Value value = uninitialized(dtype, {static_cast<std::int64_t>(elements.size())});
  std::copy(elements.begin(), elements.end(), value.integers().begin());
  return value.reshaped(std::move(shape));
}

Tensor Value::to_tensor() const {
  Tensor tensor = Tensor::uninitialized(dtype_, shape());
  const auto halves = tensor.elements<std::uint16_t>();
  if (dtype_ == DType::F16) {
    convert_each(reals(), halves, [](double x) { return double_to_f16(x); });
  } else if (dtype_ == DType::BF16) {
    convert_each(reals(), halves, [](double x) { return double_to_bf16(x); });
  } else {
    with_stored_type(dtype_, [&]<typename Stored>(Stored) {
      convert_each(elements<Word<Stored>>(), tensor.elements<Stored>(), std::identity{});
    });
  }
  return tensor;
}

Value Value::as_reals() const {
  if (is_float()) return *this;
  Value value = uninitialized(DType::F64, shape());
  with_element_type(
      dtype_, [&]<typename T>(T) { convert_each(elements<T>(), value.reals(), std::identity{}); });
  return value;
}

void Value::copy_run(std::int64_t to, const Value& source, std::int64_t from, std::int64_t count) {
  if (count <= 0) return;
  std::memcpy(words_.bytes() + to * kWordSize, source.words_.bytes() + from * kWordSize,
              count * kWordSize);
  if (!has_free() && !source.has_free()) return;
  for (std::int64_t i = 0; i < count; ++i) set_free(to + i, source.is_free(from + i));
}

bool Value::any_free() const {
  if (!has_free()) return false;
  const auto marks = free_.elements<std::uint8_t>();
  return std::find(marks.begin(), marks.end(), 1) != marks.end();
}

void Value::set_free(std::int64_t index, bool free) {
  if (!has_free()) {
    if (!free) return;
    free_ = Tensor::zeros(DType::Bool, {size()});
  }
  free_.elements<std::uint8_t>()[index] = free;
}

void Value::set_run_free(std::int64_t first, std::int64_t count) {
  for (std::int64_t i = first; i < first + count; ++i) set_free(i);
}

void Value::set_all_free() {
  free_ = Tensor::uninitialized(DType::Bool, {size()});
  std::fill_n(free_.elements<std::uint8_t>().data(), size(), 1);
}

void Value::set_shape_free() {
  set_all_free();
  shape_is_free_ = true;
}

Value Value::clone() const {
  Value value = *this;
  value.words_ = words_.clone();
  if (has_free()) value.free_ = free_.clone();
  return value;
}

Value Value::reshaped(Shape shape) const {
  Value value = *this;
  value.words_ = words_.reshaped(std::move(shape));
  return value;
}

}  // namespace lockstep::reference
