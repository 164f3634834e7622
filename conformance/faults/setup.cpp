#include "conformance/faults/setup.h"

#include <cstdlib>
#include <sstream>

namespace lockstep::faults {
namespace {

constexpr const char* kDriver = "LOCKSTEP_LAYER_DRIVER";
constexpr const char* kDevice = "LOCKSTEP_LAYER_DEVICE";
constexpr const char* kFault = "LOCKSTEP_LAYER_FAULT";
constexpr const char* kDefects = "LOCKSTEP_LAYER_DEFECTS";
constexpr const char* kLog = "LOCKSTEP_LAYER_LOG";
constexpr const char* kTrace = "LOCKSTEP_LAYER_TRACE";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::map<std::string, std::string> to_environment(const Setup& setup) {
  std::ostringstream device;
  device << setup.is_virtual << ' ' << setup.ordinal << ' ' << setup.sm << ' ' << setup.seed << ' '
         << setup.checks;
  std::string defects;
  for (const std::string& defect : setup.injection.defects) defects += defect + ' ';
  return {{kDriver, setup.driver_library},
          {kDevice, device.str()},
          {kFault, std::to_string(setup.injection.at_call) + ' ' + setup.injection.fault},
          {kDefects, defects},
          {kLog, setup.log_file},
          {kTrace, setup.trace_file}};
}

std::optional<Setup> setup_from_environment() {
  Setup setup{.driver_library = variable(kDriver),
              .log_file = variable(kLog),
              .trace_file = variable(kTrace)};
  if (setup.driver_library.empty()) return std::nullopt;
  std::istringstream(variable(kDevice)) >> setup.is_virtual >> setup.ordinal >> setup.sm >>
      setup.seed >> setup.checks;
  std::istringstream(variable(kFault)) >> setup.injection.at_call >> setup.injection.fault;
  std::istringstream defects(variable(kDefects));
  for (std::string defect; defects >> defect;) setup.injection.defects.push_back(defect);
  return setup;
}

}  // namespace lockstep::faults
