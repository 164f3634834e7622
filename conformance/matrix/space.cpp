#include "conformance/matrix/space.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <set>
#include <utility>

#include "program/errors.h"
#include "reports/text.h"

namespace lockstep::matrix {
namespace {

constexpr std::size_t kMostValues = 64;

std::uint8_t lowest(std::uint64_t set) { return static_cast<std::uint8_t>(std::countr_zero(set)); }

// Steps like an odometer, the last axis fastest. False after the last point.
bool advance(Point& point, const Box& box) {
  for (std::size_t axis = point.size(); axis-- > 0;) {
    const std::uint64_t higher = box[axis] & ~((only(point[axis]) << 1U) - 1);
    point[axis] = lowest(higher != 0 ? higher : box[axis]);
    if (higher != 0) return true;
  }
  return false;
}

// An axis and one of its values, twice, the lower axis first.
using Pair = std::array<std::size_t, 4>;

Pair pair_of(std::size_t axis, std::size_t value, std::size_t other_axis, std::size_t other_value) {
  return axis < other_axis ? Pair{axis, value, other_axis, other_value}
                           : Pair{other_axis, other_value, axis, value};
}

Box holding(Box box, const Pair& pair) {
  box[pair[0]] = only(pair[1]);
  box[pair[2]] = only(pair[3]);
  return box;
}

std::set<Pair> pairs_in(const Box& box, std::optional<std::size_t> involving) {
  std::set<Pair> pairs;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    for (std::size_t other = axis + 1; other < box.size(); ++other) {
      if (involving && axis != involving && other != involving) continue;
      for (const std::size_t value : values_in(box[axis])) {
        for (const std::size_t second : values_in(box[other]))
          pairs.insert({axis, value, other, second});
      }
    }
  }
  return pairs;
}

void strike_out(std::set<Pair>& missing, const Point& row) {
  for (const Pair& pair : pairs_in(box_of(row), std::nullopt)) missing.erase(pair);
}

// Settles each open axis in turn on the value that completes the most missing pairs. Ties go by
// `turn`, so that the first value of an axis does not get all the spare rows.
Point greedy_row(const Space& space, Box box, const std::set<Pair>& missing, std::size_t turn) {
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    int best_gain = -1;
    Box trial = box;
    std::vector<std::uint8_t> values = values_in(box[axis]);
    std::rotate(values.begin(), values.begin() + static_cast<long>(turn % values.size()),
                values.end());
    for (const std::size_t value : values) {
      trial[axis] = only(value);
      int gain = 0;
      for (std::size_t other = 0; other < box.size(); ++other) {
        if (other == axis) continue;
        // A pair with a settled axis is certain, and one with an open axis only a hope.
        const int worth = std::has_single_bit(box[other]) ? 100 : 1;
        for (const std::size_t second : values_in(box[other])) {
          gain += missing.contains(pair_of(axis, value, other, second)) ? worth : 0;
        }
      }
      if (gain > best_gain && space.first(trial)) {
        best_gain = gain;
        box[axis] = only(value);
      }
    }
  }
  return *space.first(box);
}

}  // namespace

Box box_of(const Point& point) {
  Box box(point.size());
  std::transform(point.begin(), point.end(), box.begin(), only);
  return box;
}

std::vector<std::uint8_t> values_in(std::uint64_t set) {
  std::vector<std::uint8_t> values;
  for (; set != 0; set &= set - 1) values.push_back(lowest(set));
  return values;
}

std::size_t Space::add(Axis axis) {
  if (axis.values.size() > kMostValues) {
    throw InputError(fmt::format("{}: an axis takes at most {} values", axis.name, kMostValues));
  }
  axes_.push_back(std::move(axis));
  return axes_.size() - 1;
}

void Space::forbid(std::size_t axis, std::size_t value, std::size_t other_axis,
                   std::size_t other_value) {
  bans_.push_back({axis, value, other_axis, other_value});
}

Box Space::everything() const {
  Box box;
  for (const Axis& axis : axes_) box.push_back((only(axis.values.size() - 1) << 1U) - 1);
  return box;
}

bool Space::allows(const Point& point) const {
  return std::none_of(bans_.begin(), bans_.end(), [&](const Ban& ban) {
    return point[ban.axis] == ban.value && point[ban.other_axis] == ban.other_value;
  });
}

Box Space::constrained_part(const Box& box) const {
  Box part;
  for (const std::uint64_t set : box) part.push_back(set & (~set + 1));
  for (const Ban& ban : bans_) {
    part[ban.axis] = box[ban.axis];
    part[ban.other_axis] = box[ban.other_axis];
  }
  return part;
}

std::int64_t Space::count(const Box& box) const {
  const Box part = constrained_part(box);
  std::int64_t total = 0;
  for_each(part, [&](const Point&) { ++total; });
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    if (part[axis] != box[axis] &&
        __builtin_mul_overflow(total, std::popcount(box[axis]), &total)) {
      return INT64_MAX;
    }
  }
  return total;
}

std::optional<Point> Space::first(const Box& box) const {
  std::optional<Point> found;
  for_each(constrained_part(box), [&](const Point& point) {
    if (!found) found = point;
  });
  return found;
}

void Space::for_each(const Box& box, const std::function<void(const Point&)>& visit) const {
  if (std::find(box.begin(), box.end(), 0) != box.end()) return;
  Point point(box.size());
  std::transform(box.begin(), box.end(), point.begin(), lowest);
  do {
    if (allows(point)) visit(point);
  } while (advance(point, box));
}

std::string Space::describe(const Box& box, const Box& whole) const {
  std::vector<std::string> terms;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    if (box[axis] == whole[axis]) continue;
    std::vector<std::string_view> values;
    for (const std::size_t value : values_in(box[axis]))
      values.emplace_back(axes_[axis].values[value]);
    terms.push_back(axes_[axis].name + "=" + reports::join(values, "|"));
  }
  return reports::join(terms, " ");
}

void explore(const Space& space, const Box& box, const std::function<AxisSet(const Point&)>& trial,
             const std::function<void(const Box&)>& found) {
  const std::optional<Point> point = space.first(box);
  if (!point) return;
  const AxisSet consulted = trial(*point);
  Box alike = box;
  std::vector<Box> rest;
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    if (!consulted[axis]) continue;
    rest.push_back(alike);
    rest.back()[axis] &= ~only((*point)[axis]);
    alike[axis] = only((*point)[axis]);
  }
  found(alike);
  for (const Box& part : rest) explore(space, part, trial, found);
}

std::vector<Box> merge_boxes(std::vector<Box> boxes) {
  for (std::size_t before = 0; boxes.size() > 1 && boxes.size() != before;) {
    before = boxes.size();
    for (std::size_t axis = boxes.front().size(); axis-- > 0;) {
      std::map<Box, std::uint64_t> unions;
      for (Box& box : boxes) {
        const std::uint64_t set = std::exchange(box[axis], 0);
        unions[box] |= set;
      }
      boxes.clear();
      for (const auto& [others, set] : unions) boxes.emplace_back(others)[axis] = set;
    }
  }
  return boxes;
}

void cover_pairs(const Space& space, const Box& box, std::vector<Point>& rows,
                 std::optional<std::size_t> axis) {
  std::set<Pair> missing = pairs_in(box, axis);
  std::erase_if(missing, [&](const Pair& pair) { return !space.first(holding(box, pair)); });
  for (const Point& row : rows) strike_out(missing, row);
  while (!missing.empty()) {
    rows.push_back(greedy_row(space, holding(box, *missing.begin()), missing, rows.size()));
    strike_out(missing, rows.back());
  }
}

}  // namespace lockstep::matrix
