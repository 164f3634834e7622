#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "executors/cuda/codegen/source.h"

namespace lockstep::cuda {

using InstructionId = std::int32_t;

// An empty test always holds.
std::string conjunction(std::string_view left, std::string_view right);
std::string guarded(std::string_view guard, std::string_view statement);

// The sum of coordinate * stride, at the point of `shape` whose row-major position is `position`,
// an expression of type U. It is a term of type I that starts with " + ", or nothing.
std::string affine_terms(KernelSource& source, std::span<const std::int64_t> shape,
                         std::span<const std::int64_t> strides, std::string_view position);

// For an access with a stride of 1 along some axis: whether all its other steps are whole packs.
bool keeps_packs_aligned(const plan::Access& access, std::int64_t width);

// What one thread does at `width` consecutive points, from position `i`. Inside, `j` counts them.
struct PackWork {
  std::int64_t width = 1;
  // Where `width` is 1: each instruction and store has this many copies in a row, one for each of
  // the thread's neighbouring rows, and it is those that move in packs.
  std::int64_t bundle = 1;
  // The variable `count` says how many of the points exist.
  bool may_be_partial = false;
  std::vector<InstructionId> instructions;
  // Values that the caller supplies, as the variables that would hold them.
  std::map<InstructionId, std::string> given;
  // Statements to run at each point that exists, after the instructions.
  std::vector<std::string> statements;
  std::vector<const plan::Store*> stores;
};

// Writes a kernel's instructions as statements. The axes before `row_rank` are numbered by the
// variable `row`, and the others by `i`.
class PointWriter {
 public:
  PointWriter(KernelSource& source, const plan::Kernel& kernel, std::size_t row_rank,
              char prefix = 'v');

  // Work for every instruction and store, where there are no rows.
  PackWork whole_kernel(std::int64_t width) const;
  // The most points that can move in one access, or 1 where packs would gain nothing.
  std::int64_t best_width() const;

  void write_pack(PackWork work);
  // For a value that is the same all along a row. Nothing is read unless `guard` holds.
  void write_row_value(InstructionId id, std::string_view guard);
  void write_row_store(const plan::Store& store);

  const plan::Instruction& instruction(InstructionId id) const;
  // An f16 or bf16 variable holds bits until arithmetic needs a float, so moves are exact.
  std::string variable(InstructionId id) const;
  std::string_view variable_type(InstructionId id) const;
  std::string computed(InstructionId id);

 private:
  // Where in a pack an expression is evaluated.
  enum class At : std::uint8_t { Row, FirstPoint, EachPoint };

  bool uses_bf16_arithmetic(InstructionId id) const;
  bool is_linear(const plan::Access& access) const;
  bool can_pack(const plan::Access& access, std::int64_t width) const;
  bool can_pack(const plan::Instruction& load, std::int64_t width) const;
  bool can_pack_load(InstructionId id, const PackWork& work) const;

  std::string position(const plan::Access& access, At at);
  std::string inside(const std::vector<plan::Bound>& bounds, At at, std::string_view guard);
  std::string rounded(InstructionId id);
  std::string map_expression(InstructionId id);
  std::string read(const plan::Instruction& load, At at, std::string_view guard);
  std::string expression(InstructionId id, At at, std::string_view guard);
  void define(InstructionId id, std::string_view value);
  void write_store(const plan::Store& store, At at, std::string_view guard);

  struct Transfer {
    std::string pack;
    BufferId buffer;
    const plan::Access* access;
    // Nothing moves unless this holds.
    std::string guard;
  };
  Transfer declare_pack(std::string name, BufferId buffer, const plan::Access& access,
                        const PackWork& work);
  std::vector<Transfer> pack_loads(PackWork& work);
  std::vector<Transfer> pack_stores(PackWork& work, std::vector<std::string>& packing);
  void write_transfers(const std::vector<Transfer>& transfers, bool are_stores,
                       const PackWork& work);

  KernelSource& source_;
  const plan::Kernel& kernel_;
  std::size_t row_rank_;
  char prefix_;
  std::vector<bool> holds_bits_;
  std::int64_t width_ = 1;
};

// Runs a MatMul's epilogue on `width` points from position `i`. `product` may mention `j`.
void write_epilogue(KernelSource& source, const plan::Kernel& epilogue, std::int64_t width,
                    const std::string& product);

}  // namespace lockstep::cuda
