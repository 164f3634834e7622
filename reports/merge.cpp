#include "reports/merge.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "program/errors.h"
#include "reports/coverage.h"

namespace lockstep::reports {
namespace {

void require_one_whole_run(const std::vector<NamedReport>& shards) {
  const NamedReport& first = shards.front();
  const int count = first.report.scope.shard.count;
  std::map<int, std::string> sources;
  for (const auto& [source, report] : shards) {
    if (const char* what = first_difference(first.report, report)) {
      throw InputError(fmt::format("{}: mismatched shard: it differs from {} in its {}", source,
                                   first.source, what));
    }
    if (report.interrupted) throw InputError(source + ": this shard was interrupted; run it again");
    const int index = report.scope.shard.index;
    if (index < 1 || index > count)
      throw InputError(fmt::format("{}: there is no shard {}/{}", source, index, count));
    if (const auto [other, is_new] = sources.emplace(index, source); !is_new) {
      throw InputError(fmt::format("{}: shard {}/{} is doubled: {} holds it too", source, index,
                                   count, other->second));
    }
  }
  for (int index = 1; index <= count; ++index) {
    if (!sources.contains(index))
      throw InputError(fmt::format("shard {}/{} is missing", index, count));
  }
}

template <typename T>
void append(std::vector<T>& all, std::vector<T>& part) {
  all.insert(all.end(), std::make_move_iterator(part.begin()), std::make_move_iterator(part.end()));
}

}  // namespace

const char* first_difference(const Report& left, const Report& right) {
  if (left.scope.shard.count != right.scope.shard.count) return "number of shards";
  if (left.scope.level != right.scope.level) return "matrix level";
  if (left.scope.axes != right.scope.axes) return "backends, devices, flags or faults";
  if (left.scope.suite_digest != right.scope.suite_digest) return "cases";
  if (left.environment.lockstep != right.environment.lockstep) return "version of Lockstep";
  if (left.environment.tool_digest != right.environment.tool_digest) return "build of Lockstep";
  if (left.environment.nvrtc != right.environment.nvrtc) return "version of NVRTC";
  if (left.environment.devices != right.environment.devices) return "GPU model or driver";
  return nullptr;
}

void absorb(Report& whole, Report part) {
  append(whole.cases, part.cases);
  append(whole.results, part.results);
  append(whole.input_errors, part.input_errors);
  whole.seconds += part.seconds;
}

Report merge_shards(std::vector<NamedReport> shards) {
  require_one_whole_run(shards);
  Report merged = std::move(shards.front().report);
  for (auto shard = shards.begin() + 1; shard != shards.end(); ++shard) {
    absorb(merged, std::move(shard->report));
  }
  merged.scope.shard = {};
  merged.changes.reset();
  for (Result& result : merged.results) result.known.reset();
  sort_results(merged);
  count_coverage(merged);
  return merged;
}

}  // namespace lockstep::reports
