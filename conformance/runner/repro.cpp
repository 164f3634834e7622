#include "conformance/runner/repro.h"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "reports/text.h"

namespace lockstep::runner {

namespace fs = std::filesystem;

std::string program_word() {
  static const std::string word = [] {
    const fs::path self = fs::read_symlink("/proc/self/exe");
    const char* search_path = std::getenv("PATH");
    std::istringstream folders(search_path != nullptr ? search_path : "");
    std::error_code ignored;
    for (std::string folder; std::getline(folders, folder, ':');) {
      const fs::path found = fs::path(folder) / "lockstep";
      if (fs::exists(found, ignored))
        return fs::equivalent(found, self, ignored) ? "lockstep" : self.string();
    }
    return self.string();
  }();
  return word;
}

std::string case_word(const CaseSource& source) {
  const std::string path = fs::absolute(source.path);
  return source.member.empty() ? path : path + "@" + source.member;
}

std::vector<std::string> cell_words(const reports::Cell& cell, const RunnerOptions& options) {
  std::vector<std::string> words;
  const auto add = [&](const char* option, const std::string& value) {
    if (!value.empty()) words.insert(words.end(), {option, value});
  };
  add("--backend", cell.backend);
  add("--device", cell.device);
  for (const auto& [name, value] : cell.flags) add("--flag", name + "=" + value);
  add("--fault", cell.fault);
  add("--defect", cell.defect);
  add("--python", options.python);
  if (options.timeout_seconds != kDefaultTimeout)
    add("--timeout", fmt::format("{}", options.timeout_seconds));
  if (options.trip_limit != kDefaultTripLimit)
    add("--max-trips", std::to_string(options.trip_limit));
  return words;
}

std::string repro_command(const std::string& case_path, const reports::Result& result,
                          const RunnerOptions& options) {
  std::vector<std::string> words = cell_words(result.cell, options);
  words.insert(words.begin(), {program_word(), "check", case_path, "--matrix", "defaults"});
  if (const std::optional<int> call = result.fault.failing_call) {
    words.insert(words.end(), {"--at-call", std::to_string(*call)});
  }
  return reports::shell_command(words);
}

}  // namespace lockstep::runner
