#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "program/context.h"
#include "program/program.h"

namespace lockstep::oracle {

enum class Outcome { Pass, Fail, Inconclusive };

// The worst element of one wrong output.
struct Mismatch {
  std::string output;
  Shape index;
  std::string expected;
  std::string actual;
  std::int64_t wrong_count = 0;
  std::int64_t element_count = 0;
  std::optional<double> spreads;  // for floats
  std::optional<double> ulps;
};

struct Judgement {
  Outcome outcome = Outcome::Pass;
  // Says all of it in words, wrong types and shapes too. Empty for a pass.
  std::string message;
  std::vector<Mismatch> mismatches;
};

// What a backend declares of its own arithmetic.
struct Precision {
  bool tf32_products = false;
};

// The reference's view of one run. Perturbed runs are made only on doubt and then kept, and a
// verdict never depends on what was judged before it. It is for one thread at a time.
class Expectation {
 public:
  // Runs the reference. Throws InputError, Unsupported or RunawayLoop.
  Expectation(const Program& program, const Bindings& inputs,
              std::int64_t trip_limit = kDefaultTripLimit);
  // Another run of the same program, which is not made ready again.
  Expectation(const Expectation& earlier, const Bindings& inputs, std::int64_t trip_limit);
  ~Expectation();
  Expectation(Expectation&&) noexcept;
  Expectation& operator=(Expectation&&) noexcept;

  // The reference's outputs, rounded to their declared types.
  const Bindings& outputs() const;
  // The loop trips that the reference made, all loops together.
  std::int64_t trips() const;

  Judgement judge(const Bindings& actual, Precision precision = {});
  // Holds `actual` to a case's `expect`, which may name only some outputs. `rounded` is
  // Case::expect_is_rounded. This does not take the place of judge().
  Judgement judge_against(const Bindings& actual, const Bindings& expect, bool rounded,
                          Precision precision = {});
  // Whether a correct backend may refuse the run: it indexes out of range or divides an integer
  // by zero, or a node's operands may not fit because rounding decides a shape.
  bool may_be_refused(Precision precision = {});
  // Each element's error as a multiple of what is allowed: above 1 is wrong. It is measured from
  // `expected`, as in judge_against, if that is given. Nothing if the types or shapes differ.
  std::vector<float> relative_errors(const std::string& output, const Tensor& actual,
                                     Precision precision = {}, const Tensor* expected = nullptr,
                                     bool rounded = false);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep::oracle
