#pragma once

#include <optional>
#include <vector>

#include "executors/plan/primitive.h"

// How a kernel's points map to the elements of a value, and on to those of its operands.
namespace lockstep::plan {

struct Use {
  Access position;  // row-major, in the value
  // One for each of the value's axes, while they are still known.
  std::vector<Access> coordinates;
  // Outside these the element is padding: its value is not used, and `position` means nothing.
  std::vector<Bound> bounds;
  // Inside a reduction's operand.
  bool along_row = false;

  bool reads_same_elements(const Use& other) const {
    return position == other.position && bounds == other.bounds && coordinates == other.coordinates;
  }
  // Makes it constant along new trailing axes of the domain.
  void extend_to(std::size_t rank);
};

// Each point reads its own element.
Use identity_use(const Shape& shape);

std::optional<Use> use_through_view(const Shape& domain, const Use& use, const Primitive& view);

struct PaddedUse {
  // Empty where every point is padding.
  std::optional<Use> operand;
  // Where the operand is read and not the fill. Empty if that is everywhere.
  std::vector<Bound> inside;
};
std::optional<PaddedUse> use_through_pad(const Shape& domain, const Use& use, const Primitive& pad,
                                         const Shape& operand_shape);

// `row_axes` marks the axes of the domain that run along the reduced row.
Use use_through_reduce(const Shape& domain, const Use& use, const std::vector<bool>& row_axes);

}  // namespace lockstep::plan
