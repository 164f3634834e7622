#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace lockstep::cli {

// One command's arguments. Each is bound to a variable that must outlive parse(). `usage` is as
// the help shows it, such as "--json FILE" or "-j,--jobs N".
class Options {
 public:
  Options(const std::string& command, const std::string& summary, std::vector<std::string> words);
  ~Options();

  void argument(const std::string& name, std::string& value, const std::string& help);
  // Takes all the remaining arguments, and whatever follows "--".
  void arguments(const std::string& name, std::vector<std::string>& values, const std::string& help,
                 bool required = false);

  void option(const std::string& usage, std::string& value, const std::string& help,
              bool required = false);
  // Repeatable.
  void option(const std::string& usage, std::vector<std::string>& values, const std::string& help);
  // Numbers below `least` are refused. A value that is at least that shows as the default.
  void option(const std::string& usage, std::int64_t& value, const std::string& help,
              std::int64_t least = 1);
  // Positive.
  void option(const std::string& usage, double& value, const std::string& help);
  void toggle(const std::string& name, bool& value, const std::string& help);
  void footer(const std::string& text);

  // Throws InputError for bad usage, and HelpShown after --help.
  void parse();

 private:
  std::unique_ptr<CLI::App> app_;
  std::vector<std::string> words_;
};

struct HelpShown {};

}  // namespace lockstep::cli
