#pragma once

#include <optional>
#include <span>
#include <vector>

#include "program/program.h"
#include "reports/report.h"

// What a report needs to draw a failure, small enough to keep for each.
namespace lockstep::runner {

// `errors` are multiples of what is allowed, one for each element.
std::optional<reports::ErrorPicture> draw_errors(std::span<const float> errors, const Shape& shape);
// Each node comes after its sources. Empty for a program of more than 400 nodes.
std::vector<reports::GraphNode> draw_program(const Program& program);

}  // namespace lockstep::runner
