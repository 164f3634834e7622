#include <benchmark/benchmark.h>

#include "conformance/oracle/oracle.h"
#include "reference/snippet.h"

namespace lockstep::oracle {
namespace {

Program ten_nodes(std::int64_t width) {
  return snippet::program(fmt::format(
      "x = f32[{0},{0}] ~ [-1, 1]; w = f32[{0},{0}] ~ [-1, 1]; a = MatMul(x, w); b = Add(a, x);"
      "c = Relu(b); d = Mul(c, w); e = Softmax(d); f = ReduceSum(x); g = Sub(e, f); h = Tanh(g);"
      "i = Max(h, w); y = Exp(i)",
      width));
}

// Everything that a new program costs, when its result is right or wrong.
void first_judgement(benchmark::State& state, bool is_right) {
  const Program program = ten_nodes(state.range(0));
  const Bindings wrong = {{"y", Tensor::zeros(DType::F32, {state.range(0), state.range(0)})}};
  for ([[maybe_unused]] auto iteration : state) {
    Expectation expectation(program, {});
    benchmark::DoNotOptimize(expectation.judge(is_right ? expectation.outputs() : wrong));
  }
}
BENCHMARK_CAPTURE(first_judgement, right, true)->Arg(3)->Arg(16)->Arg(128);
BENCHMARK_CAPTURE(first_judgement, wrong, false)->Arg(16);

// What each further cell of the matrix costs.
void later_judgement(benchmark::State& state) {
  Expectation expectation(ten_nodes(state.range(0)), {});
  Tensor y = expectation.outputs().at("y").clone();
  ++y.elements<std::uint32_t>()[0];
  for ([[maybe_unused]] auto iteration : state) {
    benchmark::DoNotOptimize(expectation.judge({{"y", y}}));
  }
}
BENCHMARK(later_judgement)->Arg(16)->Arg(128);

}  // namespace
}  // namespace lockstep::oracle
