#pragma once

#include <string_view>

#include "executors/cuda/codegen/source.h"

// The code for each kind of step. The launches that one gives run in order.
namespace lockstep::cuda {

// For a kernel without a Reduce.
Launch write_map(ModuleSource& module, const plan::Kernel& kernel, std::string_view label);
// Between buffers of one size, converting if their types differ.
plan::Kernel copy_kernel(const ModuleSource& module, BufferId from, BufferId to);
// For a kernel with a Reduce. An epilogue has a point for each row, and its Product is the kernel's
// last instruction.
Launches write_rows(ModuleSource& module, const plan::Kernel& kernel, std::string_view label,
                    const plan::Kernel* epilogue = nullptr);

Launches write_matmul(ModuleSource& module, const plan::MatMul& product, std::string_view label);
Launches write_scan(ModuleSource& module, const plan::Scan& scan, std::string_view label);
// Whether the kernel can run on each position as that is found.
bool can_consume(const ModuleSource& module, const plan::Compact& compact,
                 const plan::Kernel& kernel);
// With a consumer, the positions go to it and are not stored.
Launches write_compact(ModuleSource& module, const plan::Compact& compact, std::string_view label,
                       const plan::Kernel* consumer = nullptr);
Launches write_scatter(ModuleSource& module, const plan::Scatter& scatter, std::string_view label);
Launches write_sort(ModuleSource& module, const plan::Sort& sort, std::string_view label);

}  // namespace lockstep::cuda
