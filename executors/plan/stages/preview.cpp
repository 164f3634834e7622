#include "executors/plan/stages/preview.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>

#include "executors/plan/print.h"
#include "executors/plan/stages/host_control.h"
#include "executors/plan/stages/nodes.h"
#include "executors/plan/stages/scan_rewrite.h"
#include "program/errors.h"

namespace lockstep::plan {
namespace {

struct PreviewedStage {
  const Block* block;
  std::size_t begin;
  int depth;
  Stage stage;

  const Engine& engine() const {
    return block->target().engine(block->layout().entries[begin].on_host);
  }
};

// Goes on past a size that depends on data by assuming the largest. Stops at any other question,
// and after the first trip or both sides of control flow that the host drives.
void preview(const Block& block, std::vector<Operand> arguments, int depth,
             std::vector<PreviewedStage>& stages) {
  const Layout& layout = block.layout();
  std::vector<Operand> slots = block.slots_for(std::move(arguments));
  std::vector<Tensor> answers;
  const auto elements_of = [&](Slot slot) { return slots[slot].host; };
  for (std::size_t position = 0; position < layout.entries.size();) {
    const Costs costs = block.target().engine(layout.entries[position].on_host).costs();
    stages.push_back({&block, position, depth,
                      make_stage({layout, position, slots, answers, elements_of, costs},
                                 block.target().flags, *block.target().host)});
    const Stage& stage = stages.back().stage;
    for (const Stage::Output& output : stage.outputs) {
      if (output.slot != kNoSlot) slots[output.slot] = {output.dtype, output.shape};
    }
    for (const auto& [slot, tensor] : stage.constants) slots[slot] = Operand::on_host(tensor);
    if (stage.end != position) answers.clear();
    position = stage.end;
    if (stage.ending == Stage::Ending::Question && !stage.at_most) return;
    if (stage.at_most)
      answers.push_back(Tensor::from_integers(DType::I64, {}, {&*stage.at_most, 1}));
    if (stage.ending != Stage::Ending::Driven) continue;

    const Layout::Entry& entry = layout.entries[position];
    std::vector<Operand> reads;
    for (const Slot slot : entry.reads) reads.push_back(slot == kNoSlot ? Operand() : slots[slot]);
    for (const Graph* graph : graphs_of(*entry.node)) {
      preview(block.nested(position, *graph), first_arguments(*entry.node, *graph, reads),
              depth + 1, stages);
    }
    return;
  }
}

bool is_guess(const PreviewedStage& each) { return each.stage.ending != Stage::Ending::Partition; }

std::vector<PreviewedStage> preview(const Block& block, std::vector<Operand> arguments) {
  std::vector<PreviewedStage> stages;
  try {
    preview(block, std::move(arguments), 0, stages);
  } catch (const InputError&) {
    // After a guess, a misfit says nothing about the program.
    if (std::none_of(stages.begin(), stages.end(), is_guess)) throw;
  }
  return stages;
}

std::string indented(const std::string& text, int depth) {
  std::string result;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    result += fmt::format("{:{}}{}\n", "", 2 * depth, text.substr(start, end - start));
    start = end + 1;
  }
  return result;
}

std::string describe_partitions(const Block& block) {
  std::string text;
  const std::vector<Layout::Entry>& entries = block.layout().entries;
  for (std::size_t begin = 0, end = 0, number = 1; begin < entries.size(); begin = end) {
    std::vector<std::string_view> operators;
    std::string details;
    for (; end < entries.size() && entries[end].on_host == entries[begin].on_host; ++end) {
      const Layout::Entry& entry = entries[end];
      if (!is_scan_helper(*entry.node)) operators.push_back(entry.node->op);
      if (!entry.fallback_reason.empty()) {
        details += fmt::format("{} falls back: {}\n", entry.node->place, entry.fallback_reason);
      }
      for (const Graph* graph :
           entry.holds_fallback ? graphs_of(*entry.node) : std::vector<const Graph*>()) {
        details += fmt::format("inside {}:\n", entry.node->place) +
                   indented(describe_partitions(block.nested(end, *graph)), 1);
      }
    }
    text +=
        fmt::format("{}. {}: {}\n", number++, block.target().engine(entries[begin].on_host).name(),
                    fmt::join(operators, ", ")) +
        indented(details, 2);
  }
  return text;
}

std::string describe_ending(const PreviewedStage& each) {
  if (!is_guess(each)) return "";
  const Stage& stage = each.stage;
  const std::string& place = each.block->layout().entries[stage.end].node->place;
  if (stage.ending == Stage::Ending::Driven) {
    return fmt::format("route host-loop: {} runs on the host: {}\n", place, stage.reason);
  }
  if (!stage.at_most)
    return fmt::format("{} reads a shape back; the rest is planned then\n", place);
  return fmt::format("{}{} reads its size back; what follows is shown for the largest, {}\n",
                     each.engine().has_device_memory() ? "route output-allocator: " : "", place,
                     *stage.at_most);
}

std::string summarize(const Block& block, const std::vector<PreviewedStage>& stages) {
  const Flags& flags = block.target().flags;
  std::string text = "flags\n";
  for (const Flags::Setting& setting : flags.settings()) {
    text += fmt::format("  {:<36} {}\n", setting.spec->name + "=" + setting.value, setting.reason);
  }
  text += "\npartitions\n" + indented(describe_partitions(block), 1) + "\n";
  std::size_t peak = 0;
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const Plan& plan = stages[i].stage.plan;
    const std::size_t kernels = count_kernels(plan.steps);
    std::string details = outline_plan(plan, 0);
    if (kernels > 0) details += stages[i].engine().explain(plan, flags, Explanation::Summary);
    text += indented(
        fmt::format("stage {} on {}: {} kernel{}, {} bytes of scratch\n", i + 1,
                    stages[i].engine().name(), kernels, kernels == 1 ? "" : "s", plan.arena_bytes) +
            indented(details, 1) + indented(describe_ending(stages[i]), 1),
        stages[i].depth);
    peak = std::max(peak, peak_bytes(plan));
  }
  return text + fmt::format("\npeak memory: {} bytes\n", peak);
}

}  // namespace

std::string explain_block(const Block& block, std::vector<Operand> arguments, Explanation kind) {
  const std::vector<PreviewedStage> stages = preview(block, std::move(arguments));
  if (kind == Explanation::Summary) return summarize(block, stages);
  std::string text;
  for (std::size_t i = 0; i < stages.size(); ++i) {
    const Plan& plan = stages[i].stage.plan;
    if (plan.steps.empty()) continue;
    text += kind == Explanation::Dot
                ? draw_plan(plan, fmt::format("stage{}", i + 1),
                            fmt::format("stage {} on {}", i + 1, stages[i].engine().name()))
                : stages[i].engine().explain(plan, block.target().flags, kind);
  }
  return kind == Explanation::Dot ? "digraph plan {\nnode [shape=box];\n" + text + "}\n" : text;
}

std::string digest_block(const Block& block, std::vector<Operand> arguments) {
  const std::vector<PreviewedStage> stages = preview(block, std::move(arguments));
  std::string text;
  const auto add_tensor = [&](const Tensor& tensor) {
    text += fmt::format(" #{}", XXH3_64bits(tensor.bytes(), tensor.byte_size()));
  };
  const auto add_placement = [&](const auto& self, const Block& each) -> void {
    for (std::size_t position = 0; position < each.layout().entries.size(); ++position) {
      const Layout::Entry& entry = each.layout().entries[position];
      text += fmt::format("{}:{}{};", fmt::join(entry.writes, ","), entry.on_host,
                          entry.holds_fallback);
      for (const Graph* graph : graphs_of(*entry.node)) self(self, each.nested(position, *graph));
    }
  };
  add_placement(add_placement, block);
  if (std::any_of(stages.begin(), stages.end(), is_guess)) {
    // Later plans depend on data, but they follow from the placement and these flags.
    for (const char* pass : {"decompose", "fuse", "recompute"})
      text += block.target().flags.text(pass);
  } else {
    for (const PreviewedStage& each : stages) {
      text += print_plan(each.stage.plan);
      for (const Buffer& buffer : each.stage.plan.buffers) {
        if (buffer.constant.defined()) add_tensor(buffer.constant);
      }
      for (const auto& [slot, tensor] : each.stage.constants) add_tensor(tensor);
    }
  }
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace lockstep::plan
