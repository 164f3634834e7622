#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "reports/baseline.h"
#include "reports/report.h"

namespace lockstep::reports {

// A line "version NAME", then a case's name on each line. '#' starts a comment line.
struct MustPassList {
  std::string version;
  std::vector<std::string> cases;
};

// Throws InputError.
MustPassList parse_must_pass(std::string_view text, const std::string& source);

// What a report earns. It follows from the report, the list and the waivers alone.
struct Certificate {
  bool granted = false;
  // The first line of `text`, which says on what kind of device.
  std::string status;
  std::vector<std::string> denials;
  std::string text;  // Markdown
};

Certificate assess(const Report& report, const MustPassList& list, std::vector<Expected> waivers);

}  // namespace lockstep::reports
