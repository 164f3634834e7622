#include <algorithm>
#include <cstdlib>

#include "executors/cuda/codegen/kernels.h"
#include "executors/cuda/codegen/points.h"
#include "executors/cuda/codegen/scalars.h"

namespace lockstep::cuda {
namespace {

using plan::Instruction;
using plan::ScalarOp;

DType accumulator_of(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

// Too thin to reuse a tile, or so deep that the few tiles would leave the device idle.
bool is_skinny(const plan::MatMul& product) {
  const std::int64_t thinnest = std::min(product.m, product.n);
  const std::int64_t points = element_count(product.batch) * product.m * product.n;
  if (product.k < 8 || (product.k >= 4096 && points <= 4096)) return true;
  return thinnest < (points * product.k >= (1 << 22) ? 8 : 16);
}

// The product as a sum over the last axis of the domain [batch..., m, n, k].
plan::Kernel as_row_sums(const plan::MatMul& product, DType dtype) {
  plan::Kernel kernel;
  Instruction left{.kind = Instruction::Kind::Load, .dtype = dtype, .buffer = product.left.buffer};
  Instruction right = left;
  right.buffer = product.right.buffer;
  left.access.offset = product.left.access.offset;
  right.access.offset = product.right.access.offset;
  const auto add_axis = [&](std::int64_t size, std::int64_t in_left, std::int64_t in_right) {
    if (size == 1) return;
    kernel.domain.push_back(size);
    left.access.strides.push_back(in_left);
    right.access.strides.push_back(in_right);
  };
  const Shape& lefts = product.left.access.strides;
  const Shape& rights = product.right.access.strides;
  const std::size_t rank = product.batch.size();
  for (std::size_t axis = 0; axis < rank; ++axis) {
    add_axis(product.batch[axis], lefts[axis], rights[axis]);
  }
  add_axis(product.m, lefts[rank], 0);
  add_axis(product.n, 0, rights[rank + 1]);
  kernel.outer_rank = kernel.domain.size();
  add_axis(product.k, lefts[rank + 1], rights[rank]);

  // f16 and bf16 values are floats once loaded, so they need no Cast.
  const DType sum = accumulator_of(dtype);
  kernel.instructions = {
      left,
      right,
      {.kind = Instruction::Kind::Map, .dtype = sum, .op = ScalarOp::Mul, .operands = {0, 1, -1}},
      {.kind = Instruction::Kind::Reduce, .dtype = sum, .operands = {2, -1, -1}, .per_row = true}};
  return kernel;
}

// One operand as [outer, k]: outer is m for the left one and n for the right one.
struct Side {
  char name = 'a';
  const plan::MatrixOperand* operand = nullptr;
  std::int64_t size = 0;
  std::int64_t outer_stride = 0;
  std::int64_t k_stride = 0;
  // How much of the outer axis a block takes.
  std::int64_t tile = 0;

  // Packs run along whichever axis is closer to contiguous.
  bool packs_along_k() const { return std::abs(k_stride) <= std::abs(outer_stride); }
};

// A block makes one tile of the product. While it multiplies one slice of k from shared memory,
// the next is on its way into registers.
class TiledProduct {
 public:
  TiledProduct(ModuleSource& module, const plan::MatMul& product, std::string_view label)
      : source_(module, label),
        product_(product),
        dtype_(module.buffer(product.left.buffer).dtype),
        pack_(kPackBytes / width_of(dtype_)) {
    const std::size_t rank = product.batch.size();
    const Shape& lefts = product.left.access.strides;
    const Shape& rights = product.right.access.strides;
    a_ = {'a', &product.left, product.m, lefts[rank], lefts[rank + 1]};
    b_ = {'b', &product.right, product.n, rights[rank + 1], rights[rank]};
  }
  virtual ~TiledProduct() = default;

  Launch write() {
    write_corner();
    declare_tiles_and_sums();
    for (const Side& side : {a_, b_}) declare_fetched(side);
    source_.line("#pragma unroll 1\nfor (I k0 = 0; k0 < K + {0}; k0 += {0}) {{", depth_);
    source_.text("if (k0 < K) {");
    for (const Side& side : {a_, b_}) write_fetch(side);
    source_.text("}\nif (k0 > 0) {");
    write_multiply();
    source_.text("}\nif (k0 >= K) break;\n__syncthreads();");
    for (const Side& side : {a_, b_}) {
      open_packs(side);
      write_stash(side, fmt::format("next_{}[r]", side.name));
      source_.text("}\n}");
    }
    source_.text("__syncthreads();\n}");
    write_results();
    return source_.finish();
  }

 protected:
  // Halves the tiles, down to the least ones, while they are wasted or too few to fill the device.
  void choose_tiles(std::int64_t largest, std::int64_t least_a, std::int64_t least_b) {
    a_.tile = std::clamp(power_of_two_at_least(a_.size), least_a, largest);
    b_.tile = std::clamp(power_of_two_at_least(b_.size), least_b, largest);
    const std::int64_t floor_a = std::max(least_a, kWarpSize);
    const std::int64_t floor_b = std::max(least_b, kWarpSize);
    while (blocks() < kMultiprocessors && (a_.tile > floor_a || b_.tile > floor_b)) {
      const bool halve_a = a_.tile > floor_a && (a_.tile >= b_.tile || b_.tile <= floor_b);
      (halve_a ? a_ : b_).tile /= 2;
    }
  }

  // Runs the epilogue on `width` columns from (m0 + row, n0 + column). `sum` may mention `j`.
  void write_result(std::int64_t width, const std::string& sum) {
    source_.text("if (m0 + row < M && n0 + column < N) {");
    source_.text("const U i = (batch * M + m0 + row) * N + n0 + column;");
    write_epilogue(source_, product_.epilogue, width, sum);
    source_.text("}");
  }

  virtual void declare_tiles_and_sums() = 0;
  // Defines `o` and `k`, the place in the tile of pack number `e`.
  virtual void write_place(const Side& side) {
    const bool along_k = side.packs_along_k();
    source_.line("const int {0} = e % {2} * {3}, {1} = e / {2};", along_k ? 'k' : 'o',
                 along_k ? 'o' : 'k', (along_k ? depth_ : side.tile) / pack_, pack_);
  }
  virtual void write_stash(const Side& side, const std::string& pack) = 0;
  virtual void write_multiply() = 0;
  virtual void write_results() = 0;

  ModuleSource& module() const { return source_.module(); }

  KernelSource source_;
  const plan::MatMul& product_;
  DType dtype_;
  std::int64_t pack_;
  Side a_;
  Side b_;
  // How much of k is in shared memory at a time.
  std::int64_t depth_ = 0;

 private:
  std::int64_t blocks() const {
    return element_count(product_.batch) * ceil_div(a_.size, a_.tile) * ceil_div(b_.size, b_.tile);
  }
  std::int64_t packs_in_tile(const Side& side) const { return side.tile * depth_ / pack_; }

  void write_corner() {
    const std::int64_t down = ceil_div(a_.size, a_.tile);
    const std::int64_t across = ceil_div(b_.size, b_.tile);
    source_.set_grid(blocks(), kBlockSize);
    source_.teamwork = Teamwork::Tiles;
    source_.tests_alignment_at_each_use = true;
    source_.indexes_up_to(blocks() * a_.tile * b_.tile);
    source_.constant("M", product_.m);
    source_.constant("N", product_.n);
    source_.constant("K", product_.k);
    source_.line("const U batch = block / {};", down * across);
    source_.line("const I m0 = block / {0} % {1} * {2}, n0 = block % {0} * {3};", across, down,
                 a_.tile, b_.tile);
  }

  // Whether every pack lies at a multiple of its size, if the buffer does.
  bool has_aligned_packs(const Side& side) const {
    const plan::Access& access = side.operand->access;
    const auto misaligned = [&](std::int64_t stride) { return stride % pack_ != 0; };
    return (side.packs_along_k() ? side.k_stride : side.outer_stride) == 1 &&
           !misaligned(access.offset) && std::ranges::count_if(access.strides, misaligned) == 1;
  }

  void declare_fetched(const Side& side) {
    const plan::Access& access = side.operand->access;
    const std::span<const std::int64_t> strides = access.strides;
    source_.indexes_up_to(module().buffer(side.operand->buffer).size +
                          side.tile * std::abs(side.outer_stride) +
                          depth_ * std::abs(side.k_stride));
    source_.line(
        "const I {}_start = {}{} + {}0 * I({});", side.name, access.offset,
        affine_terms(source_, product_.batch, strides.first(product_.batch.size()), "batch"),
        side.name == 'a' ? 'm' : 'n', side.outer_stride);
    source_.line("{} next_{}[{}];", pack_type(module(), stored_type(dtype_), pack_), side.name,
                 ceil_div(packs_in_tile(side), kBlockSize));
  }

  // Opens two scopes, which visit this thread's packs of a tile.
  void open_packs(const Side& side) {
    const std::int64_t packs = packs_in_tile(side);
    source_.line("#pragma unroll\nfor (int r = 0; r < {}; ++r) {{", ceil_div(packs, kBlockSize));
    source_.line("const u32 e = threadIdx.x + r * {};", kBlockSize);
    source_.line("if ({}) {{", packs % kBlockSize == 0 ? "true" : fmt::format("e < {}", packs));
    write_place(side);
  }

  void write_fetch(const Side& side) {
    const BufferId buffer = side.operand->buffer;
    const bool along_k = side.packs_along_k();
    // Where tiles divide an axis, nothing along it needs a test.
    const std::string whole = fmt::format("I({})", pack_);
    const std::string outer_left = side.size % side.tile == 0 ? whole
                                   : side.name == 'a'         ? "M - m0 - o"
                                                              : "N - n0 - o";
    const std::string k_left = product_.k % depth_ == 0 ? whole : "K - k0 - k";
    open_packs(side);
    source_.line("const I count = {} > 0 ? {} : 0;", along_k ? outer_left : k_left,
                 along_k ? k_left : outer_left);
    const PackPlace place{
        .pointer = source_.reads(buffer),
        .at = fmt::format("{}_start + o * I({}) + (k0 + k) * I({})", side.name, side.outer_stride,
                          side.k_stride),
        .stride = along_k ? side.k_stride : side.outer_stride,
        .width = pack_,
        .count = "count",
        .is_aligned = has_aligned_packs(side) ? source_.are_aligned({buffer}) : "false"};
    source_.line("next_{}[r] = {};\n}}\n}}", side.name, fetch(module(), place));
  }
};

// Threads form a 16 by 16 square. Each holds groups of up to 16 bytes of neighbouring rows and
// columns, so that it reads shared memory in packs without conflicts.
class PlainProduct : public TiledProduct {
 public:
  PlainProduct(ModuleSource& module, const plan::MatMul& product, std::string_view label)
      : TiledProduct(module, product, label), sum_(accumulator_of(dtype_)) {
    choose_tiles(size_of(sum_) == 8 ? 64 : 128, 16, 16);
    depth_ = a_.tile + b_.tile > 64 || product.k <= 16 ? 16 : 32;
  }

 private:
  static std::int64_t per_thread(const Side& side) { return side.tile / 16; }
  std::int64_t group(const Side& side) const {
    return std::min(per_thread(side), kPackBytes / width_of(sum_));
  }
  // The place in the tile of a thread's row or column number `index`.
  std::string place(const Side& side, std::string_view index) const {
    return fmt::format("{0} / {1} * {2} + {3} * {1} + {0} % {1}", index, group(side),
                       16 * group(side), side.name == 'a' ? "ty" : "tx");
  }

  void declare_tiles_and_sums() override {
    source_.alias("T", computed_type(sum_));
    for (const Side& side : {a_, b_}) {
      source_.line("__shared__ __align__(16) T {}_tile[{}][{}];", side.name, depth_,
                   side.tile + kPackBytes / width_of(sum_));
    }
    source_.text("const int tx = threadIdx.x % 16, ty = threadIdx.x / 16;");
    source_.line("T sum[{}][{}] = {{}};", per_thread(a_), per_thread(b_));
  }

  // A warp takes 8 of k from many rows, which the tile's padding spreads over all the banks.
  void write_place(const Side& side) override {
    if (!side.packs_along_k()) return TiledProduct::write_place(side);
    source_.line("const int k = e % {0} * {1} + e / {2} * 8, o = e / {0} % {3};", 8 / pack_, pack_,
                 8 / pack_ * side.tile, side.tile);
  }

  void write_stash(const Side& side, const std::string& pack) override {
    if (!side.packs_along_k() && !is_half(dtype_)) {
      return source_.line("*(Pack<T, {}>*)&{}_tile[k][o] = {};", pack_, side.name, pack);
    }
    source_.line("#pragma unroll\nfor (int j = 0; j < {}; ++j) {}_tile{} = {};", pack_, side.name,
                 side.packs_along_k() ? "[k + j][o]" : "[k][o + j]",
                 widen(module(), dtype_, pack + ".at[j]"));
  }

  void write_multiply() override {
    const bool is_large =
        element_count(product_.batch) * a_.size * b_.size * product_.k > (1 << 20);
    source_.line("#pragma unroll {}\nfor (int k = 0; k < {}; ++k) {{", is_large ? 8 : 1, depth_);
    for (const Side& side : {a_, b_}) {
      source_.line("Pack<T, {}> {}[{}];", group(side), side.name, per_thread(side) / group(side));
      source_.line(
          "#pragma unroll\nfor (int x = 0; x < {0}; x += {1}) "
          "{2}[x / {1}] = *(Pack<T, {1}>*)&{2}_tile[k][{3}];",
          per_thread(side), group(side), side.name, place(side, "x"));
    }
    const std::string term = cuda::apply(module(), ScalarOp::Mul, sum_, "left", "right");
    source_.line(R"(
        #pragma unroll
        for (int y = 0; y < {0}; ++y) {{
          #pragma unroll
          for (int x = 0; x < {1}; ++x) {{
            const T left = a[y / {2}].at[y % {2}], right = b[x / {3}].at[x % {3}];
            sum[y][x] = {4};
          }}
        }}
        }})",
                 per_thread(a_), per_thread(b_), group(a_), group(b_),
                 is_float(sum_) ? "fma(left, right, sum[y][x])"
                                : cuda::apply(module(), ScalarOp::Add, sum_, "sum[y][x]", term));
  }

  void write_results() override {
    const std::int64_t width = product_.n % group(b_) == 0 ? group(b_) : 1;
    source_.line("#pragma unroll\nfor (int y = 0; y < {}; ++y) {{", per_thread(a_));
    source_.line("#pragma unroll\nfor (int x = 0; x < {}; x += {}) {{", per_thread(b_), width);
    source_.line("const int row = {}, column = {};", place(a_, "y"), place(b_, "x"));
    write_result(width, "sum[y][x + j]");
    source_.text("}\n}");
  }

  DType sum_;
};

// Warps form 2 rows of 4, and each multiplies 16 by 16 blocks with mma.sync. A tile lies in shared
// memory as its operand does in global memory, in lines of at least 128 bytes.
class TensorCoreProduct : public TiledProduct {
 public:
  TensorCoreProduct(ModuleSource& module, const plan::MatMul& product, std::string_view label)
      : TiledProduct(module, product, label), step_(2 * pack_) {
    choose_tiles(128, a_.packs_along_k() ? 32 : 64, 64);
    depth_ = 4 * step_;
  }

 private:
  std::int64_t blocks_of(const Side& side) const {
    return side.tile / (side.name == 'a' ? 32 : 64);
  }

  void declare_tiles_and_sums() override {
    source_.alias("T", stored_type(dtype_));
    for (const Side& side : {a_, b_}) {
      const bool along_k = side.packs_along_k();
      source_.line("__shared__ __align__(16) T {}_tile[{}][{}];", side.name,
                   along_k ? side.tile : depth_, along_k ? depth_ + pack_ : side.tile + 8);
    }
    source_.text("const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;");
    source_.line("const int a_first = warp / 4 * {}, b_first = warp % 4 * {};", a_.tile / 2,
                 b_.tile / 4);
    source_.line("float sum[{}][{}][4] = {{}};", blocks_of(a_), 2 * blocks_of(b_));
  }

  void write_stash(const Side& side, const std::string& pack) override {
    if (dtype_ == DType::F32) {
      const std::string round = module().define("to_tf32", R"(
          HELPER float to_tf32(float x) {
            u32 bits;
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
            return x != x ? __uint_as_float(0x7fffffff) : __uint_as_float(bits);
          })");
      source_.line("#pragma unroll\nfor (int j = 0; j < 4; ++j) {0}.at[j] = {1}({0}.at[j]);", pack,
                   round);
    }
    source_.line("*(Pack<T, {}>*)&{}_tile{} = {};", pack_, side.name,
                 side.packs_along_k() ? "[o][k]" : "[k][o]", pack);
  }

  std::string load_matrices(bool transposed) {
    const std::string name = transposed ? "load_matrices_transposed" : "load_matrices";
    return module().define(name, fmt::format(R"(
        HELPER void {}(u32 (&r)[4], const u16* row) {{
          const u32 address = __cvta_generic_to_shared(row);
          asm volatile("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
            : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(address) : "memory");
        }})",
                                             name, transposed ? ".trans" : ""));
  }

  // A block is four registers: the two halves of its 16 lines, in the first half of the step
  // along k and then in the second.
  void write_fragments(const Side& side) {
    const bool along_k = side.packs_along_k();
    source_.line("u32 {}[{}][4];", side.name, blocks_of(side));
    source_.line("#pragma unroll\nfor (int x = 0; x < {}; ++x) {{", blocks_of(side));
    source_.line("const int o = {}_first + x * 16;", side.name);
    if (is_half(dtype_)) {
      source_.line("{0}({1}[x], &{1}_tile{2});", load_matrices(!along_k), side.name,
                   along_k ? "[o + lane % 16][k + lane / 16 * 8]"
                           : "[k + lane / 16 * 8 + lane % 8][o + lane / 8 % 2 * 8]");
    } else {
      const std::string_view line = "[o + q % 2 * 8 + lane / 4]";
      const std::string_view depth = "[k + q / 2 * 4 + lane % 4]";
      source_.line(
          "#pragma unroll\nfor (int q = 0; q < 4; ++q) {0}[x][q] = "
          "__float_as_uint({0}_tile{1}{2});",
          side.name, along_k ? line : depth, along_k ? depth : line);
    }
    source_.text("}");
  }

  void write_multiply() override {
    const std::string_view type = dtype_ == DType::F32 ? "tf32" : name_of(dtype_);
    const std::string mma = module().define(fmt::format("mma_{}", type), fmt::format(R"(
        HELPER void mma_{0}(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {{
          asm volatile("mma.sync.aligned.m16n8k{1}.row.col.f32.{0}.{0}.f32 "
            "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
            : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
        }})",
                                                                                     type, step_));
    source_.line("#pragma unroll\nfor (int k = 0; k < {}; k += {}) {{", depth_, step_);
    for (const Side& side : {a_, b_}) write_fragments(side);
    open_sums();
    source_.line("{}(sum[y][x], a[y], b[x / 2][x % 2], b[x / 2][x % 2 + 2]);\n}}\n}}\n}}", mma);
  }

  void open_sums() {
    source_.line("#pragma unroll\nfor (int y = 0; y < {}; ++y) {{", blocks_of(a_));
    source_.line("#pragma unroll\nfor (int x = 0; x < {}; ++x) {{", 2 * blocks_of(b_));
  }

  void write_results() override {
    const std::int64_t width = product_.n % 2 == 0 ? 2 : 1;
    open_sums();
    source_.line("#pragma unroll\nfor (int q = 0; q < 4; q += {}) {{", width);
    source_.text("const int row = a_first + y * 16 + q / 2 * 8 + lane / 4;");
    source_.text("const int column = b_first + x * 8 + lane % 4 * 2 + q % 2;");
    write_result(width, "sum[y][x][q + j]");
    source_.text("}\n}\n}");
  }

  // How much of k one instruction takes.
  std::int64_t step_;
};

bool uses_tensor_cores(ModuleSource& module, DType dtype) {
  if (dtype == DType::F16) return module.passes(kF16Products);
  if (dtype == DType::BF16) return module.passes(kBf16Products);
  return dtype == DType::F32 && module.passes_with_tf32();
}

}  // namespace

Launches write_matmul(ModuleSource& module, const plan::MatMul& product, std::string_view label) {
  const DType dtype = module.buffer(product.left.buffer).dtype;
  if (is_skinny(product) || module.resident_threads) {
    return write_rows(module, as_row_sums(product, dtype), label, &product.epilogue);
  }
  if (uses_tensor_cores(module, dtype)) return {TensorCoreProduct(module, product, label).write()};
  return {PlainProduct(module, product, label).write()};
}

}  // namespace lockstep::cuda
