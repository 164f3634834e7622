#pragma once

#include <functional>
#include <map>
#include <vector>

#include "conformance/matrix/schedule.h"
#include "conformance/runner/cell_check.h"

namespace lockstep::runner {

// Runs the cells that a schedule gives one case, once for all those that are provably alike.
class SliceCheck {
 public:
  using Emit = std::function<void(CheckedCell&)>;

  SliceCheck(Runner& runner, PreparedCase& prepared, const matrix::Schedule& schedule,
             CellOptions options, bool dedup, Emit emit);

  void check(std::size_t case_index, const matrix::Slice& slice);

 private:
  // Cells that did the same work as `point`.
  struct CellClass {
    matrix::Point point;
    std::vector<matrix::Box> boxes;
  };

  // A cell without a fault that has run.
  struct Precedent {
    matrix::Point point;
    reports::Result result;
  };

  CheckedCell check_point(const matrix::Point& point);
  void check_listed(const std::vector<matrix::Point>& points);
  reports::Verdict check_or_reuse(const matrix::Point& point, std::vector<Precedent>& precedents);
  const Execution& plan_of(matrix::Point point);

  void check_classes(const matrix::Box& box);
  std::vector<CellClass> plan_classes(const matrix::Box& box);
  void check_fault_classes(std::uint8_t fault, const std::vector<CellClass>& twins);
  void emit_class(CheckedCell& checked, std::vector<matrix::Box> boxes);

  Runner& runner_;
  PreparedCase& prepared_;
  const matrix::Schedule& schedule_;
  CellOptions options_;
  bool dedup_;
  Emit emit_;
  const matrix::BackendMatrix* matrix_ = nullptr;
  // For the current backend, by the values of its program-level flags.
  std::map<matrix::Point, Execution> plans_;
};

}  // namespace lockstep::runner
