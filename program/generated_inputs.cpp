#include "program/generated_inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "program/graph_walk.h"
#include "program/place.h"
#include "program/random.h"
#include "program/size_limits.h"
#include "program/tensor_type.h"

namespace lockstep {
namespace {

enum class Pattern : std::uint8_t {
  Random,
  Counting,    // 0, 1, 2...: valid as axes
  Flattening,  // -1, 1, 1...: valid as any tensor's new shape
};

// The values that an input should stay within.
struct Domain {
  double low;
  double high;
  Pattern pattern = Pattern::Random;
};

constexpr Domain kFloats{-2, 2};
constexpr Domain kIntegers{0, 4};
constexpr Domain kPositive{0.5, 4};
constexpr Domain kWithinOne{-0.9, 0.9};
constexpr Domain kZeros{0, 0};
constexpr Domain kOnes{1, 1};
constexpr Domain kAxes{0, 0, Pattern::Counting};

struct Rule {
  std::string_view op;
  std::size_t operand;
  Domain domain;
};

constexpr Rule kRules[] = {{"Acos", 0, kWithinOne},
                           {"Acosh", 0, {1.1, 4}},
                           {"Asin", 0, kWithinOne},
                           {"Atanh", 0, kWithinOne},
                           {"BatchNormalization", 4, kPositive},
                           {"CumProd", 1, kZeros},
                           {"CumSum", 1, kZeros},
                           {"DequantizeLinear", 1, kPositive},
                           {"Div", 1, kPositive},
                           {"Dropout", 1, {0, 0.9}},
                           {"Dropout", 2, kZeros},
                           {"Expand", 1, kOnes},
                           {"GatherND", 1, kZeros},
                           {"Log", 0, kPositive},
                           {"Mod", 1, kPositive},
                           {"OneHot", 1, {5, 8}},
                           {"Pad", 1, {0, 1}},
                           {"Pad", 3, kAxes},
                           {"Pow", 0, kPositive},
                           {"QuantizeLinear", 1, kPositive},
                           {"Range", 2, kPositive},
                           {"Reciprocal", 0, kPositive},
                           {"ReduceLogSum", 0, kPositive},
                           {"Reshape", 1, {0, 0, Pattern::Flattening}},
                           {"Resize", 2, kOnes},
                           {"ReverseSequence", 1, kOnes},
                           {"ScatterND", 1, kZeros},
                           {"Slice", 3, kAxes},
                           {"Slice", 4, {1, 2}},
                           {"Sqrt", 0, kPositive},
                           {"Tile", 1, {1, 2}},
                           {"TopK", 1, kOnes},
                           {"Unsqueeze", 1, kAxes}};

// Their output holds only values of their first operand.
constexpr std::string_view kMovers[] = {"Cast",     "Expand",    "Flatten",  "Gather",
                                        "Identity", "Reshape",   "Slice",    "Squeeze",
                                        "Tile",     "Transpose", "Unsqueeze"};
constexpr std::string_view kIndexers[] = {"Gather", "GatherElements", "Scatter", "ScatterElements"};

bool is_among(std::span<const std::string_view> names, std::string_view name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

using Shapes = std::unordered_map<std::string_view, Shape>;

// Works back from each operator's needs to the program's inputs.
class DomainInference {
 public:
  DomainInference(const Graph& graph, Shapes input_shapes) : shapes_(std::move(input_shapes)) {
    visit(graph);
  }

  Domain domain(std::string_view name, DType dtype) const {
    if (const auto found = domains_.find(name); found != domains_.end()) return found->second;
    return is_float(dtype) ? kFloats : kIntegers;
  }

 private:
  void visit(const Graph& graph) {
    for (const auto& [name, tensor] : graph.constants) shapes_.emplace(name, tensor.shape());
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) visit(*node);
  }

  void visit(const Node& node) {
    for_each_graph(node, [&](const Graph& nested) { visit(nested); });
    for (const Rule& rule : kRules) {
      if (rule.op == node.op) narrow(node, rule.operand, rule.domain);
    }
    if (node.op.starts_with("Reduce")) narrow(node, 1, kAxes);
    if (is_among(kIndexers, node.op)) narrow(node, 1, {0, last_index(node)});
    if (!is_among(kMovers, node.op)) return;
    if (const auto found = domains_.find(node.outputs[0]); found != domains_.end()) {
      narrow(node, 0, found->second);
    }
  }

  // Only 0 is safe for data whose shape is not known yet.
  double last_index(const Node& node) const {
    const auto found = shapes_.find(node.inputs[0]);
    if (found == shapes_.end()) return 0;
    const std::int64_t rank = std::ssize(found->second);
    const std::int64_t axis = node.integer("axis");
    if (axis < -rank || axis >= rank) return 0;
    return static_cast<double>(std::max<std::int64_t>(found->second[(axis + rank) % rank] - 1, 0));
  }

  void narrow(const Node& node, std::size_t operand, Domain wanted) {
    if (!node.has_input(operand)) return;
    Domain& domain = domains_.try_emplace(node.inputs[operand], wanted).first->second;
    if (wanted.low > domain.high || wanted.high < domain.low) return;
    domain.low = std::max(domain.low, wanted.low);
    domain.high = std::min(domain.high, wanted.high);
  }

  Shapes shapes_;
  std::unordered_map<std::string_view, Domain> domains_;
};

std::uint64_t seed_for(std::string_view name, std::size_t run) {
  std::uint64_t seed = run;
  for (const unsigned char c : name) seed = Random(seed).bits() ^ c;
  return Random(seed).bits();
}

// Each row attends to a prefix of itself, as a padded batch of sentences does.
Tensor attention_mask(DType dtype, const Shape& shape, Random& random) {
  Tensor mask = Tensor::zeros(dtype, shape);
  const std::int64_t length = shape.empty() ? 1 : shape.back();
  for (std::int64_t row = 0; row < mask.size(); row += length) {
    for (std::int64_t i = random.between((length + 1) / 2, length); i-- > 0;)
      mask.set_int64(row + i, 1);
  }
  return mask;
}

Tensor generate(std::string_view name, DType dtype, const Shape& shape, Domain domain,
                std::size_t run) {
  Random random(seed_for(name, run));
  if (name.ends_with("attention_mask")) return attention_mask(dtype, shape, random);
  Tensor tensor = uniform_tensor(dtype, shape, domain.low, domain.high, random);
  for (std::int64_t i = 0; domain.pattern != Pattern::Random && i < tensor.size(); ++i) {
    tensor.set_int64(i, domain.pattern == Pattern::Counting ? i : i == 0 ? -1 : 1);
  }
  return tensor;
}

// Symbols differ from each other and between odd and even runs, so that a backend which confuses
// two of them, or keeps a size from the run before, is caught.
class SizeChooser {
 public:
  SizeChooser(const SymbolSizes& given, std::size_t run) : given_(given), run_(run) {}

  Shape shape(const std::string& name, const TensorType& type) {
    if (!type.dimensions) {
      throw InputError(
          fmt::format("input '{}' is missing, and cannot be generated without sizes", name));
    }
    Shape result;
    for (const Dimension& dimension : *type.dimensions) {
      // Sizes without a name tend to match along the same axis of other inputs.
      const bool named = !dimension.symbol.empty();
      result.push_back(dimension.size
                           ? *dimension.size
                           : size(named ? dimension.symbol : std::to_string(result.size())));
    }
    return result;
  }

 private:
  std::int64_t size(const std::string& symbol) {
    constexpr std::int64_t kSizes[2][5] = {{3, 7, 5, 4, 6}, {5, 12, 8, 9, 4}};
    if (const auto size = given_.find(symbol)) return *size;
    return chosen_.try_emplace(symbol, kSizes[run_ % 2][chosen_.size() % 5]).first->second;
  }

  const SymbolSizes& given_;
  std::size_t run_;
  std::map<std::string, std::int64_t> chosen_;
};

bool is_left_out(const Run& run, const std::string& name) {
  return !run.inputs.contains(name) && !run.fed_back.contains(name);
}

// A fed-back input is taken to keep the shape it had in the run before.
Shapes choose_shapes(const Program& program, const Run& run, std::size_t index,
                     const Shapes& before) {
  const std::vector<std::string>& names = program.graph.inputs;
  Shapes shapes;
  SymbolSizes given;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto found = run.inputs.find(names[i]);
    if (found == run.inputs.end()) continue;
    shapes[names[i]] = found->second.shape();
    given.match(names[i], program.input_types[i], found->second.dtype(), found->second.shape());
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (!run.fed_back.contains(names[i])) continue;
    shapes[names[i]] = before.at(names[i]);
    given.assume(program.input_types[i], shapes[names[i]]);
  }
  SizeChooser chooser(given, index);
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (is_left_out(run, names[i]))
      shapes[names[i]] = chooser.shape(names[i], program.input_types[i]);
  }
  return shapes;
}

// Sizes A, B and A again. A large input means a slow model, which gets two runs.
std::size_t default_run_count(const Program& program) {
  constexpr std::int64_t kLarge = 100'000;
  if (program.graph.inputs.empty()) return 1;
  for (const auto& entry : choose_shapes(program, {}, 0, {})) {
    if (element_count(entry.second) > kLarge) return 2;
  }
  return 3;
}

// The shapes of every run, checked against the limits before any memory is taken.
std::vector<Shapes> plan_shapes(const Case& test_case) {
  const Program& program = test_case.program;
  std::vector<Shapes> plan;
  std::int64_t total = 0;
  for (const Run& run : test_case.runs) {
    plan.push_back(choose_shapes(program, run, plan.size(), plan.empty() ? Shapes{} : plan.back()));
    for (std::size_t i = 0; i < program.graph.inputs.size(); ++i) {
      const std::string& name = program.graph.inputs[i];
      total += at_place(
          [&] { return fmt::format("input '{}'", name); },
          [&] { return checked_byte_size(program.input_types[i].dtype, plan.back().at(name)); });
    }
    check_total_bytes(total);
  }
  return plan;
}

}  // namespace

void complete_runs(Case& test_case) {
  const Program& program = test_case.program;
  const std::vector<std::string>& names = program.graph.inputs;
  at_place(program.source, [&] {
    if (test_case.runs.empty()) test_case.runs.resize(default_run_count(program));
    const std::vector<Shapes> plan = plan_shapes(test_case);
    for (std::size_t index = 0; index < plan.size(); ++index) {
      Run& run = test_case.runs[index];
      if (run.inputs.size() + run.fed_back.size() == names.size()) continue;
      const DomainInference inference(program.graph, plan[index]);
      for (std::size_t i = 0; i < names.size(); ++i) {
        if (!is_left_out(run, names[i])) continue;
        const DType dtype = program.input_types[i].dtype;
        run.inputs[names[i]] = generate(names[i], dtype, plan[index].at(names[i]),
                                        inference.domain(names[i], dtype), index);
      }
    }
  });
}

}  // namespace lockstep
