#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

// Products of axes, handled as sets so that millions of combinations are never listed.
namespace lockstep::matrix {

struct Axis {
  std::string name;
  std::vector<std::string> values;
};

// The index of a value on each axis.
using Point = std::vector<std::uint8_t>;
// A set of values on each axis, one bit each. It holds their product.
using Box = std::vector<std::uint64_t>;
// A yes or no for each axis.
using AxisSet = std::vector<bool>;

constexpr std::uint64_t only(std::size_t value) { return std::uint64_t{1} << value; }
Box box_of(const Point& point);
std::vector<std::uint8_t> values_in(std::uint64_t set);

class Space {
 public:
  // Returns the axis's index. Throws InputError past 64 values.
  std::size_t add(Axis axis);
  void forbid(std::size_t axis, std::size_t value, std::size_t other_axis, std::size_t other_value);

  const std::vector<Axis>& axes() const { return axes_; }
  Box everything() const;
  bool allows(const Point& point) const;

  // These three pass over the points that are forbidden.
  std::int64_t count(const Box& box) const;
  std::optional<Point> first(const Box& box) const;
  void for_each(const Box& box, const std::function<void(const Point&)>& visit) const;

  // "device=a|b fuse=true": the axes on which `box` is narrower than `whole`.
  std::string describe(const Box& box, const Box& whole) const;

 private:
  struct Ban {
    std::size_t axis, value, other_axis, other_value;
  };

  // Holds each axis that no ban mentions to its first value.
  Box constrained_part(const Box& box) const;

  std::vector<Axis> axes_;
  std::vector<Ban> bans_;
};

// Splits `box` into parts that behave alike, trying one point of each. `trial` returns the axes
// that it consulted, and `found` then gets the part that agrees with that point on those axes.
void explore(const Space& space, const Box& box, const std::function<AxisSet(const Point&)>& trial,
             const std::function<void(const Box&)>& found);

// The same points as the disjoint `boxes`, in fewer of them.
std::vector<Box> merge_boxes(std::vector<Box> boxes);

// Adds points of `box` to `rows` until they hold every allowed pair of its values. With `axis`,
// only the pairs that involve that axis.
void cover_pairs(const Space& space, const Box& box, std::vector<Point>& rows,
                 std::optional<std::size_t> axis = std::nullopt);

}  // namespace lockstep::matrix
