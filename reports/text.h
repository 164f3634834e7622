#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Users' text stays text, wherever it is written.
namespace lockstep::reports {

template <typename Strings>
std::string join(const Strings& parts, std::string_view separator) {
  std::string text;
  bool first = true;
  for (const auto& part : parts) {
    if (!first) text += separator;
    text += part;
    first = false;
  }
  return text;
}

// "1 case", "2 cases"
std::string counted(std::int64_t count, std::string_view noun);

// Valid UTF-8 with no control character but newline and tab. Other bytes become \xNN.
std::string printable(std::string_view text);
// For element text and quoted attributes, in XML and HTML.
std::string xml_escape(std::string_view text);
// For one line of prose or one table cell.
std::string markdown_escape(std::string_view text);
// A fenced block that the text cannot close.
std::string markdown_block(std::string_view text);
// One command line for a POSIX shell.
std::string shell_command(const std::vector<std::string>& words);

}  // namespace lockstep::reports
