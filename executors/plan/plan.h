#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "executors/plan/access.h"
#include "executors/plan/scalar_op.h"
#include "program/tensor.h"

// What `cpu` and `cuda` both run: steps over buffers, with every size fixed. No step is empty.
namespace lockstep::plan {

using BufferId = std::int32_t;

struct Buffer {
  enum class Kind : std::uint8_t { Input, Output, Constant, Scratch };

  Kind kind = Kind::Scratch;
  DType dtype = DType::F32;
  std::int64_t size = 0;
  // Input and Output: which one. Inputs are never written; outputs may be read back.
  std::int32_t index = 0;
  // Scratch: bytes into the arena, a multiple of kBufferAlignment.
  std::size_t offset = 0;
  Tensor constant;

  std::size_t byte_size() const { return static_cast<std::size_t>(size) * size_of(dtype); }
};

inline constexpr std::size_t kBufferAlignment = 256;

// One value at each point of a kernel's domain, in SSA form.
struct Instruction {
  enum class Kind : std::uint8_t {
    Literal,  // `bits`, as the type is stored
    Load,     // buffer[access] where all `bounds` hold; elsewhere zero, and nothing is read
    Index,    // the i64 value of `access`
    Inside,   // whether all `bounds` hold
    Take,     // buffer[operands[0]], the i64 position clamped into the buffer
    Map,      // op(operands...)
    Reduce,   // operands[0] combined by op (Add, Mul, Max, Min) over the row; never f16 or bf16
    Product,  // in a MatMul's epilogue, the product's element at this point's row-major position
  };

  Kind kind = Kind::Literal;
  DType dtype = DType::F32;
  ScalarOp op = ScalarOp::Add;
  std::array<std::int32_t, 3> operands = {-1, -1, -1};
  BufferId buffer = -1;
  Access access;
  std::vector<Bound> bounds;
  std::uint64_t bits = 0;
  // The same at every point of a row. Literals and reductions always are.
  bool per_row = false;

  bool operator==(const Instruction&) const = default;
};

// No two points store to one element, but for those of one row when `per_row`.
struct Store {
  BufferId buffer = -1;
  Access access;
  std::int32_t value = 0;
  bool per_row = false;
};

// The first `outer_rank` axes of the domain number the rows, which are independent. The others
// run along a row, and only a kernel with a Reduce has any: in one without, every point is a row
// and all is `per_row`. Axes are merged as far as they can be and none has size 1, so one point
// is the domain []. A kernel may store to a buffer that it loads, but then by the same access:
// each element is stored after all its loads, and `per_row` elements after the whole row's.
struct Kernel {
  Shape domain;
  std::size_t outer_rank = 0;
  std::vector<Instruction> instructions;
  std::vector<Store> stores;

  std::int64_t rows() const;
  std::int64_t row_length() const;
};

// A stack of matrices: element (batch..., row, column) is at access(batch..., row, column).
struct MatrixOperand {
  BufferId buffer = -1;
  Access access;
};

// Multiplies [batch..., m, k] by [batch..., k, n], both of one type, accumulating f16 and bf16 in
// f32. The epilogue has no Reduce and a domain of as many points as the product. It stores to
// neither operand.
struct MatMul {
  Shape batch;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  MatrixOperand left;
  MatrixOperand right;
  Kernel epilogue;
};

// The inclusive running Add or Mul along the middle axis of [outer, length, inner]. Never f16 or
// bf16.
struct Scan {
  BufferId input = -1;
  BufferId output = -1;
  ScalarOp op = ScalarOp::Add;
  std::int64_t outer = 0;
  std::int64_t length = 0;
  std::int64_t inner = 0;
};

// The updates are as many equal runs as there are positions. Run i replaces the elements from
// target[positions[i]] on, or is combined with them. It is skipped unless all of it is in range.
struct Scatter {
  BufferId target = -1;
  BufferId positions = -1;
  BufferId updates = -1;
  std::optional<ScalarOp> combine;
};

// For each row of `length` keys, the i64 indices that sort it stably. NaN counts as the largest,
// and -0 as 0.
struct Sort {
  BufferId keys = -1;
  BufferId order = -1;
  std::int64_t length = 0;
  bool descending = false;
};

// The i64 positions of the mask's true elements, in order. They fill `positions` exactly.
struct Compact {
  BufferId mask = -1;
  BufferId positions = -1;
};

struct Step;
using Steps = std::vector<Step>;

// while (condition[0]) body. Engines count trips, and stop at the run's limit. A body may be empty.
struct Loop {
  BufferId condition = -1;
  Steps body;
};

// Either side may be empty. Neither writes the condition.
struct Branch {
  BufferId condition = -1;
  Steps if_true;
  Steps if_false;
};

struct Step {
  std::variant<Kernel, MatMul, Scan, Scatter, Sort, Compact, Loop, Branch> work;
  // The operators that it came from, such as "Add_Gelu". A C identifier, but not a unique one.
  std::string label;
  // The earlier steps of the same list that must finish first, those that reuse of memory needs
  // included. Running in list order is always right too.
  std::vector<std::int32_t> after;
  // Part of a stock kernel, which merges with no other.
  bool is_stock = false;
};

struct Plan {
  std::vector<Buffer> buffers;
  Steps steps;
  std::size_t arena_bytes = 0;
};

// The buffers that a step touches, nested steps included, each once.
struct Footprint {
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
};
Footprint footprint_of(const Step& step);

// All of the plan as text, one instruction a line, but for the elements of constants.
std::string print_plan(const Plan& plan);

}  // namespace lockstep::plan
