#include "conformance/reduce/reduce.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "conformance/reduce/graph_edits.h"
#include "conformance/reduce/shrinker.h"
#include "conformance/runner/repro.h"
#include "program/files.h"
#include "program/graph_walk.h"
#include "program/json_format.h"
#include "program/size_limits.h"
#include "reference/interpreter.h"

namespace lockstep::reduce {
namespace {

using reports::Verdict;

// The cause comes last in a message, after places that shrinking changes.
std::string last_words(std::string_view message) {
  constexpr std::size_t kKept = 48;
  constexpr std::string_view kOpeners = "'\"[{(";
  constexpr std::string_view kClosers = "'\"]})";
  std::string letters;
  for (std::size_t i = 0; i < message.size(); ++i) {
    const bool in_word = i > 0 && std::isalpha(static_cast<unsigned char>(message[i - 1])) != 0;
    const std::size_t opener =
        message[i] == '\'' && in_word ? kOpeners.npos : kOpeners.find(message[i]);
    const std::size_t close =
        opener == kOpeners.npos ? opener : message.find(kClosers[opener], i + 1);
    if (close != message.npos) i = close;
    if (std::isalpha(static_cast<unsigned char>(message[i])) != 0) letters += message[i];
  }
  return letters.substr(letters.size() - std::min(letters.size(), kKept));
}

// An edit can leave a loop without an end, which must not cost the whole trip limit to find out.
std::int64_t trip_budget(const runner::PreparedCase& prepared, std::int64_t limit) {
  constexpr std::int64_t kSpare = 256;
  if (!prepared.has_control_flow()) return kSpare;
  const reference::Interpreter interpreter(prepared.source().program);
  std::int64_t most = 0;
  for (const Run& run : prepared.workload()->runs) {
    most = std::max(most, interpreter.evaluate(interpreter.bind(run.inputs), limit).trips);
  }
  return std::min(limit, 2 * most + kSpare);
}

// An edit can turn data into a shape, which must not cost gigabytes to find out.
std::int64_t element_budget(const Trace& trace) {
  constexpr std::int64_t kGrowth = 16;
  constexpr std::int64_t kSpare = 1 << 18;
  std::int64_t most = 0;
  for (const auto& [name, runs] : trace) {
    for (const Tensor& tensor : runs) most = std::max(most, tensor.size());
  }
  return kGrowth * most + kSpare;
}

void forget_places(Graph& graph) {
  for (Node& node : graph.nodes) {
    node.place.clear();
    edit_each_graph(node, forget_places);
  }
}

class Reducer {
 public:
  Reducer(runner::Runner& runner, const Case& original, const reports::Result& failure,
          const Options& options)
      : runner_(runner),
        options_(options),
        gist_(failure_gist(failure)),
        outcome_{.result = failure},
        shrinker_(
            original, [this](const Case& test) { return fails(test, outcome_.result.cell); },
            [this] { return may_go_on(); }) {}

  Reduction reduce() {
    const bool needs_expect = !prepare();
    if (!needs_expect) element_limit_ = element_budget(shrinker_.trace());
    constexpr int kMostRounds = 8;
    for (int round = 0, before = -1; round < kMostRounds && before != shrinker_.improvements();
         ++round) {
      before = shrinker_.improvements();
      shrink_runs(shrinker_);
      shrink_outputs(shrinker_);
      // Any other edit would make the expected values wrong, and so always fail.
      if (needs_expect) break;
      const std::size_t nodes = count_nodes(shrinker_.best().program.graph);
      shrink_nodes(shrinker_);
      if (options_.nodes_only || nodes != count_nodes(shrinker_.best().program.graph)) continue;
      shrink_attributes(shrinker_);
      shrink_shapes(shrinker_);
      shrink_values(shrinker_);
    }
    shrink_flags();
    outcome_.reduced = shrinker_.best();
    outcome_.reduced.output_types.clear();
    return std::move(outcome_);
  }

 private:
  bool may_go_on() {
    outcome_.ran_out_of_time |=
        runner::Clock::now() >= options_.deadline || runner::InterruptGuard::interrupted();
    return !outcome_.ran_out_of_time;
  }

  bool fails(const Case& test, const reports::Cell& cell) {
    runner::PreparedCase prepared = [&] {
      const ElementLimit limit(element_limit_);
      return runner::PreparedCase(test, trip_limit_);
    }();
    for (int attempt = 0; attempt < options_.attempts; ++attempt) {
      ++outcome_.trials;
      reports::Result result = runner::check_cell(runner_, prepared, cell).result;
      if (options_.any_failure ? !is_failure(result.verdict) : failure_gist(result) != gist_)
        continue;
      outcome_.result = std::move(result);
      return true;
    }
    return false;
  }

  // False if the failure lies in the case's own expected values.
  bool prepare() {
    const runner::PreparedCase prepared(shrinker_.best(), runner_.options().trip_limit);
    trip_limit_ = trip_budget(prepared, runner_.options().trip_limit);
    const auto edit_runs = [&](auto part) {
      const std::vector<Run>& runs = prepared.workload()->runs;
      if (std::all_of(runs.begin(), runs.end(),
                      [&](const Run& run) { return (run.*part).empty(); }))
        return true;
      return shrinker_.attempt([&](Case test) {
        for (std::size_t i = 0; i < runs.size(); ++i) {
          (test.runs[i].*part).clear();
          if (test.runs[i].fed_back.empty()) test.runs[i].inputs = runs[i].inputs;
        }
        return test;
      });
    };
    edit_runs(&Run::fed_back);
    const auto tidied = [](Case test) {
      forget_places(test.program.graph);
      return pruned(with_unique_names(std::move(test)));
    };
    if (!shrinker_.attempt(tidied)) {
      shrinker_.attempt(
          [&](Case test) { return tidied(with_dead_ends_as_outputs(std::move(test))); });
    }
    return edit_runs(&Run::expect);
  }

  void shrink_flags() {
    for (std::size_t i = outcome_.result.cell.flags.size(); i-- > 0 && may_go_on();) {
      reports::Cell cell = outcome_.result.cell;
      cell.flags.erase(cell.flags.begin() + static_cast<std::ptrdiff_t>(i));
      fails(shrinker_.best(), cell);
    }
  }

  runner::Runner& runner_;
  const Options& options_;
  std::string gist_;
  std::int64_t trip_limit_ = kDefaultTripLimit;
  std::int64_t element_limit_ = INT64_MAX;
  Reduction outcome_;
  Shrinker shrinker_;
};

}  // namespace

std::string failure_gist(const reports::Result& result) {
  // A wrong shape early on may show as wrong values later, so the two count as one.
  const bool wrong_output = result.verdict == Verdict::Fail && result.message.starts_with("run ");
  const bool bare =
      wrong_output || result.verdict == Verdict::Unsupported || result.verdict == Verdict::Timeout;
  return fmt::format("{} {}", name_of(result.verdict), bare ? "" : last_words(result.message));
}

Reduction reduce(runner::Runner& runner, const Case& original, const reports::Result& failure,
                 const Options& options) {
  return Reducer(runner, original, failure, options).reduce();
}

std::string save_reduction(const std::string& path, Reduction reduction,
                           const std::string& conditions, const runner::RunnerOptions& options) {
  const reports::Result& result = reduction.result;
  reduction.reduced.doc = fmt::format("On {} this {}. {}: {}", result.cell.label(), conditions,
                                      name_of(result.verdict), result.message);
  write_file_atomically(path, print_case(reduction.reduced));
  return runner::repro_command(std::filesystem::absolute(path), result, options);
}

}  // namespace lockstep::reduce
