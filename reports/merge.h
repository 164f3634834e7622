#pragma once

#include <string>
#include <vector>

#include "reports/report.h"

namespace lockstep::reports {

struct NamedReport {
  std::string source;
  Report report;
};

// What keeps two reports from being parts of one run, such as "matrix level". Null if nothing.
const char* first_difference(const Report& left, const Report& right);
// Adds the part's cases, results, input errors and time.
void absorb(Report& whole, Report part);

// The report that one run would have made. Throws InputError for a shard that is missing, doubled
// or interrupted, or that comes from another matrix, suite, device or version.
Report merge_shards(std::vector<NamedReport> shards);

}  // namespace lockstep::reports
