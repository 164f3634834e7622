#include "conformance/cli/commands.h"

#include <fmt/core.h>

#include <cstdio>

#include "conformance/runner/check.h"
#include "program/errors.h"
#include "program/tensor_type.h"
#include "reference/interpreter.h"
#include "reports/text.h"

namespace lockstep::cli {
namespace {

struct Command {
  const char* name;
  const char* summary;
  int (*run)(Options&);
};

constexpr Command kCommands[] = {
    {"check", "Run the matrix and judge every cell", check_command},
    {"run", "Run one cell and print its outputs as JSON", run_command},
    {"compare", "Judge outputs that were recorded elsewhere", compare_command},
    {"explain", "Show a cell's flags, partitions, kernels and loop route", explain_command},
    {"convert", "Convert between JSON and ONNX", convert_command},
    {"fuzz", "Generate programs, and reduce those on which a backend fails", fuzz_command},
    {"reduce", "Shrink a failing case", reduce_command},
    {"certify", "Run the must-pass list on one device and write a certificate", certify_command},
    {"verify", "Check a certificate's hashes, completeness and signature", verify_command},
    {"merge", "Join the reports of shards", merge_command},
    {"replay", "Check a failure's bundle again, on a virtual GPU", replay_command},
    {"exec", "Run a CUDA driver-API program on a chosen device, with chosen faults", exec_command},
    {"list", "List backends, devices, flags, faults, defects, operators or cases", list_command},
};

void print_usage(std::FILE* out) {
  fmt::print(out,
             "Lockstep checks that a tensor backend computes what a program means.\n\n"
             "Usage: lockstep COMMAND [OPTIONS]\n\n");
  for (const Command& command : kCommands)
    fmt::print(out, "  {:<9}{}\n", command.name, command.summary);
  fmt::print(out, "\n`lockstep COMMAND --help` shows a command's options.\n");
}

int dispatch(std::vector<std::string> words) {
  if (words.size() == 2 && words[0] == "help") words = {words[1], "--help"};
  const std::string name = words.empty() ? "" : words.front();
  if (name.empty() || name == "help" || name == "--help" || name == "-h") {
    print_usage(name.empty() ? stderr : stdout);
    return name.empty() ? kBadInput : kConforms;
  }
  if (name == "--version") {
    fmt::print("lockstep {}\n", runner::lockstep_version());
    return kConforms;
  }
  std::vector<std::string> names;
  for (const Command& command : kCommands) {
    if (names.emplace_back(command.name) != name) continue;
    Options options(name, command.summary, {words.begin() + 1, words.end()});
    return command.run(options);
  }
  throw InputError(fmt::format("unknown command '{}'{}; see `lockstep --help`", name,
                               suggest_among(name, names)));
}

}  // namespace

void complain(std::string_view text) {
  std::fflush(stdout);
  std::fputs(fmt::format("lockstep: {}\n", reports::printable(text)).c_str(), stderr);
}

int run_program(const std::vector<std::string>& words) {
  reference::retain_freed_memory();
  try {
    const int status = dispatch(words);
    if (std::fflush(stdout) != 0) throw InputError("cannot write to standard output");
    return status;
  } catch (const HelpShown&) {
    return kConforms;
  } catch (const Unsupported& error) {
    complain(fmt::format("unsupported: {}", error.what()));
  } catch (const std::exception& error) {
    complain(error.what());
  }
  return kBadInput;
}

}  // namespace lockstep::cli
