#pragma once

#include "reports/report.h"

namespace lockstep::reports {

// Counts the cells that really ran and were judged, for each row that `report.coverage` already
// has, and adds rows for whatever else they reached.
void count_coverage(Report& report);

}  // namespace lockstep::reports
