#include "executors/plan/passes/merge.h"

#include <algorithm>
#include <set>

#include "executors/plan/passes/kernel.h"
#include "executors/plan/passes/ordering.h"

namespace lockstep::plan {
namespace {

using Kind = Instruction::Kind;

// How far back to look for a partner, which keeps the pass linear.
constexpr std::size_t kWindow = 24;
constexpr std::int64_t kSmallKernelPoints = 65536;

std::int64_t points_of(const Kernel& kernel) { return element_count(kernel.domain); }

// The rows that both can run over: a kernel with no reduction has a point for each element or
// one for each row.
std::optional<std::pair<std::int64_t, std::int64_t>> common_rows(const Kernel& a, const Kernel& b) {
  const Kernel& reducing = a.row_length() > 1 ? a : b;
  const Kernel& other = a.row_length() > 1 ? b : a;
  const bool fits =
      other.row_length() > 1
          ? other.row_length() == reducing.row_length() && other.rows() == reducing.rows()
          : other.rows() == reducing.rows() || other.rows() == points_of(reducing);
  if (!fits) return std::nullopt;
  return std::pair(reducing.rows(), reducing.row_length());
}

// An empty kernel whose axes split those of both.
std::optional<Kernel> common_domain(const Kernel& a, const Kernel& b) {
  const auto rows = common_rows(a, b);
  if (!rows) return std::nullopt;
  const auto [count, length] = *rows;
  std::set<std::int64_t> cuts = {1, length, count * length};
  for (const Kernel* kernel : {&a, &b}) {
    std::int64_t cut = count * length;
    for (const std::int64_t size : kernel->domain) cuts.insert(cut /= size);
  }
  Kernel common;
  for (auto cut = cuts.rbegin(); *cut > 1; ++cut) {
    const std::int64_t below = *std::next(cut);
    if (*cut % below != 0) return std::nullopt;
    common.domain.push_back(*cut / below);
    if (below >= length) ++common.outer_rank;
  }
  return common;
}

Kernel over_domain(Kernel kernel, const Kernel& common) {
  Shape covered = common.domain;
  if (points_of(kernel) != points_of(common)) covered.resize(common.outer_rank);
  Access position = row_major(covered);
  position.strides.resize(common.domain.size());
  for_each_access(kernel, [&](Access& access) {
    access = compose(common.domain, position, kernel.domain, access).value();
  });
  return kernel;
}

const Store* store_to(const Kernel& kernel, BufferId buffer) {
  const auto found = std::find_if(kernel.stores.begin(), kernel.stores.end(),
                                  [&](const Store& store) { return store.buffer == buffer; });
  return found == kernel.stores.end() ? nullptr : &*found;
}

// Each point must see of the other kernel only what that same point did.
bool is_pointwise_pair(const Kernel& first, const Kernel& second) {
  return std::all_of(first.stores.begin(), first.stores.end(),
                     [&](const Store& store) {
                       return store_to(second, store.buffer) == nullptr &&
                              reads_only_at(second, store.buffer, store.access);
                     }) &&
         std::all_of(second.stores.begin(), second.stores.end(), [&](const Store& store) {
           return reads_only_at(first, store.buffer, store.access);
         });
}

// Gives nothing if the result would be wrong, or would save no memory traffic when it must.
std::optional<Kernel> merged(const Kernel& earlier, const Kernel& later, bool must_share) {
  if (earlier.instructions.size() + later.instructions.size() > kMaxKernelSize) return std::nullopt;
  std::optional<Kernel> result = common_domain(earlier, later);
  if (!result) return std::nullopt;
  Kernel first = over_domain(earlier, *result);
  Kernel second = over_domain(later, *result);
  if (!is_pointwise_pair(first, second)) return std::nullopt;

  result->instructions = std::move(first.instructions);
  for (Instruction& instruction : result->instructions) instruction.per_row = false;
  const std::int32_t first_count = static_cast<std::int32_t>(result->instructions.size());
  bool shares = false;
  std::vector<std::int32_t> renumbered;
  for (Instruction& instruction : second.instructions) {
    for (std::int32_t& operand : instruction.operands) {
      if (operand >= 0) operand = renumbered[operand];
    }
    const bool is_load = instruction.kind == Kind::Load;
    const Store* source = is_load ? store_to(first, instruction.buffer) : nullptr;
    renumbered.push_back(source != nullptr ? source->value
                                           : intern(*result, std::move(instruction)));
    shares = shares || (is_load && renumbered.back() < first_count);
  }
  if (must_share && !shares) return std::nullopt;
  result->stores = std::move(first.stores);
  for (Store& store : second.stores) {
    store.value = renumbered[store.value];
    result->stores.push_back(std::move(store));
  }
  tidy(*result);
  if (!may_revisit_rows(result->rows(), result->row_length()) && revisits_row(*result))
    return std::nullopt;
  return result;
}

std::string joined_label(const std::string& earlier, const std::string& later) {
  if (earlier == "copy") return later;
  const bool adds_nothing = later == "copy" || earlier.find(later) != earlier.npos;
  return adds_nothing || earlier.size() > kMaxLabelLength ? earlier : earlier + "_" + later;
}

class Merger {
 public:
  Merger(bool in_loop, const Flags& flags) : in_loop_(in_loop), flags_(flags) {}

  void append(Step step) {
    footprints_.push_back(footprint_of(step));
    steps_.push_back(std::move(step));
    for (std::optional<std::size_t> grown = steps_.size() - 1; grown;) grown = merge_back(*grown);
  }

  Steps finish() && { return std::move(steps_); }

 private:
  const Kernel* mergeable(std::size_t index) const {
    return steps_[index].is_stock ? nullptr : std::get_if<Kernel>(&steps_[index].work);
  }

  bool may_pass_between(std::size_t moved, std::size_t earlier, std::size_t later) const {
    for (std::size_t i = earlier + 1; i < later; ++i) {
      if (conflict(footprints_[moved], footprints_[i])) return false;
    }
    return true;
  }

  // Merges the step with an earlier one, and says where the result is.
  std::optional<std::size_t> merge_back(std::size_t later) {
    if (mergeable(later) == nullptr) return std::nullopt;
    for (std::size_t earlier = later; earlier-- > later - std::min(later, kWindow);) {
      if (mergeable(earlier) == nullptr) continue;
      const Kernel& first = *mergeable(earlier);
      const Kernel& second = *mergeable(later);
      if (!common_rows(first, second)) continue;
      const bool moves_up = may_pass_between(later, earlier, later);
      if (!moves_up && !may_pass_between(earlier, earlier, later)) continue;
      const std::int64_t points = std::max(points_of(first), points_of(second));
      std::optional<Kernel> both =
          merged(first, second, points > (in_loop_ ? kSmallKernelPoints : 1));
      if (!both || !flags_.enabled("fuse")) continue;

      const std::size_t kept = moves_up ? earlier : later;
      const auto dropped = static_cast<std::ptrdiff_t>(moves_up ? later : earlier);
      steps_[kept] = {std::move(*both), joined_label(steps_[earlier].label, steps_[later].label)};
      footprints_[kept] = footprint_of(steps_[kept]);
      steps_.erase(steps_.begin() + dropped);
      footprints_.erase(footprints_.begin() + dropped);
      return moves_up ? earlier : later - 1;
    }
    return std::nullopt;
  }

  bool in_loop_;
  const Flags& flags_;
  Steps steps_;
  std::vector<Footprint> footprints_;
};

}  // namespace

void merge_kernels(Steps& steps, bool in_loop, const Flags& flags) {
  if (steps.size() < 2) return;
  Merger merger(in_loop, flags);
  for (Step& step : steps) merger.append(std::move(step));
  steps = std::move(merger).finish();
}

}  // namespace lockstep::plan
