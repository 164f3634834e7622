#include "executors/plan/passes/memory.h"

#include <algorithm>
#include <map>
#include <set>

#include "executors/plan/passes/kernel.h"

namespace lockstep::plan {
namespace {

// Best fit, with neighbouring holes joined.
class Arena {
 public:
  std::size_t allocate(std::size_t bytes) {
    auto hole = by_size_.lower_bound({bytes, 0});
    if (hole == by_size_.end() && !by_offset_.empty()) {
      const auto [offset, size] = *by_offset_.rbegin();
      if (offset + size == end_) hole = by_size_.find({size, offset});
    }
    if (hole == by_size_.end()) return (end_ += bytes) - bytes;
    const auto [size, offset] = *hole;
    forget(offset, size);
    if (size > bytes) remember(offset + bytes, size - bytes);
    end_ = std::max(end_, offset + bytes);
    return offset;
  }

  void release(std::size_t offset, std::size_t bytes) {
    if (const auto next = by_offset_.find(offset + bytes); next != by_offset_.end()) {
      bytes += next->second;
      forget(next->first, next->second);
    }
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      if (const auto [start, size] = *std::prev(next); start + size == offset) {
        forget(start, size);
        offset = start;
        bytes += size;
      }
    }
    remember(offset, bytes);
  }

  std::size_t size() const { return end_; }

 private:
  void remember(std::size_t offset, std::size_t size) {
    by_offset_[offset] = size;
    by_size_.insert({size, offset});
  }
  void forget(std::size_t offset, std::size_t size) {
    by_offset_.erase(offset);
    by_size_.erase({size, offset});
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::size_t end_ = 0;
};

// A buffer lives in the innermost list that holds all its mentions, from the step with the first
// to the step with the last. So one that a loop only reads lasts for the whole loop.
class MemoryPlanner {
 public:
  explicit MemoryPlanner(Plan& plan)
      : plan_(plan), unseen_(plan.buffers.size(), 0), placed_(plan.buffers.size(), false) {
    for (const Step& step : plan.steps) {
      for_each_buffer(step, [&](BufferId buffer, bool) { ++unseen_[buffer]; });
    }
  }

  std::size_t run() {
    place(plan_.steps);
    return arena_.size();
  }

 private:
  std::size_t padded_size(BufferId buffer) const {
    return (plan_.buffers[buffer].byte_size() + kBufferAlignment - 1) / kBufferAlignment *
           kBufferAlignment;
  }

  void place(const Steps& steps) {
    std::set<BufferId> owned;
    for (const Step& step : steps) {
      std::map<BufferId, int> mentions;
      for_each_buffer(step, [&](BufferId buffer, bool) { ++mentions[buffer]; });
      const std::set<BufferId> local = local_to_one_body(step);
      for (const auto& [buffer, count] : mentions) {
        if (plan_.buffers[buffer].kind != Buffer::Kind::Scratch || placed_[buffer]) continue;
        if (local.contains(buffer)) continue;
        plan_.buffers[buffer].offset = arena_.allocate(padded_size(buffer));
        placed_[buffer] = true;
        owned.insert(buffer);
      }
      for_each_body(step, [&](const Steps& body) { place(body); });
      for (const auto& [buffer, count] : mentions) {
        if (owned.contains(buffer) && (unseen_[buffer] -= count) == 0) {
          arena_.release(plan_.buffers[buffer].offset, padded_size(buffer));
        }
      }
    }
  }

  std::set<BufferId> local_to_one_body(const Step& step) const {
    std::set<BufferId> local;
    for_each_body(step, [&](const Steps& body) {
      std::map<BufferId, int> mentions;
      for (const Step& nested : body) {
        for_each_buffer(nested, [&](BufferId buffer, bool) { ++mentions[buffer]; });
      }
      for (const auto& [buffer, count] : mentions) {
        if (count == unseen_[buffer]) local.insert(buffer);
      }
    });
    return local;
  }

  Plan& plan_;
  Arena arena_;
  std::vector<int> unseen_;
  std::vector<bool> placed_;
};

}  // namespace

void assign_memory(Plan& plan) { plan.arena_bytes = MemoryPlanner(plan).run(); }

}  // namespace lockstep::plan
