#include <algorithm>
#include <cmath>
#include <set>
#include <tuple>
#include <utility>

#include "conformance/reduce/graph_edits.h"
#include "conformance/reduce/shrinker.h"
#include "program/graph_walk.h"

namespace lockstep::reduce {
namespace {

using TensorEdit = std::function<void(const std::string& name, Tensor& tensor)>;

void edit_constants(Graph& graph, const TensorEdit& edit) {
  for (auto& [name, tensor] : graph.constants) edit(name, tensor);
  for (Node& node : graph.nodes) {
    if (node.op == "Constant") {
      if (auto* value = std::get_if<Tensor>(&node.attributes.front().second))
        edit(node.outputs[0], *value);
    }
    edit_each_graph(node, [&](Graph& nested) { edit_constants(nested, edit); });
  }
}

// Declared sizes follow the values. Symbols stay, as a backend may treat them differently.
void fit_input_types(Case& test) {
  for (std::size_t i = 0; i < test.program.input_types.size(); ++i) {
    std::vector<Tensor> values;
    for (const Run& run : test.runs) {
      const auto found = run.inputs.find(test.program.graph.inputs[i]);
      if (found != run.inputs.end()) values.push_back(found->second);
    }
    TensorType& declared = test.program.input_types[i];
    if (!declared.dimensions) continue;
    const std::vector<Dimension> before = *declared.dimensions;
    declared = common_type(values);
    if (!declared.dimensions || declared.dimensions->size() != before.size()) continue;
    for (std::size_t axis = 0; axis < before.size(); ++axis) {
      if (!before[axis].size) (*declared.dimensions)[axis] = before[axis];
    }
  }
}

void edit_tensors(Case& test, const TensorEdit& edit) {
  edit_constants(test.program.graph, edit);
  for (Run& run : test.runs) {
    for (auto& [name, tensor] : run.inputs) edit(name, tensor);
  }
}

// False, without a trial, if the edit changes nothing.
bool attempt_on_tensors(Shrinker& shrinker, const TensorEdit& edit) {
  Case candidate = shrinker.best();
  bool changed = false;
  edit_tensors(candidate, [&](const std::string& name, Tensor& tensor) {
    const Tensor before = tensor;
    edit(name, tensor);
    const bool untouched = before.bytes() == tensor.bytes() && before.shape() == tensor.shape();
    changed = changed || !(untouched || identical(before, tensor));
  });
  if (!changed) return false;
  fit_input_types(candidate);
  return shrinker.attempt([&](const Case&) { return std::move(candidate); });
}

// The axes of one size that shrink together: everywhere, at one position, or in one tensor.
struct AxisGroup {
  std::string name;
  std::size_t from_end = 0;  // 1 for the last axis, 0 for any
  std::int64_t size = 0;

  bool holds(const std::string& tensor_name, const Tensor& tensor, std::size_t axis) const {
    return tensor.shape()[axis] == size && (name.empty() || name == tensor_name) &&
           (from_end == 0 || from_end == tensor.rank() - axis);
  }
  bool operator<(const AxisGroup& other) const {
    return std::tie(name, from_end, other.size) < std::tie(other.name, other.from_end, size);
  }
};

// The broadest first. A group with the same axes as a broader one is left out.
std::set<AxisGroup> axis_groups(Case test) {
  std::map<AxisGroup, int> members;
  edit_tensors(test, [&](const std::string& name, Tensor& tensor) {
    for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
      const AxisGroup own{name, tensor.rank() - axis, tensor.shape()[axis]};
      for (const AxisGroup& group : {own, {"", own.from_end, own.size}, {"", 0, own.size}})
        ++members[group];
    }
  });
  std::set<AxisGroup> groups;
  for (const auto& [group, count] : members) {
    const AxisGroup broader{"", group.name.empty() ? 0 : group.from_end, group.size};
    if (group.size > 0 && (group.from_end == 0 || members.at(broader) != count))
      groups.insert(group);
  }
  return groups;
}

// A short list of integers may be a shape that has to change with the tensors.
void replace_size(Tensor& tensor, std::int64_t from, std::int64_t to) {
  if (tensor.dtype() != DType::I64 || tensor.rank() > 1 || tensor.size() > 8) return;
  Shape values = tensor.to_int64s();
  std::replace(values.begin(), values.end(), from, to);
  tensor = Tensor::from_integers(DType::I64, tensor.shape(), values);
}

bool keep_range(Shrinker& shrinker, const AxisGroup& group, std::int64_t begin, std::int64_t end,
                bool with_shapes) {
  return attempt_on_tensors(shrinker, [&](const std::string& name, Tensor& tensor) {
    for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
      if (group.holds(name, tensor, axis)) tensor = slice_axis(tensor, axis, begin, end);
    }
    if (with_shapes) replace_size(tensor, group.size, end - begin);
  });
}

bool drop_unit_axes(Shrinker& shrinker, const AxisGroup& group) {
  return attempt_on_tensors(shrinker, [&](const std::string& name, Tensor& tensor) {
    // A list of axes or sizes must stay a list, although the reference is lenient about it.
    if (tensor.dtype() == DType::I64 && tensor.rank() == 1) return;
    Shape shape;
    for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
      if (!group.holds(name, tensor, axis)) shape.push_back(tensor.shape()[axis]);
    }
    tensor = tensor.reshaped(std::move(shape));
  });
}

bool shrink_group(Shrinker& shrinker, const AxisGroup& group, bool has_shape_operands) {
  const std::int64_t size = group.size;
  if (size == 1) return drop_unit_axes(shrinker, group);
  const std::pair<std::int64_t, std::int64_t> ranges[] = {
      {0, 1}, {0, size / 2}, {size / 2, size}, {0, size - 1}, {1, size}};
  std::set<std::pair<std::int64_t, std::int64_t>> tried;
  for (const auto& [begin, end] : ranges) {
    if (!tried.emplace(begin, end).second) continue;
    if (keep_range(shrinker, group, begin, end, false)) return true;
    if (has_shape_operands && keep_range(shrinker, group, begin, end, true)) return true;
  }
  return false;
}

bool mentions_size(Case test, std::int64_t size) {
  bool found = false;
  edit_tensors(test, [&](const std::string&, Tensor& tensor) {
    const Tensor before = tensor;
    replace_size(tensor, size, size - 1);
    found = found || (before.bytes() != tensor.bytes() && !identical(before, tensor));
  });
  return found;
}

void make_sizes_fixed(Shrinker& shrinker) {
  const auto is_open = [](const TensorType& type) {
    return !type.dimensions ||
           std::any_of(type.dimensions->begin(), type.dimensions->end(),
                       [](const Dimension& dimension) { return !dimension.size; });
  };
  const std::vector<TensorType>& types = shrinker.best().program.input_types;
  if (shrinker.best().runs.size() > 1 || std::none_of(types.begin(), types.end(), is_open)) return;
  shrinker.attempt([](Case test) {
    for (std::size_t i = 0; i < test.program.input_types.size(); ++i) {
      test.program.input_types[i] =
          common_type({test.runs[0].inputs.at(test.program.graph.inputs[i])});
    }
    return test;
  });
}

// Changes the elements from `begin` up to `end` of every value that the name has.
bool change_elements(Shrinker& shrinker, const std::string& wanted, std::int64_t begin,
                     std::int64_t end, double (*change)(double)) {
  return attempt_on_tensors(shrinker, [&](const std::string& name, Tensor& tensor) {
    if (name != wanted) return;
    tensor = tensor.clone();
    for (std::int64_t i = begin; i < std::min(end, tensor.size()); ++i) {
      const double value = tensor.as_double(i);
      if (change(value) != value) tensor.set_double(i, change(value));
    }
  });
}

// Ones before zeros, which make many a wrong result look right. Each step leaves alone what is
// already simpler, so that the passes come to rest.
void simplify_values(Shrinker& shrinker, const std::string& name, std::int64_t size) {
  constexpr std::int64_t kMostPieces = 8;
  const auto one = [](double) { return 1.0; };
  const auto zero = [](double value) { return value == 1 ? value : 0.0; };
  if (change_elements(shrinker, name, 0, size, one) ||
      change_elements(shrinker, name, 0, size, zero))
    return;
  if (!change_elements(shrinker, name, 0, size, [](double value) { return std::round(value); })) {
    change_elements(shrinker, name, 0, size,
                    [](double value) { return std::round(value * 4) / 4; });
  }
  const std::int64_t piece = (size + kMostPieces - 1) / kMostPieces;
  for (std::int64_t begin = 0; size > 1 && begin < size; begin += piece) {
    change_elements(shrinker, name, begin, begin + piece, zero);
  }
}

}  // namespace

void shrink_shapes(Shrinker& shrinker) {
  make_sizes_fixed(shrinker);
  std::set<AxisGroup> stuck;
  for (bool shrunk = true; std::exchange(shrunk, false);) {
    for (const AxisGroup& group : axis_groups(shrinker.best())) {
      if (stuck.contains(group)) continue;
      shrunk = shrink_group(shrinker, group, mentions_size(shrinker.best(), group.size));
      if (shrunk) break;
      stuck.insert(group);
    }
  }
}

void shrink_values(Shrinker& shrinker) {
  std::map<std::string, std::int64_t> sizes;
  Case copy = shrinker.best();
  edit_tensors(copy, [&](const std::string& name, Tensor& tensor) {
    sizes[name] = std::max(sizes[name], tensor.size());
  });
  for (const auto& [name, size] : sizes) simplify_values(shrinker, name, size);
}

}  // namespace lockstep::reduce
