#pragma once

#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "conformance/faults/layer/wrapped_driver.h"
#include "conformance/faults/session.h"

namespace lockstep::faults {

// Counts calls, and follows routes and resources, from the outside of a driver.
class Tracker {
 public:
  explicit Tracker(const WrappedDriver& driver) : driver_(driver) {}

  // A release counts once it is attempted: after a sticky error nobody can do more, and another
  // thread may be given the same handle before the call returns.
  void before(const Call& call);
  void after_success(const Call& call);

  void report(Observations& observations) const;

 private:
  struct Resource {
    std::size_t bytes = 0;
    int references = 0;
  };
  // A noun and a handle. Nouns are compared by address.
  using Key = std::pair<const char*, Word>;

  void acquire(const char* noun, Word handle, std::size_t bytes = 0);
  void release(const char* noun, Word handle);
  void note_creation(const Call& call);
  void note_work(const Call& call);
  void note_graph(const Call& call);
  bool is_captured(const Call& call) const;

  const WrappedDriver& driver_;
  Counters counters_;
  std::set<std::string_view> routes_;
  std::uint64_t digest_ = 0;
  std::map<Key, Resource> live_;
  std::int64_t device_bytes_ = 0;
  std::set<Word> conditional_graphs_;  // and executable graphs
  std::set<Word> lent_to_capture_;
  bool has_captured_ = false;
};

}  // namespace lockstep::faults
