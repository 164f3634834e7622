#include "conformance/cli/options.h"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>

#include "program/errors.h"
#include "program/tensor_type.h"

namespace lockstep::cli {
namespace {

using Words = std::vector<std::string>;

// Values stay text until here, as CLI11 would split "[a,b]" and read "010" as octal.
CLI::Option* add(CLI::App& app, const std::string& usage, const std::string& help,
                 const std::function<void(const std::string&)>& take) {
  const std::size_t space = usage.find(' ');
  const auto take_all = [take](const Words& values) {
    std::for_each(values.begin(), values.end(), take);
    return true;
  };
  CLI::Option* option = app.add_option(usage.substr(0, space), take_all, help);
  return option->type_name(space == std::string::npos ? "" : usage.substr(space + 1));
}

template <typename Number>
Number parse_number(const std::string& usage, const std::string& text, Number least,
                    std::string_view wanted) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !(value >= least)) {
    throw InputError(
        fmt::format("{}: '{}' is not {}", usage.substr(0, usage.find(' ')), text, wanted));
  }
  return value;
}

std::string describe_extra(const CLI::App& app, const std::string& word) {
  if (!word.starts_with('-')) return fmt::format("unexpected argument '{}'", word);
  Words known;
  for (const CLI::Option* option : app.get_options()) known.push_back(option->get_name());
  const std::string name = word.substr(0, word.find('='));
  return fmt::format("unknown option '{}'{}", name, suggest_among(name, known));
}

}  // namespace

Options::Options(const std::string& command, const std::string& summary, Words words)
    : app_(std::make_unique<CLI::App>(summary, "lockstep " + command)), words_(std::move(words)) {}

Options::~Options() = default;

void Options::argument(const std::string& name, std::string& value, const std::string& help) {
  option(name, value, help, true);
}

void Options::arguments(const std::string& name, Words& values, const std::string& help,
                        bool required) {
  add(*app_, name, help, [&values](const std::string& text) { values.push_back(text); })
      ->expected(-1)
      ->take_all()
      ->required(required);
}

void Options::option(const std::string& usage, std::string& value, const std::string& help,
                     bool required) {
  add(*app_, usage, help, [&value](const std::string& text) { value = text; })
      ->default_str(value)
      ->required(required);
}

void Options::option(const std::string& usage, Words& values, const std::string& help) {
  add(*app_, usage, help, [&values](const std::string& text) {
    values.push_back(text);
  })->take_all();
}

void Options::option(const std::string& usage, std::int64_t& value, const std::string& help,
                     std::int64_t least) {
  add(*app_, usage, help, [=, &value](const std::string& text) {
    value = parse_number(usage, text, least, fmt::format("a whole number of at least {}", least));
  })->default_str(value >= least ? std::to_string(value) : "");
}

void Options::option(const std::string& usage, double& value, const std::string& help) {
  add(*app_, usage, help, [=, &value](const std::string& text) {
    value = parse_number(usage, text, std::numeric_limits<double>::min(), "a positive number");
  })->default_str(value > 0 ? fmt::format("{}", value) : "");
}

void Options::toggle(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag_callback(
      name, [&value] { value = true; }, help);
}

void Options::footer(const std::string& text) { app_->footer(text); }

void Options::parse() {
  Words reversed(words_.rbegin(), words_.rend());
  try {
    app_->parse(reversed);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app_->help());
    throw HelpShown();
  } catch (const CLI::ParseError& error) {
    Words extras = app_->remaining();
    std::erase(extras, "--");
    throw InputError(fmt::format(
        "{}; see `{} --help`",
        extras.empty() ? error.what() : describe_extra(*app_, extras.front()), app_->get_name()));
  }
}

}  // namespace lockstep::cli
