#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "conformance/oracle/oracle.h"
#include "reference/snippet.h"

namespace lockstep::oracle {

// What the oracle must say of each result for output `y`.
struct Example {
  std::string statements;
  std::vector<std::string> pass;
  std::vector<std::string> fail;
  std::vector<std::string> inconclusive = {};
};

inline void expect_verdicts(const std::vector<Example>& examples) {
  for (const Example& example : examples) {
    Expectation expectation(snippet::program(example.statements), {});
    const auto expect = [&](const std::vector<std::string>& results, Outcome outcome) {
      for (const std::string& result : results) {
        const Judgement judgement = expectation.judge({{"y", snippet::tensor(result)}});
        EXPECT_EQ(judgement.outcome, outcome) << example.statements << "\n"
                                              << result << "\n"
                                              << judgement.message;
      }
    };
    expect(example.pass, Outcome::Pass);
    expect(example.fail, Outcome::Fail);
    expect(example.inconclusive, Outcome::Inconclusive);
  }
}

}  // namespace lockstep::oracle
