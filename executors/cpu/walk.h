#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "executors/cpu/moves.h"
#include "executors/plan/access.h"

namespace lockstep::cpu {

// Follows an access, and its bounds, over a range of a domain's points in row-major order.
class Walk {
 public:
  Walk() = default;
  Walk(const Shape& domain, const plan::Access& access, const std::vector<plan::Bound>& bounds);

  // Every range of points is one range of the buffer, which starts at offset() + the first point.
  bool is_dense() const { return sizes_.size() == 1 && step() == 1 && extents_.empty(); }
  std::int64_t offset() const { return offsets_[0]; }
  // How many points follow each other evenly, and how far apart.
  std::int64_t run_length() const { return sizes_[0]; }
  std::int64_t step() const { return strides_[0]; }

  // Whether ranges of this many points, laid end to end, each lie in one run with no bounds.
  bool runs_for(std::int64_t points) const {
    return extents_.empty() && run_length() % points == 0;
  }
  // Where a point lies, for a walk with no bounds.
  std::int64_t position_of(std::int64_t point) const {
    std::int64_t position = offset();
    for (std::size_t axis = 0; axis + 1 < sizes_.size(); point /= sizes_[axis++]) {
      position += point % sizes_[axis] * strides_[axis];
    }
    return position + point * strides_.back();
  }

  // Whether ranges of this many points, laid end to end, all read the same.
  bool repeats_every(std::int64_t points) const;

  // Gives the elements: in place where they lie side by side, and otherwise copied to `tile`.
  const std::byte* load(const std::byte* buffer, const Moves& moves, std::int64_t first,
                        std::int64_t count, std::byte* tile) const;
  void store(std::byte* buffer, const Moves& moves, std::int64_t first, std::int64_t count,
             const std::byte* tile) const;
  void indices(const Moves& moves, std::int64_t first, std::int64_t count,
               std::int64_t* tile) const;
  void inside(std::int64_t first, std::int64_t count, std::uint8_t* tile) const;

 private:
  struct Run;
  template <typename Visit>
  void for_each_run(std::int64_t first, std::int64_t count, const Visit& visit) const;
  template <typename Visit>
  void for_each_run(auto maps, std::int64_t first, std::int64_t count, const Visit& visit) const;

  // The last axis comes first. Each has one stride for the access and one for each bound.
  std::vector<std::int64_t> sizes_;
  std::vector<std::int64_t> strides_;
  std::vector<std::int64_t> offsets_;
  std::vector<std::int64_t> extents_;
};

}  // namespace lockstep::cpu
