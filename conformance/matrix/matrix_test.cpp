#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include <map>
#include <set>

#include "conformance/matrix/schedule.h"
#include "program/errors.h"

namespace lockstep::matrix {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;
using ::testing::ThrowsMessage;

constexpr std::size_t kDevice = BackendMatrix::kDevice;
constexpr std::size_t kFault = BackendMatrix::kFault;

std::size_t draw(std::size_t least, std::size_t past) {
  return *rc::gen::resize(100, rc::gen::inRange(least, past));
}

Space random_space() {
  Space space;
  const std::size_t axes = draw(2, 6);
  for (std::size_t axis = 0; axis < axes; ++axis)
    space.add({"a", std::vector<std::string>(draw(2, 4))});
  for (std::size_t bans = draw(0, 3); bans > 0; --bans) {
    space.forbid(0, draw(0, 2), draw(1, axes), draw(0, 2));
  }
  return space;
}

std::multiset<Point> points_of(const Space& space, const std::vector<Box>& boxes) {
  std::multiset<Point> points;
  for (const Box& box : boxes)
    space.for_each(box, [&](const Point& point) { points.insert(point); });
  return points;
}

template <typename Points>
std::set<std::array<std::size_t, 4>> pairs_of(const Points& points) {
  std::set<std::array<std::size_t, 4>> pairs;
  for (const Point& point : points) {
    for (std::size_t a = 0; a < point.size(); ++a) {
      for (std::size_t b = a + 1; b < point.size(); ++b) pairs.insert({a, point[a], b, point[b]});
    }
  }
  return pairs;
}

RC_GTEST_PROP(Space, ExploringSplitsItIntoPartsThatBehaveAlike, ()) {
  const Space space = random_space();
  const std::uint64_t seed = draw(0, 1000);
  // A program whose next read, and whether it reads on, depends on what it has read so far.
  const auto behave = [&](const Point& point, AxisSet& read) {
    std::uint64_t state = seed;
    for (int step = 0; step < 3 && state % 5 != 0; ++step) {
      const std::size_t axis = state % point.size();
      read[axis] = true;
      state = stable_hash(std::to_string(point[axis]), state);
    }
    return state;
  };
  std::vector<Box> parts;
  std::uint64_t outcome = 0;
  explore(
      space, space.everything(),
      [&](const Point& point) {
        AxisSet read(point.size());
        outcome = behave(point, read);
        return read;
      },
      [&](const Box& part) {
        AxisSet ignored(part.size());
        for (const Point& point : points_of(space, {part}))
          RC_ASSERT(behave(point, ignored) == outcome);
        RC_ASSERT(space.count(part) == std::ssize(points_of(space, {part})));
        parts.push_back(part);
      });
  const std::multiset<Point> all = points_of(space, {space.everything()});
  RC_ASSERT(points_of(space, parts) == all);
  parts.pop_back();
  RC_ASSERT(points_of(space, merge_boxes(parts)) == points_of(space, parts));
}

RC_GTEST_PROP(Space, CoveringRowsAreAllowedAndHoldEveryAllowedPair, ()) {
  const Space space = random_space();
  std::vector<Point> rows;
  cover_pairs(space, space.everything(), rows);
  for (const Point& row : rows) RC_ASSERT(space.allows(row));
  RC_ASSERT(pairs_of(rows) == pairs_of(points_of(space, {space.everything()})));
}

BackendMatrix cuda_matrix(Pins pins = {}, std::vector<FlagSpec> more_flags = {}) {
  for (const int sm : {75, 80, 86, 89, 90, 100, 120}) {
    pins.devices.push_back({.name = "virtual:sm_" + std::to_string(sm), .sm = sm});
  }
  more_flags.insert(more_flags.begin(), flag_registry().begin(), flag_registry().end());
  return {{"cuda", more_flags, true, true},
          pins,
          {"conditional-kernel-missing", "no-driver", "out-of-memory"}};
}

std::vector<std::string> case_names(int count) {
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i) names.push_back("case" + std::to_string(i));
  return names;
}

std::vector<Point> case_points(const Schedule& schedule, std::size_t index,
                               reports::Shard shard = {}) {
  std::vector<Point> points;
  for (const Slice& slice : schedule.slices(index, shard)) {
    for (Point& point : schedule.points(index, slice, index % 2 == 0))
      points.push_back(std::move(point));
  }
  return points;
}

TEST(BackendMatrix, ANewFlagJoinsByItself) {
  const BackendMatrix usual = cuda_matrix();
  const BackendMatrix wider =
      cuda_matrix({}, {{"tile", FlagKind::Choice, "a", "", {"a", "b", "c"}}});
  EXPECT_EQ(wider.space().count(wider.selected()), 3 * usual.space().count(usual.selected()));
}

TEST(BackendMatrix, LeavesOutEveryConflictAndRefusesOneThatIsPinned) {
  for (const FlagSpec& spec : flag_registry()) {
    if (spec.conflicts_with.empty()) continue;
    EXPECT_THAT(
        [&] {
          cuda_matrix({.flags = {{spec.name, "true"}, {spec.conflicts_with, "true"}}});
        },
        ThrowsMessage<InputError>(HasSubstr("conflicts with " + spec.conflicts_with)));
    const Schedule schedule({cuda_matrix({.flags = {{spec.name, "true"}}})}, Level::Pairwise,
                            {"one"});
    for (const Point& point : case_points(schedule, 0)) {
      Flags flags;
      for (const auto& [name, value] : schedule.backends()[0].cell(point).flags)
        flags.set(name, value);
      EXPECT_EQ(flags.conflict(), std::nullopt);
    }
  }
}

TEST(BackendMatrix, PinningAFlagSettlesThoseThatItImplies) {
  const BackendMatrix matrix = cuda_matrix({.flags = {{"compiler", "false"}, {"fuse", "true"}}});
  EXPECT_THAT(matrix.describe(), ::testing::Not(HasSubstr("decompose")));
  const reports::Cell cell = matrix.cell(*matrix.space().first(matrix.selected()));
  EXPECT_THAT(cell.flags, ElementsAre(Pair("compiler", "false"), Pair("fuse", "true")));
  EXPECT_THAT(effective_flags(matrix.backend(), cell.flags),
              ::testing::Contains(Pair("decompose", "false")));
}

TEST(Schedule, PairwiseHoldsEveryPairWhateverTheNumberOfCases) {
  const BackendMatrix matrix = cuda_matrix();
  std::vector<Point> covering;
  cover_pairs(matrix.space(), matrix.selected(), covering);
  for (const int count : {1, 9, 60}) {
    const Schedule schedule({matrix}, Level::Pairwise, case_names(count));
    std::vector<Point> all;
    for (int index = 0; index < count; ++index) {
      for (const Point& point : case_points(schedule, index)) all.push_back(point);
    }
    EXPECT_EQ(pairs_of(all), pairs_of(covering)) << count;
  }
}

TEST(Schedule, EachCaseOfASuiteMeetsEveryDeviceAndFlagValueWithoutAFault) {
  const BackendMatrix matrix = cuda_matrix();
  const Schedule schedule({matrix}, Level::Pairwise, case_names(200));
  Box wanted = matrix.selected();
  wanted[kFault] = only(0);
  std::size_t cells = 0;
  for (std::size_t index = 0; index < 200; ++index) {
    Box met(wanted.size());
    std::set<bool> sides_at_defaults;
    for (const Point& point : case_points(schedule, index)) {
      ++cells;
      if (point[kFault] != 0) continue;
      for (std::size_t axis = 0; axis < met.size(); ++axis) met[axis] |= only(point[axis]);
      if (matrix.cell(point).flags.empty())
        sides_at_defaults.insert(matrix.has_device_loops(point[kDevice]));
    }
    EXPECT_EQ(met, wanted);
    EXPECT_EQ(sides_at_defaults.size(), 2);
  }
  EXPECT_LT(cells, 200 * 10);
}

TEST(Schedule, ANewCaseGivesNoOtherCaseANewCell) {
  const Schedule before({cuda_matrix()}, Level::Pairwise, case_names(30));
  const Schedule after({cuda_matrix()}, Level::Pairwise, case_names(31));
  for (std::size_t index = 0; index < 30; ++index) {
    EXPECT_THAT(case_points(after, index), ::testing::IsSubsetOf(case_points(before, index)));
  }
}

TEST(Schedule, ShardsShareOutTheCellsEvenly) {
  for (const int count : {2, 40}) {
    const Schedule schedule({cuda_matrix()}, Level::Defaults, case_names(count));
    std::map<int, int> sizes;
    for (int index = 0; index < count; ++index) {
      std::vector<Point> joined;
      for (int shard = 1; shard <= 3; ++shard) {
        for (const Point& point : case_points(schedule, index, {shard, 3})) {
          joined.push_back(point);
          ++sizes[shard];
        }
      }
      EXPECT_THAT(joined, ::testing::UnorderedElementsAreArray(case_points(schedule, index)));
    }
    EXPECT_GE(sizes[3], sizes[1] * 3 / 4);
  }
}

}  // namespace
}  // namespace lockstep::matrix
