#include "reference/schedule.h"

#include <string_view>
#include <unordered_map>

namespace lockstep::reference {
namespace {

// Resolves one graph's names, and notes which step reads each last.
class Scope {
 public:
  Scope(Schedule& schedule, const Registry& registry, Scope* outer)
      : schedule_(schedule), registry_(registry), outer_(outer) {}

  Block compile(const Graph& graph) {
    Block block{.graph = &graph, .first_input = define(graph.inputs)};
    for (const auto& [name, tensor] : graph.constants) {
      names_[name] = {.constant = &schedule_.constants.emplace_back(Value::from(tensor))};
    }
    for (const Node& node : graph.nodes) {
      block.steps.push_back(schedule_.steps.size());
      current_ = &schedule_.steps.emplace_back();
      compile(node, *current_);
    }
    current_ = nullptr;
    for (const std::string& name : graph.outputs) block.outputs.push_back(read(name));
    for (const auto& [slot, reader] : last_reader_) {
      (reader != nullptr ? reader->last_used : block.last_used).push_back(slot);
    }
    return block;
  }

 private:
  void compile(const Node& node, Step& step) {
    const auto found = registry_.operators().find(node.op);
    if (found == registry_.operators().end()) {
      throw Unsupported(fmt::format("{}: the reference has no operator {}", node.place, node.op));
    }
    step.node = &node;
    step.is_nested = outer_ != nullptr;
    step.op = &found->second;
    for (const std::string& name : node.inputs) {
      step.inputs.push_back(name.empty() ? Operand{} : read(name));
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute)) {
        step.bodies.push_back(Scope(schedule_, registry_, this).compile(**graph));
      }
    }
    step.first_output = define(node.outputs);
  }

  int define(const std::vector<std::string>& names) {
    const int first = schedule_.slot_count;
    for (const std::string& name : names) {
      last_reader_[schedule_.slot_count] = current_;
      names_[name] = {.slot = schedule_.slot_count++};
    }
    return first;
  }

  // What a nested graph reads of this one counts as read by the node that holds it.
  Operand read(const std::string& name) {
    const auto found = names_.find(name);
    if (found == names_.end()) {
      require(outer_ != nullptr, "'{}' is not defined", name);
      return outer_->read(name);
    }
    if (found->second.slot >= 0) last_reader_[found->second.slot] = current_;
    return found->second;
  }

  Schedule& schedule_;
  const Registry& registry_;
  Scope* outer_;
  Step* current_ = nullptr;
  std::unordered_map<std::string_view, Operand> names_;
  std::unordered_map<int, Step*> last_reader_;
};

}  // namespace

Schedule::Schedule(const Graph& graph, const Registry& registry) {
  main = Scope(*this, registry, nullptr).compile(graph);
}

}  // namespace lockstep::reference
