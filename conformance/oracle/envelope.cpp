#include "conformance/oracle/envelope.h"

#include <cmath>

namespace lockstep::oracle {
namespace {

// Noise measures an ill-conditioned element's spread badly. Only a result this many widths outside
// its bounds is surely wrong.
constexpr double kPlausibleWidths = 8;

}  // namespace

double offset_of(const reference::Value& other, const reference::Value& value, std::int64_t index) {
  const std::uint64_t from = value.elements<std::uint64_t>()[index];
  const std::uint64_t to = other.elements<std::uint64_t>()[index];
  const bool is_below =
      value.dtype() == DType::U64 ? to < from : other.integers()[index] < value.integers()[index];
  return is_below ? -static_cast<double>(from - to) : static_cast<double>(to - from);
}

Fit Bounds::fit(double position) const {
  if (worth == Worth::Free) return Fit::Within;
  const bool is_finite = std::isfinite(position);
  const bool is_only_zero = position == 0 && low == 0 && high == 0;
  if (!is_finite || is_only_zero) {
    if ((specials & special_of(position)) != 0) return Fit::Within;
  } else if (only_ends ? position == low || position == high
                       : position >= low && position <= high) {
    return Fit::Within;
  }
  if (worth == Worth::Unbounded) return Fit::Plausible;
  if (worth != Worth::Vague) return Fit::Outside;
  const double margin = kPlausibleWidths * (high - low);
  const bool is_near = position >= low - margin && position <= high + margin;
  return is_near || !is_finite ? Fit::Plausible : Fit::Outside;
}

void Census::count(Worth worth) {
  checked += worth == Worth::Checked;
  ambiguous += worth == Worth::Ambiguous;
  ill_conditioned += worth == Worth::Vague || worth == Worth::Unbounded;
  free += worth == Worth::Free;
}

bool Envelope::can_reach(const Shape& shape) const {
  if (rank_varies) return true;
  if (!shape_varies || shape.size() != least_shape.size()) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t margin = (greatest_shape[axis] - least_shape[axis]) / 2;
    if (shape[axis] < least_shape[axis] - margin || shape[axis] > greatest_shape[axis] + margin) {
      return false;
    }
  }
  return true;
}

}  // namespace lockstep::oracle
