// The commands certify and verify, and the folder that they share.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>

#include "conformance/cli/commands.h"
#include "conformance/cli/common.h"
#include "conformance/runner/suite.h"
#include "program/errors.h"
#include "program/files.h"
#include "reports/certificate.h"
#include "reports/coverage.h"
#include "reports/crypto.h"
#include "reports/merge.h"
#include "reports/text.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

constexpr char kCertificate[] = "certificate.md";
constexpr char kList[] = "must-pass.txt";
constexpr char kReport[] = "report.json";
constexpr char kWaivers[] = "waivers.txt";
constexpr char kSums[] = "SHA256SUMS";
constexpr char kSignature[] = "SHA256SUMS.sig";
constexpr char kJournal[] = "unfinished.json";
constexpr std::size_t kShownDenials = 10;

// By name.
using Files = std::map<std::string, std::string>;

std::string sum_line(const std::string& name, const std::string& contents) {
  return fmt::format("{}  {}\n", reports::sha256(contents), name);
}

std::string tool_digest() { return reports::sha256(read_file("/proc/self/exe")); }

// The cases that have finished, saved now and then so that even a killed run can resume.
class Journal {
 public:
  Journal(std::string path, reports::Report outline)
      : path_(std::move(path)), report_(std::move(outline)) {
    if (!fs::exists(path_)) return;
    reports::Report earlier = reports::parse_json(read_file(path_), path_);
    if (const char* what = reports::first_difference(report_, earlier)) {
      complain(fmt::format("starting again, as the unfinished run differs in its {}", what));
      return;
    }
    complain(fmt::format("resuming after {}", reports::counted(std::ssize(earlier.cases), "case")));
    reports::absorb(report_, std::move(earlier));
  }

  reports::Report& report() { return report_; }

  void add(const reports::Report& one_case) {
    constexpr double kInterval = 1;
    reports::absorb(report_, one_case);
    if (runner::seconds_since(saved_at_) > kInterval) save();
  }

  void save() {
    write_file_atomically(path_, reports::json_text(report_));
    saved_at_ = runner::Clock::now();
  }

 private:
  std::string path_;
  reports::Report report_;
  runner::Clock::time_point saved_at_ = runner::Clock::now();
};

// Returns nothing if it was interrupted.
std::optional<reports::Report> run_or_resume(runner::CheckOptions check,
                                             const std::string& folder) {
  reports::Report outline = runner::outline(check);
  outline.environment.tool_digest = tool_digest();
  outline.scope.suite_digest = runner::digest_cases(check.cases);
  Journal journal(folder + "/" + kJournal, std::move(outline));
  journal.save();
  for (const char* stale : {kCertificate, kSums, kSignature}) fs::remove(fs::path(folder) / stale);
  for (const reports::CaseInfo& info : journal.report().cases) check.finished.insert(info.name);
  check.on_case = [&](const reports::Report& one_case) { journal.add(one_case); };

  const reports::Report latest = check_interactively(std::move(check));
  journal.report().seconds += latest.seconds;
  if (latest.interrupted) {
    journal.save();
    return std::nullopt;
  }
  reports::sort_results(journal.report());
  reports::count_coverage(journal.report());
  return std::move(journal.report());
}

void settle_selection(runner::CheckOptions& check) {
  if (!check.selection.faults.empty())
    throw InputError("--fault: a certificate always covers every fault");
  runner::Runner runner(check.runner);
  const reports::Cell cell = one_cell(runner, check.selection);
  check.selection.backends = {cell.backend};
  if (!cell.device.empty()) check.selection.devices = {cell.device};
  // Its only effect is to refuse programs, which says nothing of a device.
  const std::string refusing_flag = "require_full_compilation";
  if (std::none_of(cell.flags.begin(), cell.flags.end(),
                   [&](const auto& flag) { return flag.first == refusing_flag; })) {
    check.selection.flags.push_back(refusing_flag + "=false");
  }
}

void write_folder(const std::string& folder, const Files& files, const std::string& key) {
  std::string sums;
  for (const auto& [name, contents] : files) {
    write_file_atomically(folder + "/" + name, contents);
    sums += sum_line(name, contents);
  }
  write_file_atomically(folder + "/" + kSums, sums);
  if (!key.empty()) write_file_atomically(folder + "/" + kSignature, reports::sign(sums, key));
  fs::remove(fs::path(folder) / kJournal);
}

int announce(const reports::Certificate& certificate) {
  fmt::print("{}\n", reports::printable(certificate.status));
  for (std::size_t i = 0; i < std::min(certificate.denials.size(), kShownDenials); ++i) {
    fmt::print("  {}\n", reports::printable(certificate.denials[i]));
  }
  if (certificate.denials.size() > kShownDenials)
    fmt::print("  ... and {} more\n", certificate.denials.size() - kShownDenials);
  return certificate.granted ? kConforms : kDoesNotConform;
}

// The certificate is not what it claims to be.
struct Broken : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::string read_part(const std::string& folder, const char* name) {
  if (!fs::is_regular_file(fs::path(folder) / name))
    throw Broken(fmt::format("{} is missing", name));
  return read_file(folder + "/" + name);
}

Files read_checked_files(const std::string& folder, const std::string& key) {
  if (fs::exists(fs::path(folder) / kJournal))
    throw Broken("its run was interrupted; `certify` resumes it");
  const std::string sums = read_part(folder, kSums);
  if (!key.empty() && !reports::signature_holds(sums, read_part(folder, kSignature), key)) {
    throw Broken("the signature does not match this key");
  }
  Files files;
  for (const char* name : {kCertificate, kList, kReport, kWaivers}) {
    if (sums.find(sum_line(name, files[name] = read_part(folder, name))) == std::string::npos) {
      throw Broken(fmt::format("{} does not match its hash", name));
    }
  }
  return files;
}

int verify_folder(const std::string& folder, const std::string& key) {
  Files files = read_checked_files(folder, key);
  const reports::Report report = reports::parse_json(files[kReport], kReport);
  const reports::Certificate certificate =
      reports::assess(report, reports::parse_must_pass(files[kList], kList),
                      reports::parse_expected(files[kWaivers], kWaivers));
  const bool same_version = report.environment.lockstep == runner::lockstep_version();
  // Another version may word the rest differently.
  const std::string_view expected = certificate.text;
  if (same_version
          ? files[kCertificate] != expected
          : !files[kCertificate].starts_with(expected.substr(0, expected.find('\n') + 1))) {
    throw Broken("certificate.md does not follow from the report, the list and the waivers");
  }
  const int status = announce(certificate);
  fmt::print("The files match their hashes, and the certificate follows from the report.\n");
  fmt::print("It was made by {} build of Lockstep.\n",
             report.environment.tool_digest == tool_digest() ? "this" : "another");
  fmt::print("{}\n",
             key.empty()
                 ? "No signature was checked, so anyone could have written or altered this folder."
                 : "The holder of the key signed these files, and they have not changed since.");
  fmt::print(
      "This does not prove that the run took place on the named device, nor that the device is\n"
      "right for any program outside the list.\n");
  return status;
}

}  // namespace

int certify_command(Options& options) {
  runner::CheckOptions check;
  std::vector<std::string> paths;
  std::string folder;
  std::string list_path;
  std::string waivers_path;
  std::string key;
  std::int64_t jobs = 0;
  options.arguments("CASE", paths, "Where the list's cases are; by default the installed suite");
  options.option("--out DIR", folder, "Where to write the certificate, or to resume one", true);
  declare_selection(options, check.selection);
  options.option("--list FILE", list_path, "The must-pass list; by default the installed one");
  options.option("--waivers FILE", waivers_path, "Cells to excuse, each with a reason");
  options.option("--key FILE", key, "Sign with this private key, in PEM form");
  declare_jobs(options, jobs);
  declare_limits(options, check.runner);
  options.parse();

  if (list_path.empty()) list_path = runner::installed_suite() + "/" + kList;
  Files files = {{kList, read_file(list_path)},
                 {kWaivers, waivers_path.empty() ? "" : read_file(waivers_path)}};
  const reports::MustPassList list = reports::parse_must_pass(files[kList], list_path);
  const std::vector<reports::Expected> waivers =
      reports::parse_expected(files[kWaivers], waivers_path);
  if (!key.empty()) reports::sign("a trial, before the long run", key);
  settle_selection(check);
  check.jobs = static_cast<int>(std::min<std::int64_t>(jobs, INT32_MAX));
  check.cases = runner::gather_cases(paths);
  const std::set<std::string> listed(list.cases.begin(), list.cases.end());
  std::erase_if(check.cases,
                [&](const CaseSource& source) { return !listed.contains(source.name); });
  make_folders(folder);

  const std::optional<reports::Report> report = run_or_resume(std::move(check), folder);
  if (!report) {
    complain("interrupted; the same command resumes");
    return kInterrupted;
  }
  const reports::Certificate certificate = reports::assess(*report, list, waivers);
  files[kReport] = reports::json_text(*report);
  files[kCertificate] = certificate.text;
  write_folder(folder, files, key);
  const int status = announce(certificate);
  fmt::print("Wrote {}\n", reports::printable(folder + "/" + kCertificate));
  return status;
}

int verify_command(Options& options) {
  std::string folder;
  std::string key;
  options.argument("DIR", folder, "A folder that `certify` wrote");
  options.option("--key FILE", key, "Require a signature by this public key, in PEM form");
  options.parse();
  if (!fs::is_directory(folder)) throw InputError(folder + ": there is no such folder");
  try {
    return verify_folder(folder, key);
  } catch (const Broken& broken) {
    fmt::print("NOT VALID: {}\n", broken.what());
    return kDoesNotConform;
  }
}

}  // namespace lockstep::cli
