#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "reference/operator.h"

namespace lockstep::reference {

// A value seen as rows, each holding the elements along some axes at one index of the others.
class Rows {
 public:
  // Throws InputError for an axis that is out of range.
  Rows(const Value& source, const std::vector<std::int64_t>& axes);
  // Along `axis` and every later one.
  static Rows from_axis(const Value& source, std::int64_t axis);
  // Those of Softmax and its kin: along the axis from opset 13, and from it onward before.
  static Rows of_softmax(const Call& call);

  std::int64_t count() const { return count_; }
  std::int64_t length() const { return length_; }
  template <typename T>
  std::span<const T> row(std::int64_t index) const {
    return elements_.elements<T>().subspan(index * length_, length_);
  }
  // The elements, row after row.
  const Value& elements() const { return elements_; }
  bool has_free(std::int64_t index) const;

  // The shape of a result with one element for each row.
  Shape reduced_shape(bool keeps_axes) const;
  // Puts a result that is laid out like elements() in the source's order.
  Value restore(const Value& result) const;
  Inexact restore(Inexact result) const;
  // Of such a result.
  void set_row_free(Value& result, std::int64_t index) const;

 private:
  Shape shape_;
  std::vector<bool> is_along_;
  std::vector<std::int64_t> order_;
  Value elements_;
  std::int64_t count_ = 0;
  std::int64_t length_ = 0;
};

}  // namespace lockstep::reference
