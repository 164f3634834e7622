#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "program/dtype.h"
#include "program/shape.h"

namespace lockstep {

// Dense row-major host data. Copies share their elements: clone() before writing to one you
// did not make. A bool is one byte holding 0 or 1; f16 and bf16 are their 16 bits.
class Tensor {
 public:
  Tensor() = default;

  // Aligned to 64 bytes. Past the size limit these throw InputError without allocating.
  static Tensor uninitialized(DType dtype, Shape shape);
  static Tensor zeros(DType dtype, Shape shape);
  // One value fills the tensor. Floats round to nearest even.
  static Tensor from_doubles(DType dtype, Shape shape, std::span<const double> values);
  static Tensor from_integers(DType dtype, Shape shape, std::span<const std::int64_t> values);
  // Uses `storage` in place.
  static Tensor over(DType dtype, Shape shape, std::shared_ptr<std::byte> storage);

  bool defined() const { return size_ >= 0; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::size_t rank() const { return shape_.size(); }
  std::int64_t size() const { return size_; }
  std::size_t byte_size() const { return static_cast<std::size_t>(size_) * size_of(dtype_); }

  const std::byte* bytes() const { return storage_.get(); }
  std::byte* bytes() { return storage_.get(); }
  template <typename T>
  std::span<const T> elements() const {
    return {reinterpret_cast<const T*>(bytes()), static_cast<std::size_t>(size_)};
  }
  template <typename T>
  std::span<T> elements() {
    return {reinterpret_cast<T*>(bytes()), static_cast<std::size_t>(size_)};
  }

  // For single elements; too slow for inner loops. A u64 keeps its bits in an int64_t.
  double as_double(std::int64_t index) const;
  std::int64_t as_int64(std::int64_t index) const;
  void set_double(std::int64_t index, double value);
  void set_int64(std::int64_t index, std::int64_t value);
  std::vector<std::int64_t> to_int64s() const;
  std::vector<double> to_doubles() const;

  Tensor clone() const;
  Tensor reshaped(Shape shape) const;

  // "f32[2,3]"
  std::string type_name() const;
  // The shortest text that reads back exactly.
  std::string format_element(std::int64_t index) const;

 private:
  DType dtype_ = DType::F32;
  Shape shape_;
  std::int64_t size_ = -1;
  std::shared_ptr<std::byte> storage_;
};

// Same type, shape and bits.
bool identical(const Tensor& left, const Tensor& right);

}  // namespace lockstep
