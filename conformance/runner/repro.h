#pragma once

#include <string>
#include <vector>

#include "conformance/runner/runner.h"

namespace lockstep::runner {

// How to start this program from a shell: "lockstep" if PATH finds it, and otherwise its path.
std::string program_word();
// The argument that names just this case, from any folder.
std::string case_word(const CaseSource& source);
// The options that select just this cell, and those of `options` that are not defaults.
std::vector<std::string> cell_words(const reports::Cell& cell, const RunnerOptions& options);
// A shell command that checks just this cell of the case.
std::string repro_command(const std::string& case_path, const reports::Result& result,
                          const RunnerOptions& options);

}  // namespace lockstep::runner
