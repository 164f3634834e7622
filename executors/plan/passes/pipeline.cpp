#include "executors/plan/passes/pipeline.h"

#include "executors/plan/passes/emit.h"
#include "executors/plan/passes/fuse.h"
#include "executors/plan/passes/in_place.h"
#include "executors/plan/passes/kernel.h"
#include "executors/plan/passes/memory.h"
#include "executors/plan/passes/merge.h"
#include "executors/plan/passes/ordering.h"

namespace lockstep::plan {
namespace {

void shorten(Steps& steps, bool in_loop, const Flags& flags) {
  Steps carries = take_carries(steps);
  for (Step& step : steps) {
    const bool repeats = in_loop || std::holds_alternative<Loop>(step.work);
    for_each_body(step, [&](Steps& body) { shorten(body, repeats, flags); });
  }
  // Merging first lets a kernel overwrite a value that its partner was the last to read.
  merge_kernels(steps, in_loop, flags);
  if (carries.empty()) return;
  carry_in_place(steps, std::move(carries));
  merge_kernels(steps, in_loop, flags);
}

}  // namespace

Plan make_plan(const PrimitiveGraph& graph, const Flags& flags, Costs costs) {
  Plan plan = emit_plan(graph, fuse(graph, flags, costs));
  scatter_in_place(plan);
  shorten(plan.steps, false, flags);
  drop_unread_buffers(plan);
  assign_memory(plan);
  order_steps(plan);
  return plan;
}

}  // namespace lockstep::plan
