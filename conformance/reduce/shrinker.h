#pragma once

#include <functional>

#include "conformance/reduce/trace.h"
#include "program/case.h"

namespace lockstep::reduce {

// The smallest case so far that still fails, and the means to try a smaller one.
class Shrinker {
 public:
  // `fails` gets validated cases, and throws a std::exception for one that cannot run.
  Shrinker(Case start, std::function<bool(const Case&)> fails, std::function<bool()> may_go_on)
      : best_(std::move(start)), fails_(std::move(fails)), may_go_on_(std::move(may_go_on)) {}

  const Case& best() const { return best_; }
  int improvements() const { return improvements_; }
  // The reference's values in the best case.
  const Trace& trace();

  // Keeps what `edit` makes of a copy of the best case, if that is valid and still fails.
  bool attempt(const std::function<Case(Case)>& edit);

 private:
  Case best_;
  std::function<bool(const Case&)> fails_;
  std::function<bool()> may_go_on_;
  std::optional<Trace> trace_;
  int improvements_ = 0;
};

// The passes, in the order in which they pay best.
void shrink_runs(Shrinker& shrinker);
void shrink_outputs(Shrinker& shrinker);
void shrink_nodes(Shrinker& shrinker);
void shrink_attributes(Shrinker& shrinker);
void shrink_shapes(Shrinker& shrinker);
void shrink_values(Shrinker& shrinker);

// Tries to remove halves, then quarters and so on of `size()` items. `remove` takes a range.
void remove_chunks(const std::function<std::size_t()>& size,
                   const std::function<void(std::size_t, std::size_t)>& remove);

}  // namespace lockstep::reduce
