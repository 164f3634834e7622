// One launch of an instantiated graph.

#include <algorithm>
#include <set>

#include "conformance/virtual_gpu/engine.h"
#include "conformance/virtual_gpu/executable.h"

namespace lockstep::virtual_gpu {
namespace {

Ranges range_of(Condition::Handle condition) { return {{condition, condition + 1}}; }

// Throughout, `footprints` has one element for each slot of the level or step at hand, and is
// empty when nothing can race with it.
class GraphRun {
 public:
  GraphRun(Engine& engine, const Snapshot& snapshot)
      : engine_(engine), snapshot_(snapshot), values_(snapshot.defaults) {}

  void run_level(const Level& level, std::span<Footprint> footprints) {
    if (level.is_chain()) {
      for (const std::size_t step : level.order) {
        run_step(level.steps[step], part(level, step, footprints));
      }
    } else if (footprints.empty() && engine_.records_footprints()) {
      std::vector<Footprint> own(level.slots_end - level.first_slot);
      run_shuffled(level, own);
    } else {
      run_shuffled(level, footprints);
    }
  }

 private:
  static std::span<Footprint> part(const Level& level, std::size_t position,
                                   std::span<Footprint> footprints) {
    if (footprints.empty()) return {};
    const Step& step = level.steps[position];
    return footprints.subspan(step.slot - level.first_slot, step.slots_end - step.slot);
  }

  void run_shuffled(const Level& level, std::span<Footprint> footprints) {
    std::vector<std::size_t> waiting(level.steps.size());
    // Finished steps, then ready ones.
    std::vector<std::size_t> order;
    order.reserve(level.steps.size());
    for (std::size_t i = 0; i < level.steps.size(); ++i) {
      waiting[i] = level.steps[i].dependencies.size();
      if (waiting[i] == 0) order.push_back(i);
    }
    for (std::size_t done = 0; done < order.size(); ++done) {
      std::swap(order[done], order[done + engine_.choose(order.size() - done)]);
      const std::size_t step = order[done];
      run_step(level.steps[step], part(level, step, footprints));
      if (!footprints.empty()) check_order(level, {order.data(), done}, step, footprints);
      if (engine_.has(kEarlyFree)) free_inputs(level, step, footprints);
      for (const std::size_t dependent : level.steps[step].dependents) {
        if (--waiting[dependent] == 0) order.push_back(dependent);
      }
    }
  }

  void check_order(const Level& level, std::span<const std::size_t> finished, std::size_t step,
                   std::span<Footprint> footprints) {
    for (const std::size_t earlier : finished) {
      if (level.precedes(earlier, step)) continue;
      const auto hazard =
          find_hazard(part(level, earlier, footprints), part(level, step, footprints));
      if (hazard) engine_.report_hazard(*hazard, "graph nodes");
    }
  }

  // The defect: a value with several consumers is gone after the first of them.
  void free_inputs(const Level& level, std::size_t step, std::span<Footprint> footprints) {
    for (const std::size_t producer : level.steps[step].dependencies) {
      if (level.steps[producer].dependents.size() < 2 || !engine_.suffers(kEarlyFree)) continue;
      for (const ptx::ByteRange& range : part(level, producer, footprints)[0].written) {
        static_cast<void>(engine_.memory().fill(range.begin, 0, 1, range.end - range.begin));
      }
    }
  }

  void run_step(const Step& step, std::span<Footprint> footprints) {
    if (snapshot_.disabled[step.slot] || engine_.fault() != CUDA_SUCCESS) return;
    if (step.type == CU_GRAPH_NODE_TYPE_GRAPH) {
      run_body(step, 0, footprints);
    } else if (step.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
      run_conditional(step, footprints);
    } else {
      run_operation(*snapshot_.operations[step.slot], footprints);
    }
  }

  void run_operation(const Operation& operation, std::span<Footprint> footprints) {
    conditions_set_.clear();
    engine_.run_single(operation, footprints.empty() ? nullptr : &footprints[0], set_conditional_);
    if (!footprints.empty()) unite(footprints[0].written, conditions_set_);
    if (const auto* copy = std::get_if<Copy>(&operation)) count(*copy);
  }

  void count(const Copy& copy) {
    const bool to_device = copy.to.place == Place::kDevice;
    if (to_device == (copy.from.place == Place::kDevice)) return;
    Statistics& statistics = engine_.statistics();
    (to_device ? statistics.graph_bytes_to_device : statistics.graph_bytes_to_host) +=
        static_cast<std::int64_t>(copy.extent.bytes());
  }

  // A pass is checked by itself, and then adds to what the whole node touched.
  void run_body(const Step& step, std::size_t index, std::span<Footprint> footprints) {
    const Level& body = step.bodies[index];
    std::vector<Footprint> pass(footprints.empty() ? 0 : body.slots_end - body.first_slot);
    run_level(body, pass);
    for (std::size_t i = 0; i < pass.size(); ++i) {
      footprints[body.first_slot - step.slot + i].merge(pass[i]);
    }
  }

  void run_conditional(const Step& step, std::span<Footprint> footprints) {
    if (!footprints.empty()) footprints[0] = {"a conditional node", range_of(step.condition)};
    if (step.conditional_type == CU_GRAPH_COND_TYPE_WHILE) return run_loop(step, footprints);
    std::uint32_t index = value_of(step.condition);
    if (engine_.has(kStaleCondition)) {
      const std::uint32_t first = engine_.first_value(step.condition, index);
      if (first != index && engine_.suffers(kStaleCondition)) index = first;
    }
    if (step.conditional_type == CU_GRAPH_COND_TYPE_IF) index = index != 0 ? 0 : 1;
    if (index < step.bodies.size()) run_body(step, index, footprints);
  }

  std::size_t run_trips(const Step& step, std::span<Footprint> footprints,
                        std::size_t limit = SIZE_MAX) {
    std::size_t trips = 0;
    for (; trips < limit && engine_.fault() == CUDA_SUCCESS && value_of(step.condition) != 0;
         ++trips) {
      run_body(step, 0, footprints);
    }
    return trips;
  }

  void run_loop(const Step& step, std::span<Footprint> footprints) {
    if (engine_.has(kInnerLoopNotRearmed) && !loops_entered_.insert(&step).second &&
        engine_.suffers(kInnerLoopNotRearmed)) {
      return;
    }
    if (engine_.has(kMissingTrip)) return run_all_but_last_trip(step, footprints);
    const std::size_t trips = run_trips(step, footprints);
    if (engine_.suffers(trips == 0 ? kZeroTripLoopRuns : kExtraTrip)) run_body(step, 0, footprints);
  }

  // Which trip is the last shows only afterwards, so the loop runs once to count, and is undone.
  void run_all_but_last_trip(const Step& step, std::span<Footprint> footprints) {
    const Allocator::Contents memory = engine_.allocator().save();
    const ConditionValues values = values_;
    const std::size_t trips = run_trips(step, footprints);
    if (trips == 0 || !engine_.suffers(kMissingTrip)) return;
    engine_.allocator().restore(memory);
    values_ = values;
    run_trips(step, footprints, trips - 1);
  }

  std::uint32_t value_of(Condition::Handle condition) {
    const std::optional<std::uint32_t>& value = values_.at(condition);
    if (!value && engine_.settings().checks) {
      engine_.report(Message::kFinding,
                     "a conditional node reads a handle that has no default and was not set");
    }
    return value.value_or(0);
  }

  bool set_conditional(Condition::Handle condition, std::uint32_t value) {
    const auto found = values_.find(condition);
    if (found == values_.end()) return false;
    found->second = value;
    unite(conditions_set_, range_of(condition));
    return true;
  }

  Engine& engine_;
  const Snapshot& snapshot_;
  ConditionValues values_;
  std::set<const Step*> loops_entered_;
  Ranges conditions_set_;  // by the running kernel
  const SetConditional set_conditional_ = [this](std::uint64_t handle, std::uint32_t value) {
    return set_conditional(handle, value);
  };
};

}  // namespace

void run_graph(Engine& engine, const Snapshot& snapshot, std::vector<Footprint>* footprints) {
  std::span<Footprint> slots;
  if (footprints != nullptr) {
    footprints->resize(snapshot.operations.size());
    slots = *footprints;
  }
  GraphRun(engine, snapshot).run_level(*snapshot.root, slots);
}

}  // namespace lockstep::virtual_gpu
