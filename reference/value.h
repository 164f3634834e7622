#pragma once

#include <cstdint>
#include <cstring>
#include <span>

#include "program/tensor.h"

namespace lockstep::reference {

// A tensor as the reference holds it: 64 bits an element whatever the declared type. Floats are
// doubles; integers and booleans are int64 (a u64 keeps its bits). Copies share their elements, so
// write only to a value you made or cloned.
//
// An element is *free* when the specification leaves it undefined. It still holds some number.
class Value {
 public:
  Value() = default;
  // Filled with zeros. Past the size limit this throws InputError.
  Value(DType dtype, Shape shape);
  static Value uninitialized(DType dtype, Shape shape);
  static Value from(const Tensor& tensor);
  static Value of_integers(DType dtype, Shape shape, std::span<const std::int64_t> elements);
  // Rounds to the declared type.
  Tensor to_tensor() const;
  // Itself if it holds floats. Otherwise number() of each element, as an f64 with none free.
  Value as_reals() const;

  bool defined() const { return words_.defined(); }
  DType dtype() const { return dtype_; }
  bool is_float() const { return lockstep::is_float(dtype_); }
  const Shape& shape() const { return words_.shape(); }
  std::size_t rank() const { return words_.rank(); }
  std::int64_t size() const { return words_.size(); }
  // A negative axis counts from the end. Throws InputError if there is no such axis.
  std::int64_t dim(std::int64_t axis) const { return shape()[normalize_axis(axis, rank())]; }

  // T is double for floats, and std::int64_t or std::uint64_t for the rest.
  template <typename T>
  std::span<const T> elements() const {
    return words_.elements<T>();
  }
  template <typename T>
  std::span<T> elements() {
    return words_.elements<T>();
  }
  std::span<const double> reals() const { return elements<double>(); }
  std::span<double> reals() { return elements<double>(); }
  std::span<const std::int64_t> integers() const { return elements<std::int64_t>(); }
  std::span<std::int64_t> integers() { return elements<std::int64_t>(); }
  // An element of any type.
  double number(std::int64_t index) const {
    if (is_float()) return reals()[index];
    if (dtype_ == DType::U64) return static_cast<double>(elements<std::uint64_t>()[index]);
    return static_cast<double>(integers()[index]);
  }

  // Moves one element of the same type, and whether it is free.
  void copy(std::int64_t to, const Value& source, std::int64_t from) {
    std::memcpy(words_.bytes() + to * kWordSize, source.words_.bytes() + from * kWordSize,
                kWordSize);
    if (has_free() || source.has_free()) set_free(to, source.is_free(from));
  }
  // The same for `count` consecutive elements.
  void copy(std::int64_t to, const Value& source, std::int64_t from, std::int64_t count) {
    count == 1 ? copy(to, source, from) : copy_run(to, source, from, count);
  }
  // Likewise, where element i of them comes from position(i).
  template <typename Position>
  void copy_each(std::int64_t to, const Value& source, std::int64_t count, Position position) {
    std::byte* const words = words_.bytes() + to * kWordSize;
    const std::byte* const source_words = source.words_.bytes();
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(words + i * kWordSize, source_words + position(i) * kWordSize, kWordSize);
    }
    if (!has_free() && !source.has_free()) return;
    for (std::int64_t i = 0; i < count; ++i) set_free(to + i, source.is_free(position(i)));
  }

  // May be true with no free element left, never the reverse.
  bool has_free() const { return free_.defined(); }
  bool is_free(std::int64_t index) const {
    return has_free() && free_.elements<std::uint8_t>()[index] != 0;
  }
  bool any_free() const;
  void set_free(std::int64_t index, bool free = true);
  void set_run_free(std::int64_t first, std::int64_t count);
  // These two leave other copies of the value as they are.
  void set_all_free();
  void set_shape_free();
  // Even the shape depends on something undefined.
  bool shape_is_free() const { return shape_is_free_; }
  // A Loop that makes no trip never learns the other axes of a scan output.
  void set_unvisited() { is_unvisited_ = true; }
  bool is_unvisited() const { return is_unvisited_; }

  Value clone() const;
  // Shares the elements. Throws InputError if the counts differ.
  Value reshaped(Shape shape) const;

 private:
  static constexpr std::int64_t kWordSize = 8;

  void copy_run(std::int64_t to, const Value& source, std::int64_t from, std::int64_t count);

  DType dtype_ = DType::F32;
  bool shape_is_free_ = false;
  bool is_unvisited_ = false;
  Tensor words_;
  Tensor free_;
};

// Calls `visit` with a zero of the type that holds this element type: double, std::uint64_t (u64
// alone) or std::int64_t. For code that orders or divides elements.
template <typename Visit>
decltype(auto) with_element_type(DType dtype, Visit&& visit) {
  if (is_float(dtype)) return visit(double{});
  if (dtype == DType::U64) return visit(std::uint64_t{});
  return visit(std::int64_t{});
}

}  // namespace lockstep::reference
