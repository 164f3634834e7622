#pragma once

#include <cstdint>
#include <span>

#include "reference/operator.h"
#include "reference/perturbation.h"

namespace lockstep::reference {

// What one perturbation does to the results of one evaluation of one node.
class Noise {
 public:
  // `site` names the node's result, and `evaluation` differs each time a node runs.
  Noise(const Perturbation& perturbation, std::uint64_t site, std::uint64_t evaluation);

  // Moves each element of a float result by its allowance, plus its entry in `errors` if there are
  // any, and keeps it within the declared type's range.
  void disturb(Value& result, Allowance allowance, std::span<const double> errors) const;
  // Gives each zero a random sign, in a copy if there is any.
  void flip_zeros(Value& result) const;
  bool takes_alternative() const { return chooses(perturbation_.alternatives); }
  bool breaks_tie_otherwise(std::uint64_t tie) const;

 private:
  bool chooses(Perturbation::Choice choice) const;
  bool picks(std::uint64_t number) const;
  // The signed random factor of each element, by its index.
  auto factors() const;
  void add_noise(Value& result, Allowance allowance, std::span<const double> errors) const;

  const Perturbation& perturbation_;
  std::uint64_t site_;
  std::uint64_t key_;
};

// Shares the elements unless one is subnormal.
Value without_subnormals(const Value& value);

}  // namespace lockstep::reference
