#pragma once

#include <string>
#include <string_view>

#include "reports/report.h"

namespace lockstep::reports {

std::string json_text(const Report& report);
// Throws InputError, naming `source`.
Report parse_json(std::string_view text, const std::string& source);

std::string junit_text(const Report& report);
// Short enough for a comment on a pull request.
std::string markdown_text(const Report& report);

// One page that needs no other file and no network.
std::string html_text(const Report& report);

struct TerminalStyle {
  bool verbose = false;  // every cell that is not a pass
  bool whole_coverage = false;
};
std::string terminal_text(const Report& report, TerminalStyle style = {});

}  // namespace lockstep::reports
