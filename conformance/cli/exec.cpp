#include "conformance/exec/exec.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "conformance/cli/commands.h"
#include "conformance/runner/devices.h"

namespace lockstep::cli {
namespace {

void print_outcome(const exec::Request& request, const exec::Outcome& outcome) {
  for (const std::string& note : outcome.notes) complain("note: " + note);
  for (const std::string& finding : outcome.findings) complain("found: " + finding);
  const auto print_whether_fired = [&](const char* kind, const std::string& name) {
    const bool fired = std::count(outcome.fired.begin(), outcome.fired.end(), name) != 0;
    complain(fmt::format("{} {} {}", kind, name, fired ? "fired" : "never fired"));
  };
  if (!request.injection.fault.empty()) print_whether_fired("fault", request.injection.fault);
  for (const std::string& defect : request.injection.defects) print_whether_fired("defect", defect);
  if (!outcome.used_driver) {
    complain("the command never called the CUDA driver, so nothing was checked");
  } else {
    complain(fmt::format("ran on {}{}", request.device.name(),
                         request.device.is_virtual ? ", a PTX interpreter and not hardware" : ""));
  }
}

}  // namespace

int exec_command(Options& options) {
  exec::Request request;
  std::string device;
  std::int64_t at_call = 0;
  std::int64_t seed = 0;
  bool no_checks = false;
  options.arguments("COMMAND", request.command, "The program and its arguments, after --", true);
  options.option("--device NAME", device, "Such as virtual:sm_80, gpu:0 or gpu:0:sm_80");
  options.option("--fault NAME", request.injection.fault, "A loud failure to inject");
  options.option("--at-call N", at_call, "Which of the calls that it could strike, from 0", 0);
  options.option("--defect NAME", request.injection.defects, "Make the device silently wrong");
  options.option("--seed N", seed, "Of the order in which independent work runs", 0);
  options.option("--trace FILE", request.trace_file, "Log every driver call");
  options.toggle("--no-checks", no_checks,
                 "Run faster, without looking for races and unwritten reads");
  options.parse();

  const auto info = device.empty() ? runner::default_device() : runner::find_device(device);
  request.device = faults::parse_device(info.name).value();
  if (request.injection.fault == "none") request.injection.fault.clear();
  if (!request.injection.fault.empty()) runner::find_fault(request.injection.fault);
  for (const std::string& defect : request.injection.defects) runner::find_defect(defect);
  request.injection.at_call = static_cast<int>(std::min<std::int64_t>(at_call, INT_MAX));
  request.seed = seed;
  request.checks = !no_checks;

  const exec::Outcome outcome = exec::run(request);
  print_outcome(request, outcome);
  return outcome.status == 0 && !outcome.findings.empty() ? kDoesNotConform : outcome.status;
}

}  // namespace lockstep::cli
