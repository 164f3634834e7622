// Each pass alone, on the smallest graph that shows what it does.

#include <gmock/gmock.h>

#include "executors/cpu/cpu_engine.h"
#include "executors/plan/builder.h"
#include "executors/plan/passes/emit.h"
#include "executors/plan/passes/fold.h"
#include "executors/plan/passes/liveness.h"
#include "executors/plan/passes/memory.h"
#include "executors/plan/passes/merge.h"
#include "executors/plan/passes/ordering.h"
#include "executors/plan/passes/pipeline.h"
#include "executors/plan/print.h"
#include "program/random.h"

namespace lockstep::plan {
namespace {

using testing::ElementsAre;
using enum ScalarOp;

class Passes : public testing::Test {
 protected:
  Value input(Shape shape) { return b.input(DType::F32, std::move(shape)); }
  Value number(double value) { return b.scalar(DType::F32, value); }
  Value row_total(ScalarOp op, Value x) { return b.reshape(b.reduce(op, x, 1), {x.shape()[0], 1}); }

  const PrimitiveGraph& giving(const Values& outputs) {
    b.graph().outputs.clear();
    for (const Value& output : outputs) b.graph().outputs.push_back(output.id());
    return b.graph();
  }
  Plan fused(const Values& outputs, const char* setting = "compiler=true") {
    const PrimitiveGraph& graph = giving(outputs);
    return emit_plan(graph, fuse(graph, Flags().set(setting)));
  }

  // Carries `initial` while its first element is below 1.
  Values loop(Value initial, const std::function<Value(Value)>& next) {
    return b.loop({b.integer(DType::Bool, 1), initial}, [&](const Values& carried) {
      const Value value = next(carried[1]);
      return Values{b.map(Less, {b.reduce(Max, value, value.rank()), number(1)}), value};
    });
  }

  Builder b;
};

TEST(Access, ComposingAgreesWithFollowingEveryPoint) {
  Random random(1);
  int affine = 0;
  for (int round = 0; round < 3000; ++round) {
    const Shape shape = {random.between(1, 4), random.between(1, 4), random.between(1, 4)};
    const Access inner{5, {random.between(-9, 9), random.between(-9, 9), random.between(-2, 2)}};
    const Shape domain = {random.between(2, 3), random.between(2, 3)};
    const Access outer{random.between(0, 20), {random.between(-8, 8), random.between(-3, 3)}};
    const Interval range = range_of(outer, domain);
    const auto composed = compose(domain, outer, shape, inner);
    if (!composed || range.lowest < 0 || range.highest >= element_count(shape)) continue;
    ++affine;
    for (std::int64_t point = 0; point < element_count(domain); ++point) {
      const auto at = [&](const Access& map) {
        return map.offset + point / domain[1] * map.strides[0] + point % domain[1] * map.strides[1];
      };
      ASSERT_EQ(at(*composed), inner.offset + at(outer) / (shape[1] * shape[2]) * inner.strides[0] +
                                   at(outer) / shape[2] % shape[1] * inner.strides[1] +
                                   at(outer) % shape[2] * inner.strides[2]);
    }
  }
  EXPECT_GT(affine, 100);
}

TEST_F(Passes, SimplifiesOnlyWhatHoldsForNanInfinityAndMinusZero) {
  const Value x = input({4});
  EXPECT_EQ(b.map(Mul, {number(1), x}).id(), x.id());
  EXPECT_EQ(b.map(Add, {x, number(-0.0)}).id(), x.id());
  EXPECT_EQ(b.map(Sub, {x, number(0)}).id(), x.id());
  EXPECT_EQ(b.map(Neg, {b.map(Neg, {x})}).id(), x.id());
  for (const Value kept : {b.map(Add, {x, number(0)}), b.map(Sub, {x, number(-0.0)}),
                           b.map(Mul, {x, number(0)}), b.map(Sub, {x, x}),
                           b.map(Div, {number(1), x}), b.cast(b.cast(x, DType::F16), DType::F32)}) {
    EXPECT_EQ(b.graph()[kept.id()].kind, PrimitiveKind::Map);
  }
}

TEST_F(Passes, EqualExpressionsAreMadeOnce) {
  const Value x = input({4});
  EXPECT_EQ(b.map(Add, {x, number(2)}).id(), b.map(Add, {x, number(2)}).id());
  EXPECT_NE(b.map(Mul, {x, number(0.0)}).id(), b.map(Mul, {x, number(-0.0)}).id());
}

TEST_F(Passes, FoldsConstantsButNotIntoLargeTensors) {
  const Value small = b.map(Div, {number(-1), number(0)});
  const Value large = b.cast(b.iota(100'000), DType::F32);
  giving({b.map(Add, {input({100'000}), b.map(Mul, {large, small})})});
  fold_constants(b.graph(), *cpu::make_engine());
  EXPECT_EQ(b.graph()[small.id()].constant.format_element(0), "-inf");
  EXPECT_EQ(b.graph()[large.id()].kind, PrimitiveKind::Map);
}

TEST_F(Passes, ACarriedValueThatNothingReadsIsDead) {
  Value unused;
  const Values results =
      b.loop({b.input(DType::Bool, {}), input({4}), input({4})}, [&](const Values& c) {
        unused = b.map(Exp, {c[2]});
        return Values{b.map(Not, {c[0]}), b.map(Neg, {c[1]}), unused};
      });
  EXPECT_FALSE(live_values(giving({results[1]}))[unused.id()]);
  EXPECT_TRUE(live_values(giving({results[2]}))[unused.id()]);
}

TEST_F(Passes, InvariantsLeaveTheLoop) {
  const Value step = input({4});
  Value invariant;
  loop(input({4}), [&](Value x) { return b.map(Add, {x, invariant = b.map(Exp, {step})}); });
  EXPECT_EQ(b.graph()[invariant.id()].scope, 0);
}

TEST_F(Passes, FusesMapsViewsAndRowReductionsIntoOneKernel) {
  const Value x = b.view(input({8, 5}), {5, 8}, {0, {1, 5}});
  const Value exps = b.map(Exp, {b.map(Sub, {x, row_total(Max, x)})});
  const Value softmax = b.map(Div, {exps, row_total(Add, exps)});
  EXPECT_EQ(fused({softmax}).steps.size(), 1);
  EXPECT_EQ(fused({softmax}, "fuse=false").steps.size(), 5);
}

TEST_F(Passes, VeryLongRowsAreRevisitedOnlyIfThereAreMany) {
  const auto kernels_to_center = [&](Value x) {
    return fused({b.map(Sub, {x, row_total(Add, x)})}).steps.size();
  };
  EXPECT_EQ(kernels_to_center(input({64, 50'000})), 1);
  EXPECT_EQ(kernels_to_center(input({2, 50'000})), 2);
}

TEST_F(Passes, AHalfIsWidenedWhereItIsRead) {
  const Value gain = b.cast(b.input(DType::F16, {768}), DType::F32);
  EXPECT_EQ(fused({b.map(Mul, {input({64, 768}), gain})}, "recompute=false").steps.size(), 1);
}

TEST_F(Passes, AStockKernelIsWholeWithoutFuseAndApartWithIt) {
  const Value x = b.map(Neg, {input({4})});
  b.begin_operator("Stock", 1);
  const Value y = b.map(Exp, {b.map(Abs, {x})});
  EXPECT_EQ(fused({y}).steps.size(), 2);
  EXPECT_EQ(fused({y}, "fuse=false").steps.size(), 2);
}

TEST_F(Passes, MapsBecomeTheEpilogueOfAProduct) {
  const Plan plan =
      fused({b.map(Tanh, {b.map(Add, {b.matmul(input({2, 3, 4}), input({4, 5})), input({5})})})});
  ASSERT_EQ(plan.steps.size(), 1);
  EXPECT_EQ(std::get<MatMul>(plan.steps[0].work).m, 6);
}

TEST_F(Passes, RecomputesOnlyCheapValues) {
  const auto rows_and_columns = [&](Value y) {
    return Values{b.reduce(Add, y, 1), b.reduce(Add, b.view(y, {8, 8}, {0, {1, 8}}), 1)};
  };
  const Value x = input({8, 8});
  EXPECT_EQ(fused(rows_and_columns(b.map(Abs, {x}))).steps.size(), 2);
  EXPECT_EQ(fused(rows_and_columns(b.map(Abs, {x})), "recompute=false").steps.size(), 3);
  EXPECT_EQ(fused(rows_and_columns(b.map(Exp, {x}))).steps.size(), 3);
}

TEST_F(Passes, MergesKernelsOnlyWhereEachPointReadsItsOwnElement) {
  const Value y = b.map(Exp, {input({8})});
  Plan pointwise = fused({y, b.reduce(Add, y, 1)});
  Plan reversed = fused({y, b.map(Neg, {b.view(y, {8}, {7, {-1}})})});
  merge_kernels(pointwise.steps, false, Flags());
  merge_kernels(reversed.steps, false, Flags());
  EXPECT_EQ(pointwise.steps.size(), 1);
  EXPECT_EQ(reversed.steps.size(), 2);
}

TEST_F(Passes, ALoopUpdatesInPlaceUnlessItReadsNeighbours) {
  const auto kernels_a_trip = [&](const std::function<Value(Value)>& next) {
    const Plan plan = make_plan(giving({loop(input({8}), next)[1]}), Flags());
    return count_kernels(std::get<Loop>(plan.steps.back().work).body);
  };
  EXPECT_EQ(kernels_a_trip([&](Value x) { return b.map(Exp, {x}); }), 1);
  EXPECT_EQ(kernels_a_trip([&](Value x) { return b.map(Add, {x, b.view(x, {8}, {7, {-1}})}); }), 2);
}

TEST_F(Passes, MemoryIsReusedAlongAChain) {
  Value x = input({1024});
  for (int i = 0; i < 9; ++i) x = b.map(Exp, {x});
  Plan plan = fused({x}, "fuse=false");
  assign_memory(plan);
  EXPECT_EQ(plan.arena_bytes, 2 * 4096);
}

TEST_F(Passes, EdgesAreTheTrueDependenciesAndThoseOfReuse) {
  const Value x = input({1024});
  const Value first = b.map(Neg, {b.map(Exp, {x})});
  const Value second = b.map(Neg, {b.map(Log, {x})});
  Plan plan = fused({first, second, b.map(Abs, {x}), b.map(Add, {first, second})}, "fuse=false");
  assign_memory(plan);
  order_steps(plan);
  EXPECT_THAT(plan.steps[1].after, ElementsAre(0));
  EXPECT_THAT(plan.steps[2].after, ElementsAre(1))
      << "Log takes the bytes that the first Neg reads";
  EXPECT_THAT(plan.steps[4].after, ElementsAre());
  EXPECT_THAT(plan.steps[5].after, ElementsAre(3)) << "its edge from step 1 is implied";
}

}  // namespace
}  // namespace lockstep::plan
