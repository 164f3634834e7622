#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "conformance/matrix/space.h"
#include "executors/flags.h"
#include "reports/report.h"

namespace lockstep::matrix {

// What the matrix needs to know of a backend.
struct BackendTraits {
  std::string name;
  // All that it accepts, for Flags' constructor.
  std::vector<FlagSpec> flag_specs;
  // Has the device, fault and defect axes and the `cuda_only` flags.
  bool on_device = false;
  // One of our executors, whose plan digests and flag reads prove two cells alike.
  bool built_in = false;

  bool varies(const FlagSpec& spec) const { return on_device || !spec.cuda_only; }
};

// The values that the user named. An axis with none named takes all that its level asks for.
struct Pins {
  std::vector<reports::DeviceInfo> devices;  // never empty for a backend on a device
  reports::FlagValues flags;
  std::vector<std::string> faults;  // "" is no fault
  std::vector<std::string> defects;
};

// The effective value of each flag that the backend varies. Throws InputError.
reports::FlagValues effective_flags(const BackendTraits& backend, const reports::FlagValues& set);

// Device × defect × fault × flags for one backend. The first value of each flag is its default,
// unless it is pinned, and the first fault is none.
class BackendMatrix {
 public:
  static constexpr std::size_t kDevice = 0;
  static constexpr std::size_t kDefect = 1;
  static constexpr std::size_t kFault = 2;
  static constexpr std::size_t kFirstFlag = 3;

  // `all_faults` are for an axis that is not pinned. Throws InputError for a bad flag value, and
  // for pins that cannot hold together.
  BackendMatrix(BackendTraits backend, const Pins& pins,
                const std::vector<std::string>& all_faults);

  const BackendTraits& backend() const { return backend_; }
  const Space& space() const { return space_; }
  // Every cell that was asked for.
  const Box& selected() const { return selected_; }
  // The same with each axis that is not pinned, but for the device, at its default.
  const Box& defaults() const { return defaults_; }
  bool faults_are_pinned() const { return faults_are_pinned_; }
  // Whether the loop policy calls for conditional nodes on this device, with the first flag values.
  bool has_device_loops(std::size_t device) const { return has_device_loops_[device]; }
  // The flag axes whose whole effect a plan digest captures.
  const AxisSet& program_axes() const { return program_axes_; }

  reports::Cell cell(const Point& point) const;
  // Gives each implied flag that is at its first value the value of the flag that implies it.
  Point with_implications(Point point) const;
  // The same, once an implied flag that is not at its first value has passed that value up.
  Point with_impliers(Point point) const;
  // The flag axes, less those of the named flags.
  AxisSet flag_axes_except(const std::vector<std::string>& names) const;
  // "cpu graph=true|false ..."
  std::string describe() const;

 private:
  void add_axis(Axis axis, bool pinned);
  void add_flag_axes(const reports::FlagValues& pinned);
  void forbid_conflicts();
  std::optional<std::size_t> flag_axis(const std::string& name) const;

  BackendTraits backend_;
  Space space_;
  Box selected_;
  Box defaults_;
  AxisSet pinned_;
  AxisSet program_axes_;
  bool faults_are_pinned_ = false;
  std::vector<bool> has_device_loops_;
};

}  // namespace lockstep::matrix
