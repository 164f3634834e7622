#include "conformance/runner/slice_check.h"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep::runner {
namespace {

using matrix::AxisSet;
using matrix::Box;
using matrix::only;
using matrix::Point;

constexpr std::size_t kDevice = matrix::BackendMatrix::kDevice;
constexpr std::size_t kDefect = matrix::BackendMatrix::kDefect;
constexpr std::size_t kFault = matrix::BackendMatrix::kFault;

// `chosen` where `axes` says so, and otherwise `rest`.
template <typename Values>
Values blend(const AxisSet& axes, const Values& chosen, Values rest) {
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis]) rest[axis] = chosen[axis];
  }
  return rest;
}

// A refusal is as good as a plan. Empty if nothing is known.
std::string plan_key(const Execution& plan) {
  return plan.stop == Stop::Unsupported ? "refused: " + plan.error : plan.text.value_or("");
}

// The axes other than the program-level flags on which a cell's verdict can depend.
AxisSet launch_axes(const matrix::BackendMatrix& matrix, const reports::Result& result) {
  AxisSet axes = matrix.flag_axes_except(result.unread_flags);
  axes = blend(matrix.program_axes(), AxisSet(axes.size(), false), axes);
  axes[kDevice] = axes[kDefect] = axes[kFault] = true;
  return axes;
}

// Fault cells are alike if their twins without the fault ended alike and called the driver alike.
// A damaged cache is met before any of those calls but the loading of modules.
std::string fault_key(const CheckedCell& twin, const std::string& fault, bool by_device) {
  const reports::Result& result = twin.result;

  const bool own_device = by_device || !result.cell.device.starts_with("virtual");
  const std::uint64_t calls =
      fault == kCorruptCache ? twin.execution.counters.module_loads : twin.execution.call_digest;
  return fmt::format("{} {} {} {} {}", own_device ? result.cell.device : "", result.cell.defect,
                     name_of(result.verdict), calls, result.message);
}

}  // namespace

SliceCheck::SliceCheck(Runner& runner, PreparedCase& prepared, const matrix::Schedule& schedule,
                       CellOptions options, bool dedup, Emit emit)
    : runner_(runner),
      prepared_(prepared),
      schedule_(schedule),
      options_(options),
      dedup_(dedup),
      emit_(std::move(emit)) {}

void SliceCheck::check(std::size_t case_index, const matrix::Slice& slice) {
  const matrix::BackendMatrix* matrix = &schedule_.backends()[slice.backend];
  if (std::exchange(matrix_, matrix) != matrix) plans_.clear();
  if (schedule_.level() != matrix::Level::Full) {
    check_listed(schedule_.points(case_index, slice, prepared_.has_control_flow()));
  } else if (dedup_ && matrix->backend().built_in && !matrix->backend().flag_specs.empty()) {
    check_classes(schedule_.box(slice));
  } else {
    matrix->space().for_each(schedule_.box(slice), [&](const Point& point) {
      CheckedCell checked = check_point(point);
      emit_(checked);
    });
  }
}

CheckedCell SliceCheck::check_point(const Point& point) {
  return check_cell(runner_, prepared_, matrix_->cell(point), options_);
}

// A plan does not depend on the device, so the first one serves for all.
const Execution& SliceCheck::plan_of(Point point) {
  point = blend(matrix_->program_axes(), point, *matrix_->space().first(matrix_->selected()));
  point[kFault] = 0;
  const auto [plan, is_new] = plans_.try_emplace(point);
  if (is_new) {
    plan->second = runner_.execute(prepared_.workload(), {matrix_->cell(point), Job::DigestPlan});
  }
  return plan->second;
}

void SliceCheck::check_listed(const std::vector<Point>& points) {
  std::vector<Precedent> precedents;
  std::set<Point> done(points.begin(), points.end());
  for (const Point& point : points) {
    if (check_or_reuse(point, precedents) != reports::Verdict::Unsupported) continue;
    // Flags that make the backend decline a case must not keep the case off that device.
    Point plain = *matrix_->space().first(matrix_->selected());
    plain[kDevice] = point[kDevice];
    plain[kDefect] = point[kDefect];
    if (done.insert(plain).second) check_or_reuse(plain, precedents);
  }
}

reports::Verdict SliceCheck::check_or_reuse(const Point& point,
                                            std::vector<Precedent>& precedents) {
  for (const Precedent& earlier : precedents) {
    if (blend(launch_axes(*matrix_, earlier.result), earlier.point, point) != point) continue;
    const std::string plan = plan_key(plan_of(point));
    if (plan.empty() || plan != plan_key(plan_of(earlier.point))) continue;
    CheckedCell reused{earlier.result};
    reused.result.same_as = earlier.result.cell.label();
    reused.result.seconds = 0;
    reused.result.cell = matrix_->cell(point);
    reused.result.effective_flags =
        matrix::effective_flags(matrix_->backend(), reused.result.cell.flags);
    emit_(reused);
    return reused.result.verdict;
  }
  CheckedCell checked = check_point(point);
  if (dedup_ && matrix_->backend().built_in && point[kFault] == 0)
    precedents.push_back({point, checked.result});
  emit_(checked);
  return checked.result.verdict;
}

// Only the program-level axes of the boxes mean anything.
std::vector<SliceCheck::CellClass> SliceCheck::plan_classes(const Box& box) {
  std::vector<CellClass> classes;
  std::map<std::string, std::size_t> places;
  std::size_t place = 0;
  const auto trial = [&](const Point& point) {
    const Execution& plan = plan_of(point);
    const std::string key = plan_key(plan);
    place = key.empty() ? classes.size() : places.try_emplace(key, classes.size()).first->second;
    if (place == classes.size()) classes.push_back({point});
    AxisSet unread =
        matrix_->flag_axes_except(key.empty() ? std::vector<std::string>() : plan.flags_read);
    if (key.empty()) return matrix_->program_axes();
    return blend(unread, AxisSet(unread.size(), false), matrix_->program_axes());
  };
  explore(matrix_->space(), box, trial,
          [&](const Box& alike) { classes[place].boxes.push_back(alike); });
  for (CellClass& plan : classes) {
    plan.boxes = matrix::merge_boxes(std::move(plan.boxes));
    // Otherwise compiler=false would only ever be stood for, and never run.
    const Point plain = matrix_->with_impliers(plan.point);
    if (plain == plan.point) continue;
    const std::string key = plan_key(plan_of(plan.point));
    if (!key.empty() && key == plan_key(plan_of(plain))) plan.point = plain;
  }
  return classes;
}

void SliceCheck::check_classes(const Box& box) {
  const std::vector<std::uint8_t> faults = matrix::values_in(box[kFault] & ~only(0));
  std::map<std::pair<std::uint8_t, std::string>, std::vector<CellClass>> twins;
  Box fault_free = box;
  fault_free[kFault] = only(0);
  for (const CellClass& plan : plan_classes(fault_free)) {
    CheckedCell checked;
    CellClass launch;
    const auto trial = [&](const Point& point) {
      launch.point = point;
      checked = check_point(point);
      return launch_axes(*matrix_, checked.result);
    };
    const auto found = [&](const Box& alike) {
      launch.boxes.clear();
      for (const Box& part : plan.boxes)
        launch.boxes.push_back(blend(matrix_->program_axes(), part, alike));
      for (const std::uint8_t fault : faults) {
        const std::string& name = matrix_->space().axes()[kFault].values[fault];
        twins[{fault, fault_key(checked, name, schedule_.is_handful())}].push_back(launch);
      }
      if ((box[kFault] & only(0)) != 0) emit_class(checked, launch.boxes);
    };
    explore(matrix_->space(),
            blend(matrix_->program_axes(), matrix::box_of(plan.point), fault_free), trial, found);
  }
  for (const auto& [key, alike] : twins) check_fault_classes(key.first, alike);
}

// The cell that runs varies from case to case, so that every device meets every fault.
void SliceCheck::check_fault_classes(std::uint8_t fault, const std::vector<CellClass>& twins) {
  Point point = twins[matrix::stable_hash(prepared_.source().name, fault) % twins.size()].point;
  point[kFault] = fault;
  std::vector<Box> boxes;
  for (const CellClass& twin : twins) {
    for (const Box& box : twin.boxes) boxes.emplace_back(box)[kFault] = only(fault);
  }
  CheckedCell checked = check_point(point);
  emit_class(checked, std::move(boxes));
}

void SliceCheck::emit_class(CheckedCell& checked, std::vector<Box> boxes) {
  checked.result.cells = 0;
  for (const Box& box : matrix::merge_boxes(std::move(boxes))) {
    Box whole = matrix_->selected();
    whole[kFault] = box[kFault];
    checked.result.cells += matrix_->space().count(box);
    checked.result.stands_for.push_back(matrix_->space().describe(box, whole));
  }
  emit_(checked);
}

}  // namespace lockstep::runner
