#include "executors/plan/stages/stage.h"

#include <algorithm>
#include <map>

#include "executors/plan/passes/fold.h"
#include "executors/plan/passes/kernel.h"
#include "executors/plan/passes/pipeline.h"
#include "executors/plan/simplify.h"
#include "executors/plan/stages/control_flow.h"
#include "executors/plan/stages/nodes.h"

namespace lockstep::plan {
namespace {

using Kind = PrimitiveKind;

// Integer inputs up to this size are taken to be sizes and not data.
constexpr std::int64_t kLongestShape = 8;

struct Question {
  ValueId value;
  std::optional<std::int64_t> at_most;
};

class StageMaker final : public ValueSource {
 public:
  StageMaker(const StageRequest& request, const Flags& flags, const Engine& host)
      : request_(request), layout_(request.layout), flags_(flags), host_(host), builder_(this) {}

  Stage make() && {
    stage_.answers = request_.answers;
    const std::optional<Question> question = lower_nodes();
    for (const auto& [slot, value] : results_) {
      if (layout_.slots[slot].last_read >= stage_.end) add_output(slot, value.id());
    }
    if (question) {
      stage_.ending = Stage::Ending::Question;
      stage_.at_most = question->at_most;
      add_output(kNoSlot, question->value);
    }
    fold_constants(graph(), host_);
    stage_.plan = make_plan(graph(), flags_, request_.costs);
    stage_.folded_control_flow &= !has_control_flow(stage_.plan.steps);
    return std::move(stage_);
  }

  Tensor known(Value value) override {
    if (graph()[value.id()].is_constant) {
      Tensor folded = evaluate(graph(), {value.id()}, host_).front();
      graph()[value.id()] = constant_primitive(folded);
      return folded;
    }
    if (guard_sources_of(value.id())) {
      const auto guard_of = [&](const Primitive& input) {
        return stage_.inputs[input.index].guard;
      };
      return evaluate(graph(), {value.id()}, host_, guard_of).front();
    }
    return answer({value.id()});
  }

  std::int64_t measured(Value count, std::int64_t at_most) override {
    return answer({count.id(), at_most}).as_int64(0);
  }

 private:
  PrimitiveGraph& graph() { return builder_.graph(); }

  std::optional<Question> lower_nodes() {
    NodeLowering lowering(builder_, flags_);
    const bool on_host = layout_.entries[request_.begin].on_host;
    try {
      for (stage_.end = request_.begin; stage_.end < layout_.entries.size(); ++stage_.end) {
        const Layout::Entry& entry = layout_.entries[stage_.end];
        if (entry.on_host != on_host) break;
        if (entry.holds_fallback) throw Uncapturable{"some of its nodes fall back to cpu"};
        Values reads;
        for (const Slot slot : entry.reads) reads.push_back(value_of(slot));
        const Values values = lowering.lower(*entry.node, reads);
        for (std::size_t i = 0; i < entry.writes.size(); ++i) {
          if (entry.writes[i] != kNoSlot) results_[entry.writes[i]] = values.at(i);
        }
        stage_.folded_control_flow |= is_control_flow(*entry.node);
      }
    } catch (const Question& question) {
      return question;
    } catch (const Uncapturable& obstacle) {
      stage_.ending = Stage::Ending::Driven;
      stage_.reason = obstacle.reason;
    }
    return std::nullopt;
  }

  Value value_of(Slot slot) {
    if (slot == kNoSlot) return {};
    if (const auto result = results_.find(slot); result != results_.end()) return result->second;
    if (layout_.slots[slot].constant.defined())
      return builder_.constant(layout_.slots[slot].constant);
    Value& input = inputs_[slot];
    if (!input) {
      const Operand& operand = request_.slots[slot];
      stage_.inputs.push_back({slot, operand.dtype, operand.shape});
      input = builder_.input(operand.dtype, operand.shape);
    }
    return input;
  }

  void add_output(Slot slot, ValueId id) {
    const Primitive& value = graph()[id];
    const Primitive& base = graph()[without_reshapes(graph(), id)];
    if (base.kind == Kind::Constant) {
      stage_.constants.emplace_back(slot, base.constant.reshaped(value.shape));
    } else {
      stage_.outputs.push_back({slot, value.dtype, value.shape});
      graph().outputs.push_back(id);
    }
  }

  // Specialises the stage on the inputs behind a value, if they act as shapes. Anything that
  // digests data is asked about at run time, so that new data never means a new plan.
  bool guard_sources_of(ValueId id) {
    const bool is_input = graph()[without_reshapes(graph(), id)].kind == Kind::Input;
    std::vector<std::pair<std::int32_t, Tensor>> guards;
    for (const ValueId ancestor : ancestors_of(graph(), {id})) {
      const Primitive& value = graph()[ancestor];
      if (value.kind >= Kind::Reduce && !value.is_constant) return false;
      if (value.kind != Kind::Input) continue;
      if (!is_input && (is_float(value.dtype) || element_count(value.shape) > kLongestShape))
        return false;
      guards.emplace_back(value.index, request_.elements_of(stage_.inputs[value.index].slot));
      if (!guards.back().second.defined()) return false;
    }
    for (const auto& [index, tensor] : guards) stage_.inputs[index].guard = tensor.clone();
    return true;
  }

  Tensor answer(const Question& question) {
    if (graph()[question.value].scope != 0) throw Uncapturable{"a shape inside it depends on data"};
    if (stage_.end != request_.begin || answered_ == request_.answers.size()) throw question;
    return request_.answers[answered_++];
  }

  const StageRequest& request_;
  const Layout& layout_;
  const Flags& flags_;
  const Engine& host_;
  Builder builder_;
  Stage stage_;
  std::map<Slot, Value> inputs_;
  std::map<Slot, Value> results_;
  std::size_t answered_ = 0;
};

}  // namespace

Stage make_stage(const StageRequest& request, const Flags& flags, const Engine& host) {
  return StageMaker(request, flags, host).make();
}

}  // namespace lockstep::plan
