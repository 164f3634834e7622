// The commands that take one case: run, explain, compare and convert.

#include <fmt/core.h>

#include <filesystem>

#include "conformance/cli/commands.h"
#include "conformance/cli/common.h"
#include "conformance/runner/backends.h"
#include "conformance/runner/bundle.h"
#include "conformance/runner/pictures.h"
#include "conformance/runner/prepared_case.h"
#include "conformance/runner/repro.h"
#include "program/convert.h"
#include "program/errors.h"
#include "program/files.h"
#include "program/json_format.h"
#include "program/json_value.h"
#include "program/npy.h"
#include "reference/interpreter.h"
#include "reports/text.h"

namespace lockstep::cli {
namespace {

namespace fs = std::filesystem;

constexpr char kCaseHelp[] = "A JSON program, an .onnx file or an ONNX test folder";

std::string outputs_as_json(const Program& program, const Bindings& outputs) {
  std::vector<std::string> members;
  std::set<std::string> printed;
  for (const std::string& name : program.graph.outputs) {
    const auto output = outputs.find(name);
    if (output == outputs.end() || !printed.insert(name).second) continue;
    members.push_back(fmt::format("{}: {}", quote_json(name), print_tensor(output->second)));
  }
  return "{" + reports::join(members, ",\n ") + "}";
}

std::size_t checked_run_number(const Case& test_case, std::int64_t number) {
  if (number > std::ssize(test_case.runs)) {
    throw InputError(fmt::format("--run: {} has {}", test_case.name,
                                 reports::counted(std::ssize(test_case.runs), "run")));
  }
  return number;
}

// Also where numpy.save puts a name that has slashes in it, if that is within the folder.
Tensor recorded_output(const std::string& folder, const std::string& name) {
  const std::string path = folder + "/" + npy_file_name(name);
  std::error_code ignored;
  if (!fs::exists(path, ignored) && fs::exists(folder + "/" + name + ".npy", ignored)) {
    return read_npy(file_beside(path, name + ".npy"));
  }
  return read_npy(path);
}

}  // namespace

int run_command(Options& options) {
  std::string path;
  std::string save_folder;
  std::int64_t number = 1;
  bool all_runs = false;
  runner::Selection selection;
  runner::RunnerOptions limits;
  options.argument("CASE", path, kCaseHelp);
  declare_selection(options, selection);
  options.option("--run N", number, "Make the case's runs up to this one, and print its outputs");
  options.toggle("--all-runs", all_runs, "Make every run, and print a list of their outputs");
  options.option("--save DIR", save_folder, "Write that run's outputs as DIR/NAME.npy");
  declare_limits(options, limits);
  options.parse();

  runner::Runner runner(limits);
  const reports::Cell cell = one_cell(runner, selection);
  const Case test_case = load_case(path);
  const std::size_t run_count = checked_run_number(test_case, number);
  if (!save_folder.empty()) make_folders(save_folder);
  const runner::Execution execution =
      runner.execute(runner::workload_of(test_case, all_runs ? SIZE_MAX : run_count), {cell});

  for (const std::string& notice : execution.notices) complain("notice: " + notice);
  for (const std::string& complaint : execution.misconduct) complain(complaint);
  if (execution.stop != runner::Stop::Finished) return report_stop(execution);
  std::vector<std::string> printed;
  for (std::size_t run = all_runs ? 0 : run_count - 1; run < execution.outputs.size(); ++run) {
    printed.push_back(outputs_as_json(test_case.program, execution.outputs[run]));
  }
  if (!save_folder.empty()) runner::save_tensors(save_folder, execution.outputs[run_count - 1]);
  fmt::print("{}\n", all_runs ? "[" + reports::join(printed, ",\n") + "]" : printed.front());
  return execution.misconduct.empty() ? kConforms : kDoesNotConform;
}

int explain_command(Options& options) {
  std::string path;
  std::int64_t number = 1;
  bool dot = false;
  bool source = false;
  bool ptx = false;
  runner::Selection selection;
  runner::RunnerOptions limits;
  options.argument("CASE", path, kCaseHelp);
  declare_selection(options, selection);
  options.option("--run N", number, "Explain the plan for this run's shapes");
  options.toggle("--dot", dot, "Print the plan for Graphviz");
  options.toggle("--source", source, "Print the generated CUDA C++");
  options.toggle("--ptx", ptx, "Print the PTX that NVRTC makes of it");
  declare_limits(options, limits);
  options.parse();
  if (int{dot} + int{source} + int{ptx} > 1)
    throw InputError("give only one of --dot, --source and --ptx");

  runner::Runner runner(limits);
  runner::Request request{one_cell(runner, selection), runner::Job::Explain};
  if (dot) request.explanation = Explanation::Dot;
  if (source) request.explanation = Explanation::Source;
  if (ptx) request.explanation = Explanation::Ptx;
  Case test_case = load_case(path);
  const std::size_t run = checked_run_number(test_case, number) - 1;
  // Only the reference knows the shape of an input that is fed back.
  Run chosen = test_case.runs[run];
  if (!chosen.fed_back.empty())
    chosen = runner::PreparedCase(test_case, limits.trip_limit).workload()->runs[run];
  test_case.runs = {chosen};

  const runner::Execution execution = runner.execute(runner::workload_of(test_case), request);
  if (execution.stop != runner::Stop::Finished) return report_stop(execution);
  if (request.explanation == Explanation::Summary) {
    fmt::print("{}\n", reports::printable(test_case.name + " on " + request.cell.target()));
  }
  const std::string text = reports::printable(execution.text.value_or(""));
  fmt::print("{}{}", text, text.ends_with('\n') ? "" : "\n");
  return kConforms;
}

int compare_command(Options& options) {
  std::string path;
  std::string folder;
  bool tf32 = false;
  std::int64_t trip_limit = kDefaultTripLimit;
  options.argument("CASE", path, kCaseHelp);
  options.argument("DIR", folder, "Holds NAME.npy for each output of the case's first run");
  options.toggle("--tf32", tf32, "The outputs were made with TF32 matrix products");
  options.option("--max-trips N", trip_limit, "Stop the reference after this many loop trips");
  Publisher publisher(options);
  options.parse();
  publisher.prepare();

  const runner::Clock::time_point start = runner::Clock::now();
  Case test_case = load_case(path);
  test_case.runs.resize(1);
  Bindings recorded;
  for (const std::string& name : test_case.program.graph.outputs)
    recorded[name] = recorded_output(folder, name);

  reports::Report report{.environment = {runner::lockstep_version()}, .scope = {"defaults"}};
  report.cases = {runner::describe_case(test_case)};
  report.cases.front().graph = runner::draw_program(test_case.program);
  reports::Result& result = report.results.emplace_back(
      reports::Result{.case_name = test_case.name, .cell = {"recorded"}, .judged_as_tf32 = tf32});
  result.repro = reports::shell_command({runner::program_word(), "compare", fs::absolute(path),
                                         fs::absolute(folder)}) +
                 (tf32 ? " --tf32" : "");
  runner::PreparedCase prepared(std::move(test_case), trip_limit);
  prepared.judge({recorded}, {tf32}, result);
  if (result.verdict == reports::Verdict::Inconclusive && prepared.is_disputed()) {
    reports::Result dispute{
        .case_name = result.case_name, .cell = {runner::kReferenceBackend}, .repro = result.repro};
    prepared.judge_reference(dispute);
    report.results.push_back(std::move(dispute));
  }
  report.seconds = runner::seconds_since(start);
  return publisher.publish(report);
}

int convert_command(Options& options) {
  std::string in;
  std::string out;
  options.argument("IN", in, kCaseHelp);
  options.argument("OUT", out, "A file ending in .json or .onnx");
  options.parse();
  convert_case(in, out, reference::run);
  return kConforms;
}

}  // namespace lockstep::cli
