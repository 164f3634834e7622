#include "conformance/runner/selection.h"

#include <fmt/core.h>

#include <algorithm>

#include "conformance/faults/device.h"
#include "conformance/runner/devices.h"
#include "program/errors.h"

namespace lockstep::runner {
namespace {

template <typename T>
void add_once(std::vector<T>& values, const T& value) {
  if (std::find(values.begin(), values.end(), value) == values.end()) values.push_back(value);
}

bool names_a_fault(const Selection& selection) {
  return std::any_of(selection.faults.begin(), selection.faults.end(),
                     [](const std::string& fault) { return fault != "none"; });
}

std::vector<std::string> backend_names(const Selection& selection) {
  std::vector<std::string> names;
  for (const std::string& name : selection.backends) add_once(names, name);
  if (!names.empty()) return names;
  if (names_a_fault(selection) || !selection.defects.empty()) return {"cuda"};
  return {"reference", "cpu", "cuda"};
}

// Every backend accepts the built-in flags, and ignores those that it does not have.
reports::FlagValues parse_flags(const std::vector<std::string>& assignments,
                                const std::vector<const matrix::BackendTraits*>& backends) {
  reports::FlagValues flags;
  for (const std::string& assignment : assignments) {
    const std::size_t equals = assignment.find('=');
    const std::string name = assignment.substr(0, equals);
    std::vector<FlagSpec> specs;
    for (const matrix::BackendTraits* backend : backends) {
      if (Flags(backend->flag_specs).knows(name) || specs.empty()) specs = backend->flag_specs;
    }
    if (!Flags(specs).knows(name))
      specs.insert(specs.end(), flag_registry().begin(), flag_registry().end());
    Flags(specs).set(assignment);
    flags.emplace_back(name, assignment.substr(equals + 1));
  }
  return flags;
}

std::vector<reports::DeviceInfo> find_devices(const Selection& selection, bool needed) {
  std::vector<reports::DeviceInfo> devices;
  for (const std::string& name : selection.devices) {
    // A device that nothing will use needs only a valid name.
    if (needed || !faults::parse_device(name)) add_once(devices, find_device(name));
  }
  return needed && devices.empty() ? default_devices() : devices;
}

std::vector<std::string> find_defects(const Selection& selection,
                                      const std::vector<reports::DeviceInfo>& devices) {
  for (const std::string& name : selection.defects) {
    if (!find_defect(name).needs_virtual_gpu) continue;
    for (const reports::DeviceInfo& device : devices) {
      if (device.kind == reports::DeviceKind::Virtual) continue;
      throw InputError(
          fmt::format("--defect: {} needs a virtual device, and {} is not one", name, device.name));
    }
  }
  return selection.defects;
}

}  // namespace

bool Selection::is_whole() const {
  const std::vector<std::string> names = backend_names(*this);
  return std::find(names.begin(), names.end(), "cuda") != names.end() && devices.empty() &&
         flags.empty() && faults.empty() && defects.empty();
}

SelectedMatrix select_matrix(Runner& runner, const Selection& selection) {
  std::vector<const matrix::BackendTraits*> backends;
  bool on_device = false;
  for (const std::string& name : backend_names(selection)) {
    on_device |= backends.emplace_back(&runner.traits(name))->on_device;
  }
  matrix::Pins pins{.flags = parse_flags(selection.flags, backends)};
  for (const std::string& name : selection.faults) {
    pins.faults.emplace_back(name == "none" ? "" : find_fault(name).name);
  }
  pins.devices = find_devices(selection, on_device);
  if (selection.devices.empty() && !selection.defects.empty()) {
    std::erase_if(pins.devices,
                  [](const auto& device) { return device.kind != reports::DeviceKind::Virtual; });
  }
  pins.defects = find_defects(selection, pins.devices);

  std::vector<std::string> all_faults;
  for (const faults::Fault& fault : faults::all_faults()) all_faults.emplace_back(fault.name);
  SelectedMatrix selected{.devices = pins.devices};
  for (const matrix::BackendTraits* backend : backends)
    selected.backends.emplace_back(*backend, pins, all_faults);
  if (!on_device && (names_a_fault(selection) || !selection.defects.empty())) {
    selected.warnings.emplace_back(
        "faults and defects strike only the cuda backend, so they have no effect here");
  }
  return selected;
}

SelectedCell select_cell(Runner& runner, Selection selection) {
  for (const auto& [option, values] : {std::pair{"--backend", &selection.backends},
                                       {"--device", &selection.devices},
                                       {"--fault", &selection.faults},
                                       {"--defect", &selection.defects}}) {
    if (values->size() > 1)
      throw InputError(
          fmt::format("{}: this command runs one cell, so it takes one value", option));
  }
  if (selection.backends.empty()) selection.backends = {"cuda"};
  const matrix::BackendTraits& backend = runner.traits(selection.backends.front());
  if (selection.devices.empty() && backend.on_device) selection.devices = {default_device().name};

  SelectedMatrix selected = select_matrix(runner, selection);
  const matrix::BackendMatrix& matrix = selected.backends.front();
  const std::optional<matrix::Point> point = matrix.space().first(matrix.defaults());
  if (matrix.space().count(matrix.defaults()) != 1) {
    throw InputError("--flag: this command runs one cell, so a flag takes one value");
  }
  reports::Cell cell = matrix.cell(*point);
  cell.flags = parse_flags(selection.flags, {&backend});
  std::erase_if(cell.flags,
                [&](const auto& flag) { return !Flags(backend.flag_specs).knows(flag.first); });
  return {std::move(cell), std::move(selected.devices), std::move(selected.warnings)};
}

}  // namespace lockstep::runner
