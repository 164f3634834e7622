#pragma once

#include <optional>
#include <vector>

#include "executors/plan/primitive.h"

namespace lockstep::plan {

Primitive constant_primitive(Tensor tensor);

// The one-element constant that fills this value, if it is one or a view of one.
const Tensor* uniform_constant(const PrimitiveGraph& graph, ValueId id);

// An Iota, or a view of one.
bool is_index(const PrimitiveGraph& graph, ValueId id);

// Whether a view keeps every element in its row-major position.
bool is_reshape(const PrimitiveGraph& graph, const Primitive& view);
// The value that holds the same elements in the same order, without the reshapes over it.
ValueId without_reshapes(const PrimitiveGraph& graph, ValueId id);

// An existing value that equals op(operands) for every input, NaN, infinities and -0 included.
std::optional<ValueId> simplify_map(const PrimitiveGraph& graph, ScalarOp op,
                                    const std::vector<ValueId>& operands);

// op(operands) as a map of the points of `shape`, where it is arithmetic on iotas and constants
// that stays affine. Kernels compute such a value, and need no table of it.
std::optional<Access> simplify_to_index(const PrimitiveGraph& graph, ScalarOp op,
                                        const std::vector<ValueId>& operands, const Shape& shape);

}  // namespace lockstep::plan
