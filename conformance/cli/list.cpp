#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "conformance/cli/commands.h"
#include "conformance/runner/backends.h"
#include "conformance/runner/devices.h"
#include "conformance/runner/runner.h"
#include "conformance/runner/suite.h"
#include "program/errors.h"
#include "program/operator_table.h"
#include "program/tensor_type.h"
#include "reference/interpreter.h"
#include "reports/text.h"

namespace lockstep::cli {
namespace {

using Rows = std::vector<std::pair<std::string, std::string>>;

struct ListRequest {
  std::vector<std::string> paths;
  std::string backend = "cuda";
  runner::RunnerOptions limits;
};

template <typename Entries>
Rows summaries_of(const Entries& entries) {
  Rows rows;
  for (const auto& entry : entries) rows.emplace_back(entry.name, entry.summary);
  return rows;
}

Rows list_devices(const ListRequest&) {
  Rows rows;
  for (const reports::DeviceInfo& device : runner::all_devices()) {
    const bool is_imitated = device.kind == reports::DeviceKind::Imitated;
    rows.emplace_back(device.name,
                      device.kind == reports::DeviceKind::Virtual
                          ? "A PTX interpreter, not hardware"
                          : fmt::format("{}, sm_{}{}", device.model, device.sm,
                                        is_imitated ? ", imitated: not NVIDIA's driver" : ""));
  }
  return rows;
}

Rows list_flags(const ListRequest& request) {
  runner::Runner runner(request.limits);
  Rows rows;
  for (const FlagSpec& spec : runner.traits(request.backend).flag_specs) {
    const std::string value = !spec.implied_by.empty()     ? "as " + spec.implied_by
                              : spec.default_value.empty() ? "none"
                                                           : spec.default_value;
    rows.emplace_back(spec.name, fmt::format("{:<13}{}", value, spec.summary));
  }
  return rows;
}

Rows list_operators(const ListRequest&) {
  std::map<std::string, std::vector<std::string>> versions;
  for (const OperatorSchema& schema : operator_table()) {
    if (!schema.removed)
      versions[std::string(schema.name)].push_back(std::to_string(schema.version));
  }
  std::map<std::string, std::string> rows = {{"DoWhile", "Lockstep's own; read as a Loop"}};
  for (const std::string& name : reference::operator_names()) {
    rows.try_emplace(name, "versions " + reports::join(versions[name], ", "));
  }
  return {rows.begin(), rows.end()};
}

Rows list_cases(const ListRequest& request) {
  Rows rows;
  for (const CaseSource& source : runner::gather_cases(request.paths)) {
    try {
      rows.emplace_back(source.name, load_case(source).doc);
    } catch (const Unsupported& error) {
      rows.emplace_back(source.name, fmt::format("unsupported: {}", error.what()));
    }
  }
  return rows;
}

struct Listing {
  const char* name;
  Rows (*rows)(const ListRequest&);
};

constexpr Listing kListings[] = {
    {"backends", [](const ListRequest&) { return summaries_of(runner::backend_kinds()); }},
    {"devices", list_devices},
    {"flags", list_flags},
    {"faults", [](const ListRequest&) { return summaries_of(faults::all_faults()); }},
    {"defects", [](const ListRequest&) { return summaries_of(faults::all_defects()); }},
    {"operators", list_operators},
    {"cases", list_cases},
};

void print_rows(const Rows& rows) {
  constexpr std::size_t kWidest = 40;
  std::size_t width = 0;
  for (const auto& [name, summary] : rows) width = std::clamp(name.size(), width, kWidest);
  for (const auto& [name, summary] : rows) {
    std::string line = summary.empty() ? name : fmt::format("{:<{}}  {}", name, width, summary);
    std::replace(line.begin(), line.end(), '\n', ' ');
    fmt::print("{}\n", reports::printable(line));
  }
}

}  // namespace

int list_command(Options& options) {
  std::vector<std::string> names;
  for (const Listing& listing : kListings) names.emplace_back(listing.name);
  std::string what;
  ListRequest request;
  options.argument("WHAT", what, reports::join(names, ", "));
  options.arguments("CASE", request.paths,
                    "Where to look for cases; by default the installed suite");
  options.option("--backend NAME", request.backend, "Whose flags to list");
  options.option("--python PATH", request.limits.python, "The interpreter for Python backends");
  options.parse();
  if (what != "cases" && !request.paths.empty())
    throw InputError("list: only `list cases` takes a CASE");

  for (const Listing& listing : kListings) {
    if (what != listing.name) continue;
    print_rows(listing.rows(request));
    return kConforms;
  }
  throw InputError(fmt::format("list: unknown list '{}'{}; the lists are {}", what,
                               suggest_among(what, names), reports::join(names, ", ")));
}

}  // namespace lockstep::cli
