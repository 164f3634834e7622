#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "conformance/oracle/envelope.h"
#include "conformance/oracle/oracle.h"
#include "reference/value.h"

namespace lockstep::oracle {

// What holding one output to an envelope showed.
struct Finding {
  Fit fit = Fit::Within;
  Census census;
};

// One actual output, held to the reference or to a case's `expect`.
class Comparison {
 public:
  // `rounded_value` is `value` in its declared type. `expected` is null for the reference itself.
  Comparison(std::string name, const reference::Value& value, const Tensor& rounded_value,
             const Tensor& actual, const Tensor* expected, bool expected_is_rounded);

  const std::string& name() const { return name_; }
  // Whether every element is defined, and within ONNX's tolerance of a stored output.
  bool reproduces_stored_output() const;
  Finding find(const Envelope& envelope) const;
  // Adds to `judgement` why find() said Outside.
  void explain(const Envelope& envelope, Judgement& judgement) const;
  // Each element's error as a multiple of what is allowed. Nothing if the types or shapes differ.
  std::vector<float> relative_errors(const Envelope& envelope) const;

 private:
  const Tensor& target() const { return expected_ != nullptr ? *expected_ : rounded_value_; }
  bool is_comparable() const;
  Finding find_by_type(const Envelope& envelope) const;
  bool matches_expected(std::int64_t index) const;
  Fit fit_of(const Envelope& envelope, std::int64_t index) const;
  double distance_at(std::int64_t index) const;
  double relative_error(const Envelope& envelope, std::int64_t index) const;

  std::string name_;
  const reference::Value& value_;
  const Tensor& rounded_value_;
  Tensor actual_;
  const Tensor* expected_;
  bool expected_is_rounded_;
  bool is_identical_;
  // Left undefined when the bits are identical, which needs no look at the elements.
  reference::Value actual_elements_;
  reference::Value target_elements_;
};

}  // namespace lockstep::oracle
