#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "conformance/matrix/backend_matrix.h"

namespace lockstep::matrix {

enum class Level : std::uint8_t { Defaults, Pairwise, Full };

std::string_view name_of(Level level);
// Throws InputError.
Level parse_level(std::string_view name);

// The same on every machine.
std::uint64_t stable_hash(std::string_view text, std::uint64_t seed);

// The faults that only a program with a Loop or If on the device can meet.
bool needs_conditional_nodes(std::string_view fault);

// Part of one case's work that can run apart from the rest: a backend on some of its devices.
struct Slice {
  std::size_t backend = 0;
  std::uint64_t devices = 0;
};

// Which cells each case gets. It depends on the cases' names and on nothing that a run finds.
class Schedule {
 public:
  // Up to this many cases each get every pair of values. More cases share the pairs.
  static constexpr std::size_t kHandful = 8;

  Schedule(std::vector<BackendMatrix> backends, Level level, std::vector<std::string> case_names);

  const std::vector<BackendMatrix>& backends() const { return backends_; }
  Level level() const { return level_; }
  bool is_handful() const { return case_names_.size() <= kHandful; }

  // Empty for a case that belongs to other shards.
  std::vector<Slice> slices(std::size_t case_index, reports::Shard shard) const;
  // The selected cells of a slice, which are what `full` runs.
  Box box(const Slice& slice) const;
  // What the other two levels run, sorted by device.
  std::vector<Point> points(std::size_t case_index, const Slice& slice,
                            bool has_control_flow) const;

 private:
  std::vector<BackendMatrix> backends_;
  Level level_;
  std::vector<std::string> case_names_;
  // For each backend, points that hold every pair of values, and the case that runs each.
  std::vector<std::vector<Point>> pair_rows_;
  std::vector<std::vector<std::size_t>> row_cases_;
};

}  // namespace lockstep::matrix
