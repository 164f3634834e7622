#pragma once

#include <functional>
#include <optional>

#include "conformance/runner/check.h"
#include "conformance/runner/prepared_case.h"
#include "conformance/runner/wire.h"

namespace lockstep::runner {

using Tell = std::function<void(const CaseNews&)>;

// All that happens to one case, in a process that runs the reference and the oracle but never a
// backend. A reference that outlasts the timeout ends this process with SIGALRM.
class CaseCheck {
 public:
  CaseCheck(const CheckOptions& options, const matrix::Schedule& schedule, std::size_t case_index);

  // `lanes` is how many cores the case may use.
  void run(Runner& runner, int lanes, const Tell& tell) const;
  // Gives each backend and device one result, for a case that cannot run.
  void give_up(reports::Verdict verdict, const std::string& message, const Tell& tell) const;
  // The same for a process that died while it had the case.
  void give_up(const Ending& ending, const Tell& tell) const;

 private:
  void check_slices(Runner& runner, PreparedCase& prepared, int lanes, const Tell& tell) const;
  bool checks_reference() const;

  const CheckOptions& options_;
  const matrix::Schedule& schedule_;
  std::size_t case_index_;
  std::string path_;
  std::vector<matrix::Slice> slices_;
};

}  // namespace lockstep::runner
