#include "conformance/faults/layer/journal.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "conformance/virtual_gpu/abi/symbols.h"

namespace lockstep::faults {
namespace {

// `declaration` is one parameter, as in "unsigned int flags".
std::string describe_argument(std::string_view declaration, abi::Word word) {
  const std::size_t name_begin = declaration.find_last_of(" *") + 1;
  const std::string_view name = declaration.substr(name_begin);
  const std::string_view type = declaration.substr(0, name_begin);
  const auto has = [type](std::string_view part) { return type.find(part) != type.npos; };
  if (has("const char") && std::count(type.begin(), type.end(), '*') == 1 && word != 0) {
    return fmt::format("{}=\"{}\"", name, reinterpret_cast<const char*>(word));
  }
  if (has("size_t") && !has("*")) return fmt::format("{}={}", name, word);
  // The upper half of a narrow argument's word is arbitrary.
  if (!has("*") && (has("int ") || has("unsigned") || has("CUdevice_v1")) && !has("long")) {
    return fmt::format("{}={}", name, static_cast<std::uint32_t>(word));
  }
  return fmt::format("{}={:#x}", name, word);
}

}  // namespace

Journal::Journal(const std::string& path) {
  if (path.empty()) return;
  file_ = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (file_ < 0) throw std::system_error(errno, std::generic_category(), path);
}

Journal::~Journal() {
  if (is_open()) close(file_);
}

void Journal::add(std::string line) const {
  if (!is_open()) return;
  std::replace(line.begin(), line.end(), '\n', ' ');
  line += '\n';
  if (write(file_, line.data(), line.size()) < 0) std::perror("lockstep: cannot write a log");
}

std::string describe_call(const abi::Call& call, CUresult result) {
  std::string arguments;
  std::string_view rest = call.symbol().parameters;
  for (std::size_t i = 0; !rest.empty() && rest != "void" && i < call.words.size(); ++i) {
    const std::size_t comma = std::min(rest.find(','), rest.size());
    arguments += (i == 0 ? "" : ", ") + describe_argument(rest.substr(0, comma), call.words[i]);
    rest.remove_prefix(std::min(comma + 1, rest.size()));
  }
  const char* name = abi::result_name(result);
  return fmt::format("{}({}) = {}", call.symbol().name, arguments,
                     name != nullptr ? name : std::to_string(result));
}

}  // namespace lockstep::faults
