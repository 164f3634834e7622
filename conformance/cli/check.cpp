// The commands that end in a report: check, merge and replay.

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "conformance/cli/commands.h"
#include "conformance/cli/common.h"
#include "conformance/faults/device.h"
#include "conformance/runner/backends.h"
#include "conformance/runner/bundle.h"
#include "conformance/runner/suite.h"
#include "program/errors.h"
#include "program/files.h"
#include "reports/merge.h"

namespace lockstep::cli {
namespace {

constexpr std::int64_t kMostJobs = 1024;

reports::Shard parse_shard(const std::string& text) {
  reports::Shard shard{0, 0};
  const char* const end = text.data() + text.size();
  const char* const slash = std::from_chars(text.data(), end, shard.index).ptr;
  if (*slash != '/' || std::from_chars(slash + 1, end, shard.count).ptr != end || shard.index < 1 ||
      shard.index > shard.count) {
    throw InputError(fmt::format("--shard: '{}' is not I/N with I from 1 to N", text));
  }
  return shard;
}

void keep_tagged(std::vector<CaseSource>& cases, const std::vector<std::string>& tags) {
  std::erase_if(cases, [&](const CaseSource& source) {
    try {
      std::vector<std::string> own = load_case(source).tags;
      for (const auto& folder : std::filesystem::path(source.name).parent_path())
        own.push_back(folder);
      return std::find_first_of(own.begin(), own.end(), tags.begin(), tags.end()) == own.end();
    } catch (const Unsupported&) {
      return true;
    }
  });
  if (cases.empty()) throw InputError("--tag: no case has such a tag");
}

runner::Selection selection_for(const reports::Cell& cell) {
  const auto listed = [](const std::string& name) {
    return name.empty() ? std::vector<std::string>() : std::vector{name};
  };
  runner::Selection selection{
      {cell.backend}, listed(cell.device), {}, listed(cell.fault), listed(cell.defect)};
  for (const auto& [name, value] : cell.flags) selection.flags.push_back(name + "=" + value);
  return selection;
}

}  // namespace

int check_command(Options& options) {
  runner::CheckOptions check;
  std::vector<std::string> paths;
  std::vector<std::string> tags;
  std::string level = "pairwise";
  std::string shard = "1/1";
  std::int64_t jobs = 0;
  std::int64_t at_call = 0;
  bool no_dedup = false;
  options.arguments("CASE", paths,
                    "JSON or ONNX files, or folders; by default the installed suite");
  declare_selection(options, check.selection);
  options.option("--tag WORD", tags, "Only the cases with this tag, or in this folder");
  options.option("--matrix LEVEL", level, "defaults, pairwise or full");
  options.toggle("--no-dedup", no_dedup, "Run cells that are provably identical too");
  options.option("--at-call N", at_call, "Strike only this call with the fault, from 1");
  options.option("--shard I/N", shard, "Run part I of N");
  declare_jobs(options, jobs);
  declare_limits(options, check.runner);
  Publisher publisher(options);
  options.option("--bundle DIR", check.bundle_folder,
                 "Write all that is needed to replay each failure");
  options.parse();

  check.level = matrix::parse_level(level);
  check.shard = parse_shard(shard);
  check.jobs = static_cast<int>(std::min(jobs, kMostJobs));
  check.dedup = !no_dedup;
  if (at_call > 0) check.only_call = static_cast<int>(std::min<std::int64_t>(at_call, INT32_MAX));
  check.must_cover = paths.empty() && tags.empty() && check.selection.is_whole() &&
                     check.level != matrix::Level::Defaults;
  publisher.prepare();
  check.cases = runner::gather_cases(paths);
  if (!tags.empty()) keep_tagged(check.cases, tags);
  if (!check.bundle_folder.empty()) {
    make_folders(check.bundle_folder);
    require_writable(check.bundle_folder + "/" + runner::kBundleReport);
  }
  const std::string digest = check.shard.count > 1 ? runner::digest_cases(check.cases) : "";

  reports::Report report = check_interactively(std::move(check));
  report.scope.suite_digest = digest;
  return publisher.publish(report);
}

int merge_command(Options& options) {
  std::vector<std::string> paths;
  options.arguments("REPORT", paths, "The JSON report of each shard", true);
  Publisher publisher(options);
  options.parse();
  publisher.prepare();

  std::vector<reports::NamedReport> shards;
  for (const std::string& path : paths)
    shards.push_back({path, reports::parse_json(read_file(path), path)});
  reports::Report report = reports::merge_shards(std::move(shards));
  return publisher.publish(report);
}

int replay_command(Options& options) {
  runner::CheckOptions check{.level = matrix::Level::Defaults};
  std::string folder;
  std::string backend;
  std::string device;
  options.argument("BUNDLE", folder, "One failure's folder, from `check --bundle`");
  options.option("--backend NAME", backend, "In place of the bundle's backend");
  options.option("--device NAME", device, "In place of a virtual GPU of the bundle's SM");
  declare_limits(options, check.runner);
  Publisher publisher(options);
  options.parse();
  publisher.prepare();

  const std::string path = folder + "/" + runner::kBundleReport;
  const reports::Report bundled = reports::parse_json(read_file(path), path);
  if (bundled.results.size() != 1) throw InputError(path + ": a bundle's report holds one result");
  const reports::Result& failure = bundled.results.front();
  reports::Cell cell = failure.cell;
  // A bundle may come from anyone, and such a backend is code that it would choose.
  if (backend.empty() && !runner::backend_argument(cell.backend).empty()) {
    throw InputError(fmt::format("{}: this bundle is of '{}'; to load that, name it with --backend",
                                 path, cell.backend));
  }
  if (!backend.empty()) cell.backend = backend;
  for (const reports::DeviceInfo& original : bundled.environment.devices) {
    cell.device = device.empty() ? faults::Device{.sm = original.sm}.name() : device;
  }
  check.selection = selection_for(cell);
  check.only_call = failure.fault.failing_call;
  check.cases = {{.name = failure.case_name, .path = folder + "/" + runner::kBundleCase}};
  reports::Report report = check_interactively(std::move(check));
  return publisher.publish(report);
}

}  // namespace lockstep::cli
