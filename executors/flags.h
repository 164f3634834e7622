#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

enum class FlagKind : std::uint8_t { Boolean, Integer, Choice, OperatorList };

struct FlagSpec {
  std::string name;
  FlagKind kind = FlagKind::Boolean;
  std::string default_value;
  std::string summary;
  // What the matrix tries, the default first. For a Choice, also all that is valid.
  std::vector<std::string> values;
  // A flag whose value this one takes unless it is set.
  std::string implied_by;
  // A boolean flag that cannot be true along with this one.
  std::string conflicts_with;
  // An environment variable that, set to 0, makes this flag false whatever was asked.
  std::string kill_switch;
  bool cuda_only = false;
};

// The flags of the built-in executors. The matrix, --help and the docs derive from this.
std::span<const FlagSpec> flag_registry();

// Values for a registry's flags. The registry must outlive them.
class Flags {
 public:
  explicit Flags(std::span<const FlagSpec> registry = flag_registry());

  // Throws InputError for an unknown name or a bad value.
  Flags& set(std::string_view name, std::string_view value);
  // Takes "NAME=VALUE".
  Flags& set(std::string_view assignment);
  bool knows(std::string_view name) const;
  // Says which flags cannot hold together, if any.
  std::optional<std::string> conflict() const;

  // Effective values: after implications and kill switches.
  const std::string& text(std::string_view name) const;
  bool enabled(std::string_view name) const;
  std::int64_t integer(std::string_view name) const;
  std::vector<std::string> list(std::string_view name) const;

  struct Setting {
    const FlagSpec* spec;
    std::string value;
    std::string reason;  // "default", "set", "implied by compiler", "LOCKSTEP_COMPILER=0"
    bool is_set;
  };
  const std::vector<Setting>& settings() const { return settings_; }

  // From here on, this object and its copies remember which effective values were asked for.
  // A flag that a run never read cannot have changed it, so the matrix need not vary it.
  void track_reads();
  std::vector<std::string> flags_read() const;

 private:
  std::size_t index_of(std::string_view name) const;
  void resolve();

  std::vector<Setting> settings_;
  std::shared_ptr<std::atomic<std::uint64_t>> reads_;
};

// Sets flags until the end of a scope, however it is left.
class ScopedFlags {
 public:
  ScopedFlags(Flags& flags, const std::map<std::string, std::string>& overrides);
  ~ScopedFlags() { flags_ = std::move(saved_); }
  ScopedFlags(const ScopedFlags&) = delete;
  ScopedFlags& operator=(const ScopedFlags&) = delete;

 private:
  Flags& flags_;
  Flags saved_;
};

}  // namespace lockstep
