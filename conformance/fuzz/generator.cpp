#include "conformance/fuzz/generator.h"

#include <fmt/core.h>

#include <cmath>

#include "conformance/fuzz/recipes.h"
#include "conformance/reduce/graph_edits.h"
#include "program/graph_walk.h"

namespace lockstep::fuzz {
namespace {

constexpr int kBlamePerHalving = 4;
// Something must be left to generate, even for a backend that refuses everything.
constexpr int kMostHalvings = 10;
constexpr int kHalvingsPerRefusal = 4;
constexpr int kTriesPerNode = 30;

struct Cookbook {
  std::map<std::string_view, const Recipe*> by_operator;
  // A recipe's operators, as many times as its weight.
  std::vector<std::vector<std::string_view>> lottery;
};

const Cookbook& cookbook() {
  static const Cookbook book = [] {
    Cookbook made;
    for (const auto recipes : {arithmetic_recipes(), layout_recipes(), network_recipes(),
                               sampling_recipes(), control_flow_recipes()}) {
      for (const Recipe& recipe : recipes) {
        const std::vector<std::string_view> operators = words_of(recipe.operators);
        for (std::string_view op : operators) made.by_operator[op] = &recipe;
        made.lottery.insert(made.lottery.end(), recipe.weight, operators);
      }
    }
    return made;
  }();
  return book;
}

// "Relu>Clip i32", or "Clip i32" whatever made its operands. The last operand's type is the one
// that matters for Where, and a cast has two.
std::string pattern(const Node& node, std::string_view producer) {
  const DType type = node.inputs.empty()  ? DType::F32
                     : node.op == "Where" ? node.input_types.back()
                                          : node.input_types.front();
  return fmt::format("{}>{} {} {}", producer, node.op, name_of(type),
                     name_of(node.output_types.front()));
}

std::string kernel_of(const Node& node) { return pattern(node, std::to_string(node.version)); }

int count_of(const auto& counts, const auto& key) {
  const auto found = counts.find(key);
  return found == counts.end() ? 0 : found->second;
}

}  // namespace

// A bug that shows with many neighbours is slowly blamed on the node that they share.
void Steering::avoid(const Case& reduced) {
  const int share = reduce::count_nodes(reduced.program.graph) == 1 ? kBlamePerHalving : 1;
  std::map<std::string, const Node*> producers;
  for_each_node(reduced.program.graph, [&](const Node& node) {
    blame_[pattern(node, "")] += share;
    for (const std::string& name : node.inputs) {
      if (name.empty() || !producers.contains(name)) continue;
      blame_[pattern(node, producers[name]->op)] += kBlamePerHalving;
    }
    for (const std::string& name : node.outputs) producers[name] = &node;
  });
}

void Steering::note_refusal(const Case& reduced) {
  const int share = reduce::count_nodes(reduced.program.graph) == 1 ? kBlamePerHalving : 1;
  for_each_node(reduced.program.graph, [&](const Node& node) {
    refused_kernels_[kernel_of(node)] += kHalvingsPerRefusal * share;
  });
  ++refused_opsets_[reduced.program.opset];
}

void Steering::note_success(const Case& test) {
  if (refused_kernels_.empty()) return;
  for_each_node(test.program.graph,
                [&](const Node& node) { refused_kernels_.erase(kernel_of(node)); });
  refused_opsets_.erase(test.program.opset);
}

double Steering::chance_of_keeping(int opset) const {
  return std::ldexp(1.0,
                    -std::min(count_of(refused_opsets_, opset) / kBlamePerHalving, kMostHalvings));
}

double Steering::chance_of_keeping(const Node& node,
                                   const std::vector<std::string>& producers) const {
  if (blame_.empty() && refused_kernels_.empty()) return 1;
  const auto blame = [&](std::string_view producer) {
    return count_of(blame_, pattern(node, producer));
  };
  int most = std::max(blame(""), count_of(refused_kernels_, kernel_of(node)));
  for (const std::string& producer : producers) most = std::max(most, blame(producer));
  return std::ldexp(1.0, -std::min(most / kBlamePerHalving, kMostHalvings));
}

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    words.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(words.back().size() + 1, text.size()));
  }
  return words;
}

Shape some_axes(Builder& builder, std::int64_t rank) {
  require(rank > 0);
  Shape axes = builder.permutation(rank);
  axes.resize(builder.chance(0.5) ? 1 : builder.between(1, rank));
  for (std::int64_t& axis : axes) axis = builder.spell(axis, rank);
  return axes;
}

const Value& take_image(Call& call, std::int64_t least_rank, std::int64_t most_rank) {
  const Value& x = call.take(least_rank, most_rank);
  require(std::all_of(x.shape.begin() + 1, x.shape.end(),
                      [](const Extent& size) { return size.least() > 0; }));
  return x;
}

void add_quantization(Builder& builder, Call& call, DType stored, double scale) {
  call.in(builder.number(DType::F32, scale * builder.one_of({1.0, 0.25, 0.3})))
      .in(builder.fresh(stored, {}, Interval{-20, 60}));
}

const Value& add_operator(Builder& builder, std::string_view op) {
  Call call(builder, op);
  return cookbook().by_operator.at(op)->make(builder, call);
}

void grow(Builder& builder, int nodes) {
  const int goal = builder.node_count() + nodes;
  for (int tries = 0;
       builder.node_count() < goal && tries < kTriesPerNode * nodes && builder.may_try(); ++tries) {
    builder.attempt([&] {
      if (builder.chance(0.15)) return add_idiom(builder);
      add_operator(builder, builder.random().pick(builder.random().pick(cookbook().lottery)));
    });
  }
}

Case generate_case(std::uint64_t seed, std::uint64_t index, int nodes, const Steering& steering) {
  Random seeds(Random(seed).bits() + index);
  while (true) {
    Builder builder(seeds.bits(), steering, kTriesPerNode * nodes);
    if (!builder.chance(steering.chance_of_keeping(builder.theme().opset))) continue;
    // The last recipe overshoots, by a little over one node on average.
    grow(builder, std::max(nodes - 1, 1));
    if (builder.node_count() == 0) continue;
    Case test = builder.finish();
    test.name = fmt::format("seed-{}-program-{}", seed, index);
    return test;
  }
}

std::vector<std::string> generated_operators() {
  std::vector<std::string> names;
  for (const auto& entry : cookbook().by_operator) names.emplace_back(entry.first);
  return names;
}

}  // namespace lockstep::fuzz
