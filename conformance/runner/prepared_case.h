#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "conformance/oracle/oracle.h"
#include "conformance/runner/execution.h"

namespace lockstep::runner {

// What a backend is given for the case's first `run_count` runs, without the reference's help.
std::shared_ptr<const Workload> workload_of(const Case& test_case,
                                            std::size_t run_count = SIZE_MAX);
// Its operators and element types, at any depth.
reports::CaseInfo describe_case(const Case& test_case);

// A case with the reference's view of each of its runs, made once for all its cells.
class PreparedCase {
 public:
  // Runs the reference. Throws InputError, Unsupported or RunawayLoop.
  explicit PreparedCase(Case test_case, std::int64_t trip_limit = kDefaultTripLimit);

  const Case& source() const { return *case_; }
  // Fed-back inputs hold the reference's outputs, so that errors do not pile up from run to run.
  const std::shared_ptr<const Workload>& workload() const { return workload_; }
  oracle::Expectation& expectation(std::size_t run) { return expectations_[run]; }
  // Has a Loop or an If.
  bool has_control_flow() const { return has_control_flow_; }

  // The most that the reference made in one run.
  std::int64_t most_trips() const;

  // Sets the verdict, message and mismatches, from the outputs of the first runs. Where outputs
  // stored from another implementation contradict the reference, agreeing with the reference is
  // `inconclusive`.
  void judge(const std::vector<Bindings>& outputs, oracle::Precision precision,
             reports::Result& result);
  // The same for the reference's own outputs.
  void judge_reference(reports::Result& result);
  // Whether outputs stored from another implementation contradict the reference.
  bool is_disputed();

 private:
  enum class Basis { Reference, Expect };
  void judge_run(std::size_t run, Basis basis, const Bindings& actual, oracle::Precision precision,
                 reports::Result& result);
  void judge_by_expect(std::size_t run, const Bindings& actual, oracle::Precision precision,
                       reports::Result& result);
  bool contradicts_reference(std::size_t run);

  // Expectations may refer to it, so it stays put when this object moves.
  std::unique_ptr<const Case> case_;
  std::shared_ptr<const Workload> workload_;
  std::vector<oracle::Expectation> expectations_;
  bool has_control_flow_ = false;
};

}  // namespace lockstep::runner
