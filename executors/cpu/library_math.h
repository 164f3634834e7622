#pragma once

#include "executors/cpu/lanes.h"

namespace lockstep::cpu {

// Transcendental functions, Pow and float Rem: Highway's where it has them, else the C library's.
MapFunction math_function(plan::ScalarOp op, DType dtype);

// Null where there is no vector form.
MapFunction f32_vector_function(plan::ScalarOp op);
MapFunction wide_vector_function(plan::ScalarOp op, DType dtype);

// The C library's, or null.
MapFunction scalar_math_function(plan::ScalarOp op, DType dtype);

// f64 to f32, keeping a trace of the lost bits so that rounding on to f16 or bf16 is exact.
void narrow_keeping_trace(void* out, const Lanes* operands, std::size_t count);

}  // namespace lockstep::cpu
