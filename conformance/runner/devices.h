#pragma once

#include <string>
#include <vector>

#include "conformance/faults/catalog.h"
#include "reports/report.h"

// Names from the command line, checked. All of these throw InputError, with a suggestion.
namespace lockstep::runner {

// The seven virtual devices, less any that this NVRTC cannot compile for, and every real GPU.
std::vector<reports::DeviceInfo> default_devices();
// The first real GPU, or else virtual:sm_90.
reports::DeviceInfo default_device();
reports::DeviceInfo find_device(const std::string& name);
// A virtual device for each SM that NVRTC supports, and every real GPU.
std::vector<reports::DeviceInfo> all_devices();

const faults::Fault& find_fault(const std::string& name);
const faults::Defect& find_defect(const std::string& name);

}  // namespace lockstep::runner
