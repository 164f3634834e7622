#pragma once

#include <optional>
#include <set>
#include <string>

#include "executors/flags.h"

// What a backend on a device owes, stated apart from the executor so that it can be held to it.
namespace lockstep::runner {

// Whether a Loop or If ran without the host reading its condition.
bool looped_on_device(const std::set<std::string>& routes);

// How the routes of a finished run break the loop policy, if they do.
std::optional<std::string> loop_policy_breach(const std::set<std::string>& routes, int sm,
                                              const Flags& flags, bool has_control_flow);

// What a backend did about a fault.
struct Reaction {
  std::string fault;
  bool fired = false;
  std::optional<std::string> error;
  // Of the run itself if it finished, and otherwise of one without the fault.
  std::set<std::string> routes;
};

// Why that was wrong, if it was. Outputs, leaks and the next run are judged apart.
std::optional<std::string> fault_policy_breach(const Reaction& reaction);

}  // namespace lockstep::runner
