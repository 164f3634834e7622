#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <map>
#include <optional>

#include "benchmarks/device_run.h"
#include "conformance/executor_tests/lowering/one_node.h"
#include "conformance/runner/backends.h"
#include "program/errors.h"
#include "program/files.h"
#include "program/npy.h"
#include "program/onnx_format.h"
#include "reference/interpreter.h"
#include "reports/text.h"

// Times programs on one backend. Nothing is timed before its outputs have passed the oracle.
namespace lockstep {
namespace {

struct Options {
  std::vector<std::string> paths;
  std::string backend = "cpu";
  std::vector<std::string> flags;
  bool with_compilation = false;
  bool on_device = false;
  std::int64_t repeats = 1;
  std::string export_folder;
  std::string peer_folder;
};

struct Workload {
  std::string name;
  std::function<Case()> load;
};

// One program of one node a line. A line's name is its operator's, numbered from its second use.
void add_operator_lines(const std::string& path, std::vector<Workload>& workloads) {
  std::istringstream lines(read_file(path));
  std::map<std::string, int> uses;
  for (std::string line; std::getline(lines, line);) {
    if (line.empty() || line[0] == '#') continue;
    std::string name = line.substr(0, line.find(' '));
    if (const int use = ++uses[name]; use > 1) name += fmt::format("_{}", use);
    workloads.push_back({name, [line] { return plan::lower::one_node_case(line); }});
  }
}

std::vector<Workload> find_workloads(const std::vector<std::string>& paths) {
  std::vector<Workload> workloads;
  for (const std::string& path : paths) {
    if (path.ends_with(".txt")) {
      add_operator_lines(path, workloads);
      continue;
    }
    for (const CaseSource& source : find_cases(path)) {
      workloads.push_back({source.name, [source] { return load_case(source); }});
    }
  }
  return workloads;
}

void export_for_peers(Case test_case, const std::string& folder) {
  make_folders(folder);
  for (const auto& [name, tensor] : test_case.runs[0].inputs) {
    write_npy(folder + "/" + npy_file_name(name), tensor);
  }
  for (const auto& [name, tensor] : test_case.program.graph.constants) {
    write_npy(folder + "/" + npy_file_name(name), tensor);
  }
  test_case.runs.clear();
  write_file_atomically(folder + "/model.onnx", encode_onnx(test_case));
}

// A workload that is compiled and checked, once for all its repetitions.
class Subject {
 public:
  Subject(const Workload& workload, const Backend& backend, const Options& options)
      : name_(workload.name),
        case_(workload.load()),
        backend_(backend),
        flags_(backend.flag_specs()) {
    for (const std::string& assignment : options.flags) flags_.set(assignment);
    oracle::Expectation expectation(case_.program, case_.runs[0].inputs);
    compile();
    const auto require_pass = [&](const Bindings& outputs) {
      const oracle::Judgement own = expectation.judge(outputs);
      if (own.outcome != oracle::Outcome::Pass) throw BackendError(own.message);
    };
    const Context first = run();
    require_pass(first.outputs);
    if (options.on_device) {
      // The first run with these bindings moves the graph's pointers. The replay is what is timed.
      on_device_.emplace(repeat_rows(first.inputs, options.repeats),
                         repeat_rows(first.outputs, options.repeats));
      on_device_->run(*executable_);
      const Bindings replayed = on_device_->run_and_download(*executable_);
      for (const Bindings& part : distinct_parts(replayed, options.repeats)) require_pass(part);
      routes_ = reports::join(first.routes, " ");
    }
    if (options.peer_folder.empty()) return;
    Bindings recorded;
    for (const std::string& output : case_.program.graph.outputs) {
      recorded[output] = read_npy(options.peer_folder + "/" + npy_file_name(output));
    }
    peer_complaint_ = expectation.judge(recorded).message;
  }

  const std::string& name() const { return name_; }
  const std::string& peer_complaint() const { return peer_complaint_; }
  void compile() { executable_ = backend_.compile(case_.program, flags_); }
  Context run() const {
    Context context(case_.runs[0].inputs);
    executable_->run(context);
    return context;
  }

  void time_on_device(benchmark::State& state) {
    using Clock = std::chrono::steady_clock;
    const auto host_now = [] { return Clock::now() - time_waited_for_device(); };
    const auto start = host_now();
    for ([[maybe_unused]] auto iteration : state) on_device_->run(*executable_);
    const std::chrono::duration<double, std::micro> on_host = host_now() - start;
    state.counters["host_us"] = {on_host.count(), benchmark::Counter::kAvgIterations};
    state.counters["bytes"] = static_cast<double>(on_device_->bytes());
    state.SetLabel(routes_);
  }

 private:
  std::string name_;
  Case case_;
  const Backend& backend_;
  Flags flags_;
  std::unique_ptr<Executable> executable_;
  std::string peer_complaint_;
  std::optional<DeviceRun> on_device_;
  std::string routes_;
};

int time_workloads(const std::vector<Workload>& workloads, const Options& options) {
  const std::unique_ptr<Backend> backend =
      runner::find_backend_kind(options.backend).make({runner::backend_argument(options.backend)});
  std::optional<Subject> subject;
  bool failed = false;
  for (const Workload& workload : workloads) {
    const auto measure = [&](benchmark::State& state) {
      try {
        if (!subject || subject->name() != workload.name)
          subject.emplace(workload, *backend, options);
      } catch (const std::exception& error) {
        failed = true;
        return state.SkipWithError(error.what());
      }
      if (options.on_device) return subject->time_on_device(state);
      state.SetLabel(subject->peer_complaint());
      for ([[maybe_unused]] auto iteration : state) {
        if (options.with_compilation) subject->compile();
        benchmark::DoNotOptimize(subject->run());
      }
    };
    benchmark::RegisterBenchmark(workload.name.c_str(), measure)
        ->MeasureProcessCPUTime()
        ->Unit(benchmark::kMicrosecond);
  }
  return benchmark::RunSpecifiedBenchmarks() == 0 || failed ? 1 : 0;
}

int run_benchmarks(int argc, char** argv) {
  Options options;
  std::string only;
  CLI::App app("Times programs that have passed the oracle. Takes Google Benchmark's options too.");
  app.add_option("CASE", options.paths, "Cases, or a .txt file of one-node programs")->required();
  app.add_option("--backend", options.backend, "The backend to time")->capture_default_str();
  app.add_option("--flag", options.flags, "NAME=VALUE")->allow_extra_args(false);
  auto* on_device = app.add_flag("--on-device", options.on_device,
                                 "Bind inputs and outputs on the GPU, and give host time too");
  app.add_option("--repeat", options.repeats,
                 "Stack the inputs N times, and judge each Nth of the outputs")
      ->check(CLI::Range(1, 1 << 20))
      ->needs(on_device);
  app.add_flag("--with-compilation", options.with_compilation, "Compile anew for each run")
      ->excludes(on_device);
  auto* only_option = app.add_option("--only", only, "The one workload to take");
  app.add_option("--export", options.export_folder, "Write model.onnx and NAME.npy, and stop")
      ->needs(only_option);
  app.add_option("--peer", options.peer_folder, "Judge a peer's OUTPUT.npy too, in the label")
      ->needs(only_option)
      ->excludes(on_device);
  CLI11_PARSE(app, argc, argv);
  if (options.on_device && options.backend != "cuda")
    throw InputError("--on-device needs --backend cuda");

  std::vector<Workload> workloads = find_workloads(options.paths);
  std::erase_if(workloads, [&](const Workload& one) { return !only.empty() && one.name != only; });
  if (workloads.empty()) throw InputError("no workload was selected");
  if (options.export_folder.empty()) return time_workloads(workloads, options);
  export_for_peers(workloads[0].load(), options.export_folder);
  return 0;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  lockstep::reference::retain_freed_memory();  // as the lockstep program does
  // Google Benchmark would answer --help with its own options alone.
  if (argc != 2 || std::string_view(argv[1]) != "--help") benchmark::Initialize(&argc, argv);
  try {
    return lockstep::run_benchmarks(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 2;
  }
}
