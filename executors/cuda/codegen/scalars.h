#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "executors/cuda/codegen/source.h"

// Expressions on single values. Each adds the helpers that it calls to the module, which includes
// no headers. Operands are names, calls or parenthesized, and may be evaluated more than once.
namespace lockstep::cuda {

// Of the computed type, but f16 and bf16 are their bits.
std::string literal(DType dtype, std::uint64_t bits);
// What a reduction by `op` starts from.
std::string identity(plan::ScalarOp op, DType dtype);

// From the stored type to the computed one, and back with one rounding.
std::string widen(ModuleSource& module, DType dtype, std::string_view stored);
std::string narrow(ModuleSource& module, DType dtype, std::string_view computed);

// From the computed type of `from` to that of `to`, but an f16 or bf16 result is its bits.
std::string cast(ModuleSource& module, DType from, DType to, std::string_view value);
// Between stored types.
std::string bitcast(ModuleSource& module, DType from, DType to, std::string_view stored);
// Any other operation, in the computed type of `dtype`, which is the last operand's.
std::string apply(ModuleSource& module, plan::ScalarOp op, DType dtype,
                  std::span<const std::string> operands);
std::string apply(ModuleSource& module, plan::ScalarOp op, DType dtype, std::string left,
                  std::string right);
// Add, Sub or Mul from bits to bits. Needs kBf16Arithmetic.
std::string apply_in_bf16(ModuleSource& module, plan::ScalarOp op, std::string_view left,
                          std::string_view right);

// The type of `count` elements that move in one access. They are its member `at`.
std::string pack_type(ModuleSource& module, std::string_view element, std::int64_t count);

// Up to `width` elements, `stride` apart from `pointer[at]`, of which `count` exist. They move in
// one access if all exist and `is_aligned` holds, which needs a stride of 1.
struct PackPlace {
  std::string pointer;
  std::string at;
  std::int64_t stride = 1;
  std::int64_t width = 1;
  std::string count;
  std::string is_aligned;
};
// A pack that is zero where no element exists.
std::string fetch(ModuleSource& module, const PackPlace& from);
// A statement.
std::string deposit(ModuleSource& module, const PackPlace& to, std::string_view pack);

}  // namespace lockstep::cuda
