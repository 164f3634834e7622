#include "program/case.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "program/convert.h"
#include "program/errors.h"
#include "program/family.h"
#include "program/files.h"
#include "program/generated_inputs.h"
#include "program/json_case.h"
#include "program/json_format.h"
#include "program/onnx_format.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

bool is_onnx_test(const std::vector<FolderEntry>& entries) {
  const auto is_model = [](const FolderEntry& entry) { return entry.name == "model.onnx"; };
  return std::any_of(entries.begin(), entries.end(), is_model) &&
         std::any_of(entries.begin(), entries.end(), is_data_set);
}

// The members of a family, [""] for one program, and none for JSON that is plainly something
// else, such as a report. A file that cannot be read counts as a program, so that it is reported.
std::vector<std::string> members_in(const std::string& path) {
  if (path.ends_with(".onnx") || !fs::is_regular_file(path)) return {""};
  try {
    const std::string text = read_file(path);
    const auto mentions = [&](std::string_view word) {
      return text.find(word) != std::string::npos;
    };
    if (mentions("\"opset\"") && !mentions("\"family\"")) return {""};
    const JsonDocument document(text, path);
    const auto has = [&](std::string_view key) {
      return document.root().value().find(key) != nullptr;
    };
    if (has("family") && has("lockstep")) return family_members(document.root());
    if (!has("opset") && !has("nodes") && !(has("lockstep") && has("outputs"))) return {};
  } catch (const InputError&) {
  }
  return {""};
}

void add_members(const std::string& name, const std::string& path,
                 const std::vector<std::string>& members, std::vector<CaseSource>& found) {
  for (const std::string& member : members) {
    found.push_back({member.empty() ? name : fmt::format("{}@{}", name, member), path, member});
  }
}

class FolderSearch {
 public:
  std::vector<CaseSource> found;

  void visit(const std::string& folder, const std::string& name) {
    const std::vector<FolderEntry> entries = list_folder(folder);
    if (is_onnx_test(entries)) {
      found.push_back(
          {name.empty() ? fs::canonical(folder).filename().string() : name, folder, ""});
      return;
    }
    // A link may lead back to a folder that is being searched.
    const fs::path real = fs::canonical(folder);
    if (std::find(ancestors_.begin(), ancestors_.end(), real) != ancestors_.end()) return;
    ancestors_.push_back(real);
    const std::string prefix = name.empty() ? "" : name + "/";
    for (const FolderEntry& entry : entries) {
      if (entry.name.starts_with('.')) continue;
      const std::string path = fs::path(folder) / entry.name;
      if (entry.is_folder) {
        visit(path, prefix + entry.name);
      } else if (entry.name.ends_with(".json") || entry.name.ends_with(".onnx")) {
        add_members(prefix + distinct_stem(entry.name, entries), path, members_in(path), found);
      }
    }
    ancestors_.pop_back();
  }

 private:
  // Beside x.json, x.onnx keeps its ending; beside a folder x, both do.
  static std::string distinct_stem(const std::string& file,
                                   const std::vector<FolderEntry>& sorted) {
    const std::string stem = fs::path(file).stem();
    const auto exists = [&](const std::string& name) {
      const auto at = std::partition_point(sorted.begin(), sorted.end(),
                                           [&](auto& entry) { return entry.name < name; });
      return at != sorted.end() && at->name == name;
    };
    return exists(stem) || (file.ends_with(".onnx") && exists(stem + ".json")) ? file : stem;
  }

  std::vector<fs::path> ancestors_;
};

std::vector<CaseSource> find_member(const std::string& path) {
  const std::size_t at = path.rfind('@');
  std::error_code ignored;
  if (at == std::string::npos || !fs::is_regular_file(path.substr(0, at), ignored)) {
    throw InputError(fmt::format("{}: no such file or folder", path));
  }
  std::vector<CaseSource> found;
  add_members(fs::path(path.substr(0, at)).stem(), path.substr(0, at), {path.substr(at + 1)},
              found);
  return found;
}

CaseSource only_case(const std::string& path) {
  const std::vector<CaseSource> found = find_cases(path);
  if (found.size() == 1) return found.front();
  if (found.empty()) throw InputError(fmt::format("{}: no case was found here", path));
  const CaseSource& first = found.front();
  throw InputError(fmt::format("{}: there are {} cases here: pick one, such as {}{}{}", path,
                               found.size(), first.path, first.member.empty() ? "" : "@",
                               first.member));
}

Case load_as_written(const CaseSource& source) {
  Case result;
  std::error_code ignored;
  if (fs::is_directory(source.path, ignored)) {
    result = read_onnx_test(source.path);
  } else if (source.path.ends_with(".onnx")) {
    result = parse_onnx(read_file(source.path), source.path);
  } else {
    result = parse_written_case(read_file(source.path), source.path, source.member);
  }
  result.name = source.name;
  return result;
}

void find_output_ranks(Case& test_case, const Evaluator& evaluate) {
  if (!evaluate || test_case.output_types.size() == test_case.program.graph.outputs.size()) return;
  try {
    Case completed = test_case;
    complete_runs(completed);
    declare_output_ranks(test_case, evaluate(completed.program, completed.runs.front().inputs));
  } catch (const std::runtime_error&) {
    // A program that cannot run can still be converted.
  }
}

}  // namespace

std::vector<CaseSource> find_cases(const std::string& path) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return find_member(path);
  FolderSearch search;
  if (fs::is_directory(path)) {
    search.visit(path, "");
  } else {
    std::vector<std::string> members = members_in(path);
    if (members.empty()) members.emplace_back();
    add_members(fs::path(path).stem(), path, members, search.found);
  }
  std::sort(search.found.begin(), search.found.end(),
            [](const CaseSource& left, const CaseSource& right) { return left.name < right.name; });
  return std::move(search.found);
}

Case load_case(const CaseSource& source) {
  Case result = load_as_written(source);
  complete_runs(result);
  return result;
}

Case load_case(const std::string& path) { return load_case(only_case(path)); }

void declare_output_ranks(Case& test_case, const Bindings& outputs) {
  for (const auto& [name, tensor] : outputs) {
    test_case.output_types.try_emplace(
        name, TensorType{tensor.dtype(), std::vector<Dimension>(tensor.rank())});
  }
}

void convert_case(const std::string& from, const std::string& to, const Evaluator& evaluate) {
  const bool to_onnx = to.ends_with(".onnx");
  if (!to_onnx && !to.ends_with(".json")) {
    throw InputError(fmt::format("{}: the name must end in .json or .onnx", to));
  }
  require_writable(to);
  Case test_case = load_as_written(only_case(from));
  if (to_onnx) find_output_ranks(test_case, evaluate);
  write_file_atomically(to, to_onnx ? encode_onnx(test_case) : print_case(test_case));
}

}  // namespace lockstep
