#include "conformance/matrix/backend_matrix.h"

#include <algorithm>
#include <map>

#include "executors/cuda/gates.h"
#include "program/errors.h"

namespace lockstep::matrix {
namespace {

Flags flags_with(const BackendTraits& backend, const reports::FlagValues& set) {
  Flags flags(backend.flag_specs);
  for (const auto& [name, value] : set) flags.set(name, value);
  return flags;
}

std::vector<std::string> without_repeats(const std::vector<std::string>& values) {
  std::vector<std::string> distinct;
  for (const std::string& value : values) {
    if (std::find(distinct.begin(), distinct.end(), value) == distinct.end())
      distinct.push_back(value);
  }
  return distinct;
}

std::vector<std::string> or_none(const std::vector<std::string>& values) {
  return values.empty() ? std::vector<std::string>{""} : without_repeats(values);
}

// A kill switch pins its flag, whatever was asked.
std::vector<std::string> pinned_values(const BackendTraits& backend, const FlagSpec& spec,
                                       const reports::FlagValues& pinned) {
  std::vector<std::string> values;
  for (const auto& [name, value] : pinned) {
    if (name == spec.name) values.push_back(flags_with(backend, {{name, value}}).text(name));
  }
  if (!spec.kill_switch.empty() && !flags_with(backend, {{spec.name, "true"}}).enabled(spec.name)) {
    values.emplace_back("false");
  }
  return without_repeats(values);
}

std::optional<std::size_t> index_of(const Axis& axis, const std::string& value) {
  const auto found = std::find(axis.values.begin(), axis.values.end(), value);
  if (found == axis.values.end()) return std::nullopt;
  return found - axis.values.begin();
}

}  // namespace

reports::FlagValues effective_flags(const BackendTraits& backend, const reports::FlagValues& set) {
  const Flags flags = flags_with(backend, set);
  reports::FlagValues values;
  for (const Flags::Setting& setting : flags.settings()) {
    if (backend.varies(*setting.spec)) values.emplace_back(setting.spec->name, setting.value);
  }
  return values;
}

BackendMatrix::BackendMatrix(BackendTraits backend, const Pins& pins,
                             const std::vector<std::string>& all_faults)
    : backend_(std::move(backend)) {
  const Pins none;
  const Pins& device_pins = backend_.on_device ? pins : none;
  std::vector<std::string> devices;
  for (const reports::DeviceInfo& device : device_pins.devices) devices.push_back(device.name);
  add_axis({"device", or_none(devices)}, true);
  add_axis({"defect", or_none(device_pins.defects)}, true);

  // A defect is there to be noticed by wrong outputs, so it switches off the faults not named.
  std::vector<std::string> faults = device_pins.faults;
  faults_are_pinned_ = !faults.empty();
  if (faults.empty() && backend_.on_device && pins.defects.empty()) faults = all_faults;
  const bool fault_free = !faults_are_pinned_ || index_of({"", faults}, "");
  faults.insert(faults.begin(), "");
  add_axis({"fault", without_repeats(faults)}, faults_are_pinned_);
  if (!fault_free) selected_[kFault] = defaults_[kFault] = selected_[kFault] & ~only(0);

  add_flag_axes(pins.flags);
  forbid_conflicts();
  const std::optional<Point> first = space_.first(selected_);
  const Flags flags = flags_with(backend_, cell(first.value_or(Point(selected_.size()))).flags);
  if (!first)
    throw InputError("--flag: " + flags.conflict().value_or("these cannot hold together"));

  for (const reports::DeviceInfo& device : device_pins.devices) {
    has_device_loops_.push_back(device.sm >= flags.integer(cuda::kDeviceLoops.min_sm_flag));
  }
  has_device_loops_.resize(space_.axes()[kDevice].values.size());
}

void BackendMatrix::add_axis(Axis axis, bool pinned) {
  space_.add(std::move(axis));
  selected_.push_back(space_.everything().back());
  defaults_.push_back(pinned ? selected_.back() : only(0));
  pinned_.push_back(pinned);
  program_axes_.push_back(false);
}

void BackendMatrix::add_flag_axes(const reports::FlagValues& pinned) {
  for (const FlagSpec& spec : backend_.flag_specs) {
    const std::vector<std::string> named = pinned_values(backend_, spec, pinned);
    if (!backend_.varies(spec)) continue;
    // Naming a flag also settles those that it implies, unless they are named too.
    const std::optional<std::size_t> implier = flag_axis(spec.implied_by);
    if (named.empty() && implier && pinned_[*implier]) continue;
    std::vector<std::string> values = named.empty() ? spec.values : named;
    if (values.empty()) values.push_back(spec.default_value);
    add_axis({spec.name, values}, !named.empty());
    program_axes_.back() =
        backend_.built_in && !spec.cuda_only && spec.name != "graph" && spec.name != "async";
  }
}

void BackendMatrix::forbid_conflicts() {
  const auto forbid = [&](const std::string& name, const std::string& other_name,
                          const std::string& other_value) {
    const std::optional<std::size_t> axis = flag_axis(name);
    const std::optional<std::size_t> other_axis = flag_axis(other_name);
    if (!axis || !other_axis) return;
    const auto value = index_of(space_.axes()[*axis], "true");
    const auto other = index_of(space_.axes()[*other_axis], other_value);
    if (value && other) space_.forbid(*axis, *value, *other_axis, *other);
  };
  for (const FlagSpec& spec : backend_.flag_specs) forbid(spec.name, spec.conflicts_with, "true");

  // Forcing operators to the host while forbidding the host can only be refused.
  const std::string whole = "require_full_compilation";
  const std::optional<std::size_t> whole_axis = flag_axis(whole);
  const std::optional<std::size_t> forced = flag_axis("host_ops");
  if (!whole_axis || !forced || (pinned_[*whole_axis] && pinned_[*forced])) return;
  for (const std::string& operators : space_.axes()[*forced].values) {
    if (!flags_with(backend_, {{"host_ops", operators}}).list("host_ops").empty()) {
      forbid(whole, "host_ops", operators);
    }
  }
}

std::optional<std::size_t> BackendMatrix::flag_axis(const std::string& name) const {
  for (std::size_t axis = kFirstFlag; axis < space_.axes().size(); ++axis) {
    if (space_.axes()[axis].name == name) return axis;
  }
  return std::nullopt;
}

reports::Cell BackendMatrix::cell(const Point& point) const {
  const auto value_on = [&](std::size_t axis) -> const std::string& {
    return space_.axes()[axis].values[point[axis]];
  };
  reports::Cell cell{.backend = backend_.name,
                     .device = value_on(kDevice),
                     .fault = value_on(kFault),
                     .defect = value_on(kDefect)};
  for (const FlagSpec& spec : backend_.flag_specs) {
    const std::optional<std::size_t> axis = flag_axis(spec.name);
    if (!axis) continue;
    const std::optional<std::size_t> implier = flag_axis(spec.implied_by);
    if (value_on(*axis) != (implier ? value_on(*implier) : spec.default_value)) {
      cell.flags.emplace_back(spec.name, value_on(*axis));
    }
  }
  return cell;
}

Point BackendMatrix::with_implications(Point point) const {
  for (const FlagSpec& spec : backend_.flag_specs) {
    const std::optional<std::size_t> axis = flag_axis(spec.name);
    const std::optional<std::size_t> implier = flag_axis(spec.implied_by);
    if (!axis || !implier || point[*axis] != 0 || pinned_[*axis]) continue;
    const std::string& implied = space_.axes()[*implier].values[point[*implier]];
    point[*axis] = static_cast<std::uint8_t>(index_of(space_.axes()[*axis], implied).value_or(0));
  }
  return point;
}

Point BackendMatrix::with_impliers(Point point) const {
  const auto follow = [&](std::size_t axis, std::size_t leader) {
    const auto value = index_of(space_.axes()[axis], space_.axes()[leader].values[point[leader]]);
    if (value && !pinned_[axis]) point[axis] = static_cast<std::uint8_t>(*value);
  };
  for (const FlagSpec& spec : backend_.flag_specs) {
    const std::optional<std::size_t> axis = flag_axis(spec.name);
    const std::optional<std::size_t> implier = flag_axis(spec.implied_by);
    if (axis && implier && point[*axis] != 0) follow(*implier, *axis);
  }
  return with_implications(std::move(point));
}

AxisSet BackendMatrix::flag_axes_except(const std::vector<std::string>& names) const {
  AxisSet axes(selected_.size(), true);
  std::fill_n(axes.begin(), kFirstFlag, false);
  for (const std::string& name : names) {
    if (const std::optional<std::size_t> axis = flag_axis(name)) axes[*axis] = false;
  }
  return axes;
}

std::string BackendMatrix::describe() const {
  Box unnamed(selected_.size());
  for (std::size_t axis = 0; axis < kFirstFlag; ++axis) {
    if (space_.axes()[axis].values == std::vector<std::string>{""}) unnamed[axis] = only(0);
  }
  const std::string axes = space_.describe(selected_, unnamed);
  return axes.empty() ? backend_.name : backend_.name + " " + axes;
}

}  // namespace lockstep::matrix
