#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "reports/report.h"

namespace lockstep::reports {

// One line of a list such as:
//   arithmetic/add* backend=cuda device=virtual:sm_75 fuse=true  # why it fails
struct Expected {
  std::string case_pattern;  // a shell wildcard
  // On backend, device, fault, defect, verdict or a flag. Values may be wildcards too.
  FlagValues conditions;
  std::string reason;

  // Whether the line is about this cell, whatever its verdict.
  bool covers(const Result& result) const;
  // Whether it excuses the result: a failure, unless the line names another verdict.
  bool excuses(const Result& result) const;
  std::string line() const;
};

// Throws InputError, naming the line, for bad syntax or a missing reason.
std::vector<Expected> parse_expected(std::string_view text, const std::string& source);

// What is already known of a backend: an earlier JSON report, or a list of expected failures.
class Baseline {
 public:
  Baseline() = default;
  Baseline(std::string_view text, const std::string& source);

  // Marks the failures that are known, and sets `report.changes`.
  void apply(Report& report) const;
  // A list that expects just this report's failures. It keeps the lines that still apply, and
  // those about cells that did not run.
  std::string updated_list(const Report& report) const;

 private:
  std::optional<Report> earlier_;
  std::vector<Expected> list_;
};

}  // namespace lockstep::reports
