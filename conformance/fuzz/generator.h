#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "program/case.h"

namespace lockstep::fuzz {

// Makes the generator shy of what has been found already, so that time goes to what has not.
class Steering {
 public:
  // Each call halves how often the failing case's pattern of nodes is generated.
  void avoid(const Case& reduced);
  // The backend declared this unsupported, for its operators or for its opset.
  void note_refusal(const Case& reduced);
  // The backend ran this, so the refusals were not for anything in it.
  void note_success(const Case& test);

  double chance_of_keeping(int opset) const;
  // `producers` are the operators that made the node's operands.
  double chance_of_keeping(const Node& node, const std::vector<std::string>& producers) const;

 private:
  std::map<std::string, int, std::less<>> blame_;
  // Since the last success. Support comes by version, so a kernel's name has its version too.
  std::map<std::string, int, std::less<>> refused_kernels_;
  std::map<int, int> refused_opsets_;
};

// A valid case of about `nodes` nodes. The same arguments give the same case.
Case generate_case(std::uint64_t seed, std::uint64_t index, int nodes,
                   const Steering& steering = {});

// Sorted.
std::vector<std::string> generated_operators();

}  // namespace lockstep::fuzz
