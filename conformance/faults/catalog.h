#pragma once

#include <span>
#include <string_view>

namespace lockstep::faults {

// A loud failure that a backend must react to.
struct Fault {
  std::string_view name;
  std::string_view summary;
  // Strikes one call of many, so a check injects it at each call in turn.
  bool strikes_one_call = false;
  // CUDA allows no further work in the process afterwards.
  bool sticky = false;
};

// A silent wrong behaviour that the suite must notice.
struct Defect {
  std::string_view name;
  std::string_view summary;
  bool needs_virtual_gpu = false;
};

std::span<const Fault> all_faults();
std::span<const Defect> all_defects();

}  // namespace lockstep::faults
