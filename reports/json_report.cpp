#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <sstream>

#include "program/errors.h"
#include "reports/writers.h"

namespace lockstep::reports {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormat = 1;

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json flag_value(const std::string& text) {
  if (text == "true" || text == "false") return text == "true";
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return std::to_string(number) == text ? Json(number) : Json(text);
}

// Each record's keys are listed once, in `fields`, and these two carry them out and in.
struct Writer {
  Json object = Json::object();

  template <typename T>
  void always(const char* key, const T& value);
  // Left out while it has its default value.
  template <typename T>
  void optional(const char* key, const T& value) {
    if (value != T()) always(key, value);
  }
  template <typename T>
  void optional(const char* key, const std::vector<T>& values) {
    if (!values.empty()) always(key, values);
  }
  template <typename T>
  void optional(const char* key, const std::optional<T>& value) {
    if (value) always(key, *value);
  }
  void nullable(const char* key, const std::string& text) { object[key] = text_or_null(text); }
};

struct Reader {
  const Json& object;

  template <typename T>
  void always(const char* key, T& value) const;
  template <typename T>
  void optional(const char* key, T& value) const {
    if (object.contains(key) && !object[key].is_null()) always(key, value);
  }
  template <typename T>
  void optional(const char* key, std::optional<T>& value) const {
    if (object.contains(key) && !object[key].is_null()) always(key, value.emplace());
  }
  void nullable(const char* key, std::string& text) const { optional(key, text); }
};

template <typename T, typename Record>
concept Is = std::is_same_v<std::remove_const_t<T>, Record>;

void fields(auto& io, Is<ErrorPicture> auto& picture) {
  io.always("histogram", picture.histogram);
  io.always("shape", picture.shape);
  io.always("map", picture.map);
}

void fields(auto& io, Is<GraphNode> auto& node) {
  io.always("op", node.op);
  io.always("name", node.name);
  io.optional("depth", node.depth);
  io.optional("sources", node.sources);
}

void fields(auto& io, Is<Mismatch> auto& mismatch) {
  io.always("run", mismatch.run);
  io.always("output", mismatch.output);
  io.always("index", mismatch.index);
  io.always("expected", mismatch.expected);
  io.always("actual", mismatch.actual);
  io.always("wrong", mismatch.wrong_count);
  io.always("elements", mismatch.element_count);
  io.optional("spreads", mismatch.spreads);
  io.optional("ulps", mismatch.ulps);
  io.optional("picture", mismatch.picture);
}

void fields(auto& io, Is<Result> auto& result) {
  io.always("case", result.case_name);
  io.always("backend", result.cell.backend);
  io.nullable("device", result.cell.device);
  io.always("flags", result.effective_flags);
  io.nullable("fault", result.cell.fault);
  io.always("verdict", result.verdict);
  io.always("routes", result.routes);
  io.always("message", result.message);
  io.always("repro", result.repro);
  io.optional("set_flags", result.cell.flags);
  io.optional("unread_flags", result.unread_flags);
  io.optional("defect", result.cell.defect);
  io.optional("defect_fired", result.defect_fired);
  io.optional("fault_fired", result.fault.fired);
  io.optional("eligible_calls", result.fault.eligible_calls);
  io.optional("struck_calls", result.fault.struck_calls);
  io.optional("failing_call", result.fault.failing_call);
  io.optional("mismatches", result.mismatches);
  io.optional("notices", result.notices);
  io.optional("counters", result.counters);
  io.optional("judged_as_tf32", result.judged_as_tf32);
  io.optional("flaky", result.flaky);
  io.optional("known", result.known);
  io.optional("bundle", result.bundle);
  io.optional("same_as", result.same_as);
  io.optional("stands_for", result.stands_for);
  if (!result.stands_for.empty()) io.always("cells", result.cells);
  io.optional("seconds", result.seconds);
}

void fields(auto& io, Is<DeviceInfo> auto& device) {
  io.always("name", device.name);
  io.always("kind", device.kind);
  io.always("sm", device.sm);
  io.optional("model", device.model);
  io.optional("driver", device.driver_version);
}

void fields(auto& io, Is<Environment> auto& environment) {
  io.always("lockstep", environment.lockstep);
  io.nullable("nvrtc", environment.nvrtc);
  io.always("devices", environment.devices);
  io.optional("tool_digest", environment.tool_digest);
}

void fields(auto& io, Is<Scope> auto& scope) {
  io.always("level", scope.level);
  io.always("axes", scope.axes);
  io.always("shard", scope.shard.index);
  io.always("shards", scope.shard.count);
  io.optional("suite_digest", scope.suite_digest);
}

void fields(auto& io, Is<CaseInfo> auto& info) {
  io.always("name", info.name);
  io.always("path", info.path);
  io.optional("doc", info.doc);
  io.always("operators", info.operators);
  io.always("types", info.types);
  io.optional("graph", info.graph);
}

void fields(auto& io, Is<Coverage> auto& row) {
  io.always("kind", row.kind);
  io.always("name", row.name);
  io.always("cells", row.cells);
  io.optional("required", row.required);
}

void fields(auto& io, Is<Changes> auto& changes) {
  io.always("regressions", changes.regressions);
  io.always("now_passing", changes.now_passing);
}

// All but the results, which are streamed.
void fields(auto& io, Is<Report> auto& report) {
  io.always("environment", report.environment);
  io.always("matrix", report.scope);
  io.always("interrupted", report.interrupted);
  io.always("seconds", report.seconds);
  io.optional("input_errors", report.input_errors);
  io.optional("baseline", report.changes);
  io.always("coverage", report.coverage);
  io.always("cases", report.cases);
}

template <typename T>
concept Record = requires(Writer& writer, const T& value) {
  fields(writer, value);
};
template <typename T>
concept NamedValues = std::is_same_v<typename T::value_type::first_type, std::string>;
template <typename T>
concept Records = Record<typename T::value_type>;

template <typename T>
Json to_json(const T& value) {
  if constexpr (Record<T>) {
    Writer writer;
    fields(writer, value);
    return std::move(writer.object);
  } else if constexpr (Records<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(to_json(item));
    return list;
  } else if constexpr (NamedValues<T>) {
    Json object = Json::object();
    for (const auto& [name, item] : value) {
      if constexpr (std::is_same_v<T, FlagValues>) {
        object[name] = flag_value(item);
      } else {
        object[name] = item;
      }
    }
    return object;
  } else if constexpr (std::is_enum_v<T>) {
    return std::string(name_of(value));
  } else {
    return value;
  }
}

template <typename Enum, std::size_t N>
Enum parse_enum(const std::string& name, const std::array<Enum, N>& values) {
  for (const Enum value : values) {
    if (name_of(value) == name) return value;
  }
  throw InputError(fmt::format("unknown value '{}'", name));
}

template <typename T>
void from_json(const Json& json, T& value) {
  if constexpr (Record<T>) {
    Reader reader{json};
    fields(reader, value);
  } else if constexpr (Records<T>) {
    for (const Json& item : json) from_json(item, value.emplace_back());
  } else if constexpr (std::is_same_v<T, FlagValues>) {
    for (const auto& [name, item] : json.items()) {
      value.emplace_back(name, item.is_string() ? item.template get<std::string>() : item.dump());
    }
  } else if constexpr (NamedValues<T>) {
    for (const auto& [name, item] : json.items()) value.emplace_back(name, item);
  } else if constexpr (std::is_same_v<T, Verdict>) {
    value = parse_enum(json.get<std::string>(), kVerdicts);
  } else if constexpr (std::is_same_v<T, DeviceKind>) {
    value =
        parse_enum(json.get<std::string>(), std::array{DeviceKind::Virtual, DeviceKind::Hardware,
                                                       DeviceKind::Lowered, DeviceKind::Imitated});
  } else {
    json.get_to(value);
  }
}

template <typename T>
void Writer::always(const char* key, const T& value) {
  object[key] = to_json(value);
}

template <typename T>
void Reader::always(const char* key, T& value) const {
  from_json(object.at(key), value);
}

Json summary_of(const Report& report) {
  const Tally tally(report.results);
  Json summary;
  for (const Verdict verdict : kVerdicts) summary[std::string(name_of(verdict))] = tally[verdict];
  return summary;
}

}  // namespace

std::string json_text(const Report& report) {
  std::ostringstream out;
  out << "{\"format\":" << kFormat << ",\n\"summary\":" << dump(summary_of(report));
  const Json head = to_json(report);
  for (const auto& [key, value] : head.items()) out << ",\n\"" << key << "\":" << dump(value);
  out << ",\n\"results\":[";
  const char* separator = "\n";
  for (const Result& result : report.results) {
    out << std::exchange(separator, ",\n") << dump(to_json(result));
  }
  out << "\n]}\n";
  return std::move(out).str();
}

Report parse_json(std::string_view text, const std::string& source) {
  const auto refusal = [&](const std::exception& cause) {
    return InputError(fmt::format("{}: not a Lockstep report: {}", source, cause.what()));
  };
  Report report;
  bool in_results = false;
  // Converting each result as it ends keeps a large report from being held twice.
  const auto take_result = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (depth == 1 && event == Json::parse_event_t::key) in_results = parsed == "results";
    if (depth > 8) throw InputError("it is nested too deeply");
    if (!in_results || depth != 2 || event != Json::parse_event_t::object_end) return true;
    from_json(parsed, report.results.emplace_back());
    return false;
  };
  try {
    const Json json = Json::parse(text, take_result);
    if (json.at("format") != kFormat) throw InputError("its format is not 1");
    from_json(json, report);
    if (json.at("summary") != summary_of(report)) {
      throw InputError("its summary does not match its results");
    }
  } catch (const Json::exception& error) {
    throw refusal(error);
  } catch (const InputError& error) {
    throw refusal(error);
  }
  return report;
}

}  // namespace lockstep::reports
