#pragma once

#include <functional>
#include <vector>

#include "executors/cuda/codegen/source.h"

// From the steps of one list to tasks with the same order between them.
namespace lockstep::cuda {

using Work = decltype(Task::work);
// Writes a step's code as the module is set at that moment. The works run in order.
using WorkOf = std::function<std::vector<Work>(const plan::Step&)>;

Tasks tasks_step_by_step(const plan::Steps& steps, const WorkOf& work_of);
// For a loop's body, where every launch counts. Independent steps share a grid, and small ones
// follow in the block that finishes last.
Tasks tasks_in_few_launches(ModuleSource& module, const plan::Steps& steps, const WorkOf& work_of);

}  // namespace lockstep::cuda
