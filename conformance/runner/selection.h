#pragma once

#include <string>
#include <vector>

#include "conformance/matrix/backend_matrix.h"
#include "conformance/runner/runner.h"

// From the words on a command line to cells. Whatever is wrong with them is an InputError.
namespace lockstep::runner {

struct Selection {
  std::vector<std::string> backends;
  std::vector<std::string> devices;
  std::vector<std::string> flags;   // "NAME=VALUE"
  std::vector<std::string> faults;  // "none" too
  std::vector<std::string> defects;

  // Leaves `cuda` with all its default devices, flags and faults.
  bool is_whole() const;
};

struct SelectedMatrix {
  std::vector<matrix::BackendMatrix> backends;
  std::vector<reports::DeviceInfo> devices;
  // Options that have no effect on the backends that were named.
  std::vector<std::string> warnings;
};

// With no backend named: reference, cpu and cuda, or only cuda if a fault or a defect is named.
SelectedMatrix select_matrix(Runner& runner, const Selection& selection);

struct SelectedCell {
  reports::Cell cell;  // with the flags just as they were named
  std::vector<reports::DeviceInfo> devices;
  std::vector<std::string> warnings;
};

// For commands that run one cell, by default `cuda` on the default device.
SelectedCell select_cell(Runner& runner, Selection selection);

}  // namespace lockstep::runner
