#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "conformance/faults/catalog.h"
#include "conformance/faults/layer/wrapped_driver.h"

namespace lockstep::faults {

// Brings about the defects that need only the driver API, so they work on real GPUs too.
class Saboteur {
 public:
  Saboteur(const WrappedDriver& driver, std::vector<const Defect*> defects);

  // The call's result, if a defect has carried it out in its own way.
  std::optional<CUresult> intercept(const Call& call);
  bool fired(const Defect& defect) const;

 private:
  using Outcome = std::optional<CUresult>;

  struct Instance {
    std::size_t node_count = 0;
    CUgraphNode first_kernel = nullptr;
    CUgraphExec stand_in = nullptr;
    int launches = 0;
  };

  bool has(CallDefect defect) const { return (enabled_ & defect) != 0; }
  // Whether the defect is on, in which case it is recorded as having fired.
  bool suffers(CallDefect defect);

  Outcome upload(Call call);
  Outcome download(const Call& call);

  Outcome add_kernel_node(Call call);
  Outcome instantiate(const Call& call);
  Outcome launch(Call call);
  Outcome load(Call call);
  void forget(Word executable);

  const WrappedDriver& driver_;
  std::vector<const Defect*> defects_;
  std::uint32_t enabled_ = 0;
  std::uint32_t fired_ = 0;
  std::set<const Defect*> rewrites_fired_;
  std::set<std::array<Word, 2>> uploads_;  // each is a device address and a size
  std::set<std::array<Word, 2>> downloads_;
  std::set<std::array<Word, 2>> downloads_since_upload_;

  std::map<Word, Instance> instances_;
  bool skip_next_wait_ = false;
};

}  // namespace lockstep::faults
