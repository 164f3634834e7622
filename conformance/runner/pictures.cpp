#include "conformance/runner/pictures.h"

#include <algorithm>
#include <array>
#include <limits>
#include <map>

namespace lockstep::runner {
namespace {

constexpr std::int64_t kMapRows = 24;
constexpr std::int64_t kMapColumns = 48;
constexpr std::size_t kMostNodes = 400;
constexpr std::array<float, 8> kBinLimits = {0,   0.1F, 1,   10,
                                             100, 1e3,  1e4, std::numeric_limits<float>::max()};

// One wrong element in a large block must still show.
char share_digit(std::int64_t wrong, std::int64_t all) {
  return static_cast<char>('0' + (wrong == 0 ? 0 : 1 + 8 * wrong / all));
}

class Drawing {
 public:
  using Scope = std::map<std::string, int>;

  // Returns the nodes that make the graph's outputs.
  std::vector<int> add_graph(const Graph& graph, Scope scope, int depth) {
    for (const std::string& name : graph.inputs) scope[name] = add({"input", name, depth});
    for (const auto& [name, tensor] : graph.constants) scope[name] = add({"constant", name, depth});
    for (const Node& node : graph.nodes) {
      if (nodes.size() > kMostNodes) break;
      std::vector<int> sources = find_all(scope, node.inputs);
      for (const auto& [name, value] : node.attributes) {
        const auto* body = std::get_if<std::shared_ptr<const Graph>>(&value);
        if (body == nullptr) continue;
        for (const int output : add_graph(**body, scope, depth + 1)) sources.push_back(output);
      }
      const int added =
          add({node.op, node.outputs.empty() ? "" : node.outputs.front(), depth, sources});
      for (const std::string& name : node.outputs) scope[name] = added;
    }
    return find_all(scope, graph.outputs);
  }

  int add(reports::GraphNode node) {
    nodes.push_back(std::move(node));
    return static_cast<int>(nodes.size()) - 1;
  }

  std::vector<reports::GraphNode> nodes;

 private:
  static std::vector<int> find_all(const Scope& scope, const std::vector<std::string>& names) {
    std::vector<int> found;
    for (const std::string& name : names) {
      if (const auto place = scope.find(name); !name.empty() && place != scope.end())
        found.push_back(place->second);
    }
    return found;
  }
};

}  // namespace

std::optional<reports::ErrorPicture> draw_errors(std::span<const float> errors,
                                                 const Shape& shape) {
  if (errors.empty()) return std::nullopt;
  const std::int64_t width = shape.empty() ? 1 : shape.back();
  const std::int64_t height = std::ssize(errors) / width;
  const std::int64_t rows = std::min(height, kMapRows);
  const std::int64_t columns = std::min(width, kMapColumns);

  reports::ErrorPicture picture{std::vector<std::int64_t>(kBinLimits.size() + 1), shape};
  std::vector<std::int64_t> wrong(rows * columns);
  std::vector<std::int64_t> all(rows * columns);
  for (std::int64_t i = 0; i < std::ssize(errors); ++i) {
    ++picture.histogram[std::lower_bound(kBinLimits.begin(), kBinLimits.end(), errors[i]) -
                        kBinLimits.begin()];
    const std::int64_t block = i / width * rows / height * columns + i % width * columns / width;
    ++all[block];
    wrong[block] += errors[i] > 1 ? 1 : 0;
  }
  picture.map.resize(rows);
  for (std::int64_t block = 0; block < rows * columns; ++block) {
    picture.map[block / columns] += share_digit(wrong[block], all[block]);
  }
  return picture;
}

std::vector<reports::GraphNode> draw_program(const Program& program) {
  Drawing drawing;
  const std::vector<int> outputs = drawing.add_graph(program.graph, {}, 0);
  if (drawing.nodes.size() > kMostNodes) return {};
  for (std::size_t i = 0; i < outputs.size(); ++i)
    drawing.add({"output", program.graph.outputs[i], 0, {outputs[i]}});
  return std::move(drawing.nodes);
}

}  // namespace lockstep::runner
