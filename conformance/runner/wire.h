#pragma once

#include <string>
#include <string_view>
#include <variant>

#include "conformance/runner/execution.h"

// Messages between processes of one program, so the form is neither portable nor versioned.
namespace lockstep::runner {

// What the process that checks a case tells the main one.
struct BadCase {
  std::string message;
};
using CaseNews = std::variant<reports::CaseInfo, reports::Result, BadCase>;

// For Workload, Request, Execution and CaseNews.
template <typename Message>
std::string encode(const Message& message);
// Throws a std::exception for bytes that are not such a message.
template <typename Message>
Message decode(std::string_view bytes);

}  // namespace lockstep::runner
