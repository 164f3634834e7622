#pragma once

#include <cstddef>

#include "executors/plan/scalar_op.h"
#include "program/dtype.h"

// Loops over arrays, each built for the best instruction set of the machine that runs it.
namespace lockstep::cpu {

// A uniform operand is this many copies of one value.
inline constexpr std::size_t kUniformLanes = 64;
inline constexpr std::size_t kUniform = 0;
inline constexpr std::size_t kDense = ~std::size_t{0};

// Element i + j of a block that starts at i is data[(i & mask) + j].
struct Lanes {
  const void* data = nullptr;
  std::size_t mask = kDense;
};

// `out` may be one of the operands, if their types have the same size.
using MapFunction = void (*)(void* out, const Lanes* operands, std::size_t count);
using ReduceFunction = void (*)(void* out, const void* in, std::size_t rows, std::size_t length);

// f16 and bf16 can only be selected, copied (Bitcast), and cast to and from f32.
MapFunction map_function(plan::ScalarOp op, DType operand);
// second(first(a, b), c) on f32, or with `side` 1, second(c, first(a, b)). Null for most pairs.
MapFunction f32_pair_function(plan::ScalarOp first, plan::ScalarOp second, std::size_t side);
MapFunction cast_function(DType from, DType to);
ReduceFunction reduce_function(plan::ScalarOp op, DType dtype);

}  // namespace lockstep::cpu
