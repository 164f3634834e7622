#pragma once

#include <string>
#include <vector>

#include "program/case.h"

namespace lockstep::runner {

// The folder of the suite that came with this program. Throws InputError if it is missing.
std::string installed_suite();

// The cases at these paths, or in the installed suite if there are none, sorted by name. Cases
// that would share a name are named by their paths. Throws InputError if there is no case.
std::vector<CaseSource> gather_cases(std::vector<std::string> paths);

// The SHA-256 of the cases' names and of their files' contents.
std::string digest_cases(const std::vector<CaseSource>& cases);

}  // namespace lockstep::runner
