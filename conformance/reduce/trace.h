#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "program/case.h"

namespace lockstep::reduce {

// What the reference computes for each name in each run; in a loop's body, on the first trip.
// Names must be unique across graphs. Those of a graph that cannot run, such as a branch that is
// not taken, are missing.
using Trace = std::unordered_map<std::string, std::vector<Tensor>>;

// `runs` hold every input, fed-back ones too.
Trace trace_values(const Program& program, const std::vector<Run>& runs);

// The elements from `begin` up to `end` along one axis.
Tensor slice_axis(const Tensor& tensor, std::size_t axis, std::int64_t begin, std::int64_t end);
Tensor scalar(DType dtype, std::int64_t value);

}  // namespace lockstep::reduce
