// Random graphs of primitives over integers, where every pass must leave every bit as it was.

#include "executors/plan/passes/pipeline.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "executors/cpu/cpu_engine.h"
#include "executors/plan/builder.h"
#include "executors/plan/passes/fold.h"
#include "executors/plan/passes/kernel.h"
#include "executors/plan/passes/liveness.h"
#include "executors/plan/print.h"
#include "executors/plan/silent_run.h"
#include "program/random.h"

namespace lockstep::plan {
namespace {

using Elements = std::vector<std::int64_t>;
using Kind = PrimitiveKind;

std::int64_t apply(ScalarOp op, std::int64_t a, std::int64_t b) {
  const auto x = static_cast<std::uint64_t>(a);
  const auto y = static_cast<std::uint64_t>(b);
  switch (op) {
    case ScalarOp::Cast:
      return a;
    case ScalarOp::Neg:
      return static_cast<std::int64_t>(-x);
    case ScalarOp::Add:
      return static_cast<std::int64_t>(x + y);
    case ScalarOp::Sub:
      return static_cast<std::int64_t>(x - y);
    case ScalarOp::Mul:
      return static_cast<std::int64_t>(x * y);
    case ScalarOp::Rem:
      return a % b;
    case ScalarOp::Max:
      return std::max(a, b);
    case ScalarOp::Less:
      return a < b ? 1 : 0;
    default:
      throw std::logic_error("the test does not model this operation");
  }
}

// Computes each primitive whole, straight from its definition.
class Definition {
 public:
  Definition(const PrimitiveGraph& graph, const std::vector<Operand>& inputs)
      : graph_(graph), inputs_(inputs), values_(graph.values.size()) {
    run_scope(0);
  }

  const Elements& operator[](ValueId id) const { return values_[id]; }

 private:
  void run_scope(ScopeId scope) {
    for (ValueId id = 0; id < graph_.size(); ++id) {
      const Primitive& value = graph_[id];
      if (value.scope != scope || value.kind == Kind::Carried || value.kind == Kind::Result)
        continue;
      if (value.kind == Kind::Loop) {
        run_loop(id);
      } else if (value.kind == Kind::Branch) {
        const int side = values_[value.operands[0]][0] != 0 ? 0 : 1;
        run_scope(value.index + side);
        const std::size_t count = result_count(value);
        for (std::size_t i = 1; i <= count; ++i)
          values_[id + i] = values_[value.operands[i + side * count]];
      } else {
        values_[id] = compute(value);
      }
    }
  }

  void run_loop(ValueId id) {
    const std::vector<ValueId>& operands = graph_[id].operands;
    const std::size_t count = result_count(graph_[id]);
    for (std::size_t i = 0; i < count; ++i)
      values_[id + 1 + i] = values_[graph_[operands[i]].operands[0]];
    while (values_[id + 1][0] != 0) {
      for (std::size_t i = 0; i < count; ++i) values_[operands[i]] = values_[id + 1 + i];
      run_scope(graph_[id].index);
      for (std::size_t i = 0; i < count; ++i) values_[id + 1 + i] = values_[operands[count + i]];
    }
  }

  Elements compute(const Primitive& value) const {
    if (value.kind == Kind::Input) return inputs_[value.index].host.to_int64s();
    if (value.kind == Kind::Constant) return value.constant.to_int64s();
    if (value.kind == Kind::Scatter) {
      Elements result = values_[value.operands[0]];
      const Elements& positions = values_[value.operands[1]];
      const Elements& updates = values_[value.operands[2]];
      const std::int64_t run = std::ssize(updates) / std::ssize(positions);
      for (std::int64_t i = 0; i < std::ssize(updates); ++i) {
        const std::int64_t start = positions[i / run];
        if (start >= 0 && start + run <= std::ssize(result))
          result[start + i % run] = apply(value.op, result[start + i % run], updates[i]);
      }
      return result;
    }
    Elements result(element_count(value.shape));
    Shape point(value.shape.size(), 0);
    for (std::size_t i = 0; i < result.size(); ++i) {
      result[i] = element(value, static_cast<std::int64_t>(i), point);
      for (std::size_t axis = point.size(); axis-- > 0 && ++point[axis] == value.shape[axis];)
        point[axis] = 0;
    }
    return result;
  }

  std::int64_t element(const Primitive& value, std::int64_t i, const Shape& point) const {
    if (value.kind == Kind::Iota) return i;
    const Elements& first = values_[value.operands.front()];
    const Elements& last = values_[value.operands.back()];
    const Shape& first_shape = graph_[value.operands[0]].shape;
    std::int64_t total = 0;
    switch (value.kind) {
      case Kind::View:
        return first[std::inner_product(point.begin(), point.end(), value.access.strides.begin(),
                                        value.access.offset)];
      case Kind::Take:
        return first[std::clamp<std::int64_t>(last[i], 0, std::ssize(first) - 1)];
      case Kind::Pad:
        for (std::size_t axis = 0; axis < point.size(); ++axis) {
          const std::int64_t at = point[axis] - value.before[axis];
          if (at < 0 || at >= first_shape[axis]) return last[i];
          total = total * first_shape[axis] + at;
        }
        return first[total];
      case Kind::Reduce: {
        const std::int64_t length = std::ssize(first) / element_count(value.shape);
        total = first[i * length];
        for (std::int64_t j = 1; j < length; ++j)
          total = apply(value.op, total, first[i * length + j]);
        return total;
      }
      case Kind::MatMul:
        for (std::int64_t k = first_shape[1], j = 0; j < k; ++j) {
          total = apply(
              ScalarOp::Add, total,
              apply(ScalarOp::Mul, first[point[0] * k + j], last[j * value.shape[1] + point[1]]));
        }
        return total;
      default:
        if (value.op == ScalarOp::Select)
          return first[i] != 0 ? values_[value.operands[1]][i] : last[i];
        return apply(value.op, first[i], last[i]);
    }
  }

  const PrimitiveGraph& graph_;
  const std::vector<Operand>& inputs_;
  std::vector<Elements> values_;
};

class RandomGraph {
 public:
  explicit RandomGraph(unsigned seed) : random_(seed) {
    const std::vector<Shape> shapes = {{},       {7},      {4, 6},    {2, 3, 4}, {6, 6},
                                       {3, 130}, {40, 48}, {2, 1100}, {150, 3}};
    const Shape& shape = shapes[below(shapes.size())];
    Values pool;
    for (int i = 0; i < 2; ++i) {
      inputs.push_back(Operand::on_host(noise(shape)));
      pool.push_back(builder.input(DType::I64, shape));
    }
    pool.push_back(builder.constant(noise(shape)));
    grow(pool, 3 + below(12), 0);
    builder.graph().outputs = {pool.back().id(), pick(pool).id()};
  }

  std::int64_t below(std::size_t limit) {
    return static_cast<std::int64_t>(random_.bits() % limit);
  }

  Builder builder;
  std::vector<Operand> inputs;

 private:
  Tensor noise(const Shape& shape) {
    Elements values(element_count(shape));
    for (std::int64_t& value : values) value = below(41) - 20;
    return Tensor::from_integers(DType::I64, shape, values);
  }

  Value number(std::int64_t value) { return builder.integer(DType::I64, value); }
  Value pick(const Values& pool) { return pool[std::max(below(pool.size()), below(pool.size()))]; }

  Value pick_like(const Values& pool, const Shape& shape) {
    for (int tries = 0; tries < 8; ++tries) {
      const Value value = pick(pool);
      if (value.size() == element_count(shape) || value.size() == 1) {
        return builder.broadcast(builder.reshape(value, value.size() == 1 ? Shape() : shape),
                                 shape);
      }
    }
    const Value index = builder.reshape(builder.iota(element_count(shape)), shape);
    const Value scaled = builder.map(ScalarOp::Mul, {number(below(4) - 1), index});
    return builder.map(below(2) == 0 ? ScalarOp::Add : ScalarOp::Sub,
                       {scaled, below(2) == 0 ? index : number(3)});
  }

  Value rearranged(Value value) {
    Shape shape = value.shape();
    Access access = row_major(shape);
    if (shape.empty()) return builder.broadcast(value, {3});
    const std::int64_t a = below(shape.size());
    const std::int64_t b = below(shape.size());
    switch (below(5)) {
      case 0:
        std::swap(shape[a], shape[b]);
        std::swap(access.strides[a], access.strides[b]);
        break;
      case 1:
        access.offset = access.strides[a] * (shape[a] - 1);
        access.strides[a] *= -1;
        break;
      case 2:
        access.offset = access.strides[a] * below(2) * (shape[a] / 2);
        shape[a] -= shape[a] / 2;
        break;
      case 3:  // a sliding window
        if (shape[a] < 3 || shape.size() > 3) break;
        shape[a] -= 2;
        shape.push_back(3);
        access.strides.push_back(access.strides[a]);
        break;
      default:
        return builder.reshape(value, {shape[a], value.size() / shape[a]});
    }
    return builder.view(value, shape, access);
  }

  Value reduced(Value value) {
    if (value.rank() == 0) return value;
    const std::size_t axes = 1 + below(value.rank());
    const Value total = builder.reduce(below(2) == 0 ? ScalarOp::Add : ScalarOp::Max, value, axes);
    if (below(2) == 0) return total;
    Shape kept = total.shape();
    kept.resize(value.rank(), 1);
    return builder.map(ScalarOp::Sub,
                       {value, builder.reshape(builder.map(ScalarOp::Neg, {total}), kept)});
  }

  Value padded(const Values& pool, Value value) {
    Shape before, after, shape = value.shape();
    for (std::int64_t& size : shape)
      size += before.emplace_back(below(2)) + after.emplace_back(below(2));
    return builder.pad(value, before, after, below(2) == 0 ? number(0) : pick_like(pool, shape));
  }

  Values loop(const Values& pool, int depth) {
    const Value limit = number(below(4));
    const Values results = builder.loop(
        {builder.map(ScalarOp::Less, {number(0), limit}), number(0), pick(pool), pick(pool)},
        [&](const Values& carried) {
          Values inner = pool;
          inner.insert(inner.end(), carried.begin() + 1, carried.end());
          grow(inner, below(6), depth + 1);
          const Value trip = builder.map(ScalarOp::Add, {carried[1], number(1)});
          return Values{builder.map(ScalarOp::Less, {trip, limit}), trip,
                        pick_like(inner, carried[2].shape()), pick_like(inner, carried[3].shape())};
        });
    return {results.begin() + 2, results.end()};
  }

  Value branch(const Values& pool, int depth) {
    const Shape shape = pick(pool).shape();
    const auto side = [&] {
      Values inner = pool;
      grow(inner, below(4), depth + 1);
      return Values{pick_like(inner, shape)};
    };
    const Value value = pick(pool);
    const Value total = builder.reduce(ScalarOp::Add, value, value.rank());
    return builder.branch(builder.map(ScalarOp::Less, {total, number(0)}), side, side)[0];
  }

  Values step(const Values& pool, int depth) {
    const Value x = pick(pool);
    const Value y = pick_like(pool, x.shape());
    const auto positions = [&] { return builder.map(ScalarOp::Rem, {y, number(x.size() + 2)}); };
    Shape rows = x.shape();
    if (!rows.empty()) rows.back() = 1;
    const auto row_starts = [&] {
      return builder.map(ScalarOp::Rem, {pick_like(pool, rows), number(x.size() + 2)});
    };
    switch (below(depth < 2 ? 16 : 14)) {
      case 0:
        return {builder.map(ScalarOp::Add, {x, y})};
      case 1:
        return {builder.map(ScalarOp::Mul, {x, y})};
      case 2:
        return {builder.map(ScalarOp::Sub, {x, number(below(3))})};
      case 3:
        return {builder.map(ScalarOp::Select,
                            {builder.map(ScalarOp::Less, {x, y}), x, pick_like(pool, x.shape())})};
      case 4:
      case 5:
      case 6:
        return {rearranged(x)};
      case 7:
      case 8:
      case 9:
        return {reduced(x)};
      case 10:
        return {padded(pool, x)};
      case 11:
        if (below(3) == 0) return {builder.take(x, positions())};
        if (below(2) == 0 && !rows.empty()) {
          const Value columns = builder.iota(x.shape().back());
          return {builder.take(x, builder.map(ScalarOp::Add, {row_starts(), columns}))};
        }
        return {builder.take(
            x, builder.map(ScalarOp::Add,
                           {builder.map(ScalarOp::Rem, {pick_like(pool, {}), number(4)}),
                            builder.iota(x.size() / 2 + 1)}))};
      case 12:
        return {builder.scatter(x, below(2) == 0 ? positions() : row_starts(), y, ScalarOp::Add)};
      case 13:
        return {x.rank() == 2 && x.shape()[1] < 50
                    ? builder.matmul(x, pick_like(pool, {x.shape()[1], x.shape()[1]}))
                    : x};
      case 14:
        return loop(pool, depth);
      default:
        return {branch(pool, depth)};
    }
  }

  void grow(Values& pool, std::int64_t steps, int depth) {
    for (; steps > 0; --steps) {
      builder.begin_operator("step", below(8) == 0 ? 1 : 0);
      for (const Value& value : step(pool, depth)) pool.push_back(value);
    }
  }

  Random random_;
};

// Any order that respects Step::after must do.
void shuffle_steps(Steps& steps, RandomGraph& random) {
  Steps order;
  std::vector<bool> done(steps.size(), false);
  while (order.size() < steps.size()) {
    const std::int64_t next = random.below(steps.size());
    const auto& after = steps[next].after;
    if (done[next] || !std::all_of(after.begin(), after.end(), [&](int i) { return done[i]; }))
      continue;
    done[next] = true;
    for_each_body(steps[next], [&](Steps& body) { shuffle_steps(body, random); });
    order.push_back(steps[next]);
  }
  steps = std::move(order);
}

TEST(Pipeline, RandomGraphsKeepTheirMeaningUnderEveryFlag) {
  const char* wanted = std::getenv("LOCKSTEP_RANDOM_GRAPHS");
  const auto engine = cpu::make_engine();
  for (int seed = 0; seed < (wanted != nullptr ? std::atoi(wanted) : 1200); ++seed) {
    RandomGraph random(seed);
    const PrimitiveGraph& original = random.builder.graph();
    const Definition expected(original, random.inputs);
    for (const char* setting : {"compiler=true", "recompute=false", "compiler=false"}) {
      const Flags flags = Flags().set(setting);
      PrimitiveGraph graph = original;
      if (seed % 2 == 0) fold_constants(graph, *engine);
      Plan plan = make_plan(graph, flags, {.masks_are_free = seed % 3 == 0});
      const Plan unshuffled = plan;
      shuffle_steps(plan.steps, random);
      std::vector<Operand> outputs;
      for (const ValueId id : graph.outputs) outputs.push_back({graph[id].dtype, graph[id].shape});
      SilentRun state(kDefaultTripLimit);
      engine->compile(std::move(plan), flags)->run(random.inputs, outputs, state);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        ASSERT_TRUE(outputs[i].host.to_int64s() == expected[graph.outputs[i]])
            << "seed " << seed << ", " << setting << ", output " << i << "\n"
            << print_plan(unshuffled);
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::plan
