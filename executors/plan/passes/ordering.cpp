#include "executors/plan/passes/ordering.h"

#include <algorithm>
#include <bitset>
#include <map>

#include "executors/plan/passes/kernel.h"

namespace lockstep::plan {
namespace {

// Implied edges are found among this many preceding steps, which keeps the pass linear.
constexpr std::size_t kReach = 512;

bool overlap(const std::vector<BufferId>& a, const std::vector<BufferId>& b) {
  return std::find_first_of(a.begin(), a.end(), b.begin(), b.end()) != a.end();
}

// Who last wrote each range of addresses, and who has read it since.
class History {
 public:
  void touch(std::size_t begin, std::size_t end, bool writes, std::int32_t step,
             std::vector<std::int32_t>& after) {
    const auto first = split(begin);
    const auto last = split(end);
    for (auto range = first; range != last; ++range) {
      Users& users = range->second;
      if (users.writer >= 0) after.push_back(users.writer);
      if (writes) after.insert(after.end(), users.readers.begin(), users.readers.end());
      users.readers.push_back(step);
    }
    if (!writes) return;
    ranges_.erase(std::next(first), last);
    first->second = {step, {}};
  }

 private:
  struct Users {
    std::int32_t writer = -1;
    std::vector<std::int32_t> readers;
  };

  std::map<std::size_t, Users>::iterator split(std::size_t address) {
    const auto holder = std::prev(ranges_.upper_bound(address));
    return ranges_.try_emplace(holder, address, holder->second);
  }

  std::map<std::size_t, Users> ranges_ = {{0, {}}};
};

void drop_implied_edges(Steps& steps) {
  // Bit d says that the step waits, directly or not, for the one d places before it.
  std::vector<std::bitset<kReach>> waits_for(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::vector<std::int32_t>& after = steps[i].after;
    std::sort(after.rbegin(), after.rend());
    after.erase(std::unique(after.begin(), after.end()), after.end());
    std::vector<std::int32_t> direct;
    for (const std::int32_t earlier : after) {
      const std::size_t distance = i - static_cast<std::size_t>(earlier);
      if (distance == 0 || (distance < kReach && waits_for[i][distance])) continue;
      direct.push_back(earlier);
      if (distance < kReach) waits_for[i] |= waits_for[earlier] << distance;
    }
    for (const std::int32_t earlier : direct) {
      if (i - static_cast<std::size_t>(earlier) < kReach) waits_for[i].set(i - earlier);
    }
    after.assign(direct.rbegin(), direct.rend());
  }
}

void order_list(const Plan& plan, Steps& steps) {
  History history;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for_each_body(steps[i], [&](Steps& body) { order_list(plan, body); });
    if (steps.size() == 1) return;
    const Footprint footprint = footprint_of(steps[i]);
    for (const bool writes : {false, true}) {
      for (const BufferId id : writes ? footprint.writes : footprint.reads) {
        const Buffer& buffer = plan.buffers[id];
        const auto step = static_cast<std::int32_t>(i);
        if (buffer.kind == Buffer::Kind::Scratch) {
          history.touch(buffer.offset, buffer.offset + buffer.byte_size(), writes, step,
                        steps[i].after);
        } else if (buffer.kind == Buffer::Kind::Output) {
          const std::size_t address = plan.arena_bytes + static_cast<std::size_t>(id);
          history.touch(address, address + 1, writes, step, steps[i].after);
        }
      }
    }
  }
  drop_implied_edges(steps);
}

}  // namespace

bool conflict(const Footprint& a, const Footprint& b) {
  return overlap(a.writes, b.writes) || overlap(a.writes, b.reads) || overlap(a.reads, b.writes);
}

void order_steps(Plan& plan) { order_list(plan, plan.steps); }

}  // namespace lockstep::plan
