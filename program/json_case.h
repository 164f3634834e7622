#pragma once

#include <string>
#include <string_view>

#include "program/case.h"
#include "program/json_value.h"

namespace lockstep {

// A validated case with its runs as they are written, before complete_runs().
Case parse_written_case(std::string_view json, const std::string& source,
                        const std::string& member);

// The value of a program's "runs" key.
std::vector<Run> read_runs(const JsonView& json, const Program& program);
std::string print_runs(const std::vector<Run>& runs);
// ["a", "b"]
std::string print_names(const std::vector<std::string>& names);

}  // namespace lockstep
