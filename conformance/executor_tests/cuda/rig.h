#pragma once

// What the tests of this folder share. They run on the virtual GPU.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "conformance/faults/session.h"
#include "conformance/oracle/oracle.h"
#include "executors/cuda/cuda_backend.h"
#include "program/errors.h"
#include "program/json_format.h"

namespace lockstep::cuda {

using FlagList = std::initializer_list<std::string_view>;

inline Flags flags_of(FlagList assignments) {
  Flags flags;
  for (const std::string_view assignment : assignments) flags.set(assignment);
  return flags;
}

// From the members of a program's JSON object, less its version and opset.
inline Case make_case(std::string_view members) {
  return parse_case(fmt::format(R"({{"lockstep": 1, "opset": 21, {}}})", members));
}

inline Case suite_case(std::string_view name) {
  return load_case(fmt::format("{}/cases/{}.json", LOCKSTEP_SOURCE_DIR, name));
}

// One virtual device. At its end, nothing may have leaked or upset the sanitizer.
class Rig {
 public:
  explicit Rig(int sm, const faults::Injection& injection = {}) : session({.sm = sm}, injection) {
    options.driver_library = session.driver_library();
    options.kernel_cache = LOCKSTEP_TEST_CACHE;
  }
  ~Rig() {
    backend_.reset();
    const faults::Observations seen = session.observe();
    EXPECT_THAT(seen.findings, testing::IsEmpty());
    EXPECT_THAT(seen.live_resources, testing::IsEmpty());
  }

  std::unique_ptr<Executable> compile(const Case& test_case, FlagList flags = {}) {
    return compile_with(test_case, flags_of(flags));
  }
  std::unique_ptr<Executable> compile_with(const Case& test_case, const Flags& flags) {
    if (backend_ == nullptr) backend_ = make_cuda_backend(options);
    return backend_->compile(test_case.program, flags);
  }

  faults::Counters counters() const { return session.observe().counters; }

  // How much a counter rises while `action` runs.
  template <typename Action>
  std::int64_t rise(std::int64_t faults::Counters::*counter, const Action& action) const {
    const std::int64_t before = counters().*counter;
    action();
    return counters().*counter - before;
  }

  faults::Session session;
  CudaOptions options;

 private:
  std::unique_ptr<Backend> backend_;
};

inline void expect_right(const Case& test_case, const Bindings& inputs, const Bindings& outputs,
                         oracle::Precision precision = {}) {
  const oracle::Judgement judgement =
      oracle::Expectation(test_case.program, inputs).judge(outputs, precision);
  EXPECT_EQ(judgement.outcome, oracle::Outcome::Pass) << judgement.message;
}

// Runs once, and holds the outputs to the reference.
inline Context run_checked(const Executable& executable, const Case& test_case,
                           const Bindings& inputs) {
  Context context(inputs);
  executable.run(context);
  expect_right(test_case, inputs, context.outputs, {context.routes.contains("tf32")});
  return context;
}

inline Context run_checked(const Executable& executable, const Case& test_case) {
  return run_checked(executable, test_case, test_case.runs[0].inputs);
}

}  // namespace lockstep::cuda
