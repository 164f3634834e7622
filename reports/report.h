#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// The record of one check. Writers render it and decide nothing.
namespace lockstep::reports {

enum class Verdict : std::uint8_t { Pass, Fail, Error, Crash, Timeout, Unsupported, Inconclusive };

inline constexpr std::array kVerdicts = {
    Verdict::Pass,    Verdict::Fail,        Verdict::Error,       Verdict::Crash,
    Verdict::Timeout, Verdict::Unsupported, Verdict::Inconclusive};

std::string_view name_of(Verdict verdict);
// Fails a run. `unsupported` and `inconclusive` are neither this nor a pass.
constexpr bool is_failure(Verdict verdict) {
  return verdict >= Verdict::Fail && verdict <= Verdict::Timeout;
}

using FlagValues = std::vector<std::pair<std::string, std::string>>;

// Where and how a case runs. Empty strings mean none.
struct Cell {
  std::string backend;
  std::string device;
  FlagValues flags;  // those that are set; the others keep their default or implied values
  std::string fault;
  std::string defect;

  // "cuda virtual:sm_80"
  std::string target() const;
  // "cuda virtual:sm_80 graph=false fault=no-driver"
  std::string label() const;
  bool operator==(const Cell&) const = default;
};

// How large one output's errors are, and where they lie.
struct ErrorPicture {
  // Elements by their error as a multiple of what is allowed: none, up to 0.1, 1, 10, 100, 1,000,
  // 10,000, more, and infinite.
  std::vector<std::int64_t> histogram;
  std::vector<std::int64_t> shape;
  // The last axis runs across and the others down. Each digit is the share of a block's elements
  // that are wrong, from '0' for none to '9' for all.
  std::vector<std::string> map;
};

// The worst element of one wrong output.
struct Mismatch {
  std::int64_t run = 0;  // from 1
  std::string output;
  std::vector<std::int64_t> index;
  std::string expected;
  std::string actual;
  std::int64_t wrong_count = 0;
  std::int64_t element_count = 0;
  std::optional<double> spreads;
  std::optional<double> ulps;
  std::optional<ErrorPicture> picture;
};

struct FaultRecord {
  bool fired = false;
  // For a fault that strikes one call at a time.
  int eligible_calls = 0;
  int struck_calls = 0;
  std::optional<int> failing_call;  // from 1
};

struct Result {
  std::string case_name;
  Cell cell;
  FlagValues effective_flags;
  Verdict verdict = Verdict::Pass;
  std::set<std::string> routes;
  std::string message;
  std::string repro;

  std::vector<Mismatch> mismatches;
  std::vector<std::string> notices;
  std::vector<std::string> unread_flags;
  std::vector<std::pair<std::string, std::int64_t>> counters;
  FaultRecord fault;
  bool defect_fired = false;
  bool judged_as_tf32 = false;
  // It failed, and then did not in a fresh process.
  bool flaky = false;
  double seconds = 0;
  std::string bundle;
  // Why a baseline expects this failure.
  std::optional<std::string> known;

  // The label of the cell that ran in this one's place.
  std::string same_as;
  // At the `full` level a row stands for `cells` cells: the union of sets such as
  // "device=virtual:sm_75|virtual:sm_80 fuse=true", where an axis that is not named is free.
  std::int64_t cells = 1;
  std::vector<std::string> stands_for;

  // The case's name and the cell's label.
  std::string id() const;
};

enum class DeviceKind : std::uint8_t { Virtual, Hardware, Lowered, Imitated };
std::string_view name_of(DeviceKind kind);

struct DeviceInfo {
  std::string name;
  DeviceKind kind = DeviceKind::Virtual;
  int sm = 0;
  std::string model;
  int driver_version = 0;  // 12040 for 12.4; 0 for a virtual GPU

  bool operator==(const DeviceInfo&) const = default;
};

struct Environment {
  std::string lockstep;
  std::string nvrtc;  // empty unless `cuda` was checked
  std::vector<DeviceInfo> devices;
  std::string tool_digest;  // of the program's file, for a certificate
};

struct GraphNode {
  std::string op;  // or "input", "constant" or "output"
  std::string name;
  int depth = 0;  // of nesting in Loop, If and Scan
  std::vector<int> sources;
};

struct CaseInfo {
  std::string name;
  std::string path;
  std::string doc;
  std::set<std::string> operators;
  std::set<std::string> types;
  // For a case that failed, if its program is small enough to draw.
  std::vector<GraphNode> graph;
};

struct Shard {
  int index = 1;
  int count = 1;
};

// What was asked for.
struct Scope {
  std::string level;
  // A line for each backend: its name and the values of its axes.
  std::vector<std::string> axes;
  Shard shard;
  // Of all shards' case files. Set for a shard and for a certificate.
  std::string suite_digest;
};

struct Coverage {
  std::string kind;  // route, gate, fault, defect, flag, operator or type
  std::string name;
  std::int64_t cells = 0;
  // The run fails unless a cell reaches it.
  bool required = false;
};

// How a run differs from its baseline.
struct Changes {
  std::vector<std::string> regressions;
  std::vector<std::string> now_passing;
};

struct Report {
  Environment environment;
  Scope scope;
  std::vector<CaseInfo> cases;
  std::vector<Result> results;
  std::vector<Coverage> coverage;
  std::vector<std::string> input_errors;
  std::optional<Changes> changes;
  bool interrupted = false;
  double seconds = 0;
};

class Tally {
 public:
  Tally() = default;
  explicit Tally(const std::vector<Result>& results);

  void add(Verdict verdict) { ++counts_[static_cast<std::size_t>(verdict)]; }
  void add(const Tally& other);
  std::int64_t operator[](Verdict verdict) const {
    return counts_[static_cast<std::size_t>(verdict)];
  }
  std::int64_t failures() const;
  std::int64_t total() const;

 private:
  std::array<std::int64_t, kVerdicts.size()> counts_{};
};

// For each backend and device, in order of appearance.
std::vector<std::pair<std::string, Tally>> tally_by_target(const std::vector<Result>& results);

// Puts results in the order of the case's name, then of the backend and device in the report.
void sort_results(Report& report);

// What is wrong with the run as a whole: bad input, an interruption, gaps in coverage, regressions.
std::vector<std::string> run_problems(const Report& report);

enum class Conclusion : std::uint8_t { Conforms, Fails, BadInput, NothingChecked, Interrupted };
Conclusion conclude(const Report& report);
// "PASS: 120 pass, 2 unsupported"
std::string headline(const Report& report);
// "4 cases, 40 cells (18 distinct), matrix pairwise, 0.3 s"
std::string extent(const Report& report);
// Says which devices were not plain hardware. Empty if none was used.
std::string device_note(const Environment& environment);

}  // namespace lockstep::reports
