#pragma once

#include "executors/plan/engine.h"

namespace lockstep::plan {

// For work that is no part of the user's run, so its routes and notices go unreported.
class SilentRun final : public RunState {
 public:
  explicit SilentRun(std::int64_t trip_limit) : RunState(trip_limit) {}
  void took_route(std::string_view) override {}
  void notice(const std::string&) override {}
};

}  // namespace lockstep::plan
