#pragma once

#include <string>

#include "conformance/runner/cell_check.h"

namespace lockstep::runner {

inline constexpr char kBundleCase[] = "case.json";
inline constexpr char kBundleReport[] = "report.json";

// Writes all that is needed to study and replay a failure elsewhere, into a new folder under
// `parent`, and returns that folder.
std::string write_bundle(const std::string& parent, Runner& runner, PreparedCase& prepared,
                         const CheckedCell& checked);

// Writes FOLDER/NAME.npy for each tensor, making the folder.
void save_tensors(const std::string& folder, const Bindings& tensors);

}  // namespace lockstep::runner
