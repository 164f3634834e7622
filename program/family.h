#pragma once

#include <string>
#include <vector>

#include "program/json_value.h"

namespace lockstep {

// The names of the combinations under a program's "family" key, such as "f16,3x4". A program
// without that key has none.
std::vector<std::string> family_members(const JsonView& program);
// The program with each $VARIABLE replaced by that member's value.
JsonValue instantiate_member(JsonDocument& document, const std::string& member);

}  // namespace lockstep
