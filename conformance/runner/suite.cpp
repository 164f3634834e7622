#include "conformance/runner/suite.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "program/errors.h"
#include "program/files.h"
#include "reports/crypto.h"
#include "reports/text.h"

namespace lockstep::runner {
namespace {

namespace fs = std::filesystem;

// A JSON case may also read any .npy file in or below its folder.
std::set<fs::path> files_of(const fs::path& path, const fs::path& folder) {
  std::set<fs::path> files;
  const bool is_folder = fs::is_directory(path);
  if (!is_folder) files.insert(path);
  if (!is_folder && read_file(path).find(".npy") == std::string::npos) return files;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied)) {
    if (entry.is_regular_file() && (is_folder || entry.path().extension() == ".npy"))
      files.insert(entry);
  }
  return files;
}

std::string digest_files(const std::string& case_path) {
  const fs::path path = fs::absolute(case_path);
  const fs::path folder = fs::is_directory(path) ? path : path.parent_path();
  std::string listing;
  for (const fs::path& file : files_of(path, folder)) {
    listing += fmt::format("{} {}\n", reports::sha256(read_file(file)),
                           file.lexically_relative(folder).string());
  }
  return reports::sha256(listing);
}

}  // namespace

std::string installed_suite() {
  const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  const fs::path suite = prefix / "share/lockstep/cases";
  if (!fs::is_directory(suite)) {
    throw InputError(
        fmt::format("{}: the installed suite is missing; name a CASE", suite.string()));
  }
  return fs::canonical(suite);
}

std::vector<CaseSource> gather_cases(std::vector<std::string> paths) {
  if (paths.empty()) paths.push_back(installed_suite());
  std::vector<CaseSource> cases;
  std::set<std::pair<fs::path, std::string>> seen;
  std::map<std::string, int> uses;
  for (const std::string& path : paths) {
    for (CaseSource& source : find_cases(path)) {
      if (paths.size() > 1 &&
          !seen.emplace(fs::weakly_canonical(source.path), source.member).second)
        continue;
      ++uses[source.name];
      cases.push_back(std::move(source));
    }
  }
  if (cases.empty()) throw InputError(reports::join(paths, ", ") + ": there is no case here");
  for (CaseSource& source : cases) {
    if (uses[source.name] > 1)
      source.name = source.path + (source.member.empty() ? "" : "@" + source.member);
  }
  std::sort(cases.begin(), cases.end(),
            [](const auto& a, const auto& b) { return a.name < b.name; });
  return cases;
}

std::string digest_cases(const std::vector<CaseSource>& cases) {
  std::map<std::string, std::string> by_path;
  std::string listing;
  for (const CaseSource& source : cases) {
    std::string& digest = by_path[source.path];
    if (digest.empty()) digest = digest_files(source.path);
    listing += fmt::format("{} {}\n", digest, source.name);
  }
  return reports::sha256(listing);
}

}  // namespace lockstep::runner
