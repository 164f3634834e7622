// Random plans, with strides and sizes that reach every kind of kernel, beside the cpu engine.
// Their data are small integers, so that any order of summation gives the same bits.

#include <algorithm>
#include <numeric>

#include "conformance/executor_tests/cuda/rig.h"
#include "executors/cpu/cpu_engine.h"
#include "executors/cuda/cuda_engine.h"
#include "executors/cuda/gemm.h"
#include "program/random.h"

namespace lockstep::cuda {
namespace {

using plan::Access;
using plan::Buffer;
using plan::BufferId;
using plan::Instruction;
using plan::ScalarOp;
using Kind = Instruction::Kind;
using Sizes = std::vector<std::int64_t>;
using Types = std::vector<DType>;

class Unlimited : public plan::RunState {
 public:
  Unlimited() : RunState(kDefaultTripLimit) {}
  void took_route(std::string_view) override {}
  void notice(const std::string&) override {}
};

class PlanMaker {
 public:
  explicit PlanMaker(std::uint64_t seed) : random_(seed) {}

  void add_map() {
    const DType dtype = random_.pick(Types{DType::F32, DType::F16, DType::U8, DType::F64});
    plan::Kernel kernel{.domain = shape({2, 3, 16, 20, 33, 48, 50}, random_.between(1, 3))};
    if (kernel.domain.size() == 1) kernel.domain[0] *= 31;
    kernel.outer_rank = kernel.domain.size();
    const int sum = map(kernel, ScalarOp::Add, load(kernel, dtype), load(kernel, dtype));
    store(kernel, sum);
    add(kernel);
  }

  // Sizes that packs divide, along axes that lie the other way round in memory.
  void add_columns() {
    const DType dtype =
        random_.pick(Types{DType::F32, DType::F32, DType::I8, DType::F64, DType::I16});
    const std::int64_t columns = random_.pick(Sizes{16, 48, 80, 272});
    const std::int64_t length = random_.pick(Sizes{16'400, 40'000, 100'000}) / columns / 4 * 4;
    const Instruction across{.kind = Kind::Load,
                             .dtype = dtype,
                             .buffer = input(dtype, columns * length),
                             .access = {0, {1, columns}}};
    for (const std::size_t outer_rank : {1, 2}) {
      plan::Kernel kernel{.domain = {columns, length}, .outer_rank = outer_rank};
      int value = map(kernel, ScalarOp::Add, push(kernel, across), load(kernel, dtype));
      if (outer_rank == 1) {
        const int total = push(
            kernel,
            {.kind = Kind::Reduce, .dtype = dtype, .operands = {value, -1, -1}, .per_row = true});
        store(kernel, total);
        value = map(kernel, ScalarOp::Add, value, total);
        kernel.stores.push_back({output(dtype, columns * length), across.access, value});
      }
      store(kernel, value);
      add(kernel);
    }
    add(plan::Scan{across.buffer, output(dtype, columns * length), ScalarOp::Add, 2, length / 2,
                   columns});
    add(plan::Scan{across.buffer, output(dtype, columns * length), ScalarOp::Add, 1, 4,
                   length / 4 * columns});
    add(plan::Scan{across.buffer, output(dtype, columns * length), ScalarOp::Add, length, columns,
                   1});
  }

  void add_anything() {
    (this->*random_.pick(std::array{&PlanMaker::add_map, &PlanMaker::add_rows,
                                    &PlanMaker::add_product, &PlanMaker::add_sequences}))();
  }

  // Up to three sweeps: each reduction is of the points plus the one before it.
  void add_rows() {
    const DType dtype =
        random_.pick(Types{DType::F32, DType::F32, DType::I32, DType::F64, DType::I8});
    plan::Kernel kernel;
    do {
      kernel.domain = shape({2, 3, 5, 32, 40, 130}, random_.between(0, 2));
      kernel.outer_rank = kernel.domain.size();
      for (const std::int64_t size :
           shape({2, 7, 12, 64, 100, 768, 3001, 4096, 20000, 40002}, random_.chance(0.8) ? 1 : 2)) {
        kernel.domain.push_back(size);
      }
    } while (element_count(kernel.domain) > 130'000);
    const int x = load(kernel, dtype);
    int value = random_.chance(0.5) ? x : map(kernel, ScalarOp::Mul, x, load(kernel, dtype));
    for (std::int64_t left = random_.between(1, 2); left > 0; --left) {
      const ScalarOp op = random_.pick(std::array{ScalarOp::Add, ScalarOp::Max, ScalarOp::Min});
      const int total = push(kernel, {.kind = Kind::Reduce,
                                      .dtype = dtype,
                                      .op = left > 1 && op == ScalarOp::Add ? ScalarOp::Max : op,
                                      .operands = {value, -1, -1},
                                      .per_row = true});
      store(kernel, total);
      value = map(kernel, ScalarOp::Add, value, total);
    }
    if (random_.chance(0.6)) store(kernel, value);
    add(kernel);
  }

  void add_product() { add(product()); }

  plan::MatMul product() {
    const DType dtype = random_.pick(
        Types{DType::F32, DType::F32, DType::F16, DType::BF16, DType::F64, DType::I32, DType::I64});
    const Sizes sides = {1, 3, 16, 17, 32, 40, 64, 70};
    plan::MatMul result{.batch = shape({2, 3}, random_.between(0, 1)),
                        .m = random_.pick(sides),
                        .n = random_.pick(sides),
                        .k = random_.pick(Sizes{1, 5, 16, 24, 37, 64, 136})};
    const auto operand = [&](std::int64_t rows, std::int64_t columns) {
      Shape whole = result.batch;
      whole.insert(whole.end(), {rows, columns});
      const Access access = any_access(whole);
      return plan::MatrixOperand{input(dtype, plan::range_of(access, whole).highest + 1), access};
    };
    result.left = operand(result.m, result.k);
    result.right = operand(result.k, result.n);
    plan::Kernel& epilogue = result.epilogue;
    for (const std::int64_t size : {element_count(result.batch) * result.m, result.n}) {
      if (size > 1) epilogue.domain.push_back(size);
    }
    epilogue.outer_rank = epilogue.domain.size();
    const DType sum = is_half(dtype) ? DType::F32 : dtype;
    const int value = push(epilogue, {.kind = Kind::Product, .dtype = sum, .per_row = true});
    store(epilogue, map(epilogue, ScalarOp::Add, value, load(epilogue, sum)));
    return result;
  }

  void add_sequences() {
    const std::int64_t length = random_.pick(Sizes{1, 5, 33, 128, 129, 700, 1025, 9000});
    const std::int64_t outer = random_.between(1, 2);
    const std::int64_t inner = random_.pick(Sizes{1, 1, 2, 3});
    const std::int64_t size = outer * length * inner;
    const DType summed = random_.pick(Types{DType::F32, DType::I64, DType::I16});
    add(plan::Scan{input(summed, size), output(summed, size), ScalarOp::Add, outer, length, inner});
    add(plan::Sort{input(random_.pick(kAllDTypes), outer * length),
                   output(DType::I64, outer * length), length, random_.chance(0.5)});

    const BufferId mask = input(DType::Bool, size);
    inputs.back().host.set_int64(size - 1, 1);
    const auto count = std::ranges::count(inputs.back().host.to_int64s(), 1);
    add(plan::Compact{mask, output(DType::I64, count)});

    const DType dtype = random_.pick(kAllDTypes);
    plan::Kernel copy{.domain = {3}, .outer_rank = 1};
    store(copy, load(copy, dtype));
    add(copy);
    const ScalarOp op = random_.pick(std::array{ScalarOp::Add, ScalarOp::Max, ScalarOp::Min});
    add(plan::Scatter{copy.stores[0].buffer, input(DType::I64, 40), input(dtype, 40),
                      dtype == DType::Bool ? ScalarOp::Max : op});
    plan.steps.back().after = {static_cast<std::int32_t>(plan.steps.size() - 2)};
  }

  // Moves all the steps into a branch that is taken.
  void wrap_in_branch() {
    const BufferId condition = input(DType::Bool, 1);
    inputs.back().host.set_int64(0, 1);
    add(plan::Branch{condition, std::exchange(plan.steps, {})});
  }

  // Moves all the steps into a loop of one trip.
  void wrap_in_loop() {
    const BufferId condition = output(DType::Bool, 1);
    const auto set_condition = [&](std::uint64_t bits) {
      add(plan::Kernel{.instructions = {{.dtype = DType::Bool, .bits = bits, .per_row = true}},
                       .stores = {{.buffer = condition, .per_row = true}}});
    };
    set_condition(0);
    plan::Steps body = std::exchange(plan.steps, {});
    set_condition(1);
    add(plan::Loop{condition, std::move(body)});
    plan.steps.back().after = {0};
  }

  std::vector<plan::Operand> run_on(const plan::Engine& engine, FlagList flags) const {
    std::vector<plan::Operand> results = outputs_;
    Unlimited state;
    engine.compile(plan, flags_of(flags))->run(inputs, results, state);
    return results;
  }

  plan::Plan plan;
  std::vector<plan::Operand> inputs;

 private:
  Shape shape(const Sizes& sizes, std::int64_t rank) {
    Shape result;
    while (std::ssize(result) < rank) result.push_back(random_.pick(sizes));
    return result;
  }

  // Row-major, or else permuted, padded, shifted, broadcast or reversed.
  Access any_access(const Shape& domain) {
    std::vector<std::size_t> order(domain.size());
    std::iota(order.rbegin(), order.rend(), 0);
    const bool is_plain = random_.chance(0.4);
    if (!is_plain && order.size() > 1 && random_.chance(0.6)) {
      std::swap(order[0], order[random_.between(1, std::ssize(order) - 1)]);
    }
    Access access{is_plain ? 0 : random_.pick(Sizes{0, 0, 1, 16}), Shape(domain.size())};
    std::int64_t stride = 1;
    for (const std::size_t axis : order) {
      if (domain[axis] == 1 || (!is_plain && random_.chance(0.1))) continue;
      const bool is_reversed = !is_plain && random_.chance(0.1);
      access.strides[axis] = is_reversed ? -stride : stride;
      access.offset += is_reversed ? stride * (domain[axis] - 1) : 0;
      stride = stride * domain[axis] + (is_plain ? 0 : random_.pick(Sizes{0, 0, 0, 3}));
    }
    return access;
  }

  BufferId buffer(Buffer::Kind kind, DType dtype, std::int64_t size, std::size_t index) {
    plan.buffers.push_back({kind, dtype, size, static_cast<std::int32_t>(index)});
    return static_cast<BufferId>(plan.buffers.size() - 1);
  }

  BufferId input(DType dtype, std::int64_t size) {
    const bool is_signed = is_float(dtype) || is_signed_integer(dtype);
    const Sizes values = uniform_tensor(DType::I32, {size}, is_signed ? -3 : 0,
                                        dtype == DType::Bool ? 1 : 3, random_)
                             .to_int64s();
    inputs.push_back(plan::Operand::on_host(Tensor::from_integers(dtype, {size}, values)));
    return buffer(Buffer::Kind::Input, dtype, size, inputs.size() - 1);
  }

  BufferId output(DType dtype, std::int64_t size) {
    outputs_.push_back({dtype, {size}});
    return buffer(Buffer::Kind::Output, dtype, size, outputs_.size() - 1);
  }

  static int push(plan::Kernel& kernel, Instruction instruction) {
    instruction.per_row |= kernel.outer_rank == kernel.domain.size();
    kernel.instructions.push_back(std::move(instruction));
    return static_cast<int>(kernel.instructions.size() - 1);
  }

  int load(plan::Kernel& kernel, DType dtype) {
    const Access access = any_access(kernel.domain);
    const BufferId from = input(dtype, plan::range_of(access, kernel.domain).highest + 1);
    return push(kernel, {.kind = Kind::Load, .dtype = dtype, .buffer = from, .access = access});
  }

  static int map(plan::Kernel& kernel, ScalarOp op, int left, int right) {
    const DType dtype = kernel.instructions[left].dtype;
    return push(kernel,
                {.kind = Kind::Map, .dtype = dtype, .op = op, .operands = {left, right, -1}});
  }

  void store(plan::Kernel& kernel, int value) {
    const Instruction& stored = kernel.instructions[value];
    Shape shape = kernel.domain;
    if (stored.per_row)
      std::fill(shape.begin() + std::ptrdiff_t(kernel.outer_rank), shape.end(), 1);
    kernel.stores.push_back({output(stored.dtype, element_count(shape)), plan::row_major(shape),
                             value, stored.per_row});
  }

  void add(decltype(plan::Step::work) work) { plan.steps.push_back({std::move(work), "step"}); }

  Random random_;
  std::vector<plan::Operand> outputs_;
};

struct Family {
  const char* name;
  void (PlanMaker::*add)();
  int steps;
  int sm;
  bool is_resident = false;
  bool is_in_loop = false;
};

class RandomPlans : public testing::TestWithParam<Family> {};

INSTANTIATE_TEST_SUITE_P(
    Kernels, RandomPlans,
    testing::Values(Family{"Maps", &PlanMaker::add_map, 24, 90},
                    Family{"RowsByShuffle", &PlanMaker::add_rows, 16, 75},
                    Family{"RowsByRedux", &PlanMaker::add_rows, 16, 90},
                    Family{"Columns", &PlanMaker::add_columns, 6, 90},
                    Family{"SharedLaunches", &PlanMaker::add_anything, 14, 90, false, true},
                    Family{"PlainProducts", &PlanMaker::add_product, 16, 75},
                    Family{"TensorCoreProducts", &PlanMaker::add_product, 16, 80},
                    Family{"Sequences", &PlanMaker::add_sequences, 6, 90},
                    Family{"ResidentRows", &PlanMaker::add_rows, 6, 90, true},
                    Family{"ResidentProducts", &PlanMaker::add_product, 6, 90, true},
                    Family{"ResidentSequences", &PlanMaker::add_sequences, 2, 90, true}),
    [](const auto& info) { return info.param.name; });

TEST_P(RandomPlans, AgreeWithTheCpuEngine) {
  const Family& family = GetParam();
  // The same in every default run. Shuffled repeats each get another.
  const int repeat = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
  PlanMaker maker(std::uint64_t(repeat) * 1000 + std::uint64_t(family.sm + family.steps));
  plan::Steps all;
  for (int step = 0; step < family.steps; ++step) {
    (maker.*family.add)();
    if (!family.is_resident) continue;
    maker.wrap_in_branch();
    all.push_back(std::exchange(maker.plan.steps, {}).front());
  }
  if (family.is_resident) maker.plan.steps = all;
  if (family.is_in_loop) maker.wrap_in_loop();

  const Rig rig(family.sm);
  const auto actual = maker.run_on(*make_engine(rig.options), {"resident_loops=true", "tf32=true"});
  const auto expected = maker.run_on(*cpu::make_engine(), {});
  for (std::size_t index = 0; index < expected.size(); ++index) {
    ASSERT_TRUE(actual[index].host.to_doubles() == expected[index].host.to_doubles())
        << "output " << index << " of\n"
        << plan::print_plan(maker.plan);
  }
}

// cuBLAS needs hardware, so this does what its manual says that a call with these arguments does.
TEST(Gemm, DescribesTheRowMajorProductInColumnMajorTerms) {
  int described = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    PlanMaker maker(seed);
    const plan::MatMul product = maker.product();
    const std::optional<Gemm> gemm = as_gemm(product, DType::F32);
    if (!gemm) continue;
    ++described;
    EXPECT_EQ(Sizes({gemm->n, gemm->m, gemm->k}), Sizes({product.m, product.n, product.k}));
    const auto expect_transpose = [&](const GemmOperand& blas, const plan::MatrixOperand& ours,
                                      int rows, int columns) {
      const int row = rows - 1;
      const int column = columns - 1;
      const int batch = gemm->batches - 1;
      const Shape& strides = ours.access.strides;
      EXPECT_GE(blas.leading_dimension, blas.transposed ? columns : rows);
      EXPECT_EQ(blas.buffer, ours.buffer);
      EXPECT_EQ(blas.offset + batch * blas.batch_stride +
                    (blas.transposed ? column + row * blas.leading_dimension
                                     : row + column * blas.leading_dimension),
                ours.access.offset + batch * strides.front() +
                    column * strides[strides.size() - 2] + row * strides.back());
    };
    expect_transpose(gemm->a, product.right, gemm->m, gemm->k);
    expect_transpose(gemm->b, product.left, gemm->k, gemm->n);
  }
  EXPECT_GE(described, 20);
}

}  // namespace
}  // namespace lockstep::cuda
