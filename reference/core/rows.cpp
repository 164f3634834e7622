#include "reference/core/rows.h"

#include <numeric>

#include "reference/indexing.h"

namespace lockstep::reference {

Rows::Rows(const Value& source, const std::vector<std::int64_t>& axes)
    : shape_(source.shape()), is_along_(source.rank()) {
  for (const std::int64_t axis : axes) is_along_[normalize_axis(axis, source.rank())] = true;
  std::size_t others = 0;
  for (const bool along : {false, true}) {
    others = order_.size();
    for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
      if (is_along_[axis] == along) order_.push_back(static_cast<std::int64_t>(axis));
    }
  }
  elements_ = transposed(source, order_);
  count_ = count_between(elements_.shape(), 0, others);
  length_ = count_between(elements_.shape(), others, shape_.size());
}

Rows Rows::from_axis(const Value& source, std::int64_t axis) {
  const std::size_t first = normalize_axis(axis, source.rank());
  std::vector<std::int64_t> axes(source.rank() - first);
  std::iota(axes.begin(), axes.end(), first);
  return {source, axes};
}

Rows Rows::of_softmax(const Call& call) {
  const std::int64_t axis = call.node.integer("axis");
  return call.node.version >= 13 ? Rows(call.input(0), {axis}) : from_axis(call.input(0), axis);
}

bool Rows::has_free(std::int64_t index) const {
  for (std::int64_t i = 0; elements_.has_free() && i < length_; ++i) {
    if (elements_.is_free(index * length_ + i)) return true;
  }
  return false;
}

Shape Rows::reduced_shape(bool keeps_axes) const {
  Shape shape;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    if (!is_along_[axis] || keeps_axes) shape.push_back(is_along_[axis] ? 1 : shape_[axis]);
  }
  return shape;
}

Value Rows::restore(const Value& result) const {
  std::vector<std::int64_t> inverse(order_.size());
  for (std::size_t i = 0; i < order_.size(); ++i) inverse[order_[i]] = static_cast<std::int64_t>(i);
  return transposed(result, inverse);
}

Inexact Rows::restore(Inexact result) const {
  if (std::is_sorted(order_.begin(), order_.end())) return result;
  if (!result.error.empty()) {
    Value errors = Value::uninitialized(DType::F64, elements_.shape());
    std::copy(result.error.begin(), result.error.end(), errors.reals().begin());
    errors = restore(errors);
    result.error.assign(errors.reals().begin(), errors.reals().end());
  }
  result.value = restore(result.value);
  return result;
}

void Rows::set_row_free(Value& result, std::int64_t index) const {
  result.set_run_free(index * length_, length_);
}

}  // namespace lockstep::reference
