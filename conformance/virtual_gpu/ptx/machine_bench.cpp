#include <benchmark/benchmark.h>

#include "conformance/virtual_gpu/ptx/test_device.h"

namespace lockstep::ptx {
namespace {

constexpr char kSource[] = R"(
#define KERNEL extern "C" __global__ void
KERNEL axpy(const float* x, const float* y, float* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 2.5f * x[i] + y[i];
}
KERNEL gelu(const float4* x, const float4* y, float4* out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  auto f = [](float v) { return 0.5f * v * (1 + erff(v * 0.70710678f)); };
  if (4 * i >= n) return;
  float4 a = x[i], b = y[i];
  out[i] = {f(a.x + b.x), f(a.y + b.y), f(a.z + b.z), f(a.w + b.w)};
}
KERNEL tiled(const float* a, const float* b, float* c, int n) {
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int tile = 0; tile < n; tile += 16) {
    left[y][x] = a[row * n + tile + x];
    right[y][x] = b[(tile + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}
KERNEL register_tiled(const float* a, const float* b, float* c, int n) {
  __shared__ __align__(16) float left[16][68], right[16][64];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 64, column = blockIdx.x * 64;
  float sum[4][4] = {};
  for (int tile = 0; tile < n; tile += 16) {
    for (int i = 0; i < 64; i += 16) {
      left[x][y + i] = a[(row + y + i) * n + tile + x];
      right[y][x + i] = b[(tile + y) * n + column + x + i];
    }
    __syncthreads();
    for (int k = 0; k < 16; ++k)
      for (int i = 0; i < 4; ++i)
        for (int j = 0; j < 4; ++j) sum[i][j] += left[k][4 * y + i] * right[k][4 * x + j];
    __syncthreads();
  }
  for (int i = 0; i < 4; ++i)
    for (int j = 0; j < 4; ++j) c[(row + 4 * y + i) * n + column + 4 * x + j] = sum[i][j];
}
)";

const std::string& ptx_text() {
  static const std::string text = compile_to_ptx(kSource, 90);
  return text;
}

// The benchmark's argument says whether the checks are on.
void run(benchmark::State& state, const char* kernel, Dim3 grid, Dim3 block, std::uint64_t n,
         std::size_t elements) {
  TestDevice device(ptx_text());
  device.options.checks = state.range(0) != 0;
  std::vector<float> values(elements);
  for (std::size_t i = 0; i < elements; ++i) values[i] = static_cast<float>(i % 97) / 32 - 1.5F;
  const std::vector<std::uint64_t> arguments = {device.upload(values), device.upload(values),
                                                device.memory.allocate(4 * elements), n};
  double instructions = 0;
  for (auto _ : state) {
    const LaunchResult result = device.run(kernel, grid, block, arguments);
    if (!complaints(result).empty()) return state.SkipWithError(complaints(result).c_str());
    instructions += static_cast<double>(result.counters.thread_instructions);
  }
  state.counters["thread_instructions"] = {instructions, benchmark::Counter::kIsRate};
}

void both_ways(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgName("checks")->Arg(0)->Arg(1)->Unit(benchmark::kMicrosecond);
}

BENCHMARK_CAPTURE(run, axpy, "axpy", {4096}, {256}, 1 << 20, 1 << 20)->Apply(both_ways);
BENCHMARK_CAPTURE(run, gelu, "gelu", {1024}, {256}, 1 << 20, 1 << 20)->Apply(both_ways);
BENCHMARK_CAPTURE(run, tiled, "tiled", {16, 16}, {16, 16}, 256, 1 << 16)->Apply(both_ways);
BENCHMARK_CAPTURE(run, register_tiled, "register_tiled", {4, 4}, {16, 16}, 256, 1 << 16)
    ->Apply(both_ways);
BENCHMARK_CAPTURE(run, tiny_launch, "axpy", {1}, {256}, 20, 20)->Apply(both_ways);

void parse(benchmark::State& state) {
  const std::string& text = ptx_text();
  for (auto _ : state) benchmark::DoNotOptimize(Module::parse(text, {}));
  state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(text.size()));
}
BENCHMARK(parse)->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace lockstep::ptx
