#include "conformance/matrix/schedule.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <set>

#include "program/errors.h"

namespace lockstep::matrix {
namespace {

constexpr std::array<std::string_view, 3> kLevelNames = {"defaults", "pairwise", "full"};
constexpr std::size_t kDevice = BackendMatrix::kDevice;
constexpr std::size_t kDefect = BackendMatrix::kDefect;
constexpr std::size_t kFault = BackendMatrix::kFault;

std::vector<Point> points_in(const Space& space, const Box& box) {
  std::vector<Point> points;
  space.for_each(box, [&](const Point& point) { points.push_back(point); });
  return points;
}

// Every device with every fault at the first flag values, then the rest of the pairs. A fault can
// end a run early, so the pairs of other axes are covered without one.
std::vector<Point> rows_with_every_pair(const BackendMatrix& matrix) {
  std::vector<Point> rows;
  for (const std::uint64_t faults : {only(0), ~only(0)}) {
    Box box = matrix.selected();
    box[kFault] &= faults;
    if (box[kFault] == 0) continue;
    Box plain = box_of(*matrix.space().first(box));
    std::copy_n(box.begin(), BackendMatrix::kFirstFlag, plain.begin());
    std::vector<Point> part = points_in(matrix.space(), plain);
    const bool only_fault_pairs = faults != only(0) && !rows.empty();
    cover_pairs(matrix.space(), box, part, only_fault_pairs ? std::optional(kFault) : std::nullopt);
    rows.insert(rows.end(), part.begin(), part.end());
  }
  return rows;
}

// The highest bid wins, so a new case takes a few rows and moves no others.
std::size_t case_for_row(const std::vector<std::string>& names, std::size_t row) {
  std::pair<std::uint64_t, std::size_t> best;
  for (std::size_t i = 0; i < names.size(); ++i)
    best = std::max(best, {stable_hash(names[i], row), i});
  return best.second;
}

// One case's cells in a large suite: it meets every device and every flag value, but few pairs.
class CaseRows {
 public:
  CaseRows(const BackendMatrix& matrix, const std::string& name) : matrix_(matrix), name_(name) {
    first_ = *matrix.space().first(matrix.selected());
    place_devices();
    for (std::size_t axis = BackendMatrix::kFirstFlag; axis < first_.size(); ++axis) {
      for (const std::uint8_t value : values_in(matrix.selected()[axis] & ~only(first_[axis]))) {
        place_value(axis, value);
      }
    }
  }

  std::vector<Point> take(bool has_control_flow) {
    std::vector<Point> rows;
    std::vector<Point> bases = plain_;
    for (const Point& row : varied_) bases.push_back(matrix_.with_implications(row));
    for (const Point& base : bases) {
      Box box = box_of(base);
      box[kDefect] = matrix_.defaults()[kDefect];
      box[kFault] = matrix_.defaults()[kFault];
      for (Point& row : points_in(matrix_.space(), box)) rows.push_back(std::move(row));
    }
    if (!matrix_.faults_are_pinned()) add_faults(bases, has_control_flow, rows);
    return rows;
  }

 private:
  std::size_t pick(std::size_t choices) { return stable_hash(name_, ~draws_++) % choices; }

  // One device on each side of the loop policy's line keeps the first flag values.
  void place_devices() {
    std::vector<std::uint8_t> devices = values_in(matrix_.selected()[kDevice]);
    for (std::size_t i = devices.size(); i > 1; --i) std::swap(devices[i - 1], devices[pick(i)]);
    std::set<bool> sides;
    for (const std::uint8_t device : devices) {
      auto& rows = sides.insert(matrix_.has_device_loops(device)).second ? plain_ : varied_;
      rows.emplace_back(first_)[kDevice] = device;
    }
  }

  void place_value(std::size_t axis, std::uint8_t value) {
    const std::size_t start = varied_.empty() ? 0 : pick(varied_.size());
    for (std::size_t step = 0; step < varied_.size(); ++step) {
      Point& row = varied_[(start + step) % varied_.size()];
      if (row[axis] != first_[axis]) continue;
      row[axis] = value;
      if (matrix_.space().allows(row)) return;
      row[axis] = first_[axis];
    }
    Box box = matrix_.selected();
    box[axis] = only(value);
    box[kDevice] = only(plain_[pick(plain_.size())][kDevice]);
    if (const std::optional<Point> row = matrix_.space().first(box)) varied_.push_back(*row);
  }

  // Faults join cells that run anyway, whose kernels are then already compiled.
  void add_faults(const std::vector<Point>& bases, bool has_control_flow,
                  std::vector<Point>& rows) {
    std::vector<std::uint8_t> general;
    for (const std::uint8_t fault : values_in(matrix_.selected()[kFault] & ~only(0))) {
      if (!needs_conditional_nodes(matrix_.space().axes()[kFault].values[fault])) {
        general.push_back(fault);
      } else if (has_control_flow) {
        for (const Point& row : plain_) rows.emplace_back(row)[kFault] = fault;
      }
    }
    if (general.empty()) return;
    const std::uint8_t fault = general[pick(general.size())];
    rows.emplace_back(bases[pick(bases.size())])[kFault] = fault;
  }

  const BackendMatrix& matrix_;
  const std::string& name_;
  std::uint64_t draws_ = 0;
  Point first_;
  std::vector<Point> plain_;
  std::vector<Point> varied_;
};

}  // namespace

std::string_view name_of(Level level) { return kLevelNames[static_cast<std::size_t>(level)]; }

Level parse_level(std::string_view name) {
  const auto* const found = std::find(kLevelNames.begin(), kLevelNames.end(), name);
  if (found == kLevelNames.end()) {
    throw InputError(
        fmt::format("--matrix: unknown level '{}'{}; the levels are defaults, pairwise and full",
                    name, suggestion(name, kLevelNames)));
  }
  return static_cast<Level>(found - kLevelNames.begin());
}

std::uint64_t stable_hash(std::string_view text, std::uint64_t seed) {
  return XXH64(text.data(), text.size(), seed);
}

bool needs_conditional_nodes(std::string_view fault) {
  return fault == "conditional-kernel-missing" || fault == "driver-too-old";
}

Schedule::Schedule(std::vector<BackendMatrix> backends, Level level,
                   std::vector<std::string> case_names)
    : backends_(std::move(backends)), level_(level), case_names_(std::move(case_names)) {
  if (level_ != Level::Pairwise) return;
  for (const BackendMatrix& matrix : backends_) {
    const std::size_t count = pair_rows_.emplace_back(rows_with_every_pair(matrix)).size();
    std::vector<std::size_t>& cases = row_cases_.emplace_back();
    for (std::size_t row = 0; row < count; ++row) cases.push_back(case_for_row(case_names_, row));
  }
}

std::vector<Slice> Schedule::slices(std::size_t case_index, reports::Shard shard) const {
  std::vector<Slice> all;
  for (std::size_t backend = 0; backend < backends_.size(); ++backend) {
    const std::uint64_t devices = backends_[backend].selected()[kDevice];
    if (!is_handful()) {
      all.push_back({backend, devices});
      continue;
    }
    for (const std::uint8_t device : values_in(devices)) all.push_back({backend, only(device)});
  }
  // Dealt out in turn: whole cases, or the slices of a handful.
  std::vector<Slice> mine;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::size_t turn = is_handful() ? case_index * all.size() + i : case_index;
    if (static_cast<int>(turn % shard.count) == shard.index - 1) mine.push_back(all[i]);
  }
  return mine;
}

Box Schedule::box(const Slice& slice) const {
  Box box = backends_[slice.backend].selected();
  box[kDevice] = slice.devices;
  return box;
}

std::vector<Point> Schedule::points(std::size_t case_index, const Slice& slice,
                                    bool has_control_flow) const {
  const BackendMatrix& matrix = backends_[slice.backend];
  std::vector<Point> rows;
  if (level_ == Level::Defaults) {
    rows = points_in(matrix.space(), matrix.defaults());
  } else {
    if (!is_handful()) rows = CaseRows(matrix, case_names_[case_index]).take(has_control_flow);
    for (std::size_t row = 0; row < pair_rows_[slice.backend].size(); ++row) {
      if (is_handful() || row_cases_[slice.backend][row] == case_index) {
        rows.push_back(pair_rows_[slice.backend][row]);
      }
    }
  }
  std::erase_if(rows, [&](const Point& row) { return (only(row[kDevice]) & slice.devices) == 0; });
  std::sort(rows.begin(), rows.end());
  rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
  return rows;
}

}  // namespace lockstep::matrix
