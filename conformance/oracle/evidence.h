#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "conformance/oracle/tally.h"
#include "reference/interpreter.h"

namespace lockstep::oracle {

// The reference's own run on one binding.
struct Baseline {
  Baseline(reference::Interpreter ready, const Bindings& bindings, std::int64_t trip_limit);

  reference::Interpreter interpreter;
  std::vector<reference::Value> inputs;
  reference::Evaluation evaluation;
};

// What perturbed runs of a baseline have shown. Each stage is run when first asked for, and kept.
class Evidence {
 public:
  Evidence(const Baseline& baseline, bool tf32_products)
      : baseline_(baseline), tf32_products_(tf32_products) {}

  // A program with no latitude has only the last.
  Stage first_stage() const;
  // One for each output.
  const std::vector<Envelope>& envelopes(Stage stage);

 private:
  void run_stage(Stage stage);

  const Baseline& baseline_;
  bool tf32_products_;
  std::vector<Tally> tallies_;
  std::deque<std::vector<Envelope>> stages_;
};

}  // namespace lockstep::oracle
