#pragma once

#include <string>
#include <vector>

#include "executors/plan/stages/block.h"

// What a run would do, worked out from shapes alone.
namespace lockstep::plan {

std::string explain_block(const Block& block, std::vector<Operand> arguments, Explanation kind);

// As Executable::plan_digest.
std::string digest_block(const Block& block, std::vector<Operand> arguments);

}  // namespace lockstep::plan
