#pragma once

#include <optional>

#include "conformance/faults/layer/wrapped_driver.h"
#include "conformance/faults/session.h"

namespace lockstep::faults {

// Makes one fault happen.
class Injector {
 public:
  explicit Injector(const WrappedDriver& driver) : driver_(driver) {}

  // A lost device stays lost.
  void inject(const Injection& injection);
  // The call's result, if the fault decides it.
  std::optional<CUresult> intercept(const Call& call);

  bool fired() const { return fired_; }
  int eligible_calls() const { return eligible_calls_; }

 private:
  using Outcome = std::optional<CUresult>;
  using Behaviour = Outcome (Injector::*)(const Call&);

  Outcome lack_conditional_kernel(const Call& call);
  Outcome be_too_old(const Call& call);
  Outcome lack_device(const Call& call);
  Outcome run_out_of_memory(const Call& call);
  Outcome fail_to_compile(const Call& call);
  Outcome fail_to_instantiate(const Call& call);
  Outcome fail_to_launch(const Call& call);
  Outcome lose_device(const Call& call);

  Outcome strike(CUresult result);
  Outcome strike_in_turn(CUresult result);

  const WrappedDriver& driver_;
  Behaviour behaviour_ = nullptr;
  int at_call_ = 0;
  int eligible_calls_ = 0;
  bool fired_ = false;
  bool device_is_lost_ = false;
};

}  // namespace lockstep::faults
