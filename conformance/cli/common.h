#pragma once

#include <optional>
#include <string>

#include "conformance/cli/options.h"
#include "conformance/runner/check.h"
#include "reports/baseline.h"
#include "reports/writers.h"

// Options and output that several commands share.
namespace lockstep::cli {

// --backend, --device, --flag, --fault and --defect, with the flags listed in the help.
void declare_selection(Options& options, runner::Selection& selection);
// --timeout, --max-trips and --python.
void declare_limits(Options& options, runner::RunnerOptions& limits);
// -j, which starts at the number of cores.
void declare_jobs(Options& options, std::int64_t& jobs);

// The selected cell, with any warnings printed.
reports::Cell one_cell(runner::Runner& runner, const runner::Selection& selection);
// Prints why an execution stopped, if it did, and returns the exit status.
int report_stop(const runner::Execution& execution);

// runner::check, with progress on a terminal and a partial report after Ctrl-C.
reports::Report check_interactively(runner::CheckOptions options);

// The report files, the baseline and the summary on the terminal.
class Publisher {
 public:
  explicit Publisher(Options& options);

  // After parsing and before the run: reads the baseline and refuses a path that is not writable.
  void prepare();
  // Returns the exit status.
  int publish(reports::Report& report) const;

 private:
  struct File {
    const char* usage;
    const char* help;
    std::string (*render)(const reports::Report&);
    std::string path;
  };

  std::vector<File> files_;
  std::string baseline_path_;
  std::string new_baseline_path_;
  std::optional<reports::Baseline> baseline_;
  reports::TerminalStyle style_;
};

}  // namespace lockstep::cli
