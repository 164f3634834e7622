#include "conformance/cli/common.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "conformance/cli/commands.h"
#include "conformance/runner/pool.h"
#include "program/files.h"

namespace lockstep::cli {
namespace {

constexpr char kClearLine[] = "\r\033[K";

class ProgressLine {
 public:
  ~ProgressLine() {
    if (shown_at_ > 0) std::fputs(kClearLine, stderr);
  }

  void show(const runner::Progress& progress) {
    constexpr double kInterval = 0.2;
    if (!on_terminal_ || progress.seconds < shown_at_ + kInterval) return;
    shown_at_ = progress.seconds;
    std::string line =
        fmt::format("{}{}/{} cases, {} cells, {} failing", kClearLine, progress.cases_done,
                    progress.case_count, progress.results, progress.failures);
    if (progress.cases_done > 0) {
      const auto done = static_cast<double>(progress.cases_done);
      const double left =
          progress.seconds * (static_cast<double>(progress.case_count) - done) / done;
      line += fmt::format(", about {:.0f} s left", left);
    }
    std::fputs(line.c_str(), stderr);
  }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  double shown_at_ = 0;
};

int exit_status(reports::Conclusion conclusion) {
  switch (conclusion) {
    case reports::Conclusion::Conforms:
      return kConforms;
    case reports::Conclusion::Fails:
      return kDoesNotConform;
    case reports::Conclusion::Interrupted:
      return kInterrupted;
    default:
      return kBadInput;
  }
}

bool is_standard_output(const std::string& path) { return path == "-" || path == "/dev/stdout"; }

void write_out(const std::string& path, const std::string& text) {
  if (is_standard_output(path)) {
    std::fwrite(text.data(), 1, text.size(), stdout);
  } else {
    write_file_atomically(path, text);
  }
}

}  // namespace

void declare_selection(Options& options, runner::Selection& selection) {
  options.option("--backend NAME", selection.backends, "See `lockstep list backends`");
  options.option("--device NAME", selection.devices,
                 "For cuda: virtual:sm_80, gpu:0 or gpu:0:sm_80");
  options.option("--flag NAME=VALUE", selection.flags, "Set a flag; they are listed below");
  options.option("--fault NAME", selection.faults, "A loud failure to inject, or none");
  options.option("--defect NAME", selection.defects, "Make the device silently wrong");
  std::string flags = "Flags, with their defaults:";
  for (const FlagSpec& spec : flag_registry()) {
    flags += fmt::format("\n  {:<36}{}", spec.name + "=" + spec.default_value, spec.summary);
  }
  options.footer(flags);
}

void declare_limits(Options& options, runner::RunnerOptions& limits) {
  options.option("--timeout SECONDS", limits.timeout_seconds,
                 "Stop a cell, or the reference, after this long");
  options.option("--max-trips N", limits.trip_limit,
                 "Stop a run whose loops make more trips than this");
  options.option("--python PATH", limits.python, "The interpreter for Python backends");
}

void declare_jobs(Options& options, std::int64_t& jobs) {
  jobs = runner::available_cores();
  options.option("-j,--jobs N", jobs, "How many cells to run at once");
}

reports::Cell one_cell(runner::Runner& runner, const runner::Selection& selection) {
  runner::SelectedCell selected = runner::select_cell(runner, selection);
  for (const std::string& warning : selected.warnings) complain(warning);
  return std::move(selected.cell);
}

int report_stop(const runner::Execution& execution) {
  using runner::Stop;
  if (execution.stop == Stop::Finished) return kConforms;
  complain((execution.stop == Stop::Unsupported ? "unsupported: " : "") + execution.error);
  return execution.stop == Stop::BadInput ? kBadInput : kDoesNotConform;
}

reports::Report check_interactively(runner::CheckOptions options) {
  const runner::InterruptGuard guard;
  ProgressLine line;
  options.on_warning = complain;
  options.on_progress = [&](const runner::Progress& progress) {
    line.show(progress);
    return !runner::InterruptGuard::interrupted();
  };
  return runner::check(options);
}

Publisher::Publisher(Options& options)
    : files_{{"--json FILE", "Write the whole report; - is standard output", reports::json_text},
             {"--junit FILE", "Write JUnit XML", reports::junit_text},
             {"--html FILE", "Write a page to explore the report in", reports::html_text},
             {"--markdown FILE", "Write a summary for a pull request", reports::markdown_text}} {
  for (File& file : files_) options.option(file.usage, file.path, file.help);
  options.option("--baseline FILE", baseline_path_,
                 "Fail only on change from this report or list of expected failures");
  options.option("--write-baseline FILE", new_baseline_path_,
                 "Write the updated list of expected failures");
  options.toggle("--coverage", style_.whole_coverage, "Print the whole coverage table");
  options.toggle("-v,--verbose", style_.verbose, "Print every cell that is not a pass");
}

void Publisher::prepare() {
  const auto require = [](const std::string& path) {
    if (!path.empty() && !is_standard_output(path)) require_writable(path);
  };
  for (const File& file : files_) require(file.path);
  require(new_baseline_path_);
  if (!baseline_path_.empty()) baseline_.emplace(read_file(baseline_path_), baseline_path_);
}

int Publisher::publish(reports::Report& report) const {
  if (baseline_) baseline_->apply(report);
  bool output_is_taken = is_standard_output(new_baseline_path_);
  for (const File& file : files_) {
    if (!file.path.empty()) write_out(file.path, file.render(report));
    output_is_taken |= is_standard_output(file.path);
  }
  if (!new_baseline_path_.empty() && !report.interrupted) {
    write_out(new_baseline_path_, baseline_.value_or(reports::Baseline()).updated_list(report));
  }
  if (!report.results.empty() || report.input_errors.empty()) {
    std::fputs(reports::terminal_text(report, style_).c_str(), output_is_taken ? stderr : stdout);
  }
  for (const std::string& error : report.input_errors) complain(error);
  return exit_status(reports::conclude(report));
}

}  // namespace lockstep::cli
