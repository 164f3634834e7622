#include "executors/flags.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "program/errors.h"
#include "program/operator_table.h"

namespace lockstep {
namespace {

constexpr std::string_view kEmptyList = "none";

std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  if (text == kEmptyList) return items;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(", "), text.size());
    if (end > 0) items.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return items;
}

std::string canonical_operators(const FlagSpec& spec, std::string_view value) {
  std::vector<std::string_view> known;
  for (const OperatorSchema& schema : operator_table()) known.push_back(schema.name);
  std::vector<std::string> items = split_list(value);
  // Readers turn DoWhile into Loop.
  std::replace(items.begin(), items.end(), std::string("DoWhile"), std::string("Loop"));
  for (const std::string& item : items) {
    if (std::find(known.begin(), known.end(), item) == known.end()) {
      throw InputError(fmt::format("flag {}: unknown operator '{}'{}", spec.name, item,
                                   suggestion(item, known)));
    }
  }
  return items.empty() ? std::string(kEmptyList) : fmt::format("{}", fmt::join(items, ","));
}

std::string canonical_value(const FlagSpec& spec, std::string_view value) {
  if (spec.kind == FlagKind::OperatorList) return canonical_operators(spec, value);
  if (spec.kind == FlagKind::Integer) {
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(value.begin(), value.end(), number);
    if (error != std::errc() || end != value.end() || number < 0) {
      throw InputError(fmt::format("flag {}: '{}' is not a whole number", spec.name, value));
    }
    return std::to_string(number);
  }
  std::vector<std::string_view> valid = {"true", "false"};
  if (spec.kind == FlagKind::Choice) valid.assign(spec.values.begin(), spec.values.end());
  if (std::find(valid.begin(), valid.end(), value) == valid.end()) {
    throw InputError(fmt::format("flag {}: '{}' is not {}{}", spec.name, value,
                                 fmt::join(valid, " or "), suggestion(value, valid)));
  }
  return std::string(value);
}

bool is_switched_off(const FlagSpec& spec) {
  const char* value = spec.kill_switch.empty() ? nullptr : std::getenv(spec.kill_switch.c_str());
  return value != nullptr && std::string_view(value) == "0";
}

// Flags past the 64th share a bit, which can only report more reads than were made.
std::uint64_t read_bit(std::size_t index) { return std::uint64_t{1} << (index % 64); }

}  // namespace

Flags::Flags(std::span<const FlagSpec> registry) {
  for (const FlagSpec& spec : registry) {
    settings_.push_back({&spec, spec.default_value, "default", false});
  }
  resolve();
}

std::size_t Flags::index_of(std::string_view name) const {
  for (std::size_t i = 0; i < settings_.size(); ++i) {
    if (settings_[i].spec->name == name) return i;
  }
  std::vector<std::string_view> names;
  for (const Setting& setting : settings_) names.push_back(setting.spec->name);
  throw InputError(fmt::format("unknown flag '{}'{}", name, suggestion(name, names)));
}

void Flags::resolve() {
  for (Setting& setting : settings_) {
    if (is_switched_off(*setting.spec)) {
      setting.value = "false";
      setting.reason = setting.spec->kill_switch + "=0";
    } else if (!setting.is_set && !setting.spec->implied_by.empty()) {
      setting.value = settings_[index_of(setting.spec->implied_by)].value;
      setting.reason = "implied by " + setting.spec->implied_by;
    }
  }
}

Flags& Flags::set(std::string_view name, std::string_view value) {
  Setting& setting = settings_[index_of(name)];
  setting = {setting.spec, canonical_value(*setting.spec, value), "set", true};
  resolve();
  return *this;
}

Flags& Flags::set(std::string_view assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) {
    const FlagSpec& spec = *settings_[index_of(assignment)].spec;
    throw InputError(fmt::format("flag {0} needs a value, as in {0}={1}", spec.name,
                                 spec.values.empty() ? spec.default_value : spec.values.back()));
  }
  return set(assignment.substr(0, equals), assignment.substr(equals + 1));
}

bool Flags::knows(std::string_view name) const {
  return std::any_of(settings_.begin(), settings_.end(),
                     [&](const Setting& setting) { return setting.spec->name == name; });
}

std::optional<std::string> Flags::conflict() const {
  for (const Setting& setting : settings_) {
    const std::string& other = setting.spec->conflicts_with;
    if (!other.empty() && setting.value == "true" && settings_[index_of(other)].value == "true") {
      return fmt::format("{}=true conflicts with {}=true", setting.spec->name, other);
    }
  }
  return std::nullopt;
}

const std::string& Flags::text(std::string_view name) const {
  const std::size_t index = index_of(name);
  if (reads_) reads_->fetch_or(read_bit(index), std::memory_order_relaxed);
  return settings_[index].value;
}

bool Flags::enabled(std::string_view name) const { return text(name) == "true"; }

std::int64_t Flags::integer(std::string_view name) const { return std::stoll(text(name)); }

std::vector<std::string> Flags::list(std::string_view name) const { return split_list(text(name)); }

void Flags::track_reads() { reads_ = std::make_shared<std::atomic<std::uint64_t>>(0); }

std::vector<std::string> Flags::flags_read() const {
  std::vector<std::string> names;
  for (std::size_t i = 0; reads_ && i < settings_.size(); ++i) {
    if ((reads_->load() & read_bit(i)) != 0) names.push_back(settings_[i].spec->name);
  }
  return names;
}

ScopedFlags::ScopedFlags(Flags& flags, const std::map<std::string, std::string>& overrides)
    : flags_(flags), saved_(flags) {
  // A bad override must leave the flags as they were, and no destructor runs after it.
  Flags changed = flags;
  for (const auto& [name, value] : overrides) changed.set(name, value);
  flags = std::move(changed);
}

}  // namespace lockstep
