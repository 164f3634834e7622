#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "conformance/cli/options.h"

namespace lockstep::cli {

inline constexpr int kConforms = 0;
inline constexpr int kDoesNotConform = 1;
inline constexpr int kBadInput = 2;  // or nothing at all was checked
inline constexpr int kInterrupted = 130;

// Takes the words after the program's name, and returns the exit status.
int run_program(const std::vector<std::string>& words);

// Writes "lockstep: TEXT" to standard error.
void complain(std::string_view text);

// A command declares its options, calls parse(), and returns the exit status. An InputError or
// Unsupported that escapes it is printed and gives kBadInput.
int check_command(Options& options);
int run_command(Options& options);
int compare_command(Options& options);
int explain_command(Options& options);
int convert_command(Options& options);
int fuzz_command(Options& options);
int reduce_command(Options& options);
int certify_command(Options& options);
int verify_command(Options& options);
int merge_command(Options& options);
int replay_command(Options& options);
int exec_command(Options& options);
int list_command(Options& options);

}  // namespace lockstep::cli
