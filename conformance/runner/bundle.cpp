#include "conformance/runner/bundle.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "conformance/runner/check.h"
#include "conformance/runner/devices.h"
#include "executors/cuda/cuda_backend.h"
#include "program/files.h"
#include "program/json_format.h"
#include "program/npy.h"
#include "reports/text.h"
#include "reports/writers.h"

namespace lockstep::runner {
namespace {

std::string folder_name(const reports::Result& result) {
  constexpr std::size_t kLongest = 120;
  std::string name = (result.case_name + " " + result.cell.target()).substr(0, kLongest);
  std::replace_if(
      name.begin(), name.end(), [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return fmt::format("{}-{:08x}", name, matrix::stable_hash(result.id(), 0) >> 32U);
}

void save_runs(const std::string& folder, PreparedCase& prepared, const Execution& execution) {
  const std::vector<Run>& runs = prepared.workload()->runs;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const std::string base = fmt::format("{}/run-{}/", folder, run + 1);
    save_tensors(base + "inputs", runs[run].inputs);
    save_tensors(base + "expected", prepared.expectation(run).outputs());
    if (run < execution.outputs.size()) save_tensors(base + "actual", execution.outputs[run]);
  }
}

// For the shapes of the run that went wrong.
void save_device_code(const std::string& folder, Runner& runner, const PreparedCase& prepared,
                      const reports::Result& result) {
  const auto workload = std::make_shared<Workload>(*prepared.workload());
  if (!result.mismatches.empty())
    workload->runs.front() = workload->runs[result.mismatches.front().run - 1];
  Request request{result.cell, Job::Explain};
  request.cell.fault.clear();
  for (const auto& [kind, file] : {std::pair{Explanation::Summary, "/plan.txt"},
                                   {Explanation::Source, "/kernels.cu"},
                                   {Explanation::Ptx, "/kernels.ptx"}}) {
    if (kind != Explanation::Summary && result.cell.device.empty()) continue;
    request.explanation = kind;
    const Execution explained = runner.execute(workload, request);
    if (explained.text) write_file_atomically(folder + file, *explained.text);
  }
}

}  // namespace

void save_tensors(const std::string& folder, const Bindings& tensors) {
  make_folders(folder);
  for (const auto& [name, tensor] : tensors) write_npy(folder + "/" + npy_file_name(name), tensor);
}

std::string write_bundle(const std::string& parent, Runner& runner, PreparedCase& prepared,
                         const CheckedCell& checked) {
  const reports::Result& result = checked.result;
  const std::string folder = parent + "/" + folder_name(result);
  make_folders(folder);
  write_file_atomically(folder + "/" + kBundleCase, print_case(prepared.source()));
  save_runs(folder, prepared, checked.execution);
  if (runner.traits(result.cell.backend).built_in)
    save_device_code(folder, runner, prepared, result);

  reports::Report report{
      .environment = {lockstep_version()}, .scope = {"defaults"}, .results = {result}};
  if (!result.cell.device.empty()) {
    report.environment.nvrtc = nvrtc_version();
    report.environment.devices = {find_device(result.cell.device)};
  }
  write_file_atomically(folder + "/" + kBundleReport, reports::json_text(report));
  write_file_atomically(
      folder + "/README.txt",
      reports::printable(
          fmt::format("{}: {}\n\n{}\n\nTo see it again, in this folder:\n\n  lockstep replay .\n",
                      name_of(result.verdict), result.id(), result.message)));
  return folder;
}

}  // namespace lockstep::runner
