#include <fmt/core.h>

#include <algorithm>

#include "program/files.h"
#include "program/json_case.h"
#include "program/onnx_format.h"
#include "program/onnx_proto.h"
#include "program/place.h"

namespace lockstep {
namespace {

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

Case read_model(const onnx::ModelProto& model, const std::string& source) {
  Case result;
  result.doc = model.doc_string();
  result.program = at_place(source, [&] { return read_onnx_program(model, source); });
  validate(result.program);
  for (int i = 0; i < model.graph().output_size(); ++i) {
    const auto& output = model.graph().output(i);
    if (!output.has_type()) continue;
    at_place([&] { return fmt::format("{}: output '{}'", source, output.name()); },
             [&] { declare_output(result, i, from_proto(output.type())); });
  }
  for (const auto& entry : model.metadata_props()) {
    if (entry.key() != kOnnxMetadataKey) continue;
    read_details(JsonDocument(entry.value(), source).root(), result);
  }
  return result;
}

class TestFolder {
 public:
  explicit TestFolder(const std::string& folder)
      : folder_(folder), source_(folder + "/model.onnx") {}

  Case read() {
    const std::string bytes = read_file(source_);
    at_place(source_, [&] { parse_message(bytes, model_, "model"); });
    case_ = read_model(model_, source_);
    positional_inputs_ = case_.program.graph.inputs;
    case_.runs.clear();
    case_.expect_is_rounded = true;
    for (const FolderEntry& set : data_sets()) case_.runs.push_back(read_run(set));
    for (Run& run : case_.runs) run.inputs.insert(overridden_.begin(), overridden_.end());
    if (!overridden_.empty()) validate(case_.program);
    return std::move(case_);
  }

 private:
  std::vector<FolderEntry> data_sets() const {
    std::vector<FolderEntry> sets = list_folder(folder_);
    std::erase_if(sets, [](const FolderEntry& entry) { return !is_data_set(entry); });
    // test_data_set_10 comes after test_data_set_9.
    std::stable_sort(sets.begin(), sets.end(), [](const auto& left, const auto& right) {
      return left.name.size() < right.name.size();
    });
    return sets;
  }

  NamedTensors read_tensors(const FolderEntry& set, const std::vector<FolderEntry>& files,
                            std::string_view role) const {
    const auto count = std::count_if(files.begin(), files.end(), [&](const FolderEntry& file) {
      return file.name.starts_with(role) && file.name.ends_with(".pb");
    });
    const bool linked = set.is_link || std::any_of(files.begin(), files.end(),
                                                   [](auto& file) { return file.is_link; });
    NamedTensors tensors;
    onnx::TensorProto proto;
    for (int i = 0; i < count; ++i) {
      const std::string relative = fmt::format("{}/{}{}.pb", set.name, role, i);
      const std::string path =
          linked ? at_place(folder_, [&] { return file_beside(source_, relative); })
                 : fmt::format("{}/{}", folder_, relative);
      const std::string bytes = read_file(path);
      at_place(path, [&] {
        parse_message(bytes, proto, "tensor");
        tensors.emplace_back(proto.name(), from_proto(proto, path));
      });
    }
    return tensors;
  }

  // An initializer that is also an input is a constant, unless a data set gives it a value.
  bool override_initializer(const std::string& name) {
    if (overridden_.contains(name)) return true;
    Graph& graph = case_.program.graph;
    const auto constant = std::find_if(graph.constants.begin(), graph.constants.end(),
                                       [&](const auto& entry) { return entry.first == name; });
    if (constant == graph.constants.end()) return false;
    for (const auto& input : model_.graph().input()) {
      if (input.name() != name) continue;
      graph.inputs.push_back(name);
      case_.program.input_types.push_back(from_proto(input.type()));
      overridden_.insert(*constant);
      graph.constants.erase(constant);
      return true;
    }
    return false;
  }

  // Files are in the graph's order, unless their own names say otherwise.
  static Bindings bind(NamedTensors tensors, const std::vector<std::string>& names,
                       std::string_view role) {
    if (tensors.size() != names.size()) {
      throw InputError(fmt::format("the model has {} {}s, but there are {} {} files", names.size(),
                                   role, tensors.size(), role));
    }
    const bool named = std::is_permutation(names.begin(), names.end(), file_names(tensors).begin());
    Bindings bindings;
    for (std::size_t i = 0; i < names.size(); ++i) {
      bindings.emplace(named ? tensors[i].first : names[i], std::move(tensors[i].second));
    }
    return bindings;
  }

  static std::vector<std::string> file_names(const NamedTensors& tensors) {
    std::vector<std::string> names;
    for (const auto& entry : tensors) names.push_back(entry.first);
    return names;
  }

  Run read_run(const FolderEntry& set) {
    const std::string path = fmt::format("{}/{}", folder_, set.name);
    const std::vector<FolderEntry> files = list_folder(path);
    NamedTensors inputs = read_tensors(set, files, "input_");
    NamedTensors outputs = read_tensors(set, files, "output_");
    return at_place(path, [&] {
      Run run;
      NamedTensors positional;
      for (auto& input : inputs) {
        if (override_initializer(input.first)) {
          run.inputs.insert(std::move(input));
        } else {
          positional.push_back(std::move(input));
        }
      }
      run.inputs.merge(bind(std::move(positional), positional_inputs_, "input"));
      if (!outputs.empty())
        run.expect = bind(std::move(outputs), case_.program.graph.outputs, "output");
      return run;
    });
  }

  std::string folder_;
  std::string source_;
  onnx::ModelProto model_;
  Case case_;
  std::vector<std::string> positional_inputs_;
  Bindings overridden_;
};

}  // namespace

bool is_data_set(const FolderEntry& entry) {
  return entry.is_folder && entry.name.starts_with("test_data_set_");
}

Case parse_onnx(std::string_view bytes, const std::string& source) {
  onnx::ModelProto model;
  at_place(source, [&] { parse_message(bytes, model, "model"); });
  return read_model(model, source);
}

Case read_onnx_test(const std::string& folder) { return TestFolder(folder).read(); }

}  // namespace lockstep
