#pragma once

#include <functional>
#include <vector>

#include "executors/plan/engine.h"
#include "executors/plan/primitive.h"

namespace lockstep::plan {

// Every value that these depend on, themselves included, in order.
std::vector<ValueId> ancestors_of(const PrimitiveGraph& graph, const std::vector<ValueId>& values);

// Computes values that depend on no control flow. `input` gives the elements of an Input.
std::vector<Tensor> evaluate(const PrimitiveGraph& graph, const std::vector<ValueId>& values,
                             const Engine& host,
                             const std::function<Tensor(const Primitive&)>& input = {});

// Computes what follows from constants alone, unless storing it would take much more memory.
void fold_constants(PrimitiveGraph& graph, const Engine& host);

}  // namespace lockstep::plan
