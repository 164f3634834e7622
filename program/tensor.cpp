#include "program/tensor.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>
#include <new>

#include "program/errors.h"
#include "program/half.h"
#include "program/size_limits.h"

namespace lockstep {
namespace {

constexpr std::size_t kAlignment = 64;
// Smaller blocks are not worth an atomic update of the total.
constexpr std::size_t kSmallestCounted = 1 << 16;

std::atomic<std::int64_t> bytes_held{0};

// Faulting in small pages takes up to half the time of a large check.
void prefer_huge_pages(void* block, std::size_t size) {
  constexpr std::size_t kHugePage = 2 << 20;
  if (std::align(kHugePage, kHugePage, block, size) != nullptr)
    ::madvise(block, size / kHugePage * kHugePage, MADV_HUGEPAGE);
}

std::shared_ptr<std::byte> allocate(std::size_t size) {
  if (size < kSmallestCounted) {
    std::size_t space = size + kAlignment;
    auto block = std::make_shared_for_overwrite<std::byte[]>(space);
    void* start = block.get();
    return {std::move(block), static_cast<std::byte*>(std::align(kAlignment, size, start, space))};
  }
  const auto counted = static_cast<std::int64_t>(size);
  check_total_bytes(bytes_held.load() + counted);
  // Not an aligned allocation, for which malloc cannot reuse a freed block of the same size.
  std::size_t space = size + kAlignment;
  void* const block = ::operator new(space);
  prefer_huge_pages(block, space);
  void* start = block;
  bytes_held += counted;
  return {static_cast<std::byte*>(std::align(kAlignment, size, start, space)),
          [block, counted](std::byte*) {
            ::operator delete(block);
            bytes_held -= counted;
          }};
}

struct F16 {
  std::uint16_t bits;
};
struct BF16 {
  std::uint16_t bits;
};

// Calls `body` with a value of the C++ type that stores `dtype`.
template <typename Body>
auto with_storage_type(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::Bool:
      return body(bool{});
    case DType::I8:
      return body(std::int8_t{});
    case DType::I16:
      return body(std::int16_t{});
    case DType::I32:
      return body(std::int32_t{});
    case DType::I64:
      return body(std::int64_t{});
    case DType::U8:
      return body(std::uint8_t{});
    case DType::U16:
      return body(std::uint16_t{});
    case DType::U32:
      return body(std::uint32_t{});
    case DType::U64:
      return body(std::uint64_t{});
    case DType::F16:
      return body(F16{});
    case DType::BF16:
      return body(BF16{});
    case DType::F32:
      return body(float{});
    case DType::F64:
      break;
  }
  return body(double{});
}

// Floats become integers by truncation and saturation; integers wrap.
template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_same_v<From, F16>) {
    return convert<To>(f16_to_double(value.bits));
  } else if constexpr (std::is_same_v<From, BF16>) {
    return convert<To>(bf16_to_double(value.bits));
  } else if constexpr (std::is_same_v<To, F16>) {
    return {double_to_f16(static_cast<double>(value))};
  } else if constexpr (std::is_same_v<To, BF16>) {
    return {double_to_bf16(static_cast<double>(value))};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
    return value <= static_cast<double>(Limits::min()) ? Limits::min() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <typename Value>
void load(const Tensor& tensor, std::int64_t first, std::span<Value> values) {
  with_storage_type(tensor.dtype(), [&](auto stored) {
    // A backend under test may leave any byte in a bool.
    constexpr bool kIsBool = std::is_same_v<decltype(stored), bool>;
    using Stored = std::conditional_t<kIsBool, std::uint8_t, decltype(stored)>;
    const Stored* source = tensor.elements<Stored>().data() + first;
    for (Value& value : values) value = convert<Value>(*source++);
  });
}

template <typename Value>
void store(Tensor& tensor, std::int64_t first, std::span<const Value> values) {
  with_storage_type(tensor.dtype(), [&](auto stored) {
    auto* target = tensor.elements<decltype(stored)>().data() + first;
    for (Value value : values) *target++ = convert<decltype(stored)>(value);
  });
}

template <typename Value>
Tensor from_values(DType dtype, Shape shape, std::span<const Value> values) {
  Tensor tensor = Tensor::uninitialized(dtype, std::move(shape));
  if (values.size() == static_cast<std::size_t>(tensor.size())) {
    store(tensor, 0, values);
  } else if (values.size() == 1) {
    with_storage_type(dtype, [&](auto stored) {
      const auto all = tensor.elements<decltype(stored)>();
      std::fill(all.begin(), all.end(), convert<decltype(stored)>(values[0]));
    });
  } else {
    throw InputError(fmt::format("{} needs {} values, not {}", tensor.type_name(), tensor.size(),
                                 values.size()));
  }
  return tensor;
}

// Readers parse a double and then round it, so that is the trip the text must survive.
std::string format_float(double value, DType dtype) {
  if (std::isnan(value)) return "nan";
  if (value == 0 && std::signbit(value)) return "-0.0";
  if (dtype == DType::F64 || std::isinf(value)) return fmt::format("{}", value);
  const auto parse = [](const std::string& text) {
    double parsed = 0;
    std::from_chars(text.data(), text.data() + text.size(), parsed);
    return parsed;
  };
  if (dtype == DType::F32) {
    const std::string text = fmt::format("{}", static_cast<float>(value));
    return static_cast<float>(parse(text)) == value ? text : fmt::format("{}", value);
  }
  // 65504 is no longer than 65500, and less of a surprise.
  if (value == std::trunc(value) && std::abs(value) < 1e6) return fmt::format("{}", value);
  const auto narrow = dtype == DType::F16 ? double_to_f16 : double_to_bf16;
  for (int digits = 1;; ++digits) {
    const double candidate = parse(fmt::format("{:.{}g}", value, digits));
    if (narrow(candidate) == narrow(value)) return fmt::format("{}", candidate);
  }
}

}  // namespace

Tensor Tensor::uninitialized(DType dtype, Shape shape) {
  auto storage = allocate(static_cast<std::size_t>(checked_byte_size(dtype, shape)));
  return over(dtype, std::move(shape), std::move(storage));
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor = uninitialized(dtype, std::move(shape));
  std::memset(tensor.bytes(), 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::from_doubles(DType dtype, Shape shape, std::span<const double> values) {
  return from_values(dtype, std::move(shape), values);
}

Tensor Tensor::from_integers(DType dtype, Shape shape, std::span<const std::int64_t> values) {
  return from_values(dtype, std::move(shape), values);
}

Tensor Tensor::over(DType dtype, Shape shape, std::shared_ptr<std::byte> storage) {
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = element_count(shape);
  tensor.shape_ = std::move(shape);
  tensor.storage_ = std::move(storage);
  return tensor;
}

double Tensor::as_double(std::int64_t index) const {
  double value = 0;
  load<double>(*this, index, {&value, 1});
  return value;
}

std::int64_t Tensor::as_int64(std::int64_t index) const {
  std::int64_t value = 0;
  load<std::int64_t>(*this, index, {&value, 1});
  return value;
}

void Tensor::set_double(std::int64_t index, double value) {
  store<double>(*this, index, {&value, 1});
}

void Tensor::set_int64(std::int64_t index, std::int64_t value) {
  store<std::int64_t>(*this, index, {&value, 1});
}

std::vector<std::int64_t> Tensor::to_int64s() const {
  std::vector<std::int64_t> values(static_cast<std::size_t>(size_));
  load<std::int64_t>(*this, 0, values);
  return values;
}

std::vector<double> Tensor::to_doubles() const {
  std::vector<double> values(static_cast<std::size_t>(size_));
  load<double>(*this, 0, values);
  return values;
}

Tensor Tensor::clone() const {
  if (!defined()) return {};
  Tensor copy = uninitialized(dtype_, shape_);
  std::copy_n(bytes(), byte_size(), copy.bytes());
  return copy;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size_) {
    throw InputError(
        fmt::format("cannot reshape {} to {}", format_shape(shape_), format_shape(shape)));
  }
  return over(dtype_, std::move(shape), storage_);
}

std::string Tensor::type_name() const {
  return std::string(name_of(dtype_)) + format_shape(shape_);
}

std::string Tensor::format_element(std::int64_t index) const {
  if (is_float(dtype_)) return format_float(as_double(index), dtype_);
  const std::int64_t value = as_int64(index);
  if (dtype_ == DType::Bool) return value != 0 ? "true" : "false";
  if (dtype_ == DType::U64) return std::to_string(static_cast<std::uint64_t>(value));
  return std::to_string(value);
}

bool identical(const Tensor& left, const Tensor& right) {
  if (left.size() != right.size() || left.dtype() != right.dtype() ||
      left.shape() != right.shape()) {
    return false;
  }
  return left.size() <= 0 || std::memcmp(left.bytes(), right.bytes(), left.byte_size()) == 0;
}

}  // namespace lockstep
