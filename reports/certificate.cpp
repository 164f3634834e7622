#include "reports/certificate.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <sstream>

#include "program/errors.h"
#include "reports/text.h"

namespace lockstep::reports {
namespace {

constexpr std::size_t kShownDenials = 50;

std::string status_of(const Report& report, bool granted) {
  const std::vector<DeviceInfo>& devices = report.environment.devices;
  if (devices.empty()) return granted ? "PASSED: a backend with no CUDA device" : "DENIED";
  const DeviceInfo& device = devices.front();
  const char* outcome = granted ? "passed" : "DENIED";
  switch (device.kind) {
    case DeviceKind::Virtual:
      return fmt::format("VIRTUAL DEVICE, NOT HARDWARE: {} on {}", outcome, device.name);
    case DeviceKind::Imitated:
      return fmt::format("IMITATED DRIVER, NOT NVIDIA HARDWARE: {} on {}", outcome, device.name);
    case DeviceKind::Lowered:
      return fmt::format("SM-LOWERED DEVICE, NOT sm_{} HARDWARE: {} on {}", device.sm, outcome,
                         device.name);
    default:
      return fmt::format("{}: {} (sm_{})", granted ? "CERTIFIED" : "DENIED", device.model,
                         device.sm);
  }
}

std::vector<std::string> find_denials(const Report& report, const MustPassList& list,
                                      const std::vector<Expected>& waivers,
                                      std::vector<std::int64_t>& waived) {
  std::vector<std::string> denials = run_problems(report);
  if (report.scope.axes.size() != 1 || report.environment.devices.size() > 1) {
    denials.emplace_back("the report is not of one backend and one device");
  }
  std::set<std::string> ran;
  std::set<std::string> defects;
  for (const Result& result : report.results) {
    if (result.cell.fault.empty()) ran.insert(result.case_name);
    if (!result.cell.defect.empty()) defects.insert(result.cell.defect);
    if (result.verdict == Verdict::Pass) continue;
    const auto waiver = std::find_if(waivers.begin(), waivers.end(),
                                     [&](const Expected& line) { return line.excuses(result); });
    if (waiver != waivers.end()) {
      ++waived[waiver - waivers.begin()];
    } else {
      denials.push_back(fmt::format("{}: {}", name_of(result.verdict), result.id()));
    }
  }
  for (const std::string& name : list.cases) {
    if (!ran.contains(name)) denials.push_back("missing: " + name);
  }
  for (const std::string& defect : defects)
    denials.push_back("the device was given the defect " + defect);
  if (Tally(report.results)[Verdict::Pass] == 0) denials.emplace_back("no cell passed");
  return denials;
}

std::string facts_of(const Report& report, const MustPassList& list) {
  const Environment& environment = report.environment;
  const Tally tally(report.results);
  FlagValues facts = {{"Must-pass list", fmt::format("version {}, {}", list.version,
                                                     counted(std::ssize(list.cases), "case"))},
                      {"Cells", fmt::format("{} of {} pass", tally[Verdict::Pass], tally.total())},
                      {"Matrix", report.scope.level + ": " + join(report.scope.axes, "; ")}};
  for (const DeviceInfo& device : environment.devices) {
    const int driver = device.driver_version;
    facts.emplace_back("Device",
                       fmt::format("{} ({}) {}", device.name, name_of(device.kind), device.model));
    facts.emplace_back("Driver",
                       driver == 0 ? "Lockstep's virtual GPU"
                                   : fmt::format("CUDA {}.{}", driver / 1000, driver % 1000 / 10));
    facts.emplace_back("Compiler", "NVRTC " + environment.nvrtc);
  }
  facts.emplace_back("Lockstep", environment.lockstep);
  facts.emplace_back("Tool SHA-256", environment.tool_digest);
  facts.emplace_back("Suite SHA-256", report.scope.suite_digest);
  std::string table = "| | |\n|---|---|\n";
  for (const auto& [name, value] : facts)
    table += fmt::format("| {} | {} |\n", name, markdown_escape(value));
  return table;
}

}  // namespace

MustPassList parse_must_pass(std::string_view text, const std::string& source) {
  constexpr std::string_view kVersion = "version ";
  MustPassList list;
  std::istringstream in{std::string(text)};
  for (std::string line; std::getline(in >> std::ws, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (line.starts_with('#')) continue;
    if (!list.version.empty()) {
      list.cases.push_back(line);
    } else if (line.starts_with(kVersion)) {
      list.version = line.substr(kVersion.size());
    } else {
      break;
    }
  }
  if (list.cases.empty()) {
    throw InputError(source +
                     ": a must-pass list is a line 'version NAME' and then a case on each line");
  }
  return list;
}

Certificate assess(const Report& report, const MustPassList& list, std::vector<Expected> waivers) {
  // Unlike a line of a baseline, a waiver excuses any verdict unless it names one.
  for (Expected& waiver : waivers) waiver.conditions.emplace_back("verdict", "*");
  std::vector<std::int64_t> waived(waivers.size());
  Certificate certificate{.denials = find_denials(report, list, waivers, waived)};
  certificate.granted = certificate.denials.empty();
  certificate.status = status_of(report, certificate.granted);
  if (!waivers.empty()) certificate.status += ", with " + counted(std::ssize(waivers), "waiver");

  std::string& text = certificate.text;
  text = fmt::format("# {}\n\n{}\n\n{}", markdown_escape(certificate.status),
                     markdown_escape(device_note(report.environment)), facts_of(report, list));
  if (!waivers.empty()) text += "\n## Waivers\n\n";
  for (std::size_t i = 0; i < waivers.size(); ++i) {
    waivers[i].conditions.pop_back();
    text +=
        fmt::format("- {} ({})\n", markdown_escape(waivers[i].line()), counted(waived[i], "cell"));
  }
  if (!certificate.granted) text += "\n## Why it is denied\n\n";
  for (std::size_t i = 0; i < std::min(certificate.denials.size(), kShownDenials); ++i) {
    text += "- " + markdown_escape(certificate.denials[i]) + "\n";
  }
  if (certificate.denials.size() > kShownDenials) {
    text += fmt::format("- ... and {} more\n", certificate.denials.size() - kShownDenials);
  }
  return certificate;
}

}  // namespace lockstep::reports
