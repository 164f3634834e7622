#include "executors/cuda/codegen/row_layout.h"

#include <algorithm>
#include <cstdlib>

#include "executors/cuda/codegen/points.h"
#include "executors/cuda/codegen/scalars.h"
#include "executors/plan/passes/kernel.h"

namespace lockstep::cuda {
namespace {

using plan::ScalarOp;

constexpr std::int64_t kLargestBlock = 1024;
constexpr std::int64_t kLongestSerialRow = 8;
// With fewer threads than this, a device is not full.
constexpr std::int64_t kBusyThreads = kMultiprocessors * 1024;
constexpr std::int64_t kPacksPerThread = 4;
// The points that one block takes before rows are split over several. Each sweep of a split row is
// a launch of its own, so a kernel with several holds out longer.
constexpr std::int64_t kMostPointsInOneSweep = 16384;
constexpr std::int64_t kMostPointsInManySweeps = 32768;
// Bundles multiply a kernel's code and its registers.
constexpr std::int64_t kFewestBundledPoints = 16384;
constexpr std::int64_t kLargestBundle = 8;

std::int64_t distinct_elements(const plan::Access& access, const Shape& domain) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < domain.size(); ++axis) {
    if (access.strides[axis] != 0) count *= domain[axis];
  }
  return count;
}

// The largest load, if it is contiguous from row to row, as in the sum of each column of a matrix.
// One that many neighbouring rows share suits either layout, so it gives way to any that is large.
const plan::Instruction* load_across_rows(const plan::Kernel& kernel) {
  if (kernel.outer_rank == 0) return nullptr;
  const std::size_t axis = kernel.outer_rank - 1;
  const plan::Instruction* found = nullptr;
  std::int64_t largest = 0;
  for (const plan::Instruction& load : kernel.instructions) {
    if (load.kind != plan::Instruction::Kind::Load || load.per_row) continue;
    const Shape& strides = load.access.strides;
    std::int64_t size = distinct_elements(load.access, kernel.domain);
    if (strides[axis] == 0 && kernel.domain[axis] >= kLargestBundle) {
      size = std::min(size, kFewestBundledPoints);
    }
    if (size <= largest) continue;
    largest = size;
    found = std::abs(strides[axis]) == 1 && std::abs(strides.back()) != 1 ? &load : nullptr;
  }
  return found;
}

std::int64_t bundle_for(const plan::Kernel& kernel, const plan::Instruction& load) {
  const std::int64_t bundle = std::min(kPackBytes / width_of(load.dtype), kLargestBundle);
  const std::size_t axis = kernel.outer_rank - 1;
  const bool packs = load.bounds.empty() && load.access.strides[axis] == 1 &&
                     kernel.domain[axis] % bundle == 0 && keeps_packs_aligned(load.access, bundle);
  const bool pays = element_count(kernel.domain) >= kFewestBundledPoints &&
                    std::ssize(kernel.instructions) * bundle <= plan::kMaxKernelSize;
  return packs && pays ? bundle : 1;
}

// Enough lanes that each has a few packs, and more while the device would otherwise be idle.
std::int64_t lanes_wanted(std::int64_t rows, std::int64_t packs, std::int64_t busy_threads) {
  const std::int64_t to_fill = std::min(packs, ceil_div(busy_threads, rows));
  return power_of_two_at_least(std::max(ceil_div(packs, kPacksPerThread), to_fill));
}

RowLayout along_rows(std::int64_t rows, std::int64_t packs, std::optional<std::int64_t> resident) {
  std::int64_t lanes = lanes_wanted(rows, packs, resident.value_or(kBusyThreads));
  if (resident && lanes > kWarpSize) {
    if (2 * rows * kWarpSize > *resident) lanes = kWarpSize;
    if (lanes > kWarpSize) return {*resident, *resident, true};
  }
  if (lanes > kWarpSize) {
    // The largest blocks pay only where they let a row stay in registers.
    const std::int64_t needed = power_of_two_at_least(ceil_div(packs, kPacksPerThread));
    lanes = std::min(lanes, std::clamp(needed, kBlockSize, kLargestBlock));
    return {lanes, lanes, true};
  }
  const std::int64_t all_warps = ceil_div(rows * lanes, kWarpSize) * kWarpSize;
  return {resident.value_or(std::min(all_warps, kBlockSize / 2)), lanes, false};
}

RowLayout across_rows(std::int64_t rows, std::int64_t length, std::int64_t bundle,
                      std::optional<std::int64_t> resident) {
  // A quarter of the neighbours still fill a 32-byte sector, and make four times the blocks. A
  // larger matrix gets its blocks by splitting rows.
  const std::int64_t neighbours = bundle == 1 ? kWarpSize : kWarpSize / 4;
  const std::int64_t points = rows * bundle * length;
  const bool has_few_blocks = !resident && rows < kMultiprocessors * neighbours &&
                              points > kMostPointsInOneSweep && points <= 1 << 22;
  const std::int64_t columns =
      std::min(power_of_two_at_least(rows), has_few_blocks ? neighbours / 4 : neighbours);
  const std::int64_t lanes = power_of_two_at_least(ceil_div(length * bundle, kLongestSerialRow));
  const std::int64_t threads =
      resident.value_or(std::clamp(columns * lanes, kWarpSize, kBlockSize));
  return {threads, threads / columns, true};
}

// Orders floats as integers, with NaN beyond the end that `op` looks for.
std::string float_redux(ScalarOp op) {
  return fmt::format(R"(
      i32 key = __float_as_int(x);
      key = x != x ? {} : key ^ (key >> 31 & 0x7fffffff);
      asm volatile("redux.sync.{}.s32 %0, %0, 0xffffffff;" : "+r"(key));
      x = __int_as_float(key ^ (key >> 31 & 0x7fffffff));)",
                     op == ScalarOp::Max ? "0x7fffffff" : "~0x7fffffff", name_of(op));
}

std::string integer_redux(ScalarOp op, DType dtype) {
  const bool is_signed = is_signed_integer(dtype);
  return fmt::format(R"(
      {} word = x;
      asm volatile("redux.sync.{}.{} %0, %0, 0xffffffff;" : "+r"(word));
      x = word;)",
                     is_signed ? "i32" : "u32", name_of(op), is_signed ? "s32" : "u32");
}

// Combines `x` over the `count` threads of a warp that lie `distance` apart.
std::string within_warp(ModuleSource& module, ScalarOp op, DType dtype, std::int64_t count,
                        std::int64_t distance) {
  if (count == 1) return "";
  const bool has_redux = size_of(dtype) <= 4 && op != ScalarOp::Mul &&
                         !(is_float(dtype) && op == ScalarOp::Add) && count == kWarpSize;
  if (has_redux && module.passes(kWarpReduction)) {
    return fmt::format("{{{}\n}}", is_float(dtype) ? float_redux(op) : integer_redux(op, dtype));
  }
  Code code;
  code.line("{} other;", computed_type(dtype));
  for (std::int64_t apart = count * distance / 2; apart >= distance; apart /= 2) {
    code.line("other = __shfl_xor_sync(~0u, +x, {});\nx = {};", apart,
              cuda::apply(module, op, dtype, "x", "other"));
  }
  return fmt::format("{{\n{}}}", code.indented());
}

std::string across_warps(ModuleSource& module, const RowLayout& layout, ScalarOp op, DType dtype) {
  const std::int64_t columns = layout.rows_per_block();
  const std::int64_t warps = layout.threads / kWarpSize;
  Code code;
  const std::string scratch = module.define("block_scratch", R"(
      template <int kWords> HELPER void* block_scratch() {
        __shared__ u64 words[kWords];
        return words;
      })");
  code.line("auto* of_warp = ({} (*)[{}]){}<{}>();", computed_type(dtype), columns, scratch,
            warps * columns);
  code.line("const int lane = threadIdx.x % 32, column = lane % {};", columns);
  code.text("if (lane == column) of_warp[threadIdx.x / 32][column] = x;\n__syncthreads();");
  if (columns == 1) {
    code.line("x = of_warp[lane % {}][0];", warps);
    code.text(within_warp(module, op, dtype, warps, 1));
  } else {
    code.line("x = of_warp[0][column];\nfor (int warp = 1; warp < {}; ++warp) x = {};", warps,
              cuda::apply(module, op, dtype, "x", "of_warp[warp][column]"));
  }
  code.text("__syncthreads();");
  return code.indented();
}

}  // namespace

RowLayout choose_row_layout(const ModuleSource& module, const plan::Kernel& kernel,
                            std::int64_t width, std::size_t sweeps) {
  const std::optional<std::int64_t> resident = module.resident_threads;
  const bool is_streamed = element_count(kernel.domain) >= kFewestStreamedPoints;
  const plan::Instruction* across = is_streamed ? load_across_rows(kernel) : nullptr;
  const std::int64_t bundle = across && !resident ? bundle_for(kernel, *across) : 1;
  const std::int64_t rows = kernel.rows() / bundle;
  const std::int64_t length = kernel.row_length();

  RowLayout layout;
  if (length <= (is_streamed ? kLongestSerialRow : 1) ||
      (across && rows >= resident.value_or(kBusyThreads))) {
    layout.threads = resident.value_or(std::min(rows, kBlockSize / 2));
  } else {
    layout = across ? across_rows(rows, length, bundle, resident)
                    : along_rows(rows, ceil_div(length, width), resident);
  }
  layout.width = across ? 1 : width;
  layout.bundle = bundle;

  const std::int64_t blocks = ceil_div(rows, layout.rows_per_block());
  const std::int64_t most_points = sweeps > 1 ? kMostPointsInManySweeps : kMostPointsInOneSweep;
  const std::int64_t packs = ceil_div(length, layout.width);
  if (!resident && layout.interleaved && blocks < kMultiprocessors * (sweeps > 1 ? 1 : 4) &&
      length * bundle * layout.rows_per_block() > most_points) {
    layout.lanes = kBlockSize / layout.rows_per_block();
    layout.threads = kBlockSize;
    const std::int64_t to_fill =
        std::min(ceil_div(packs, layout.lanes), ceil_div(2 * kMultiprocessors, blocks));
    layout.parts = std::clamp(ceil_div(packs, layout.lanes * kPacksPerThread), to_fill,
                              ceil_div(2 * kBusyThreads / kBlockSize, blocks));
  }
  layout.turns = ceil_div(packs, layout.lanes * layout.parts);
  return layout;
}

plan::Kernel with_rows_bundled(const plan::Kernel& kernel, std::int64_t bundle) {
  if (bundle == 1) return kernel;
  const std::size_t axis = kernel.outer_rank - 1;
  const auto copies = static_cast<std::int32_t>(bundle);
  plan::Kernel bundled{.domain = kernel.domain, .outer_rank = kernel.outer_rank};
  bundled.domain[axis] /= bundle;
  bundled.instructions.resize(kernel.instructions.size() * copies);
  bundled.stores.resize(kernel.stores.size() * copies);
  for (std::int32_t copy = 0; copy < copies; ++copy) {
    plan::Kernel one = kernel;
    plan::for_each_access(one, [&](plan::Access& access) {
      access.offset += copy * access.strides[axis];
      access.strides[axis] *= bundle;
    });
    for (std::size_t id = 0; id < one.instructions.size(); ++id) {
      for (std::int32_t& operand : one.instructions[id].operands) {
        if (operand >= 0) operand = operand * copies + copy;
      }
      bundled.instructions[id * copies + copy] = std::move(one.instructions[id]);
    }
    for (std::size_t id = 0; id < one.stores.size(); ++id) {
      one.stores[id].value = one.stores[id].value * copies + copy;
      bundled.stores[id * copies + copy] = std::move(one.stores[id]);
    }
  }
  return bundled;
}

std::string combine_lanes(ModuleSource& module, const RowLayout& layout, ScalarOp op, DType dtype) {
  const std::string_view type = computed_type(dtype);
  const std::int64_t distance = layout.interleaved ? layout.rows_per_block() : 1;
  const std::string name =
      fmt::format("{}_{}_over_{}x{}", name_of(op), type, layout.lanes, distance);
  std::string body =
      within_warp(module, op, dtype, std::min(layout.lanes, kWarpSize / distance), distance);
  if (layout.lanes * distance > kWarpSize) body += "\n" + across_warps(module, layout, op, dtype);
  return module.define(
      name, fmt::format("HELPER {0} {1}({0} x) {{\n{2}\nreturn x;\n}}", type, name, body));
}

}  // namespace lockstep::cuda
