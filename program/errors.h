#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

namespace lockstep {

// The user's program, bindings or options are wrong. The message is "place: cause".
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Valid, but outside the scope of Lockstep or of one backend. The message names what.
class Unsupported : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A backend failed on a valid program. The message names the cause and any remedy.
class BackendError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A run's loops went past Context::trip_limit.
class RunawayLoop : public std::runtime_error {
 public:
  explicit RunawayLoop(long long trip_limit);
};

// " (did you mean 'Relu'?)" for a near miss among `known`, and otherwise "".
std::string suggestion(std::string_view given, std::span<const std::string_view> known);

}  // namespace lockstep
